"""What each row of the report sends for one request."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from prefold.offline import baselines
from prefold.offline.replay.play.client import Client
from prefold.offline.replay.report.results import ReplayStrategy
from prefold_policies.prompt.conversation import Conversation, Tools
from prefold_policies.prompt.item import Item, total_tokens
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.shaped import Shaped


class ExtraCall(Struct, frozen=True):
    """A request that the log does not have, in which the model writes a summary or a note."""

    items: list[Item]
    output_tokens: int


class RowPrompt(Struct, frozen=True):
    tools: Tools
    items: list[Item]  # They begin with the system text.
    budget: int | None
    tokens: int  # The proxy's own estimate, by which it would refuse a request.
    is_whole: bool  # Nothing of the client's history is missing, so there is no need to search it.
    folds: int = 0
    extra_calls: tuple[ExtraCall, ...] = ()  # They are made first.


def prefold_prompt(head: Conversation, client: Client, shaped: Shaped) -> RowPrompt:
    tools = _tools(head)
    raw = tools.canonical if Action.ORDER_TOOLS in shaped.actions else tools.raw
    marks = tools.marks or ("",) * (shaped.tools != raw)  # The only other change to the tools is a cache mark.
    return RowPrompt(
        replace(tools, raw=raw, marks=marks),
        [*shaped.system, *shaped.items],
        shaped.budget,
        shaped.layout.total,
        is_whole=not shaped.folds and Action.CAP_RESULTS not in shaped.actions,
        folds=shaped.folds,
        extra_calls=_summary_call(head, client.summarised),
    )


def baseline_prompt(
    strategy: ReplayStrategy, head: Conversation, client: Client, budget: int | None, token_factor: float
) -> RowPrompt:
    """What the client sends if it keeps to the budget by itself. Going direct, it sends everything."""
    conversation, counted = client.conversation(head), int((budget or 0) / token_factor)
    kept: Sequence[Item] = client.items
    calls, folds = _summary_call(head, client.summarised), 0
    if budget and conversation.tokens > counted:
        if strategy is ReplayStrategy.WINDOW:
            kept = baselines.sliding_window(conversation, counted)
        elif strategy is ReplayStrategy.HALF:
            kept = baselines.drop_half(conversation, counted)
        elif strategy is ReplayStrategy.SUMMARISE:
            summary = baselines.summarise(conversation, counted)
            kept, folds = summary.items, summary.count
            calls += _summary_call(head, summary.replaced, summary.tokens)
    tools, items = _tools(head), [*head.system, *kept]
    size = conversation.tokens if kept is client.items else tools.tokens + total_tokens(items)
    is_whole = not folds and len(kept) == len(client.items)
    return RowPrompt(tools, items, budget, round(size * token_factor), is_whole, folds, calls)


def _summary_call(
    head: Conversation, history: Sequence[Item], tokens: int = baselines.SUMMARY_TOKENS
) -> tuple[ExtraCall, ...]:
    return (ExtraCall([*head.system, *history], tokens),) if history else ()


def _tools(conversation: Conversation) -> Tools:
    return replace(conversation.tools, tokens=conversation.tools.tokens + conversation.schema_tokens)

"""What each row of the report sends for one request."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from prefold.offline.baselines import drop_half, sliding_window
from prefold.offline.replay.results import Contender, Row
from prefold_policies.prompt.conversation import Conversation, Tools
from prefold_policies.prompt.item import Item, total_tokens
from prefold_policies.prompt.models import ModelProfile
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.shaped import Shaped


class Sending(Struct, frozen=True):
    tools: Tools
    items: list[Item]  # beginning with the system text
    budget: int | None
    tokens: int  # by the proxy's own estimate, on which it would refuse a request
    is_whole: bool  # nothing of the history is lost, so nothing need be looked for
    folds: int = 0


def ours(conversation: Conversation, shaped: Shaped) -> Sending:
    tools = _tools(conversation)
    raw = tools.canonical if Action.ORDER_TOOLS in shaped.actions else tools.raw
    marks = tools.marks or ("",) * (shaped.tools != raw)  # all else that shaping does to tools is to mark them
    is_whole = not shaped.folds and Action.CAP_RESULTS not in shaped.actions
    items = [*shaped.system, *shaped.items]
    return Sending(
        replace(tools, raw=raw, marks=marks), items, shaped.budget, shaped.layout.total, is_whole, shaped.folds
    )


def alternatives(
    conversation: Conversation, history: list[Item], profile: ModelProfile, budget: int | None, *, was_answered: bool
) -> dict[Row, Sending]:
    """`history` is the conversation's, already read."""
    tools, factor = _tools(conversation), profile.token_factor
    whole = Sending(tools, [*conversation.system, *history], budget, round(conversation.tokens * factor), is_whole=True)

    def keeping(kept: Sequence[Item]) -> Sending:
        if len(kept) == len(history):
            return whole
        items = [*conversation.system, *kept]
        return Sending(tools, items, budget, round((tools.tokens + total_tokens(items)) * factor), is_whole=False)

    direct = whole
    if profile.window and not was_answered:  # past the window, a client that goes direct has to drop something too
        direct = keeping(drop_half(conversation, int(profile.window / factor)))
    counted = int((budget or 0) / factor)
    return {
        Contender.DIRECT: direct,
        Contender.WINDOW: keeping(sliding_window(conversation, counted)) if counted else direct,
        Contender.HALF: keeping(drop_half(conversation, counted)) if counted else direct,
    }


def _tools(conversation: Conversation) -> Tools:
    return replace(conversation.tools, tokens=conversation.tools.tokens + conversation.schema_tokens)

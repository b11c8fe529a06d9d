"""The planning step for reading back. It decides which reads are answered, at what length, and how the model asks."""

from collections.abc import Callable, Container

from msgspec import Struct

from prefold_policies.compact.fold import Room, find_fold
from prefold_policies.compact.readback.answering import with_answers
from prefold_policies.compact.readback.hint import hint_for
from prefold_policies.compact.readback.rounds import rounds_in
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Role, total_tokens
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.plan import Plan
from prefold_policies.workspace import Workspace

ROOM_SHARE = (
    0.35  # This is a share of what the head leaves. A fold would have to cut the middle out of a longer answer.
)


class _Visibility(Struct, frozen=True):
    """Finds what the fold in force had left in the prompt when the model asked."""

    room: Room | None
    answer_tokens: int

    def in_prompt(self, history: History, length: int, workspace: Workspace) -> Container[int]:
        if not (room := self.room):
            return ()
        fold, _ = find_fold(history, room, workspace, until=length)
        if fold.size(history, length) + self.answer_tokens > room.ceiling:  # the answer itself may cause a fold
            return ()
        return {*range(room.start), *fold.survivors, *range(fold.cut, length)} - {at for at, _ in fold.trims}


def answer_asks(plan: Plan, sources: History, workspace: Workspace, room: Callable[[], Room | None]) -> None:
    """`sources` is what may be quoted of the history, before any result is cut short."""
    is_partial = plan.original.traits.server_held  # source ids would count from the wrong turn
    if is_partial or not plan.policy.settings.read_back.enabled:
        return
    if not (rounds := [each for each in rounds_in(plan.original.history) if each.reads[0].position >= plan.frozen]):
        return
    tokens = _answer_tokens(plan)
    plan.history = with_answers(plan.history, sources, rounds, tokens, _Visibility(room(), tokens), workspace)
    plan.actions += (Action.READ_BACK,)
    if rounds[-1].is_newest:
        plan.reads = sum([len(read.ask.wanted) for read in rounds[-1].reads])


def _answer_tokens(plan: Plan) -> int:
    """An answer's size may depend on the head, since a change there breaks the prefix anyway, but on nothing later."""
    settings, budget, conversation = plan.policy.settings.read_back, plan.budget, plan.original
    most = budget.counted(settings.max_tokens)
    if not budget.in_force:
        return most
    limit, opening = budget.counted(budget.in_force), 0
    while plan.history.role(opening) is not Role.ASSISTANT:
        opening += 1
    head = conversation.tools.tokens + total_tokens(plan.system) + plan.history.tokens(0, opening)
    return int(min(most, settings.share * limit, ROOM_SHARE * (limit - head)))


def hint_of(plan: Plan) -> str:
    """Returns the hint as it was at the fold, so that a tool which has been loaded since leaves the ledger as it is."""
    return hint_at(plan, plan.fold.trigger) if plan.fold else ""


def hint_at(plan: Plan, length: int) -> str:
    """Says how to read back with the tools that the model had at this length of history. It is empty if none could."""
    return hint_for(plan.tool_names(length)) if plan.policy.settings.read_back.enabled else ""

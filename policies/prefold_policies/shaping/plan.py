"""What the first half of shaping decides for one request. The steps in `planning.py` fill it in."""

from bisect import bisect_left
from collections.abc import Sequence

from msgspec import Struct

from prefold_policies.compact.fold import Fold, Room
from prefold_policies.enforce.withhold import DocumentStatus, Withholding
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, total_tokens
from prefold_policies.shaping.budget import Budget, budget_for
from prefold_policies.shaping.outcomes import Action


class Reminder(Struct, frozen=True, gc=False):
    """The request for a hand-over note. It follows the history's first `position` items."""

    position: int
    text: str  # empty if this one request has to go without it
    words: int  # the length of note that it allows


class Plan(Struct):
    """The conversation as the policy leaves it before any fold, and the fold to apply."""

    original: Conversation
    policy: EffectivePolicy
    document_status: DocumentStatus
    budget: Budget
    bound: bool  # reasoning is bound to the prefix
    frozen: int  # how many history items a vendor's compaction froze
    system: tuple[Item, ...]
    tools: bytes
    history: History
    withholding: Withholding | None = None  # set if any document is withheld or outdated
    reads: int = 0  # how many requests to read back are answered for the first time
    moved: tuple[str, ...] = ()
    volatile_in_head: bool = False
    excused: int = 0  # tokens in the frozen region that do not count against the budget
    room: Room | None = None
    fold: Fold | None = None
    reminder: Reminder | None = None
    actions: tuple[Action, ...] = ()

    @property
    def quotable(self) -> History:
        """The history for any step that quotes it. Turns that depend on a withheld document have no text here."""
        tools = self.policy.settings.ledger.tools
        return self.withholding.quotable(self.history, tools) if self.withholding else self.history

    @property
    def optimises(self) -> bool:
        return self.policy.settings.mode is not Mode.POLICY_ONLY

    @property
    def tokens_outside_history(self) -> int:
        return self.original.tools.tokens + self.original.schema_tokens + total_tokens(self.system)

    @property
    def was_optimised(self) -> bool:
        """True if optimisation is off, but may have changed this conversation's earlier requests."""
        settings, conversation = self.policy.settings, self.original
        if self.optimises:
            return False
        enforced = budget_for(conversation, self.policy, None, in_any_mode=True).fold_at
        outgrown = enforced is not None and conversation.tokens > enforced * settings.fold.trigger
        return outgrown or any(item.asks or item.writes_note for item in conversation.history.outlines)

    @property
    def may_sort_tools(self) -> bool:
        """Sorting makes bound reasoning stale if the conversation began without us.

        The vendor then has to be asked to drop that reasoning. We ask only if the policy's instructions need it too.
        """
        traits = self.original.traits
        needs_setting = traits.must_ask_to_drop and not self.policy.preamble
        return not self.bound or (traits.drops_stale_reasoning and not needs_setting)

    @property
    def folded(self) -> list[int]:
        """The positions of the items that leave the prompt."""
        if not (self.room and self.fold):
            return []
        return sorted({*range(self.room.start, self.fold.cut), *self.fold.note_round}.difference(self.fold.survivors))

    def tool_names(self, length: int) -> tuple[str, ...]:
        """The tools that the model had once the history had this length."""
        items = (*self.system, *(item for at, item in self.history.outlined() if at < length))
        return (*self.original.tools.names, *(name for item in items for name in item.loads))


def user_turns_after(history: History, position: int) -> Sequence[int]:
    return history.user_turns[bisect_left(history.user_turns, position) :]

"""The room that a fold has to work in, and what one fold leaves behind."""

import sys
from bisect import bisect_left

from msgspec import Struct

from prefold_policies.compact.fold.running import Running
from prefold_policies.compact.ledger import Demand
from prefold_policies.prompt.history import Bulk, History

NO_BULK_LIMIT = Bulk(sys.maxsize, sys.maxsize)


class Room(Struct, frozen=True, gc=False):
    """What is left for the ledger and the recent turns once the head has taken its share. Sizes are in tokens."""

    start: int  # the first history item that is not pinned
    limit: int  # the prompt may never pass this
    ceiling: int  # a prompt that passes this is folded
    target: int  # a fold comes down to this
    target_with_note: int
    bulk: Bulk = NO_BULK_LIMIT
    ledger_scale: float = 1  # how much of its usual share the ledger gets
    recall: int = 0  # set aside for each user message that may get excerpts of folded turns
    recalls: int = 1  # how many user messages may have excerpts at once
    spare_current_turn: bool = False  # a fold avoids the turn in progress if it can
    spare: int = 0  # set aside, beside the limit, for what a model extractor proposes
    names_gaps: bool = False  # a trimmed result names its source id, because the model can read it back
    notes_before: int = 0  # only the hand-over notes before this position may be used
    remind_at: int | None = None  # the first request past this size gets a reminder
    remind_from_fold: int = 0  # but not until there have been this many folds

    def recall_reserve(self, history: History, since: int, length: int) -> int:
        """Recall needs room only for as many user messages as there are between these positions."""
        turns = history.user_turns
        asked = bisect_left(turns, length) - bisect_left(turns, max(since, self.start))
        return self.recall * max(0, min(asked, self.recalls))


class Fold(Struct, frozen=True, gc=False):
    """The history's first `trigger` items, as a fold left them. Number 0 stands for no fold."""

    number: int
    cut: int
    trigger: int
    tokens: int = 0  # of the survivors, the ledger's allowance and the items from `cut` to `trigger`
    bulk: Bulk = Bulk()  # of the same
    allowance: int = 0
    demand: Demand = Demand()
    survivors: tuple[int, ...] = ()  # positions before the cut that stay in the prompt
    # New text by position and part. Whole items would not do, because a client moves its cache marks between turns.
    trims: tuple[tuple[int, dict[int, str]], ...] = ()
    note: int | None = None  # the position of the hand-over note that the ledger shows
    # The newest round, if all it did was to write that note. It leaves too, although it lies after the cut.
    note_round: range = range(0)

    # The next fold starts from these.
    surviving_tokens: int = 0
    running: Running = Running()
    request: int | None = None  # the user's request in progress, if it stays in the prompt until the next one

    @property
    def newest(self) -> int:
        """The position of the item that the model replied to at this fold."""
        return (self.note_round.start if self.note_round else self.trigger) - 1

    def size(self, history: History, length: int) -> int:
        return self.tokens + history.tokens(self.trigger, length)

    def bulk_at(self, history: History, length: int) -> Bulk:
        return self.bulk + history.bulk(self.trigger, length)

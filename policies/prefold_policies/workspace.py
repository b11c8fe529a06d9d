"""What every shaping step works with."""

from collections.abc import Callable, Hashable, Mapping
from typing import Protocol, TypeVar

from msgspec import Struct

from prefold_policies.effort import SLOW, spend
from prefold_policies.memo import Memo
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.item import Item
from prefold_policies.prompt.removal import Cleared, Removal
from prefold_policies.prompt.tokens import Tokenizer

T = TypeVar("T")

HINTS_PERCENT = 1
LEAST_ITEMS_PERCENT = 6  # A fold needs some room for single items, however large the crowd.
# These memos fill up under any load. Readings get the most, because they save ten times more work for each byte.
ITEMS_PERCENT, COUNTS_PERCENT, READINGS_PERCENT = 15, 2, 52
OWN_PERCENT = 20  # Conversations that have ended, and their indexes, may each keep this much.


class Editor(Hashable, Protocol):
    """The edits that shaping may make, written in one API's own JSON. Each returns items that are counted anew."""

    def with_texts(self, item: Item, texts: Mapping[int, str]) -> Item:
        """Replace the text of the parts at these indexes, and nothing else."""

    def without_documents(self, item: Item, removal: Removal) -> Cleared: ...

    def user_message(self, text: str) -> Item: ...

    def system_message(self, text: str) -> Item: ...

    def joined(self, first: Item, second: Item) -> tuple[Item, ...]:
        """Makes one message of two neighbouring user messages, because a server may insist that speakers alternate."""

    def with_tail(self, item: Item, text: str, *, lasting: bool = False) -> tuple[Item, ...]:
        """Adds our text after a user message or tool result. Unless it is `lasting`, the next request omits it."""

    def with_preamble(self, system: tuple[Item, ...], text: str) -> tuple[Item, ...]: ...

    def with_mark(self, item: Item, lifetime: str) -> Item | None:
        """Returns the item with a cache mark at its end, or None if it cannot carry one."""

    def tools_with_mark(self, tools: bytes, lifetime: str) -> bytes | None: ...

    def without_reasoning(self, item: Item) -> Item:
        """Returns the item without its signed reasoning, where the API lets that go."""


class Memos(Struct, frozen=True):
    """The memos are kept apart, so that a flood of what is cheap to make again cannot push out what is dear.

    Their shares follow the load. Live conversations take what they need first, then their search indexes, and the
    memos of single items divide what is left.
    """

    conversations: Memo  # what each one needs on every request: its outline, its folds and its ledger
    hints: Memo  # where a known prefix may end
    items: Memo  # as read, and as edited
    readings: Memo  # what the steps have made of an item, which only a fold needs
    counts: Memo
    indexes: Memo  # for searching folded turns, which a chat needs on most requests

    @classmethod
    def within(cls, total_bytes: int) -> "Memos":
        def share(percent: int) -> int:
            return total_bytes * percent // 100

        def divide() -> None:
            left = share(100 - HINTS_PERCENT) - memos.conversations.held_bytes
            memos.indexes.resize(left - share(LEAST_ITEMS_PERCENT))
            left -= memos.indexes.held_bytes
            memos.items.resize(min(left // 2, share(ITEMS_PERCENT)))
            memos.counts.resize(min(left // 10, share(COUNTS_PERCENT)))
            memos.readings.resize(min(left - memos.items.max_bytes - memos.counts.max_bytes, share(READINGS_PERCENT)))

        conversations, indexes = (Memo(share(percent), share(OWN_PERCENT), divide) for percent in (80, 0))
        memos = cls(conversations, Memo(share(HINTS_PERCENT)), Memo(0), Memo(0), Memo(0), indexes)
        divide()
        return memos


class Workspace(Struct, frozen=True):
    settings: Settings
    tokenizer: Tokenizer
    editor: Editor
    memos: Memos

    def memoised(
        self,
        key: Hashable,
        compute: Callable[[], T],
        size: Callable[[T], int],
        *,
        effort: int = SLOW,
        of_fold: bool = False,
        memo: Memo | None = None,
    ) -> T:
        """`key` must cover all that `compute` depends on, except the vocabulary. `size` is in bytes."""
        key = (self.tokenizer.vocabulary, key)
        memo = memo or (self.memos.conversations if of_fold else self.memos.readings)
        value: T | None = memo.get(key)
        if value is None:
            spend(effort)
            value = compute()
            memo.put(key, value, size(value))
        return value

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


class Editor(Hashable, Protocol):
    """The edits that shaping may make, written in one API's own JSON. Each returns items that are counted anew."""

    def with_texts(self, item: Item, texts: Mapping[int, str]) -> Item:
        """Replace the text of the parts at these indexes, and nothing else."""

    def without_documents(self, item: Item, removal: Removal) -> Cleared: ...

    def user_message(self, text: str) -> Item: ...

    def system_message(self, text: str) -> Item: ...

    def joined(self, first: Item, second: Item) -> tuple[Item, ...]:
        """Two neighbouring user messages: as one, because a server may insist that speakers alternate."""

    def with_tail(self, item: Item, text: str, *, lasting: bool = False) -> tuple[Item, ...]:
        """A user message or tool result, followed by our text. Unless it is `lasting`, the next request omits it."""

    def with_preamble(self, system: tuple[Item, ...], text: str) -> tuple[Item, ...]: ...

    def with_mark(self, item: Item, lifetime: str) -> Item | None:
        """The item with a cache mark at its end, or None if it cannot carry one."""

    def tools_with_mark(self, tools: bytes, lifetime: str) -> bytes | None: ...

    def without_reasoning(self, item: Item) -> Item:
        """The item less its signed reasoning, where the API lets that go."""


class Memos(Struct, frozen=True):
    """Apart, so that a flood of what is cheap to make again cannot push out what is dear."""

    conversations: Memo  # what each needs on every request: its outline, its folds and its ledger
    hints: Memo  # where a known beginning may end
    items: Memo  # as read, and as edited
    readings: Memo  # what the steps have made of an item, which only a fold needs
    counts: Memo
    indexes: Memo  # for searching folded turns, which a chat needs on most requests

    @classmethod
    def within(cls, total_bytes: int) -> "Memos":
        return cls(*(Memo(total_bytes * percent // 100) for percent in (36, 2, 30, 10, 5, 17)))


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

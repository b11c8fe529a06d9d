"""A list of items, most of which need never be read.

A client resends its whole history, and nearly all of it is forwarded or folded unseen. So an item that an earlier
request has brought is only a number here, and is parsed from the body again if some step looks at it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, overload

if TYPE_CHECKING:
    from prefold_policies.prompt.item import Item


class ItemSource(Protocol):
    """One request's body, with its items numbered."""

    def item(self, number: int) -> Item: ...

    def spelled(self, numbers: range) -> Iterable[memoryview]: ...

    def tokens(self, numbers: range) -> int: ...


class _NoSource:
    def _lacks(self, *numbers: object, **_: object) -> NoReturn:
        raise LookupError(numbers)

    item = spelled = tokens = _lacks


_NO_SOURCE: ItemSource = _NoSource()


class _Changed:
    """Another source, some of whose items take another form when they are read."""

    def __init__(
        self,
        source: ItemSource,
        indexes: Mapping[int, int],
        change: Callable[[int, Item], Item],
        sizes: Mapping[int, int],
    ) -> None:
        self._source, self._indexes, self._change, self._sizes = source, indexes, change, sizes

    def item(self, number: int) -> Item:
        item = self._source.item(number)
        return self._change(self._indexes[number], item) if number in self._indexes else item

    def spelled(self, numbers: range) -> Iterator[memoryview]:
        for number in numbers:
            if self._indexes.get(number) in self._sizes:
                yield memoryview(self.item(number).raw)
            else:
                yield from self._source.spelled(range(number, number + 1))

    def tokens(self, numbers: range) -> int:
        sizes = ((at, self._sizes.get(self._indexes.get(at, -1))) for at in numbers)
        return sum([size or self._source.tokens(range(at, at + 1)) for at, size in sizes])


class Items(Sequence["Item"]):
    """A list of items. Indexing, iterating and adding it to a tuple parse items, and no other operation does."""

    __slots__ = ("_slots", "_source")

    def __init__(self, slots: Iterable[Item | int] = (), source: ItemSource = _NO_SOURCE) -> None:
        self._slots, self._source = list(slots), source

    def __len__(self) -> int:
        return len(self._slots)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Items: ...
    def __getitem__(self, index: int | slice) -> Item | Items:
        if isinstance(index, slice):
            return Items(self._slots[index], self._source)
        slot = self._slots[index]
        return self._source.item(slot) if isinstance(slot, int) else slot

    def __iter__(self) -> Iterator[Item]:
        return (self._source.item(slot) if isinstance(slot, int) else slot for slot in self._slots)

    def __add__(self, others: Sequence[Item]) -> Items:
        """Unread items on both sides must come from one body."""
        if not isinstance(others, Items):
            return Items([*self._slots, *others], self._source)
        return Items(self._slots + others._slots, others._source if self._source is _NO_SOURCE else self._source)

    def __radd__(self, others: tuple[Item, ...]) -> tuple[Item, ...]:
        return (*others, *self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Items({self._slots})"

    def __setitem__(self, index: int, item: Item) -> None:
        """Use this only on a slice or a sum, which is a copy. A history's own items never change."""
        self._slots[index] = item

    def splice(self, start: int, stop: int, items: Iterable[Item]) -> None:
        self._slots[start:stop] = items

    def changed(self, indexes: Collection[int], change: Callable[[int, Item], Item], sizes: Mapping[int, int]) -> Items:
        """Applies `change` to these items, each when it is read. `sizes` has the tokens of those that it rewrites."""
        slots, unread = self._slots.copy(), {}
        for index in indexes:
            if isinstance(slot := slots[index], int):
                unread[slot] = index
            else:
                slots[index] = change(index, slot)
        return Items(slots, _Changed(self._source, unread, change, sizes))

    def at_hand(self) -> list[tuple[int, Item]]:
        """Returns the items that are parsed already, with their indexes."""
        return [(index, slot) for index, slot in enumerate(self._slots) if not isinstance(slot, int)]

    def sizes(self) -> Iterator[int]:
        """Yields each item's size in tokens."""
        tokens = self._source.tokens
        return (tokens(range(slot, slot + 1)) if isinstance(slot, int) else slot.tokens for slot in self._slots)

    def tokens(self) -> int:
        return sum([self._source.tokens(run) if isinstance(run, range) else run.tokens for run in self._runs()])

    def spelled(self) -> list[bytes | memoryview]:
        pieces: list[bytes | memoryview] = []
        for run in self._runs():
            pieces += self._source.spelled(run) if isinstance(run, range) else (run.raw,)
        return pieces

    def _runs(self) -> Iterator[Item | range]:
        """Yields each parsed item, and the numbers of the unparsed ones between them as ranges."""
        for kind, group in groupby(self._slots, type):
            run: list[Any] = list(group)
            if kind is not int:
                yield from run
            elif run[-1] - run[0] == len(run) - 1:
                yield range(run[0], run[-1] + 1)
            else:  # two stretches were added together
                yield from (range(number, number + 1) for number in run)

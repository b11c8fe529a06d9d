"""Reads a request's history. Items that an earlier request brought are not parsed again."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import takewhile

from msgspec.structs import replace

from prefold.apis.parsing.items import ItemReader
from prefold.apis.parsing.prefix_index import STRIDE, KnownPrefix, PrefixIndex
from prefold.apis.parsing.split import Split
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Role
from prefold_policies.prompt.lazy_items import Items

UNSETTLED_ITEMS = 4  # clients move their cache marks, and edit or retry the newest messages

Leading = tuple[Item, ...]  # the system messages before all else

_NO_HISTORY = History()


class _KnownItems:
    """Reads the items of a known prefix from this request's own bytes, when a step asks for them."""

    def __init__(self, prefix: KnownPrefix, history: memoryview, reader: ItemReader) -> None:
        self._starts, self._stops, self._ends = prefix.starts, prefix.stops, prefix.history.ends
        self._leading, self._history, self._reader = prefix.leading, history, reader
        self._read: dict[int, Item] = {}

    def item(self, number: int) -> Item:
        if (item := self._read.get(number)) is None:
            raw = self._history[self._starts[number] : self._stops[number]]
            tokens = self.tokens(range(number, number + 1)) if number >= self._leading else 0
            item = self._read[number] = self._reader.item(bytes(raw), tokens=tokens)
        return item

    def spelled(self, numbers: range) -> Iterable[memoryview]:
        spans = map(slice, self._starts[numbers.start : numbers.stop], self._stops[numbers.start : numbers.stop])
        return map(self._history.__getitem__, spans)

    def tokens(self, numbers: range) -> int:
        return self._ends[numbers.stop - self._leading] - self._ends[numbers.start - self._leading]


def read_history(split: Split, reader: ItemReader, prefixes: PrefixIndex) -> tuple[Leading, History]:
    counting, starts, stops, match = reader.counting, split.starts, split.stops, split.match
    leading: Leading = ()
    history, known = _NO_HISTORY, 0
    if match and (prefix := match.prefix).counting == counting:
        source, known = _KnownItems(prefix, split.history, reader), len(prefix.starts)
        leading = tuple(map(source.item, range(prefix.leading)))
        history = replace(prefix.history, items=Items(range(prefix.leading, known), source))
    items = [reader.item(bytes(split.history[starts[at] : stops[at]])) for at in range(known, len(starts))]

    length = starts[-UNSETTLED_ITEMS] // STRIDE * STRIDE if len(starts) > UNSETTLED_ITEMS else 0
    # Only items that end before `length` are settled by the bytes up to there.
    if length and (settled := bisect_left(stops, length)) > known:
        leading, history = _extended(leading, history, items[: settled - known])
        del items[: settled - known]
        outline = replace(history, items=Items())
        prefix = KnownPrefix(starts[:settled], stops[:settled], counting, len(leading), outline)
        prefixes.remember(split.history, length, prefix, match if known else None)
    return _extended(leading, history, items)


def _extended(leading: Leading, history: History, items: list[Item]) -> tuple[Leading, History]:
    """Appends items. System messages belong to the head only until some other item has come."""
    if history.items:
        return leading, history.extended(items)
    system = tuple(takewhile(lambda item: item.role is Role.SYSTEM, items))
    return leading + system, history.extended(items[len(system) :])

"""A table for what an upstream has told us, which is bounded in size and in age."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """An entry lasts for `seconds` after it was last put. When the table is full, the oldest entry goes."""

    def __init__(self, max_entries: int, seconds: float) -> None:
        self._max_entries, self._seconds = max_entries, seconds
        self._entries: OrderedDict[Hashable, tuple[T, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        return entry[0] if entry and time.monotonic() < entry[1] else None

    def put(self, key: Hashable, value: T) -> T:
        self._entries[key] = value, time.monotonic() + self._seconds
        self._entries.move_to_end(key)
        if len(self._entries) > self._max_entries:
            self._entries.popitem(last=False)
        return value

"""A least-recently-used memo, bounded in bytes and safe to share between threads."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

ENTRY_BYTES = 300  # the key, the tuple and the table's own slot


class Memo:
    """Holds only results of pure functions, so losing an entry costs time and changes nothing."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.held_bytes = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        """The value, or None."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: object, size: int = 0) -> None:
        """`size` is what the key and value keep alive, in bytes."""
        size += ENTRY_BYTES
        if size > self.max_bytes:
            return
        with self._lock:
            self._discard(key)
            self._entries[key] = (value, size)
            self.held_bytes += size
            while self.held_bytes > self.max_bytes:
                self.held_bytes -= self._entries.popitem(last=False)[1][1]

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._discard(key)

    def _discard(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self.held_bytes -= entry[1]

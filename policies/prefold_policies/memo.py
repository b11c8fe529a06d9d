"""A memo that is bounded in bytes, safe to share between threads, and still of use when it is too small."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

ENTRY_BYTES = 300  # the key, the entry and the table's own slot
PROBATION_SHARE = 8  # new entries have an eighth of the bytes
GHOSTS = 16_384
PATIENCE = 2  # a resident is given up once it has been idle for this many times the usual wait
SMOOTHING = 16
IDLE_SECONDS = 1800  # an entry that has not been used for this long leaves a memo that holds more than its own share


class _Entry:
    __slots__ = ("size", "used", "used_at", "value")

    def __init__(self, value: object, size: int, used: int) -> None:
        self.value, self.size, self.used, self.used_at = value, size, used, time.monotonic()


class Memo:
    """Holds only results of pure functions, so losing an entry costs time and changes nothing.

    Conversations take turns. With room for 90 of 100, dropping the least recently used would drop each just before
    its turn, and nothing would ever be found. So a new entry starts on probation, and after that displaces only
    residents that are overdue. Then 90 stay and are found, until they end and others take their place.

    What is overdue is learnt from how long entries wait to be asked for again, dropped ones (ghosts) included. Time
    is counted in lookups.

    A memo may borrow room from others. It then has `own_bytes`, above which it keeps only entries that are in use,
    and it calls `after_put` so that the lenders can be resized.
    """

    def __init__(
        self, max_bytes: int, own_bytes: int | None = None, after_put: Callable[[], None] | None = None
    ) -> None:
        self.max_bytes, self._own_bytes, self._after_put = max_bytes, own_bytes, after_put
        self.held_bytes = 0
        self.hits = self.first_sights = self.dropped = 0  # lookups; the last are of what there was no room to keep
        self._probation: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._residents: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._ghosts: OrderedDict[int, int] = OrderedDict()  # the hash of a key, and when it was last used
        self._probation_bytes = self._now = 0
        self._usual_wait = 0.0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        """Returns the value, or None."""
        with self._lock:
            self._now += 1
            if entry := self._probation.get(key):
                self._probation.move_to_end(key)
            elif entry := self._residents.get(key):
                self._residents.move_to_end(key)
                self._learn(entry.used)
            else:
                if self._ghosts and (used := self._ghosts.pop(hash(key), None)) is not None:
                    self._learn(used)
                    self.dropped += 1
                else:
                    self.first_sights += 1
                return None
            self.hits += 1
            entry.used, entry.used_at = self._now, time.monotonic()
            return entry.value

    def put(self, key: Hashable, value: object, size: int = 0, *, succeeds: Hashable = None) -> None:
        """`size` is what the key and value keep alive, in bytes. An entry takes the place of one that it `succeeds`."""
        size += ENTRY_BYTES
        if size > self.max_bytes:
            return
        with self._lock:
            is_resident = succeeds in self._residents
            self._discard(succeeds)
            self._discard(key)
            (self._residents if is_resident else self._probation)[key] = _Entry(value, size, self._now)
            self._probation_bytes += 0 if is_resident else size
            self.held_bytes += size
            if self._own_bytes is not None:
                self._drop_idle(self._own_bytes)
            self._fit()
        if self._after_put:
            self._after_put()

    def resize(self, max_bytes: int) -> None:
        with self._lock:
            self.max_bytes = max_bytes
            self._fit()

    def _fit(self) -> None:
        while self._probation_bytes > self.max_bytes // PROBATION_SHARE and len(self._probation) > 1:
            self._leave_probation()
        # Residents have grown, the memo has shrunk, or one entry is larger than the share for probation.
        while self.held_bytes > self.max_bytes and self._residents:
            self._drop(*self._residents.popitem(last=False))
        if self.held_bytes > self.max_bytes:
            self._discard(next(iter(self._probation)))

    def _drop_idle(self, own_bytes: int) -> None:
        idle = time.monotonic() - IDLE_SECONDS
        while self.held_bytes > own_bytes and self._residents and next(iter(self._residents.values())).used_at < idle:
            self._drop(*self._residents.popitem(last=False))

    def _leave_probation(self) -> None:
        key, entry = self._probation.popitem(last=False)
        self._probation_bytes -= entry.size
        overdue = self._now - PATIENCE * self._usual_wait
        while self._is_full() and self._residents and next(iter(self._residents.values())).used <= overdue:
            self._drop(*self._residents.popitem(last=False))
        if self._is_full():
            self._drop(key, entry)
        else:
            self._residents[key] = entry

    def _is_full(self) -> bool:
        return self.held_bytes - self._probation_bytes > self.max_bytes - self.max_bytes // PROBATION_SHARE

    def _learn(self, used: int) -> None:
        self._usual_wait += (self._now - used - self._usual_wait) / SMOOTHING

    def _drop(self, key: Hashable, entry: _Entry) -> None:
        self.held_bytes -= entry.size
        self._ghosts[hash(key)] = entry.used
        if len(self._ghosts) > GHOSTS:
            self._ghosts.popitem(last=False)

    def _discard(self, key: Hashable) -> None:
        if entry := self._probation.pop(key, None):
            self._probation_bytes -= entry.size
        if entry := entry or self._residents.pop(key, None):
            self.held_bytes -= entry.size

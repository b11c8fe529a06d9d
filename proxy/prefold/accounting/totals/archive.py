"""Keeps each finished day's sums for longer than its hours, and reads a period from whichever is there."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator

import msgspec

from prefold.accounting.totals.tally import DAY
from prefold_cache_keys.protocols import TOTALS_SECONDS, RecordStore, Totals

_DAYS_A_READ = 31
_decode = msgspec.json.Decoder(list[tuple[str, str, dict[str, float]]]).decode


class Archive:
    """Sums each finished day's hours into one entry. Every worker may do so, since they all write the same."""

    def __init__(self, records: RecordStore) -> None:
        self._records = records
        self._done_until = 0

    async def close_days(self) -> None:
        """Leaves yesterday open, since totals that an outage of the store held back may still arrive."""
        today = int(time.time()) // DAY * DAY
        days = range(max(self._done_until, today - TOTALS_SECONDS + DAY), today - DAY, DAY)
        async for day, kept in _kept(self._records, days):
            if kept is None and (hours := await self._records.totals(day, day + DAY)):
                await self._records.put_day(day, _encode(hours))
            self._done_until = day + DAY


async def totals_by_day(records: RecordStore, days: range) -> AsyncIterator[Totals]:
    """Yields one day at a time, so that no read is slow. A closed day has all its sums at its first hour."""
    oldest_hours = time.time() - TOTALS_SECONDS - DAY
    async for day, kept in _kept(records, days):
        if kept:
            yield {(day, tenant, model): sums for tenant, model, sums in _decode(kept)}
        elif day >= oldest_hours:
            yield await records.totals(day, day + DAY)


async def _kept(records: RecordStore, days: range) -> AsyncIterator[tuple[int, bytes | None]]:
    for start in range(0, len(days), _DAYS_A_READ):
        some = days[start : start + _DAYS_A_READ]
        for found in zip(some, await records.days(some), strict=True):
            yield found


def _encode(hours: Totals) -> bytes:
    groups: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for key, sums in hours.items():
        groups[key[1:]].update(sums)
    return msgspec.json.encode([(*labels, dict(sums)) for labels, sums in groups.items()])

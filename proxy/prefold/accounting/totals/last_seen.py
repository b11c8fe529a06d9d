"""Remembers when each key was last used or refused, and which models have been served, across restarts."""

import time
from contextlib import suppress
from enum import StrEnum, auto
from typing import NamedTuple

from prefold.accounting.output.record import RecordTag
from prefold.accounting.totals.archive import totals_by_day
from prefold.accounting.totals.tally import DAY, named
from prefold_cache_keys.protocols import DAYS_SECONDS, RecordStore, StoreUnavailable
from prefold_cache_keys.scopes import Facet, Label

REFRESH_SECONDS = 10


class Seen(StrEnum):
    KEY_USED = auto()
    KEY_REFUSED = auto()
    MODEL_SERVED = auto()


class Sighting(NamedTuple):
    event: str
    name: str  # a key's id or a model's label, neither of which holds a space
    tenant: str


_MIGRATED = Sighting("migrated", "keys", "")


async def read_sightings(records: RecordStore) -> dict[Sighting, float]:
    """The first read of a store also brings over the uses of keys that an earlier release counted."""
    seen = {Sighting(*name.split(" ", 2)): at for name, at in (await records.last_seen()).items()}
    if _MIGRATED in seen:
        return seen
    earlier = {use: max(at, seen.get(use, 0)) for use, at in (await _key_uses_in_totals(records)).items()}
    await _write(records, earlier | {_MIGRATED: time.time()})
    return seen | earlier


async def _write(records: RecordStore, times: dict[Sighting, float]) -> None:
    await records.note_seen({" ".join(sighting): at for sighting, at in times.items()})


async def _key_uses_in_totals(records: RecordStore) -> dict[Sighting, float]:
    """Release d8a2a73 only counted each key's requests by the hour. Its newest record, if kept, gives the time."""
    today, uses = int(time.time()) // DAY * DAY, dict[Sighting, float]()
    async for totals in totals_by_day(records, range(today - DAYS_SECONDS + DAY, today + DAY, DAY)):
        for (hour, tenant, _), sums in sorted(totals.items()):
            uses |= {Sighting(Seen.KEY_USED, key, tenant): hour for key in named(sums, "keys")}
    for use, at in uses.items():
        page = await records.find(Label(Facet.TENANT, use.tenant), 1, tags=[RecordTag.KEY.of(use.name)], since=at)
        uses[use] = int(page.records[0].time) if page.records else at
    return uses


class LastSeen:
    """One worker's view of the sightings: what it has seen itself, and what it last read from the store."""

    def __init__(self, records: RecordStore) -> None:
        self._records = records
        self._times: dict[Sighting, float] = {}
        self._unsaved: dict[Sighting, float] = {}
        self._tenants_by_key: dict[str, str] = {}
        self._next_refresh = 0.0

    def __contains__(self, sighting: Sighting) -> bool:
        return sighting in self._times

    def tenant_of(self, key_id: str) -> str | None:
        """The tenant that once used this key, whether or not the policy still lists it."""
        return self._tenants_by_key.get(key_id)

    def note(self, sighting: Sighting, at: float) -> None:
        if self._learn(sighting, at):
            self._unsaved[sighting] = at

    async def refresh(self) -> None:
        if time.monotonic() >= self._next_refresh:
            self._next_refresh = time.monotonic() + REFRESH_SECONDS
            with suppress(StoreUnavailable):
                for sighting, at in (await read_sightings(self._records)).items():
                    self._learn(sighting, at)

    async def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            try:
                await _write(self._records, unsaved)
            except StoreUnavailable:
                self._unsaved = unsaved | self._unsaved

    def _learn(self, sighting: Sighting, at: float) -> bool:
        """Returns whether this is later than what was known."""
        if at <= self._times.get(sighting, 0):
            return False
        self._times[sighting] = at
        if sighting.event == Seen.KEY_USED:
            self._tenants_by_key[sighting.name] = sighting.tenant
        return True

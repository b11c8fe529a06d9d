"""Remembers when each key was last used or refused, and which models have been served, across restarts."""

import time
from contextlib import suppress
from enum import StrEnum, auto
from typing import NamedTuple

from prefold_cache_keys.protocols import RecordStore, StoreUnavailable

REFRESH_SECONDS = 10


class Event(StrEnum):
    KEY_USED = auto()
    KEY_REFUSED = auto()
    MODEL_SERVED = auto()


class Sighting(NamedTuple):
    event: str
    name: str  # a key's id or a model's label, neither of which holds a space
    tenant: str


async def read_sightings(records: RecordStore) -> dict[Sighting, float]:
    return {Sighting(*name.split(" ", 2)): at for name, at in (await records.last_seen()).items()}


async def write_sightings(records: RecordStore, times: dict[Sighting, float]) -> None:
    await records.note_seen({" ".join(sighting): at for sighting, at in times.items()})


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
                await write_sightings(self._records, unsaved)
            except StoreUnavailable:
                self._unsaved = unsaved | self._unsaved

    def _learn(self, sighting: Sighting, at: float) -> bool:
        """Returns whether this is later than what was known."""
        if at <= self._times.get(sighting, 0):
            return False
        self._times[sighting] = at
        if sighting.event == Event.KEY_USED:
            self._tenants_by_key[sighting.name] = sighting.tenant
        return True

"""Passes fingerprints between workers and replicas, through the value store."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import astuple, replace

from prefold.accounting.prefixes.fingerprint import Fingerprint
from prefold.accounting.prefixes.predecessors import Fingerprints, PredecessorSearch
from prefold_cache_keys.protocols import StoreUnavailable, ValueStore

KEEP_SECONDS = 2 * 3600
_PREFIX = "trail1:"  # A new format must take a new prefix.

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Fingerprint).decode


class SharedFingerprints:
    """While the store is down, each worker goes by what it has seen itself."""

    def __init__(self, values: ValueStore, local: Fingerprints) -> None:
        self._values = values
        self._local = local

    async def fetch(self, searches: Sequence[PredecessorSearch]) -> None:
        keys = list({key for search in searches for key in self._wanted(search)})
        if not keys:
            return
        with suppress(StoreUnavailable):
            stored = await self._values.get_many([_PREFIX + key.hex() for key in keys])
            for key, value in zip(keys, stored, strict=True):
                if value:
                    self._local.put([key], _decode(value))

    async def publish(self, searches: Sequence[PredecessorSearch]) -> None:
        values: dict[bytes, bytes] = {}
        for search in searches:
            own, fingerprint = search.own, search.fingerprint
            values[own.exact] = values[own.history] = _encode(replace(fingerprint, links=b""))
            if own.last:
                values[own.all_but_last] = values[own.last] = _encode(fingerprint)
        if values:
            with suppress(StoreUnavailable):
                await self._values.put_many({_PREFIX + key.hex(): blob for key, blob in values.items()}, KEEP_SECONDS)

    def _wanted(self, search: PredecessorSearch) -> list[bytes]:
        """An opening request needs no predecessor: the provider's own count says what was in the cache."""
        if search.earlier is None:
            return []
        if self._local.get(search.earlier.exact):
            return [search.own.exact]  # another worker may have seen this very request
        return [key for key in (*astuple(search.own), *astuple(search.earlier), search.earlier.with_one_more) if key]

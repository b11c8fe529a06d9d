"""Versions, revocations and denials in Redis. They share one Cluster slot, so that a write is one script."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import msgspec
from redis.exceptions import ResponseError

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.changes import lifted_by, merged
from prefold_cache_keys.epochs import EpochWatch, new_generation
from prefold_cache_keys.pages import Query, read_in_pages, subjects_first
from prefold_cache_keys.protocols import Change, Snapshot, State, TooManyDenials
from prefold_cache_keys.redis.server import Command, Server, script
from prefold_cache_keys.redis.version_scripts import READ, READ_ONLY, WRITE
from prefold_cache_keys.scopes import Facet, Label

_EXPORT_PAGE = 200
_EXPORTED_FIELDS = ("facet", "id", "generation", "version", "revoked", "denied")
_TAKES_NO_WRITES = ("NOREPLICAS", "MISCONF")  # a primary that has lost its replicas, or its disk


class RedisVersions:
    def __init__(self, server: Server, breakers: Breakers, watch: EpochWatch) -> None:
        self._server = server
        self._breakers = breakers
        self._watch = watch
        self._key = f"{server.prefix}:{{versions}}"
        self._written = f"{self._key}:written"

    async def read(self, labels: Sequence[Label], *, mint: bool = False) -> Snapshot:
        return await read_in_pages(labels, self._breakers, partial(self._snapshot, mint=mint))

    async def probe(self) -> None:
        await self._snapshot(Query(()), mint=False)

    async def write(self, changes: Sequence[Change], max_denied: int | None = None) -> dict[Label, frozenset[str]]:
        changes = sorted(merged(changes, max_denied or math.inf), key=lambda change: subjects_first(change.label))
        labels, expected = [change.label for change in changes], self._watch.epoch
        command = self._script(WRITE, labels, max_denied or 0, msgspec.json.encode(list(map(_spelled, changes))))
        reply = await self._breakers.admin.attempt(lambda: self._server.run_replicated(command, self._key))
        if isinstance(reply, int):
            raise TooManyDenials(labels[reply - 1].id)
        epoch, writes, lists = reply
        self._watch.saw(expected, epoch.decode(), writes)
        return lifted_by(changes, {label: _listed(held) for label, held in zip(labels, lists, strict=False) if held})

    async def export(self, labels: Sequence[Label] | None = None) -> dict[Label, State]:
        await self._breakers.admin.attempt(self.probe)  # plain commands would take a replica's word, or a later format
        found: dict[Label, State] = {}
        if labels is not None:
            for start in range(0, len(labels), _EXPORT_PAGE):
                found |= await self._whole([label.digest for label in labels[start : start + _EXPORT_PAGE]])
            return found
        after = ""
        while True:
            [page] = await self._admin([("ZRANGEBYLEX", self._written, f"({after}", "+", "LIMIT", 0, _EXPORT_PAGE)])
            if not page:
                return found
            found |= await self._whole([digest.decode() for digest in page])
            after = page[-1].decode()

    async def _whole(self, digests: Sequence[str]) -> dict[Label, State]:
        rows = await self._admin([("HMGET", f"{self._key}:{digest}", *_EXPORTED_FIELDS) for digest in digests])
        return {
            Label(Facet(facet.decode()), name.decode()): State(
                generation.decode(), version and version.decode(), revoked == b"1", _listed(denied)
            )
            for facet, name, generation, version, revoked, denied in rows
            if facet  # else it was only minted, or evicted
        }

    async def _snapshot(self, query: Query, mint: bool) -> Snapshot:
        expected, labels = self._watch.epoch, query.labels
        arguments = int(mint), int(query.large), query.documents
        try:
            [reply] = await self._server.run([self._script(READ, labels, *arguments)])
        except ResponseError as error:
            if not str(error).startswith(_TAKES_NO_WRITES):
                raise
            [reply] = await self._server.run([self._script(READ_ONLY, labels, *arguments)])
        epoch, writes, *rows = msgspec.json.decode(reply)
        if epoch:
            self._watch.saw(expected, epoch, writes)
        return Snapshot(epoch, {label: _state(*row) for label, row in zip(labels, rows, strict=True) if row})

    async def _admin(self, commands: Sequence[Command]) -> list[Any]:
        return await self._breakers.admin.attempt(lambda: self._server.run(commands))

    def _script(self, source: str, labels: Sequence[Label], *arguments: str | bytes | int) -> Command:
        hashes = [f"{self._key}:{label.digest}" for label in labels]
        indexes = [f"{key}:denied" for key, label in zip(hashes, labels, strict=True) if label.facet is Facet.SUBJECT]
        seen = self._watch.epoch, self._watch.writes
        keys = [self._key, self._written, *hashes, *indexes]
        return script(source, keys, new_generation(), *seen, len(indexes), *arguments)


def _spelled(change: Change) -> dict[str, object]:
    fields = {
        "facet": change.label.facet.value,
        "id": change.label.id,
        "version": change.version,
        "revoked": None if change.revoked is None else str(int(change.revoked)),
        "denied": None if change.denied is None else json.dumps(sorted(change.denied)),
    }
    given = {name: value for name, value in fields.items() if value is not None}
    return {"digest": change.label.digest, "fields": given, "deny": change.deny, "allow": change.allow}


def _listed(denied: bytes | None) -> frozenset[str]:
    return frozenset(msgspec.json.decode(denied or b"[]"))


def _state(generation: str, version: str | None, revoked: bool, denied: Iterable[str]) -> State:
    """Lua writes an empty `denied` as an empty object."""
    return State(generation, version, revoked, frozenset(denied))

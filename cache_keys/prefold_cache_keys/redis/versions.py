"""Versions, revocations and denials in Redis. They share one Cluster slot, so any read or write is one script."""

import json
from collections.abc import Sequence
from functools import partial

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.epochs import EpochWatch, new_generation
from prefold_cache_keys.protocols import FORMAT, MINTED_SECONDS, Change, Snapshot, State
from prefold_cache_keys.redis.server import Command, Server, script
from prefold_cache_keys.scopes import Facet, Label

_EXPORT_PAGE = 1000

# The first line makes a replica refuse the script, since its answer could be stale, and a full server accept it.
# ARGV: a random token, the epoch and the count of writes that the caller last saw, then the script's own.
_PRELUDE = f"""#!lua flags=allow-oom
local store, fresh = KEYS[1], ARGV[1]
local epoch, writes, format = unpack(redis.call('HMGET', store, 'epoch', 'writes', 'format'))
writes = tonumber(writes) or 0
if (tonumber(format) or 0) > {FORMAT} then
    return redis.error_reply('ERR the store has format ' .. format .. ', from a later prefold; this one reads {FORMAT}')
end
if not epoch or (epoch == ARGV[2] and writes < tonumber(ARGV[3])) then
    epoch = fresh
    redis.call('HSET', store, 'epoch', epoch, 'format', {FORMAT})
end
"""
_READ = f"""{_PRELUDE}
local states = {{}}
for i = 5, #ARGV do
    local key = store .. ':' .. ARGV[i]
    local state = redis.call('HMGET', key, 'generation', 'version', 'revoked', 'denied')
    if not state[1] and ARGV[4] == 'mint' then
        state[1] = fresh
        redis.call('HSET', key, 'generation', fresh)
        redis.call('EXPIRE', key, {MINTED_SECONDS})
    end
    states[i - 4] = state
end
return {{epoch, writes, states}}
"""
_WRITE = f"""{_PRELUDE}
for digest, fields in pairs(cjson.decode(ARGV[4])) do
    local key = store .. ':' .. digest
    redis.call('HSET', key, 'generation', fresh)
    for name, value in pairs(fields) do redis.call('HSET', key, name, value) end
    redis.call('PERSIST', key)
    redis.call('ZADD', store .. ':written', 0, digest)
end
return {{epoch, redis.call('HINCRBY', store, 'writes', 1)}}
"""
_EXPORT = f"""{_PRELUDE}
local rows = {{}}
for i, digest in ipairs(redis.call('ZRANGEBYLEX', store .. ':written', '(' .. ARGV[4], '+', 'LIMIT', 0, ARGV[5])) do
    local key = store .. ':' .. digest
    rows[i] = {{digest, unpack(redis.call('HMGET', key, 'facet', 'id', 'generation', 'version', 'revoked', 'denied'))}}
end
return rows
"""


class RedisVersions:
    def __init__(self, server: Server, breakers: Breakers, watch: EpochWatch) -> None:
        self._server = server
        self._breakers = breakers
        self._watch = watch
        self._key = f"{server.prefix}:{{versions}}"

    async def read(self, labels: Sequence[Label], *, mint: bool = False) -> Snapshot:
        return await self._breakers.version_reads.call(lambda: self._snapshot(labels, mint))

    async def probe(self) -> None:
        await self._snapshot((), mint=False)

    async def write(self, changes: Sequence[Change]) -> None:
        fields: dict[str, dict[str, str]] = {}
        for change in changes:
            fields.setdefault(change.label.digest, {}).update(_fields(change))
        expected, command = self._watch.epoch, self._script(_WRITE, json.dumps(fields))
        epoch, writes = await self._breakers.admin.attempt(lambda: self._server.run_replicated(command, self._key))
        self._watch.saw(expected, epoch.decode(), writes)

    async def export(self) -> dict[Label, State]:
        found, after = {}, b""
        while True:
            command = self._script(_EXPORT, after, _EXPORT_PAGE)
            [rows] = await self._breakers.admin.attempt(partial(self._server.run, [command]))
            for _, facet, name, *state in rows:
                if facet:  # else it was evicted
                    found[Label(Facet(facet.decode()), name.decode())] = _state(*state)
            if len(rows) < _EXPORT_PAGE:
                return found
            after = rows[-1][0]

    async def _snapshot(self, labels: Sequence[Label], mint: bool) -> Snapshot:
        expected = self._watch.epoch
        command = self._script(_READ, "mint" if mint else "", *[label.digest for label in labels])
        [(epoch, writes, states)] = await self._server.run([command])
        self._watch.saw(expected, epoch.decode(), writes)
        return Snapshot(epoch.decode(), {label: _state(*state) for label, state in zip(labels, states, strict=True)})

    def _script(self, source: str, *arguments: str | bytes | int) -> Command:
        return script(source, [self._key], new_generation(), self._watch.epoch, self._watch.writes, *arguments)


def _fields(change: Change) -> dict[str, str]:
    fields = {
        "facet": change.label.facet.value,
        "id": change.label.id,
        "version": change.version,
        "revoked": None if change.revoked is None else str(int(change.revoked)),
        "denied": None if change.denied is None else json.dumps(sorted(change.denied)),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _state(generation: bytes | None, version: bytes | None, revoked: bytes | None, denied: bytes | None) -> State:
    return State(
        (generation or b"").decode(),
        version.decode() if version else None,
        revoked == b"1",
        frozenset(json.loads(denied) if denied else ()),
    )

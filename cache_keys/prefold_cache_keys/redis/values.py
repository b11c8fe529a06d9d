"""Cached values in Redis: a string for each, and a sorted set of keys for each tag."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.redis.server import Command, Server, milliseconds, script
from prefold_cache_keys.scopes import Label

_PURGE_PAGE = 500

# A tag's members are scored by expiry, on the server's clock, so that it can forget them when they have gone.
_TAG = """#!lua
local time, ttl = redis.call('TIME'), tonumber(ARGV[1])
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - 60000)
for i = 2, #ARGV do redis.call('ZADD', KEYS[1], 'GT', now + ttl, ARGV[i]) end
if redis.call('PTTL', KEYS[1]) < ttl + 1000 then redis.call('PEXPIRE', KEYS[1], ttl + 1000) end
"""


class RedisValues:
    def __init__(self, server: Server, breakers: Breakers) -> None:
        self._server = server
        self._breakers = breakers

    async def get(self, key: str) -> bytes | None:
        return (await self.get_many([key]))[0]

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        commands = [("GET", self._key(key)) for key in keys]
        return await self._breakers.value_reads.call(lambda: self._server.run(commands))

    async def put(self, key: str, value: bytes, ttl: float, tags: Sequence[Label] = ()) -> None:
        await self.put_many({key: value}, ttl, tags)

    async def put_many(self, values: Mapping[str, bytes], ttl: float, tags: Sequence[Label] = ()) -> None:
        commands = self._tagging(values, ttl, tags)
        commands += [("SET", self._key(key), value, "PX", milliseconds(ttl)) for key, value in values.items()]
        await self._breakers.value_writes.call(lambda: self._server.run(commands))

    async def put_if_absent(self, key: str, value: bytes, ttl: float, tags: Sequence[Label] = ()) -> bytes:
        commands = self._tagging([key], ttl, tags)
        commands += [("SET", self._key(key), value, "NX", "PX", milliseconds(ttl)), ("GET", self._key(key))]
        standing = (await self._breakers.value_writes.call(lambda: self._server.run(commands)))[-1]
        return value if standing is None else standing

    async def purge(self, tag: Label) -> int:
        index, total = self._index(tag), 0
        attempt, run = self._breakers.admin.attempt, self._server.run
        while keys := (await attempt(partial(run, [("ZRANGE", index, 0, _PURGE_PAGE - 1)])))[0]:
            total += sum(await attempt(partial(run, [("DEL", self._key(key.decode())) for key in keys])))
            await attempt(partial(run, [("ZREM", index, *keys)]))
        return total

    def _tagging(self, keys: Iterable[str], ttl: float, tags: Sequence[Label]) -> list[Command]:
        return [script(_TAG, [self._index(tag)], milliseconds(ttl), *keys) for tag in tags]

    def _key(self, key: str) -> str:
        return f"{self._server.prefix}:value:{key}"

    def _index(self, tag: Label) -> str:
        return f"{self._server.prefix}:tag:{tag.digest}"

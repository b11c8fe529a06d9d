"""The audit trail's text in Redis.

For each tenant: a hash of its epoch, its bytes and each text's size; its texts' names by age; a string for each text.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.epochs import new_generation
from prefold_cache_keys.protocols import TEXT_LOW_WATER
from prefold_cache_keys.redis.server import Command, Server, milliseconds, script
from prefold_cache_keys.scopes import Facet, Label

_DELETE_BATCH = 500
_TRIM_BATCH = 100

# KEYS: the hash, the ages, then the texts.
_PRELUDE = """
local tenant, ages = KEYS[1], KEYS[2]
local function name_of(key) return string.sub(key, #tenant + #':text:' + 1) end
local function drop(key)
    local name = name_of(key)
    redis.call('HINCRBY', tenant, 'bytes', 0 - (redis.call('HGET', tenant, 'size:' .. name) or 0))
    redis.call('HDEL', tenant, 'size:' .. name)
    redis.call('ZREM', ages, name)
    return redis.call('DEL', key)
end
local function keep(key, ttl)
    if redis.call('PTTL', key) < ttl then redis.call('PEXPIRE', key, ttl) end
end
"""
# ARGV: now, the lifetime, then each text.
_PUT = f"""#!lua{_PRELUDE}
local ttl = tonumber(ARGV[2])
for i = 3, #KEYS do
    local name, text = name_of(KEYS[i]), ARGV[i]
    redis.call('SET', KEYS[i], text, 'NX')
    keep(KEYS[i], ttl)
    redis.call('ZADD', ages, ARGV[1], name)
    if redis.call('HSETNX', tenant, 'size:' .. name, #text) == 1 then redis.call('HINCRBY', tenant, 'bytes', #text) end
end
keep(tenant, ttl)
keep(ages, ttl)
"""
# Drops the given texts, oldest first, while they have expired or the tenant holds too much. ARGV: the most bytes,
# and what a cut leaves. Returns the limit for the next oldest, or nothing once there is no more to drop.
_TRIM = f"""#!lua flags=allow-oom{_PRELUDE}
local limit = tonumber(ARGV[1])
for i = 3, #KEYS do
    if redis.call('EXISTS', KEYS[i]) == 1 then
        if redis.call('HINCRBY', tenant, 'bytes', 0) <= limit then return end
        limit = tonumber(ARGV[2])
        redis.call('HDEL', tenant, 'epoch')
    end
    drop(KEYS[i])
    keep(tenant, 60000)
end
return limit
"""
_DELETE = f"""#!lua flags=allow-oom{_PRELUDE}
local count = 0
for i = 3, #KEYS do count = count + drop(KEYS[i]) end
redis.call('HDEL', tenant, 'epoch')
keep(tenant, 60000)
return count
"""
_EPOCH = f"""#!lua{_PRELUDE}
redis.call('HSETNX', tenant, 'epoch', ARGV[1])
keep(tenant, 60000)
return redis.call('HGET', tenant, 'epoch')
"""


class RedisTexts:
    def __init__(self, server: Server, breakers: Breakers) -> None:
        self._server = server
        self._breakers = breakers

    async def put_texts(self, tenant: str, texts: Mapping[str, bytes], expires: float, max_bytes: int) -> None:
        now, limit, low_water = time.time(), max_bytes, int(max_bytes * TEXT_LOW_WATER)
        put = script(_PUT, self._keys(tenant, list(texts)), now, milliseconds(expires - now), *texts.values())
        list_oldest = self._list_oldest(tenant, _TRIM_BATCH)
        _, oldest = await self._write([put, list_oldest])
        while oldest and limit is not None:
            trim = script(_TRIM, self._keys(tenant, [name.decode() for name in oldest]), limit, low_water)
            limit, oldest = await self._write([trim, list_oldest])

    async def get_texts(self, tenant: str, keys: Sequence[str]) -> list[bytes | None]:
        return await self._admin([("GET", key) for key in self._keys(tenant, keys)[2:]])

    async def delete_texts(self, tenant: str, keys: Sequence[str] | None) -> int:
        total = 0
        if keys is None:
            while oldest := (await self._admin([self._list_oldest(tenant, _DELETE_BATCH)]))[0]:
                total += await self.delete_texts(tenant, [name.decode() for name in oldest])
        else:
            for start in range(0, len(keys), _DELETE_BATCH):
                some = self._keys(tenant, keys[start : start + _DELETE_BATCH])
                total += sum(await self._admin([script(_DELETE, some)]))
        return total

    async def text_epoch(self, tenant: str) -> str:
        [epoch] = await self._write([script(_EPOCH, self._keys(tenant), new_generation())])
        return str(epoch, "ascii")

    async def _write(self, commands: Sequence[Command]) -> list[Any]:
        return await self._breakers.record_writes.call(lambda: self._server.run(commands))

    async def _admin(self, commands: Sequence[Command]) -> list[Any]:
        return await self._breakers.admin.attempt(lambda: self._server.run(commands)) if commands else []

    def _list_oldest(self, tenant: str, count: int) -> Command:
        return "ZRANGE", self._keys(tenant)[1], 0, count - 1

    def _keys(self, tenant: str, names: Sequence[str] = ()) -> list[str]:
        base = f"{self._server.prefix}:texts:{{{Label(Facet.TENANT, tenant).digest}}}"
        return [base, f"{base}:ages", *(f"{base}:text:{name}" for name in names)]

"""Audit records, their text and the dashboard's counters in Redis."""

import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.epochs import new_generation
from prefold_cache_keys.protocols import (
    TEXT_LOW_WATER,
    TOTALS_SECONDS,
    Page,
    Record,
    StoreUnavailable,
    Totals,
    TotalsKey,
    cursor_of,
)
from prefold_cache_keys.redis.server import Command, Server, milliseconds, script
from prefold_cache_keys.scopes import Facet, Label, labels_of

_HOUR = 3600
_TEXT_BATCH = 500
_decode_record = msgspec.msgpack.Decoder(Record).decode

# An index is a sorted set of "<cursor> <expiry>", ordered by its text. Each write drops some that have expired.
# ARGV: now, the longest lifetime, the members.
_INDEX = """#!lua
local index = KEYS[1]
for i = 3, #ARGV do redis.call('ZADD', index, 0, ARGV[i]) end
if redis.call('PTTL', index) < tonumber(ARGV[2]) then redis.call('PEXPIRE', index, ARGV[2]) end
for _ = 1, #ARGV + 100 do
    local oldest = redis.call('ZRANGE', index, 0, 0)[1]
    if not oldest or tonumber(string.match(oldest, '%d+$')) > tonumber(ARGV[1]) then break end
    redis.call('ZREM', index, oldest)
end
"""

# The ids of records that may be dropped early, oldest first. Returns some of those past the limit.
# ARGV: the limit, the longest lifetime, the new ids.
_QUEUE = """#!lua
local queue, length = KEYS[1], 0
for i = 3, #ARGV do length = redis.call('RPUSH', queue, ARGV[i]) end
if redis.call('PTTL', queue) < tonumber(ARGV[2]) then redis.call('PEXPIRE', queue, ARGV[2]) end
local surplus = math.min(length - ARGV[1], #ARGV + 100)
return surplus > 0 and redis.call('LPOP', queue, surplus) or {}
"""

# A tenant's text: a hash of its epoch, its bytes and each text's size; its keys by age; a string for each text.
_TEXTS = """
local tenant, ages = KEYS[1], KEYS[1] .. ':ages'
local function drop(key)
    redis.call('HINCRBY', tenant, 'bytes', 0 - (redis.call('HGET', tenant, 'size:' .. key) or 0))
    redis.call('HDEL', tenant, 'size:' .. key)
    redis.call('ZREM', ages, key)
    return redis.call('DEL', tenant .. ':text:' .. key)
end
local function keep(key, ttl)
    if redis.call('PTTL', key) < ttl then redis.call('PEXPIRE', key, ttl) end
end
"""
# ARGV: now, the lifetime, the most bytes, then each key and its text.
_PUT_TEXTS = f"""#!lua{_TEXTS}
local ttl, limit = tonumber(ARGV[2]), tonumber(ARGV[3])
for i = 4, #ARGV, 2 do
    local key, text = ARGV[i], ARGV[i + 1]
    redis.call('SET', tenant .. ':text:' .. key, text, 'NX')
    keep(tenant .. ':text:' .. key, ttl)
    redis.call('ZADD', ages, ARGV[1], key)
    if redis.call('HSETNX', tenant, 'size:' .. key, #text) == 1 then redis.call('HINCRBY', tenant, 'bytes', #text) end
end
local cutting = false
while true do
    local oldest = redis.call('ZRANGE', ages, 0, 0)[1]
    if not oldest then break end
    if redis.call('EXISTS', tenant .. ':text:' .. oldest) == 1 then
        if redis.call('HINCRBY', tenant, 'bytes', 0) <= (cutting and limit * {TEXT_LOW_WATER} or limit) then break end
        cutting = true
    end
    drop(oldest)
end
if cutting then redis.call('HDEL', tenant, 'epoch') end
keep(tenant, ttl)
keep(ages, ttl)
"""
_DELETE_TEXTS = f"""#!lua flags=allow-oom{_TEXTS}
local count = 0
for _, key in ipairs(ARGV) do count = count + drop(key) end
redis.call('HDEL', tenant, 'epoch')
keep(tenant, 60000)
return count
"""
_TEXT_EPOCH = f"""#!lua{_TEXTS}
redis.call('HSETNX', tenant, 'epoch', ARGV[1])
keep(tenant, 60000)
return redis.call('HGET', tenant, 'epoch')
"""


class RedisRecords:
    def __init__(self, server: Server, breakers: Breakers, max_records: int) -> None:
        self._server = server
        self._breakers = breakers
        self._max_records = max_records

    async def add(self, records: Sequence[Record]) -> None:
        now = time.time()
        commands: list[Command] = []
        for label, listed in _by_label(records).items():
            ttl = milliseconds(max(record.expires for record in listed) - now)
            commands.append(script(_INDEX, self._index(label), int(now), ttl, *map(_member, listed)))
        for record in records:
            ttl = milliseconds(record.expires - now)
            commands.append(("SET", self._record(record.id), msgspec.msgpack.encode(record), "PX", ttl))
        ttl = milliseconds(max([record.expires for record in records], default=now) - now)
        droppable = [record.id for record in records if not record.has_text]
        commands.append(script(_QUEUE, f"{self._server.prefix}:records:queue", self._max_records, ttl, *droppable))
        if surplus := (await self._write(commands))[-1]:
            with suppress(StoreUnavailable):  # the new ones are stored, and these expire in the end
                await self.delete(await self._get_many([request_id.decode() for request_id in surplus]))

    async def get(self, request_id: str) -> Record | None:
        return next(iter(await self._get_many([request_id])), None)

    async def find(self, label: Label | None, limit: int, cursor: str | None = None) -> Page:
        found: list[Record] = []
        before = f"({cursor}" if cursor else "+"
        while len(found) <= limit:
            [members] = await self._admin([("ZREVRANGEBYLEX", self._index(label), before, "-", "LIMIT", 0, limit + 1)])
            cursors = [member.decode().rpartition(" ")[0] for member in members]
            found += await self._get_many([listed.partition(":")[2] for listed in cursors])
            if len(members) <= limit:
                break
            before = f"({cursors[-1]}"
        return Page(found[:limit], cursor_of(found[limit - 1]) if len(found) > limit else None)

    async def delete(self, records: Sequence[Record]) -> int:
        commands: list[Command] = [("DEL", self._record(record.id)) for record in records]
        commands += [("ZREM", self._index(label), *map(_member, some)) for label, some in _by_label(records).items()]
        return sum((await self._admin(commands))[: len(records)])

    async def add_totals(self, totals: Totals) -> None:
        commands: list[Command] = [
            ("HINCRBYFLOAT", self._totals(hour), json.dumps([*labels, name]), value)
            for (hour, *labels), sums in totals.items()
            for name, value in sums.items()
        ]
        commands += [("EXPIREAT", self._totals(hour), hour + TOTALS_SECONDS) for hour in {key[0] for key in totals}]
        await self._write(commands)

    async def totals(self, since: float) -> dict[TotalsKey, dict[str, float]]:
        now = int(time.time())
        first = int(max(since, now - TOTALS_SECONDS) // _HOUR) * _HOUR
        hours = [hour for hour in range(first, now + _HOUR, _HOUR) if hour >= since]
        found: dict[TotalsKey, dict[str, float]] = {}
        for hour, sums in zip(
            hours, await self._admin([("HGETALL", self._totals(hour)) for hour in hours]), strict=True
        ):
            for field, value in sums.items():
                *labels, name = json.loads(field)
                found.setdefault((hour, *map(str, labels)), {})[name] = float(value)
        return found

    async def put_texts(self, tenant: str, texts: Mapping[str, bytes], expires: float, max_bytes: int) -> None:
        now, pairs = time.time(), [half for pair in texts.items() for half in pair]
        await self._write(
            [script(_PUT_TEXTS, self._texts(tenant), now, milliseconds(expires - now), max_bytes, *pairs)]
        )

    async def get_texts(self, tenant: str, keys: Sequence[str]) -> list[bytes | None]:
        return await self._admin([("GET", f"{self._texts(tenant)}:text:{key}") for key in keys])

    async def delete_texts(self, tenant: str, keys: Sequence[str] | None) -> int:
        base, total = self._texts(tenant), 0
        if keys is None:
            while some := (await self._admin([("ZRANGE", f"{base}:ages", 0, _TEXT_BATCH - 1)]))[0]:
                total += sum(await self._admin([script(_DELETE_TEXTS, base, *some)]))
        else:
            for start in range(0, len(keys), _TEXT_BATCH):
                total += sum(await self._admin([script(_DELETE_TEXTS, base, *keys[start : start + _TEXT_BATCH])]))
        return total

    async def text_epoch(self, tenant: str) -> str:
        [epoch] = await self._write([script(_TEXT_EPOCH, self._texts(tenant), new_generation())])
        return str(epoch, "ascii")

    async def _get_many(self, request_ids: Sequence[str]) -> list[Record]:
        stored = await self._admin([("GET", self._record(request_id)) for request_id in request_ids])
        records, now = map(_decode_record, filter(None, stored)), time.time()
        return [record for record in records if record.expires > now]

    async def _write(self, commands: Sequence[Command]) -> list[Any]:
        return await self._breakers.record_writes.call(lambda: self._server.run(commands))

    async def _admin(self, commands: Sequence[Command]) -> list[Any]:
        return await self._breakers.admin.attempt(lambda: self._server.run(commands)) if commands else []

    def _record(self, request_id: str) -> str:
        return f"{self._server.prefix}:record:{request_id}"

    def _index(self, label: Label | None) -> str:
        return f"{self._server.prefix}:records:{label.digest if label else 'all'}"

    def _totals(self, hour: int) -> str:
        return f"{self._server.prefix}:totals:{hour}"

    def _texts(self, tenant: str) -> str:
        return f"{self._server.prefix}:texts:{{{Label(Facet.TENANT, tenant).digest}}}"


def _by_label(records: Sequence[Record]) -> dict[Label | None, list[Record]]:
    found: dict[Label | None, list[Record]] = defaultdict(list)
    for record in records:
        for label in (None, *labels_of(record.tenant, record.principal, record.documents)):
            found[label].append(record)
    return found


def _member(record: Record) -> str:
    return f"{cursor_of(record)} {int(record.expires) + 1}"

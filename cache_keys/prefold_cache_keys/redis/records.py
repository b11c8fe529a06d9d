"""Audit records and the dashboard's counters in Redis."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.protocols import (
    DAYS_SECONDS,
    MAX_TRIAL_CONVERSATIONS,
    TOTALS_SECONDS,
    ConversationSums,
    Page,
    Record,
    StoreUnavailable,
    Totals,
    TotalsKey,
    cursor_at,
    cursor_of,
)
from prefold_cache_keys.redis.server import Command, Server, milliseconds, script
from prefold_cache_keys.redis.texts import RedisTexts
from prefold_cache_keys.scopes import Label, labels_of

Index = Label | str | None  # a string is a tag, and None stands for all records

_HOUR = 3600
_SIFT_BATCH, _MAX_PASSED = 200, 10_000  # records, in a search by more than one index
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

# A trial is a hash of each conversation's sums, and a sorted set of when each began. Each write drops some old ones.
# ARGV: the oldest time to keep, the most conversations, the lifetime, then a key, a time and sums for each.
_ADD_TO_TRIAL = """#!lua
local sums, times = KEYS[1], KEYS[2]
for i = 4, #ARGV, 3 do
    local total = cjson.decode(redis.call('HGET', sums, ARGV[i]) or '{}')
    for name, value in pairs(cjson.decode(ARGV[i + 2])) do total[name] = (total[name] or 0) + value end
    redis.call('HSET', sums, ARGV[i], cjson.encode(total))
    redis.call('ZADD', times, 'NX', ARGV[i + 1], ARGV[i])
end
local surplus = math.max(redis.call('ZCOUNT', times, 0, ARGV[1]), redis.call('ZCARD', times) - ARGV[2])
for _ = 1, math.min(surplus, #ARGV + 100) do redis.call('HDEL', sums, redis.call('ZPOPMIN', times)[1]) end
redis.call('EXPIRE', sums, ARGV[3])
redis.call('EXPIRE', times, ARGV[3])
"""
_TRIAL_BATCH = 1000  # conversations in one call


class RedisRecords(RedisTexts):
    def __init__(self, server: Server, breakers: Breakers, max_records: int) -> None:
        super().__init__(server, breakers)
        self._max_records = max_records

    async def add(self, records: Sequence[Record]) -> None:
        now = time.time()
        commands: list[Command] = []
        for index, listed in _by_index(records).items():
            ttl = milliseconds(max(record.expires for record in listed) - now)
            commands.append(script(_INDEX, [self._index(index)], int(now), ttl, *map(_member, listed)))
        for record in records:
            ttl = milliseconds(record.expires - now)
            commands.append(("SET", self._record(record.id), msgspec.msgpack.encode(record), "PX", ttl))
        ttl = milliseconds(max([record.expires for record in records], default=now) - now)
        droppable = [record.id for record in records if not record.has_text]
        commands.append(script(_QUEUE, [f"{self._server.prefix}:records:queue"], self._max_records, ttl, *droppable))
        if surplus := (await self._write(commands))[-1]:
            with suppress(StoreUnavailable):  # the new ones are stored, and these expire in the end
                await self.delete(await self._get_many([request_id.decode() for request_id in surplus]))

    async def get(self, request_id: str) -> Record | None:
        return next(iter(await self._get_many([request_id])), None)

    async def find(
        self, label: Label | None, limit: int, cursor: str | None = None, tags: Sequence[str] = (), since: float = 0
    ) -> Page:
        index, wanted = await self._smallest_index(label, tags), {label, *tags}
        found: list[Record] = []
        before, oldest = f"({cursor}" if cursor else "+", f"[{cursor_at(since)}"
        count, passed = max(limit + 1, _SIFT_BATCH if tags else 0), 0
        while len(found) <= limit:
            if passed >= _MAX_PASSED:
                return Page(found, before[1:])
            [members] = await self._admin([("ZREVRANGEBYLEX", index, before, oldest, "LIMIT", 0, count)])
            cursors = [member.decode().rpartition(" ")[0] for member in members]
            for record in await self._get_many([listed.partition(":")[2] for listed in cursors]):
                if wanted.issubset(_indexes_of(record)):
                    found.append(record)
                else:
                    passed += 1
            if len(members) < count:
                break
            before = f"({cursors[-1]}"
        return Page(found[:limit], cursor_of(found[limit - 1]) if len(found) > limit else None)

    async def delete(self, records: Sequence[Record]) -> int:
        commands: list[Command] = [("DEL", self._record(record.id)) for record in records]
        commands += [("ZREM", self._index(index), *map(_member, some)) for index, some in _by_index(records).items()]
        return sum((await self._admin(commands))[: len(records)])

    async def add_totals(self, totals: Totals) -> None:
        commands: list[Command] = [
            ("HINCRBYFLOAT", self._totals(hour), json.dumps([*labels, name]), value)
            for (hour, *labels), sums in totals.items()
            for name, value in sums.items()
        ]
        commands += [("EXPIREAT", self._totals(hour), hour + TOTALS_SECONDS) for hour in {key[0] for key in totals}]
        await self._write(commands)

    async def totals(self, since: float, until: float) -> dict[TotalsKey, dict[str, float]]:
        now = int(time.time())
        first = int(max(since, now - TOTALS_SECONDS) // _HOUR) * _HOUR
        hours = [hour for hour in range(first, now + _HOUR, _HOUR) if since <= hour < until]
        found: dict[TotalsKey, dict[str, float]] = {}
        for hour, sums in zip(
            hours, await self._admin([("HGETALL", self._totals(hour)) for hour in hours]), strict=True
        ):
            for field, value in sums.items():
                tenant, model, name = json.loads(field)
                found.setdefault((hour, tenant, model), {})[name] = float(value)
        return found

    async def put_day(self, day: int, sums: bytes) -> None:
        await self._write([("SET", self._day(day), sums, "EXAT", day + DAYS_SECONDS)])

    async def days(self, days: Sequence[int]) -> list[bytes | None]:
        return await self._admin([("GET", self._day(day)) for day in days])

    async def add_to_trials(self, trials: Mapping[str, Sequence[ConversationSums]]) -> None:
        limits, commands = (time.time() - TOTALS_SECONDS, MAX_TRIAL_CONVERSATIONS, TOTALS_SECONDS), []
        for trial, conversations in trials.items():
            values = [value for each in conversations for value in (each.key, each.began, json.dumps(each.sums))]
            commands.append(script(_ADD_TO_TRIAL, self._trial(trial), *limits, *values))
        await self._write(commands)

    async def trial(self, trial: str, since: float, until: float) -> list[ConversationSums]:
        sums, times = self._trial(trial)
        [listed] = await self._admin([("ZRANGEBYSCORE", times, since, f"({until}")])
        found = []
        for start in range(0, len(listed), _TRIAL_BATCH):
            keys = listed[start : start + _TRIAL_BATCH]
            stored = await self._admin([("ZMSCORE", times, *keys), ("HMGET", sums, *keys)])
            for key, began, value in zip(keys, *stored, strict=True):
                if value:
                    found.append(ConversationSums(key.decode(), float(began), msgspec.json.decode(value)))
        return found

    async def note_seen(self, times: Mapping[str, float]) -> None:
        key = f"{self._server.prefix}:seen"
        await self._write(
            [
                ("ZADD", key, "GT", *(value for name, at in times.items() for value in (at, name))),
                ("ZREMRANGEBYSCORE", key, 0, time.time() - DAYS_SECONDS),
                ("EXPIRE", key, DAYS_SECONDS),
            ]
        )

    async def last_seen(self) -> dict[str, float]:
        [flat] = await self._admin([("ZRANGE", f"{self._server.prefix}:seen", 0, -1, "WITHSCORES")])
        return {name.decode(): float(at) for name, at in zip(flat[::2], flat[1::2], strict=True)}

    async def _smallest_index(self, label: Label | None, tags: Sequence[str]) -> str:
        keys = [self._index(index) for index in (*tags, label)]
        sizes = await self._admin([("ZCARD", key) for key in keys]) if tags else [0]
        return keys[sizes.index(min(sizes))]

    async def _get_many(self, request_ids: Sequence[str]) -> list[Record]:
        stored = await self._admin([("GET", self._record(request_id)) for request_id in request_ids])
        records, now = map(_decode_record, filter(None, stored)), time.time()
        return [record for record in records if record.expires > now]

    def _record(self, request_id: str) -> str:
        return f"{self._server.prefix}:record:{request_id}"

    def _index(self, index: Index) -> str:
        if isinstance(index, str):
            return f"{self._server.prefix}:records:tag:{hashlib.sha256(index.encode()).hexdigest()[:32]}"
        return f"{self._server.prefix}:records:{index.digest if index else 'all'}"

    def _trial(self, trial: str) -> list[str]:
        base = f"{self._server.prefix}:trials:{{{hashlib.sha256(trial.encode()).hexdigest()[:32]}}}"
        return [f"{base}:sums", f"{base}:times"]

    def _day(self, day: int) -> str:
        return f"{self._server.prefix}:days:{day}"

    def _totals(self, hour: int) -> str:
        return f"{self._server.prefix}:totals:{hour}"


def _indexes_of(record: Record) -> tuple[Index, ...]:
    return None, *labels_of(record.tenant, record.principal, record.documents), *record.tags


def _by_index(records: Sequence[Record]) -> dict[Index, list[Record]]:
    found: dict[Index, list[Record]] = defaultdict(list)
    for record in records:
        for index in _indexes_of(record):
            found[index].append(record)
    return found


def _member(record: Record) -> str:
    return f"{cursor_of(record)} {int(record.expires) + 1}"

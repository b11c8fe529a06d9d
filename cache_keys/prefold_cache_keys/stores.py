"""Opens the three stores on one back end, and watches over them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.epochs import EpochWatch
from prefold_cache_keys.protocols import MAX_RECORDS, RecordStore, StoreUnavailable, ValueStore, VersionStore
from prefold_cache_keys.sqlite.records import SqliteRecords
from prefold_cache_keys.sqlite.values import SqliteValues
from prefold_cache_keys.sqlite.versions import SqliteVersions

__all__ = ["StoreUnavailable", "Stores", "open_stores"]

REDIS_TIMEOUT = 0.5  # seconds that a request waits for one call
SQLITE_TIMEOUT = 2.0  # longer, since a call may have to wait for another worker's write
PROBE_SECONDS = 1.0
SWEEP_SECONDS = 10.0

Chore = Callable[[], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class Stores:
    versions: VersionStore
    values: ValueStore
    records: RecordStore
    breakers: Breakers
    watch: EpochWatch

    @property
    def healthy(self) -> bool:
        return not any(breaker.skipping for breaker in self.breakers.of_traffic)

    @property
    def resets(self) -> int:
        """Counts how often this process has seen the version store wiped, replaced or rolled back."""
        return self.watch.resets


@asynccontextmanager
async def open_stores(
    data_dir: Path, redis_url: str | None, prefix: str, max_records: int = MAX_RECORDS
) -> AsyncIterator[Stores]:
    """A store that is down is not waited for, but tried again until it is up. Raises ValueError for a bad URL."""
    async with _in_redis(redis_url, prefix, max_records) if redis_url else _in_sqlite(data_dir, max_records) as stores:
        yield stores


@asynccontextmanager
async def _in_sqlite(folder: Path, max_records: int) -> AsyncIterator[Stores]:
    breakers, watch = Breakers(SQLITE_TIMEOUT), EpochWatch()
    async with (
        SqliteVersions(folder, breakers, watch) as versions,
        SqliteValues(folder, breakers) as values,
        SqliteRecords(folder, breakers, max_records) as records,
        _repeating(PROBE_SECONDS, lambda: _probe(versions.probe, breakers)),
        _repeating(PROBE_SECONDS, versions.tend_copy),
        _repeating(SWEEP_SECONDS, versions.sweep, values.sweep, records.sweep),
    ):
        yield Stores(versions, values, records, breakers, watch)


@asynccontextmanager
async def _in_redis(url: str, prefix: str, max_records: int) -> AsyncIterator[Stores]:
    from prefold_cache_keys import redis  # redis-py is slow to import

    breakers, watch = Breakers(REDIS_TIMEOUT), EpochWatch()
    async with redis.Server(url, prefix) as server:
        versions = redis.RedisVersions(server, breakers, watch)
        async with _repeating(PROBE_SECONDS, lambda: _probe(versions.probe, breakers)):
            values, records = redis.RedisValues(server, breakers), redis.RedisRecords(server, breakers, max_records)
            yield Stores(versions, values, records, breakers, watch)


async def _probe(probe: Chore, breakers: Breakers) -> None:
    """Finds an outage, its end and a wipe, so that no request has to."""
    was_down = breakers.version_reads.problem
    await breakers.version_reads.attempt(probe)
    if was_down:
        breakers.resume()


@asynccontextmanager
async def _repeating(seconds: float, *chores: Chore) -> AsyncIterator[None]:
    async def repeat() -> None:
        while True:
            for chore in chores:
                with suppress(StoreUnavailable):  # its breaker has logged it
                    await chore()
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])

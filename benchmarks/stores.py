"""What the stores cost: `python -m benchmarks.stores`. Needs `redis-server` on PATH.

Runs in process, on SQLite and on a Redis on loopback. CPU time is this process's, threads included.
"""

import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from prefold_cache_keys.protocols import Change, Record
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.stores import Stores, open_stores
from tests.support.redis import RedisServer

REFUNDS = Label(Facet.DOCUMENT, "refunds")
LABELS = [REFUNDS, Label(Facet.DOCUMENT, "faq"), Label(Facet.SUBJECT, "user-17")]
RECORD_BATCH = 256
PAYLOAD = b"x" * 800  # about the size of a real record


async def timed(work: Callable[[], Awaitable[object]], times: int) -> tuple[float, float]:
    """Mean CPU time and median wall time, in seconds."""
    await work()
    walls, began = [], time.process_time()
    for _ in range(times):
        start = time.perf_counter()
        await work()
        walls.append(time.perf_counter() - start)
    return (time.process_time() - began) / times, statistics.median(walls)


def report(name: str, cpu: float, wall: float, share: int = 1) -> None:
    print(f"  {name:<46} {cpu / share * 1e6:>9.0f} {wall / share * 1e6:>9.0f}")


async def measure_denials(stores: Stores) -> None:
    groups = [Label(Facet.SUBJECT, f"group-{number}") for number in range(10)]
    documents = [Label(Facet.DOCUMENT, f"kb/{number}") for number in range(10_000)]
    for length in (10, 10_000):
        denied = frozenset(f"hr/{number}" for number in range(length))
        await stores.versions.write([Change(group, denied=denied) for group in groups])
        check = await timed(lambda: stores.versions.read([*groups, *documents[:5]]), 300)
        report(f"check 5 documents, 10 lists of {length:,}", *check)
    report("check 10,000 documents, those lists", *await timed(lambda: stores.versions.read([*groups, *documents]), 3))


async def measure(stores: Stores) -> None:
    print(f"  {'':<46} {'CPU µs':>9} {'wall µs':>9}")
    await stores.values.put("reply", b"x" * 2000, 600)
    report("read three versions", *await timed(lambda: stores.versions.read(LABELS, mint=True), 1000))
    await measure_denials(stores)
    report("read a cached reply", *await timed(lambda: stores.values.get("reply"), 1000))

    def add_records() -> Awaitable[None]:
        now = time.time()
        ids = [f"pf_{int(now * 1000):011x}{random.getrandbits(56):014x}" for _ in range(RECORD_BATCH)]
        return stores.records.add([Record(name, now, now + 600, "default", None, (), PAYLOAD) for name in ids])

    report(f"write a record, in batches of {RECORD_BATCH}", *await timed(add_records, 100), RECORD_BATCH)

    held = 0
    for entries in (1000, 100_000):
        for start in range(held, entries, 1000):
            await stores.values.put_many({f"k{start + number}": b"x" * 200 for number in range(1000)}, 600, [REFUNDS])
        held = entries
        invalidation = await timed(lambda: stores.versions.write([Change(REFUNDS, "v4")]), 200)
        report(f"invalidate a document with {entries:,} entries", *invalidation)
    reindex = [Change(Label(Facet.DOCUMENT, f"kb/{number}"), "v2") for number in range(10_000)]
    report("invalidate 10,000 documents in one batch", *await timed(lambda: stores.versions.write(reindex), 3))


async def main() -> None:
    with tempfile.TemporaryDirectory() as name, RedisServer(Path(name, "redis"), appendfsync="everysec") as server:
        for title, url in (("SQLite", None), ("Redis", server.url)):
            print(title)
            async with open_stores(Path(name), url, "prefold") as stores:
                await measure(stores)


if __name__ == "__main__":
    asyncio.run(main())

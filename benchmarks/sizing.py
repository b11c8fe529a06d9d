"""What one request costs a fleet, in each store: `python -m benchmarks.sizing`. Needs `redis-server` on PATH.

One worker serves many conversations in turn, so accounting runs in batches as it would under real load.
"""

import tempfile
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import psutil
import uvloop

from benchmarks.rig.contenders import PREFOLD, PROVIDER
from benchmarks.rig.loads import agent_script, question
from benchmarks.rig.report import print_machine, print_row, print_table
from benchmarks.rig.running import started
from tests.support.redis import RedisServer

AT_ONCE = 16
QUESTIONS = 20_000
AGENTS, AGENT_ROUNDS = 48, 60

Load = tuple[Iterable[bytes], Iterable[bytes]]  # the requests that warm up, and those that are measured


def questions() -> Load:
    return [question(0)], map(question, range(1, QUESTIONS))


def agents(tokens: int) -> Load:
    script = agent_script()
    runs = [islice(script.requests(f"run{number}", tokens), 1 + AGENT_ROUNDS) for number in range(AGENTS)]
    return [next(run) for run in runs], chain.from_iterable(zip(*runs, strict=True))


async def row(upstream: str, title: str, load: Load, redis: RedisServer | None) -> None:
    flags = ["--redis", redis.url] if redis else []
    if redis:
        redis.client.flushall()
    async with started(PREFOLD, upstream, *flags) as proxy:
        warmed = len(await proxy.ask_all(load[0]))
        before = await proxy.settled_cpu_seconds(), _cpu_seconds(redis)
        count = len(await proxy.ask_all(load[1], AT_ONCE))
        after = await proxy.settled_cpu_seconds(), _cpu_seconds(redis)
        sizes = _redis_bytes(redis) if redis else ((proxy.folder / "data" / "records.sqlite3").stat().st_size, 0)
        print_row(
            f"{title}, {'Redis' if redis else 'SQLite'}",
            f"{proxy.resident_mib():.0f}",
            *(f"{(end - start) / count * 1e3:.2f}" for start, end in zip(before, after, strict=True)),
            *(f"{size / (warmed + count):,.0f}" for size in sizes),
        )


def _cpu_seconds(redis: RedisServer | None) -> float:
    return sum(psutil.Process(redis.process.pid).cpu_times()[:2]) if redis else 0


def _redis_bytes(redis: RedisServer) -> tuple[int, int]:
    """Of audit records, and of the digests by which replicas find a request's predecessor."""
    sizes = {key: redis.client.memory_usage(key, samples=0) for key in redis.client.scan_iter(count=1000)}
    digests = sum(size for key, size in sizes.items() if key.startswith(b"prefold:value:"))
    return sum(sizes.values()) - digests, digests


async def main() -> None:
    print_machine()
    columns = ["Load", "Resident MiB", "prefold CPU ms", "Redis CPU ms", "Record bytes", "Digest bytes"]
    print_table(f"For each request, {AT_ONCE} at a time", columns)
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder), appendfsync="everysec", hz=10) as redis:
        async with started(PROVIDER) as provider:
            for store in None, redis:
                await row(provider.url, "Short questions", questions(), store)
            await row(provider.url, f"{AGENTS} agents from 5,000 tokens", agents(5000), redis)
            await row(provider.url, f"{AGENTS} agents from 100,000 tokens", agents(100_000), redis)


if __name__ == "__main__":
    uvloop.run(main())

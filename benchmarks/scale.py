"""How prefold's costs grow with a history's length and with open streams: `python -m benchmarks.scale`.

Each row is a new process. A cold request is one whose whole history is new to it, as after a restart.
"""

import argparse
import asyncio
import time
from collections.abc import Awaitable
from itertools import islice, pairwise

import uvloop

from benchmarks.rig.contenders import BUDGET, PREFOLD, PROVIDER
from benchmarks.rig.loads import agent_script, question
from benchmarks.rig.report import print_machine, print_row, print_table
from benchmarks.rig.running import Running, allow_many_connections, started

WARM_REQUESTS = 50
TICK_SECONDS = 0.005
SLOW_EVENTS, SLOW_PAUSE_SECONDS = 20, 0.25


async def peak_mib_during(work: Awaitable[object], proxy: Running) -> float:
    task, peak = asyncio.ensure_future(work), proxy.resident_mib()
    while not task.done():
        await asyncio.wait([task], timeout=0.05)
        peak = max(peak, proxy.resident_mib())
    task.result()
    return peak


async def worst_delay_during(work: Awaitable[object], proxy: Running) -> float:
    """The longest that an event of another, steady stream came late, in seconds."""
    pace = {"X-Events": "1000000", "X-Pause": str(TICK_SECONDS)}
    async with proxy.post(question(0, stream=True), pace) as stream:
        await stream.content.readany()
        task, arrivals = asyncio.ensure_future(work), [time.perf_counter()]
        while not task.done():
            if not await stream.content.readany():
                raise RuntimeError("the steady stream ended early")
            arrivals.append(time.perf_counter())
    task.result()
    return max(later - earlier for earlier, later in pairwise(arrivals)) - TICK_SECONDS


async def history_row(upstream: str, tokens: int) -> None:
    script = agent_script()
    requests, another = script.requests("first", tokens), next(script.requests("second", tokens))
    async with started(PREFOLD, upstream) as proxy:
        idle_mib, at_start = proxy.resident_mib(), await proxy.settled_cpu_seconds()
        cold = asyncio.ensure_future(proxy.ask(body := next(requests)))
        peak_mib = await peak_mib_during(cold, proxy)
        after_cold = await proxy.settled_cpu_seconds()
        await proxy.ask_all(islice(requests, WARM_REQUESTS))
        warm_cpu = (await proxy.settled_cpu_seconds() - after_cold) / WARM_REQUESTS
        quiet = await worst_delay_during(asyncio.sleep(cold.result()), proxy)
        disturbed = await worst_delay_during(proxy.ask(another), proxy)
    milliseconds = [f"{each * 1e3:,.1f}" for each in (cold.result(), after_cold - at_start, warm_cpu, disturbed, quiet)]
    print_row(f"{tokens:,}", f"{len(body) / 1e6:.1f}", f"{peak_mib - idle_mib:.0f}", *milliseconds)


async def streams_row(upstream: str, streams: int) -> None:
    pace = {"X-Events": str(SLOW_EVENTS), "X-Pause": str(SLOW_PAUSE_SECONDS)}
    open_now = most_open = 0

    async def listen(number: int) -> None:
        nonlocal open_now, most_open
        async with proxy.post(question(number, stream=True), pace) as stream:
            open_now += 1
            most_open = max(most_open, open_now)
            if b"[DONE]" not in await stream.read():
                raise RuntimeError("a stream was cut short")
            open_now -= 1

    async with started(PREFOLD, upstream) as proxy:
        idle_mib, at_start = proxy.resident_mib(), await proxy.settled_cpu_seconds()
        added_mib = await peak_mib_during(asyncio.gather(*map(listen, range(streams))), proxy) - idle_mib
        cpu = await proxy.settled_cpu_seconds() - at_start
    print_row(f"{most_open:,}", f"{added_mib:.1f}", f"{added_mib * 1024 / streams:.0f}", f"{cpu / streams * 1e3:.2f}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="*", default=[100_000, 1_000_000], help="lengths of history")
    parser.add_argument("--streams", type=int, nargs="*", default=[100, 1000], help="numbers of open streams")
    arguments = parser.parse_args()

    allow_many_connections()
    print_machine()
    async with started(PROVIDER) as provider:
        costs = ["Peak MiB above idle", "Cold ms", "Cold CPU ms", "Warm CPU ms"]
        delays = ["Worst delay to another stream, ms", "The same with no cold request"]
        print_table(f"One agent's history, budget {BUDGET:,}", ["Tokens", "Body MB", *costs, *delays])
        for tokens in arguments.tokens:
            await history_row(provider.url, tokens)
        print_table(
            f"Streams of {SLOW_EVENTS} events, {SLOW_PAUSE_SECONDS} s apart",
            ["Open at once", "Peak MiB above idle", "KiB a stream", "CPU ms a stream"],
        )
        for streams in arguments.streams:
            await streams_row(provider.url, streams)


if __name__ == "__main__":
    uvloop.run(main())

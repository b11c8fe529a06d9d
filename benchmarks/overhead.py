"""What prefold and its peers add to a request, beside a bare relay: `python -m benchmarks.overhead`.

Every proxy gets the same requests, in a process of its own. CPU is that of its whole process tree. Added latency is a
percentile of the time to a reply's first byte, less the same percentile with no proxy. Run it on an idle machine.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice, takewhile

import aiohttp
import uvloop

from benchmarks.rig.contenders import BUDGET, PEERS, PREFOLD, PROVIDER, RELAY, Contender, other_prefold
from benchmarks.rig.loads import agent_script, question
from benchmarks.rig.provider import EVENTS
from benchmarks.rig.report import print_machine, print_table
from benchmarks.rig.running import Running, started

QUESTIONS = 1000
STREAMS, STREAMS_AT_ONCE = 120, 8
AGENTS, AGENT_TOKENS, AGENT_ROUNDS = 3, 100_000, 100
FLOOD_SECONDS, FLOOD_AT_ONCE = 4, 32
WARM_UP = 50

LOADS = {
    "short": "one question, one at a time",
    "stream": f"{EVENTS} events a millisecond apart, {STREAMS_AT_ONCE} at a time",
    "agent": f"a history that grows from {AGENT_TOKENS:,} tokens by a tool round each time; budget {BUDGET:,}",
}


@dataclass
class Measured:
    latencies: list[float]
    cpu_seconds: float  # for each request
    resident_mib: float

    def percentile(self, rank: int) -> float:
        return statistics.quantiles(self.latencies, n=100, method="inclusive")[rank - 1]


@dataclass
class Result:
    name: str
    ready_seconds: float
    loads: dict[str, Measured]
    throughput: dict[int, float]  # by the number of workers


class Bench:
    def __init__(self, share: float) -> None:
        self._share = share
        self._script = agent_script()

    async def contest(self, contender: Contender, upstream: str) -> Result:
        print(f"Measuring {contender.name}", file=sys.stderr)
        async with started(contender, upstream) as proxy:
            result = await self.measure(proxy)
        if contender.has_workers:
            async with started(contender, upstream, workers=2) as proxy:
                await proxy.wait_until_idle()
                result.throughput[2] = await self._flood(proxy)
        return result

    async def measure(self, proxy: Running) -> Result:
        """Warming up is not measured. It includes each agent's first request, which `benchmarks.scale` times."""
        runs = (self._script.requests(f"run{number}", AGENT_TOKENS) for number in range(AGENTS))
        agents = [islice(run, 1 + self._some(AGENT_ROUNDS)) for run in runs]
        await proxy.ask_all(chain(map(question, range(WARM_UP)), [question(0, stream=True)]))
        loads = {
            "short": await _measured(proxy, map(question, range(WARM_UP, WARM_UP + self._some(QUESTIONS)))),
            "stream": await _measured(proxy, self._streams(), STREAMS_AT_ONCE),
        }
        await proxy.ask_all(map(next, agents))
        loads["agent"] = await _measured(proxy, chain.from_iterable(zip(*agents, strict=True)))
        return Result(proxy.name, proxy.ready_seconds, loads, {1: await self._flood(proxy)})

    def _streams(self) -> Iterator[bytes]:
        return (question(number, stream=True) for number in range(self._some(STREAMS)))

    async def _flood(self, proxy: Running) -> float:
        """Short requests a second."""
        await proxy.ask_all(map(question, range(4 * FLOOD_AT_ONCE)), FLOOD_AT_ONCE)
        began = time.perf_counter()
        numbers = takewhile(lambda _: time.perf_counter() - began < FLOOD_SECONDS * self._share, count())
        return len(await proxy.ask_all(map(question, numbers), FLOOD_AT_ONCE)) / (time.perf_counter() - began)

    def _some(self, usual: int) -> int:
        return max(2, round(usual * self._share))


async def _measured(proxy: Running, bodies: Iterable[bytes], at_once: int = 1) -> Measured:
    before = await proxy.settled_cpu_seconds()
    latencies = await proxy.ask_all(bodies, at_once)
    return Measured(latencies, (await proxy.settled_cpu_seconds() - before) / len(latencies), proxy.resident_mib())


def report(direct: Result, results: list[Result]) -> None:
    for load, description in LOADS.items():
        base, relay = direct.loads[load], results[0].loads[load]
        print_table(
            f"`{load}`: {description} ({len(base.latencies):,} requests)",
            ["Proxy", "CPU ms a request", "Times the relay", "Added p50 ms", "Added p99 ms", "Resident MiB after"],
            ([result.name, *_cells(result.loads[load], base, relay)] for result in results),
        )
    print_table(
        f"Start-up, and short requests a second from {FLOOD_AT_ONCE} clients",
        ["Proxy", "Seconds to a first reply", "1 worker", "2 workers"],
        (
            [result.name, f"{result.ready_seconds:.1f}" if result is not direct else "", *_throughput_cells(result)]
            for result in (direct, *results)
        ),
    )


def _cells(measured: Measured, direct: Measured, relay: Measured) -> list[str]:
    ratio = f"{measured.cpu_seconds / relay.cpu_seconds:.1f}" if relay.cpu_seconds else "too few requests"
    added = [f"{(measured.percentile(rank) - direct.percentile(rank)) * 1e3:.2f}" for rank in (50, 99)]
    return [f"{measured.cpu_seconds * 1e3:.2f}", ratio, *added, f"{measured.resident_mib:.0f}"]


def _throughput_cells(result: Result) -> list[str]:
    return [f"{result.throughput[workers]:,.0f}" if workers in result.throughput else "" for workers in (1, 2)]


def _installed_peers(*, install: bool) -> Iterator[Contender]:
    for peer in PEERS:
        if install:
            peer.package.install()
        if peer.package.installed:
            yield peer
        else:
            print(f"{peer.name} is left out: --install-peers installs it", file=sys.stderr)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--install-peers", action="store_true", help="install missing peers into .cache; needs npm")
    choice.add_argument("--no-peers", action="store_true", help="measure only the relay and prefold")
    parser.add_argument("--share", type=float, default=1, help="of the usual number of requests, such as 0.1 or 3")
    parser.add_argument(
        "--beside", type=other_prefold, metavar="PROGRAM", help="the command of another prefold release"
    )
    arguments = parser.parse_args()

    peers = [] if arguments.no_peers else list(_installed_peers(install=arguments.install_peers))
    print_machine()
    bench = Bench(arguments.share)
    async with started(PROVIDER) as provider:
        direct = await bench.measure(provider)
        results = [
            await bench.contest(contender, provider.url)
            for contender in filter(None, (RELAY, PREFOLD, arguments.beside))
        ]
        for peer in peers:
            try:
                results.append(await bench.contest(peer, provider.url))
            except (RuntimeError, aiohttp.ClientError) as error:
                print(f"\n{peer.name} is left out, because it failed: {error}")
    report(direct, results)


if __name__ == "__main__":
    uvloop.run(main())

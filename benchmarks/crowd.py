"""What a request costs when many conversations take turns: `python -m benchmarks.crowd`. Run it on an idle machine.

The conversations have 80,000 to 120,000 tokens and share no message, so their folds come at the natural rate. Each
one's first request is not measured. A replica in a round-robin of three gets every third turn, and replicas share no
memo, so one process is sent just that.
"""

import argparse
from collections.abc import Iterator
from itertools import count, islice

import uvloop

from benchmarks.rig.contenders import BUDGET, CLIFF_COMPACTION, PREFOLD, PROVIDER, RELAY, Contender
from benchmarks.rig.loads import Script, agent_script, chat_script
from benchmarks.rig.report import print_machine, print_row, print_table
from benchmarks.rig.running import Running, started

SMALLEST, LARGEST = 80_000, 120_000
REQUESTS = 1000  # at least, for each figure
LIFETIME = 150  # turns; then new conversations take over, so that a small crowd's do not grow without end
REPLICAS = (1, 3)
SCRIPTS = {"agents": agent_script, "chats": chat_script}


def crowds(script: Script, live: int) -> Iterator[list[Iterator[bytes]]]:
    numbers = count()
    while True:
        # Multiples of the golden ratio spread evenly, however many there are.
        sizes = {number: SMALLEST + (LARGEST - SMALLEST) * (number * 0.618 % 1) for number in islice(numbers, live)}
        yield [script.requests(f"run{number}", int(tokens)) for number, tokens in sizes.items()]


async def cpu_ms(proxy: Running, script: Script, live: int, requests: int) -> list[float]:
    """For each number of replicas."""
    seconds, sent = dict.fromkeys(REPLICAS, 0.0), 0
    rounds = min(-(-requests // live), LIFETIME // sum(REPLICAS))
    for crowd in crowds(script, live):
        await proxy.ask_all(map(next, crowd))
        for replicas in REPLICAS:
            before = await proxy.settled_cpu_seconds()
            await proxy.ask_all(next(islice(each, replicas - 1, None)) for _ in range(rounds) for each in crowd)
            seconds[replicas] += await proxy.settled_cpu_seconds() - before
        if (sent := sent + rounds * live) >= requests:
            break
    return [1e3 * total / sent for total in seconds.values()]


async def row(kind: str, live: int, contenders: list[Contender], upstream: str, options: argparse.Namespace) -> None:
    script, cells, requests = SCRIPTS[kind](), [], min(options.requests, 200 * live)
    for contender in contenders:
        flags = ["--memo-mib", options.memo_mib] if contender is PREFOLD and options.memo_mib else []
        async with started(contender, upstream, *flags) as proxy:
            cells.append(" / ".join(f"{each:.1f}" for each in await cpu_ms(proxy, script, live, requests)))
            if contender is PREFOLD:
                cells.append(f"{proxy.resident_mib():.0f}")
    print_row(f"{live:,} {kind}", *cells)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--live", type=int, nargs="*", default=[1, 100, 1000], help="numbers of conversations")
    parser.add_argument("--kinds", nargs="*", choices=SCRIPTS, default=list(SCRIPTS))
    parser.add_argument("--requests", type=int, default=REQUESTS)
    parser.add_argument("--memo-mib", type=int, help="else the default")
    parser.add_argument("--no-peer", action="store_true", help="else it is installed into .cache")
    options = parser.parse_args()

    contenders = [RELAY, PREFOLD, *([] if options.no_peer else [CLIFF_COMPACTION])]
    print_machine()
    print_table(
        f"CPU ms a request, on one replica / on each of three in turn; budget {BUDGET:,}",
        ["Live", RELAY.name, PREFOLD.name, "Its resident MiB", *(peer.name for peer in contenders[2:])],
    )
    async with started(PROVIDER) as provider:
        for kind in options.kinds:
            for live in options.live:
                await row(kind, live, contenders, provider.url, options)


if __name__ == "__main__":
    uvloop.run(main())

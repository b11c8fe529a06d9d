"""What a worker does with histories that it has never seen: `python -m benchmarks.restart`. Use an idle machine.

The first table has the CPU time of one cold history. The second shows how long a new question waits beside many cold
histories that arrive at once, as they do after a restart.
"""

import argparse
import asyncio
import json
import time

import uvloop

from benchmarks.crowd import SCRIPTS
from benchmarks.rig.contenders import BUDGET, PREFOLD, PROVIDER, Contender, other_prefold
from benchmarks.rig.loads import MODEL, Script
from benchmarks.rig.report import print_machine, print_table
from benchmarks.rig.running import Running, started

TOKENS, REPEATS = 100_000, 5
QUESTION_TOKENS = 25_000
QUESTION_DELAYS = (0.2, 1, 2)  # seconds after the cold histories, for each of several questions


async def cold_ms(proxy: Running, script: Script, tokens: int, repeats: int) -> float:
    before = await proxy.settled_cpu_seconds()
    await proxy.ask_all(next(script.requests(f"cold{tokens}x{number}", tokens)) for number in range(repeats))
    return 1e3 * (await proxy.settled_cpu_seconds() - before) / repeats


def long_question(script: Script, name: str) -> bytes:
    """One message, as when a document is pasted with a question."""
    messages = json.loads(next(script.requests(name, QUESTION_TOKENS)))["messages"]
    text = "\n".join(message["content"] for message in messages)
    return json.dumps({"model": MODEL, "messages": [{"role": "user", "content": text}]}).encode()


async def waits(proxy: Running, scripts: list[Script], crowd: int) -> tuple[float, float]:
    """Returns the seconds until all the cold histories are answered, and the longest wait of a question."""
    histories = [next(scripts[number % len(scripts)].requests(f"crowd{number}", TOKENS)) for number in range(crowd)]
    questions = [long_question(scripts[-1], f"question{number}") for number in range(len(QUESTION_DELAYS))]

    async def ask_after(delay: float, body: bytes) -> float:
        await asyncio.sleep(delay)
        return await proxy.ask(body)

    began = time.perf_counter()
    asked = asyncio.gather(*map(ask_after, QUESTION_DELAYS, questions))
    await proxy.ask_all(histories, crowd)
    return time.perf_counter() - began, max(await asked)


async def measure(
    contender: Contender, upstream: str, scripts: list[Script], crowd: int
) -> tuple[list[str], list[str]]:
    """Returns its row in each table. A worker's first fold also compiles patterns, so that one is not measured."""
    async with started(contender, upstream) as proxy:
        await proxy.ask_all(next(script.requests("first", TOKENS)) for script in scripts)
        sizes = ((TOKENS, REPEATS), (10 * TOKENS, 1))
        cold = [f"{await cold_ms(proxy, script, *size):,.0f}" for script in scripts for size in sizes]
        total, wait = await waits(proxy, scripts, crowd)
        fair = [f"{total:.1f}", f"{wait:.2f}", f"{wait / total:.1%}", f"{proxy.resident_mib():.0f}"]
    return [contender.name, *cold], [contender.name, *fair]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crowd", type=int, default=60, help="how many cold histories arrive at once")
    parser.add_argument(
        "--beside", type=other_prefold, metavar="PROGRAM", help="the command of another prefold release"
    )
    options = parser.parse_args()

    print_machine()
    scripts, contenders = [script() for script in SCRIPTS.values()], filter(None, (PREFOLD, options.beside))
    async with started(PROVIDER) as provider:
        rows = [await measure(contender, provider.url, scripts, options.crowd) for contender in contenders]
    columns = [f"{kind.title()}, {tokens:,} tokens" for kind in SCRIPTS for tokens in (TOKENS, 10 * TOKENS)]
    print_table(f"CPU ms for one cold history; budget {BUDGET:,}", ["Proxy", *columns], (cold for cold, _ in rows))
    print_table(
        f"A question of {QUESTION_TOKENS:,} tokens beside {options.crowd} cold histories of {TOKENS:,}",
        ["Proxy", "Seconds for the histories", "Longest wait, seconds", "As a share", "Resident MiB"],
        (fair for _, fair in rows),
    )


if __name__ == "__main__":
    uvloop.run(main())

"""Whether memory, descriptors and the store level off: `python -m benchmarks.soak`.

Clients send 1 MB chats, no two alike. Of every five, one leaves before the reply, one leaves in the middle of it, and
one reads it slowly. Short questions go on meanwhile. Records are kept for a fifth of the run, so that some expire.
"""

import argparse
import asyncio
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import uvloop

from benchmarks.rig.contenders import PREFOLD, PROVIDER
from benchmarks.rig.loads import agent_script, question
from benchmarks.rig.report import print_machine, print_row, print_table
from benchmarks.rig.running import MIB, Running, started

CHAT_TOKENS = 225_000  # about 1 MB
CLIENTS = 4
QUESTIONS_A_SECOND = 50
ROWS = 10
IDLE_SECONDS = 5

_FLOOD = {"X-Events": "20000", "X-Pause": "0"}  # 4 MB: more than the sockets between us can hold


class Soak:
    def __init__(self, proxy: Running) -> None:
        self._proxy, self._script, self._numbers = proxy, agent_script(), count()
        self._sent: Counter[str] = Counter()
        self._began = time.perf_counter()

    async def run(self, seconds: float) -> None:
        self._print_row("before")
        async with asyncio.TaskGroup() as group:
            clients = [group.create_task(self._chat()) for _ in range(CLIENTS)]
            clients.append(group.create_task(self._question()))
            for _ in range(ROWS):
                await asyncio.sleep(seconds / ROWS)
                self._print_row(f"{time.perf_counter() - self._began:.0f}")
            for client in clients:
                client.cancel()
        await asyncio.sleep(IDLE_SECONDS)
        self._print_row("after")

    async def _chat(self) -> None:
        ways = [self._proxy.ask, self._leave_early, self._proxy.ask, self._leave_midway, self._read_slowly]
        for number in self._numbers:
            body = next(self._script.requests(f"chat{number}", CHAT_TOKENS))
            await ways[number % len(ways)](b'{"stream": true, ' + body[1:])
            self._sent["chats"] += 1

    async def _question(self) -> None:
        for number in count():
            await asyncio.gather(self._proxy.ask(question(number)), asyncio.sleep(1 / QUESTIONS_A_SECOND))
            self._sent["questions"] += 1

    async def _leave_early(self, body: bytes) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._proxy.ask(body), 0.05)

    async def _leave_midway(self, body: bytes) -> None:
        async with self._proxy.post(body) as stream:
            await stream.content.readany()
            stream.close()

    async def _read_slowly(self, body: bytes) -> None:
        async with self._proxy.post(body, _FLOOD) as stream:
            async for _ in stream.content.iter_chunked(65_536):
                await asyncio.sleep(0.02)

    def _print_row(self, when: str) -> None:
        proxy = self._proxy
        stored = sum(path.stat().st_size for path in (proxy.folder / "data").rglob("*")) / MIB
        sent = [f"{self._sent[kind]:,}" for kind in ("chats", "questions")]
        print_row(when, *sent, f"{proxy.resident_mib():.0f}", proxy.descriptors(), f"{stored:.1f}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="how long to run")
    seconds = parser.parse_args().seconds

    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "policy.yaml")
        policy.write_text(f"defaults: {{audit: {{retention_days: {seconds / 5 / 86_400:.8f}}}}}")
        async with started(PROVIDER) as provider, started(PREFOLD, provider.url, "--policy", policy) as proxy:
            print_table("Soak", ["Seconds", "Chats", "Questions", "Resident MiB", "Descriptors", "Store MiB"])
            await Soak(proxy).run(seconds)


if __name__ == "__main__":
    uvloop.run(main())

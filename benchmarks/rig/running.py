"""One server as a process tree: its start, its use of the machine, and requests to it."""

import asyncio
import os
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import psutil

from benchmarks.rig.contenders import KEY, Contender, Place
from benchmarks.rig.loads import question
from tests.support.packages import ROOT, offline_environment

START_SECONDS = 120
SETTLE_SECONDS = 1.5  # for work that a proxy puts off until after its reply
MIB = 2**20


class Running:
    def __init__(self, name: str, place: Place, process: subprocess.Popen, session: aiohttp.ClientSession) -> None:
        self.name, self.folder, self.url = name, place.folder, f"http://127.0.0.1:{place.port}"
        self.ready_seconds = 0.0
        self._process, self._session = process, session

    def post(
        self, body: bytes, headers: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.post(f"{self.url}/v1/chat/completions", data=body, headers=headers, raise_for_status=True)

    async def ask(self, body: bytes, headers: Mapping[str, str] | None = None) -> float:
        """Seconds to the first byte of the reply's body. A reply that failed must not pass for a quick one."""
        began = time.perf_counter()
        async with self.post(body, headers) as reply:
            first = await reply.content.readany()
            seconds = time.perf_counter() - began
            whole = first + await reply.content.read()
        if b'"stop"' not in whole or "failed_open" in reply.headers.get("Prefold-Warnings", ""):
            raise RuntimeError(f"{self.name} failed a request: {dict(reply.headers)} {whole[-300:]!r}")
        return seconds

    async def ask_all(self, bodies: Iterable[bytes], at_once: int = 1) -> list[float]:
        waiting = iter(bodies)

        async def client() -> list[float]:
            return [await self.ask(body) for body in waiting]

        return [each for latencies in await asyncio.gather(*(client() for _ in range(at_once))) for each in latencies]

    async def settled_cpu_seconds(self) -> float:
        await asyncio.sleep(SETTLE_SECONDS)
        return self._cpu_seconds()

    async def wait_until_idle(self) -> None:
        """The first worker to answer may not be the last to start."""
        deadline = time.perf_counter() + START_SECONDS
        while time.perf_counter() < deadline:
            before = self._cpu_seconds()
            if await self.settled_cpu_seconds() - before < SETTLE_SECONDS / 10:
                return

    def resident_mib(self) -> float:
        return sum(process.memory_info().rss for process in self._tree()) / MIB

    def descriptors(self) -> int:
        return sum(process.num_fds() for process in self._tree())

    async def wait_until_it_answers(self, began: float) -> None:
        while self._process.poll() is None and time.perf_counter() - began < START_SECONDS:
            with suppress(aiohttp.ClientConnectionError):
                await self.ask(question(0))
                self.ready_seconds = time.perf_counter() - began
                return
            await asyncio.sleep(0.02)
        raise RuntimeError(f"{self.name} did not start:\n{(self.folder / 'log').read_text()[-2000:]}")

    def _cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:4]) for process in self._tree())

    def _tree(self) -> list[psutil.Process]:
        root = psutil.Process(self._process.pid)
        return [root, *root.children(recursive=True)]


@asynccontextmanager
async def started(contender: Contender, upstream: str = "", *flags: object, workers: int = 1) -> AsyncIterator[Running]:
    """Its output goes to a file, since writing a log is part of what a proxy costs."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    headers = {name: value.format(upstream=upstream) for name, value in contender.headers.items()}
    headers |= {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("wb") as log:
        place = Place(port, upstream, Path(name), workers)
        command = [str(word) for word in (*contender.command(place), *flags)]
        folder = place.folder if contender.package else ROOT
        environment = offline_environment(place.folder / "home", PREFOLD_ADMIN_TOKEN=KEY)
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
                running = Running(contender.name, place, process, session)
                await running.wait_until_it_answers(began)
                yield running
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def allow_many_connections() -> None:
    """For this process and those that it starts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))

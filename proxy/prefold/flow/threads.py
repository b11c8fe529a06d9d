"""Runs the engine's work: on the event loop while it is quick, and in a thread once it proves not to be."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import TypeVar

from prefold_policies.effort import Interrupted, metered

QUICK_EFFORT = 80_000  # This is a few milliseconds, which is all that other streams should have to wait.
THREADS = 64
TURN_SECONDS = 0.01
TURNS_PER_OLDEST = 4  # The oldest job gets one turn in this many, so no stream of small ones can starve it.
# A request that we have mostly seen before may still need a fold. The longer it runs, the larger it counts as.
BYTES_A_SECOND = 4 * 2**20

T = TypeVar("T")


class _Allowance:
    __slots__ = ("left",)

    def __init__(self, effort: int) -> None:
        self.left = effort

    def spend(self, effort: int) -> None:
        self.left -= effort
        if self.left < 0:
            raise Interrupted


@dataclass(eq=False, slots=True)
class _Job:
    body_bytes: int
    new_bytes: int
    admit: Callable[[], object]  # lets it take a thread
    is_admitted: bool = False
    is_over: bool = False
    seconds: float = 0  # for which it has had the turn

    def size(self) -> float:
        return min(self.body_bytes, self.new_bytes + self.seconds * BYTES_A_SECOND)


class Threads:
    """Runs one job at a time, the smallest first. The others wait at their next step, or without a thread.

    Python runs one thread at a time anyway. This order lets a question or a warm conversation pass the cold histories
    that arrive after a restart, and it leaves the event loop one rival for the interpreter instead of many.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(THREADS, "shaping")
        self._jobs: list[_Job] = []  # oldest first
        self._current: _Job | None = None
        self._turns, self._turn = cycle(range(TURNS_PER_OLDEST)), 1
        self._turn_ends = self._charged_until = 0.0
        self._changed = threading.Condition()

    async def run(self, body_bytes: int, work: Callable[[], T], *, known_bytes: int = 0) -> T:
        """Runs `work`, which may be begun twice. If the caller is cancelled, the work stops at its next step.

        `known_bytes` is how much of the body an earlier request has brought.
        """
        try:
            return metered(_Allowance(QUICK_EFFORT).spend, work)
        except Interrupted:
            loop, admitted = asyncio.get_running_loop(), asyncio.Event()
        job = _Job(body_bytes, body_bytes - known_bytes, partial(loop.call_soon_threadsafe, admitted.set))
        try:
            with self._changed:
                self._jobs.append(job)
                self._choose()
            await admitted.wait()
            return await loop.run_in_executor(self._pool, metered, partial(self._wait_for_turn, job), work)
        finally:
            with self._changed:
                job.is_over = True
                self._jobs.remove(job)
                self._choose()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _choose(self) -> None:
        """Gives the turn to a job. The caller holds the lock."""
        now = time.monotonic()
        if self._current:
            self._current.seconds += now - self._charged_until
        self._charged_until = now
        if now >= self._turn_ends:
            self._turn, self._turn_ends = next(self._turns), now + TURN_SECONDS
        admitted = [job for job in self._jobs if job.is_admitted]
        jobs = admitted if len(admitted) >= THREADS else self._jobs
        job = self._current = min(jobs if self._turn else jobs[:1], key=_Job.size, default=None)
        if job and not job.is_admitted:
            job.is_admitted = True
            job.admit()
        self._changed.notify_all()

    def _wait_for_turn(self, job: _Job, _effort: int) -> None:
        if job is not self._current or time.monotonic() >= self._turn_ends:
            with self._changed:
                if job is self._current:
                    self._choose()
                self._changed.wait_for(lambda: job is self._current or job.is_over)
        if job.is_over:
            raise Interrupted

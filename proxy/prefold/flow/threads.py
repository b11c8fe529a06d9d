"""Runs the engine's work: on the event loop while it is quick, and in a thread once it proves not to be."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from prefold_policies.effort import Interrupted, metered

QUICK_EFFORT = 80_000  # a few milliseconds, which is all that other streams should have to wait
THREADS = 64
BYTES_A_SECOND = 2**20  # a larger body is due later, so small ones overtake it, yet it cannot starve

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
    due: float
    abandoned: bool = False


class Threads:
    """Only the job that is due first runs. The others wait at their next step.

    Python runs one thread at a time anyway. Taking turns in this order lets an ordinary request pass huge ones that
    came before it, and leaves the event loop one rival for the interpreter instead of many.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(THREADS, "shaping")
        self._jobs: list[_Job] = []
        self._first: _Job | None = None
        self._changed = threading.Condition()

    async def run(self, body_bytes: int, work: Callable[[], T]) -> T:
        """`work` may be begun twice. If the caller is cancelled, it stops at its next step."""
        try:
            return metered(_Allowance(QUICK_EFFORT).spend, work)
        except Interrupted:
            job = _Job(time.monotonic() + body_bytes / BYTES_A_SECOND)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, self._in_turn, job, work)
        except asyncio.CancelledError:
            with self._changed:
                job.abandoned = True
                self._changed.notify_all()
            raise

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _in_turn(self, job: _Job, work: Callable[[], T]) -> T:
        self._change(self._jobs.append, job)
        try:
            return metered(partial(self._wait_for_turn, job), work)
        finally:
            self._change(self._jobs.remove, job)

    def _change(self, edit: Callable[[_Job], None], job: _Job) -> None:
        with self._changed:
            edit(job)
            self._first = min(self._jobs, key=lambda job: job.due, default=None)
            self._changed.notify_all()

    def _wait_for_turn(self, job: _Job, _effort: int) -> None:
        if job is not self._first:
            with self._changed:
                self._changed.wait_for(lambda: job is self._first or job.abandoned)
        if job.abandoned:
            raise Interrupted

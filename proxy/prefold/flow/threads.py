"""Runs the engine's work: on the event loop while it is quick, and in a thread once it proves not to be."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from prefold_policies.effort import Interrupted, metered

THREADS = 4
QUICK_EFFORT = 80_000  # a few milliseconds, which is all that other streams should have to wait

T = TypeVar("T")


class _Allowance:
    __slots__ = ("left",)

    def __init__(self, effort: int) -> None:
        self.left = effort

    def spend(self, effort: int) -> None:
        self.left -= effort
        if self.left < 0:
            raise Interrupted


class Threads:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(THREADS, "shaping")

    async def run(self, work: Callable[[], T]) -> T:
        """`work` may be begun twice."""
        try:
            return metered(_Allowance(QUICK_EFFORT).spend, work)
        except Interrupted:
            pass
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

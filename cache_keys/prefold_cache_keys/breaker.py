"""Keeps a store that is down from slowing requests or flooding the log."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from prefold_cache_keys.protocols import StoreUnavailable

T = TypeVar("T")

PATIENT_TIMEOUT = 4.0  # seconds, where no client's request is waiting
BULK_TIMEOUT = 60.0  # for local work that may go through millions of rows
SKIP_SECONDS = 3.0
MAX_CALLS = 32  # in flight, of each kind
_TICKS = 20

log = structlog.get_logger()


class Breaker:
    """Guards one kind of call. Reads and writes have one each, since a full disk stops only the writes."""

    def __init__(self, name: str, timeout: float, in_turn: bool = False) -> None:
        """Calls that go `in_turn` go one at a time, and wait as long as it takes."""
        self.name = name
        self.problem: str | None = None
        self._timeout = timeout
        self._skip_until = 0.0
        self._slots = asyncio.Semaphore(1 if in_turn else MAX_CALLS)
        self._max_wait = math.inf if in_turn else PATIENT_TIMEOUT
        self._newest_answered = 0.0  # when that call began

    @property
    def skipping(self) -> bool:
        return self.problem is not None and time.monotonic() < self._skip_until

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        """Fails at once if the last call failed a moment ago. Time spent in our own queue is not the store's fault."""
        if self.skipping:
            raise StoreUnavailable(self.problem)
        queued = time.monotonic()
        async with self._slots:
            if self.skipping:
                raise StoreUnavailable(self.problem)
            if time.monotonic() - queued > self._max_wait:
                raise self._failed("too slow for the traffic")
            return await self.attempt(work)

    async def attempt(self, work: Callable[[], Awaitable[T]]) -> T:
        """Makes the call even if the breaker is open."""
        began = time.monotonic()
        if self.problem:
            self._skip_until = began + SKIP_SECONDS  # one caller finds out for all
        try:
            result = await _within(self._timeout, work)
        except TimeoutError as error:
            problem = f"no answer within {self._timeout:g} s"
            alone = self._newest_answered > began  # a later call was answered, so the store is up for the others
            raise (StoreUnavailable(problem) if alone else self._failed(problem)) from error
        except Exception as error:  # a damaged store can raise anything, and none of it may fail an ordinary request
            raise self._failed(f"{type(error).__name__}: {error}"[:300]) from error
        self._newest_answered = max(self._newest_answered, began)
        if self.problem:
            self.problem = None
            log.info("store_recovered", calls=self.name)
        return result

    def stop_skipping(self) -> None:
        self._skip_until = 0.0

    def _failed(self, problem: str) -> StoreUnavailable:
        if not self.problem:
            log.error("store_unavailable", calls=self.name, problem=problem)
        self.problem, self._skip_until = problem, time.monotonic() + SKIP_SECONDS
        return StoreUnavailable(problem)


class Breakers:
    """Holds one circuit breaker for each kind of call to a store."""

    def __init__(self, request_timeout: float) -> None:
        self.version_reads = Breaker("version reads", request_timeout)
        self.large_reads = Breaker("large version reads", PATIENT_TIMEOUT, in_turn=True)
        self.version_mints = Breaker("version mints", request_timeout)
        self.value_reads = Breaker("cache reads", request_timeout)
        self.value_writes = Breaker("cache writes", request_timeout)
        self.record_writes = Breaker("record writes", PATIENT_TIMEOUT)
        self.admin = Breaker("admin calls", PATIENT_TIMEOUT)  # always attempted
        self.bulk = Breaker("admin calls", BULK_TIMEOUT)  # likewise
        self.sweeps = Breaker("sweeps", PATIENT_TIMEOUT)
        self.of_traffic = (
            self.version_reads,
            self.large_reads,
            self.version_mints,
            self.value_reads,
            self.value_writes,
            self.record_writes,
        )

    def resume(self) -> None:
        """The store has just answered, so every kind of call is worth trying again."""
        for breaker in self.of_traffic:
            breaker.stop_skipping()


async def _within(seconds: float, work: Callable[[], Awaitable[T]]) -> T:
    """Counts the time in ticks, so that a stall of our own event loop is not taken for an outage."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(seconds / _TICKS, tick, left - 1)
        else:
            timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds / _TICKS, tick, _TICKS - 1)
        try:
            return await work()
        finally:
            timer.cancel()

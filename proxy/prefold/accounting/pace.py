"""Shares the event loop between a long job and the requests in flight."""

import asyncio
from time import perf_counter

STEP_SECONDS = 0.0003  # A request needs several turns of the loop, and may wait for one step at each.


class Pace:
    """Use it between two pieces of work: `if pace.is_due(): await pace.pause()`."""

    def __init__(self) -> None:
        self._until = perf_counter() + STEP_SECONDS

    def is_due(self) -> bool:
        return perf_counter() >= self._until

    async def pause(self) -> None:
        """Yields to other tasks. The next step lasts as long as they ran, so that a busy loop cannot starve it."""
        left = perf_counter()
        await asyncio.sleep(0)
        back = perf_counter()
        self._until = back + max(STEP_SECONDS, back - left)

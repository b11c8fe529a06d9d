"""Lets the caller of pure code bound how long it runs.

The rule is one line: work whose time grows with its input calls `spend` with that size, and only then does it. A
meter that wants no more raises. Since results are memoised as they come, running the same call again loses little.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

SLOW = 10**9  # for work that is never quick, such as a fold or loading a vocabulary

T = TypeVar("T")
Meter = Callable[[int], None]

_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


class Interrupted(BaseException):
    """Raised by a meter. Like a cancellation, it must pass the handlers that step over faults."""


def spend(effort: int) -> None:
    """The unit is the time that counting the tokens of one character takes."""
    if meter := _meter.get():
        meter(effort)


def metered(meter: Meter, work: Callable[[], T]) -> T:
    token = _meter.set(meter)
    try:
        return work()
    finally:
        _meter.reset(token)

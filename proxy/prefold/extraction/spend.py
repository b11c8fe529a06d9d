"""The cap on what the extractor may spend."""

import time
from collections import Counter

HOUR = 3600


class Spend:
    """Counts each tenant's tokens in the current clock hour.

    A call is first charged the most that it may use, so open calls count too.
    """

    def __init__(self) -> None:
        self._hour = 0
        self._tokens = Counter[str]()
        self._refused: dict[str, int] = {}  # the size of each tenant's last call that did not fit

    def is_spent(self, tenant: str, cap: int) -> bool:
        """True if a call like the last one that was refused would be refused again."""
        self._follow_clock()
        return tenant in self._refused and self._tokens[tenant] + self._refused[tenant] > cap

    def reserve(self, tenant: str, tokens: int, cap: int) -> int | None:
        """Charges the tokens and returns the hour that was charged, or None if they would pass the cap."""
        self._follow_clock()
        if self._tokens[tenant] + tokens > cap:
            self._refused[tenant] = tokens
            return None
        self._tokens[tenant] += tokens
        return self._hour

    def correct(self, tenant: str, hour: int, difference: int) -> None:
        if hour == self._hour:
            self._tokens[tenant] += difference

    def _follow_clock(self) -> None:
        if (hour := int(time.time() // HOUR)) != self._hour:
            self._hour, self._tokens, self._refused = hour, Counter(), {}

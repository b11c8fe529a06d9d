"""Whether a reply may go into the response cache."""

from collections.abc import Hashable
from enum import StrEnum


class Unfit(StrEnum):
    """In order of precedence."""

    BLOCKED = "blocked"
    ERROR = "error"
    SERVER_TOOL = "server_tool"
    SERVER_STATE = "server_state"
    INCOMPLETE = "incomplete"


DONE = "[DONE]"  # a strand that the event of this name ends


class Fitness:
    """A reply is complete once each of its strands (choices, candidates) has ended well. Strand 0 always exists."""

    def __init__(self) -> None:
        self._begun: set[Hashable] = {0}
        self._ended: set[Hashable] = set()
        self._faults: set[Unfit] = set()

    def begin(self, strand: Hashable) -> None:
        self._begun.add(strand)

    def end(self, strand: Hashable = 0, *, well: bool = True) -> None:
        self._ended.add(strand)
        if not well:
            self.reject(Unfit.INCOMPLETE)

    def reject(self, fault: Unfit) -> None:
        self._faults.add(fault)

    @property
    def unfit(self) -> Unfit | None:
        unfinished = None if self._begun <= self._ended else Unfit.INCOMPLETE
        return next((fault for fault in Unfit if fault in self._faults), unfinished)

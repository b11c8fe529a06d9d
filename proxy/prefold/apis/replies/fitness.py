"""Whether a reply may go into the response cache."""

from collections.abc import Hashable
from enum import StrEnum


class Unfit(StrEnum):
    """Why a reply is not stored. Where several reasons hold, the first of these is reported."""

    BLOCKED = "blocked"
    ERROR = "error"
    SERVER_TOOL = "server_tool"
    SERVER_STATE = "server_state"
    INCOMPLETE = "incomplete"
    EMPTY = "empty"  # clients ask again after an empty answer, and must get a new one


DONE = "[DONE]"  # a strand that the event of this name ends


class Fitness:
    """A reply is complete once each of its strands (choices, candidates) has ended well. Strand 0 always exists."""

    def __init__(self) -> None:
        self._begun: set[Hashable] = {0}
        self._ended: set[Hashable] = set()
        self._faults = {Unfit.EMPTY}

    def begin(self, strand: Hashable) -> None:
        self._begun.add(strand)

    def end(self, strand: Hashable = 0, *, well: bool = True) -> None:
        self._ended.add(strand)
        if not well:
            self.reject(Unfit.INCOMPLETE)

    def note_content(self, *values: object) -> None:
        """Takes texts, calls and media, but not reasoning. Anything but blank text makes the reply an answer."""
        if any(value.strip() if isinstance(value, str) else value for value in values):
            self._faults.discard(Unfit.EMPTY)

    def reject(self, fault: Unfit) -> None:
        self._faults.add(fault)

    @property
    def unfit(self) -> Unfit | None:
        faults = self._faults if self._begun <= self._ended else {*self._faults, Unfit.INCOMPLETE}
        return next((fault for fault in Unfit if fault in faults), None)

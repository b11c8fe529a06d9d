"""Defines what each API must be able to do with its replies."""

from collections.abc import Iterable
from typing import Protocol

from prefold.apis.replies.events import Event, Framing, Json
from prefold.apis.replies.fitness import Fitness
from prefold.apis.replies.screening import CallChecker
from prefold.apis.replies.usage import Usage
from prefold.errors import Refusal


class Screen(Protocol):
    """Keeps blocked calls out of one reply. It may raise on any shape that it does not expect."""

    @property
    def holding(self) -> bool:
        """True while part of a call is waiting for the rest."""

    def event(self, event: Event, body: Json) -> bytes:
        """Takes a stream's next event, and returns the whole events to send now."""

    def whole(self, body: Json) -> None:
        """Replaces the blocked calls of a reply that is not streamed, in place."""


class Replies(Protocol):
    usage_bytes: bytes  # in every event that reports usage, and in few others
    end_bytes: bytes  # in the last event of a complete stream
    framing: Framing = Framing()

    def usage(self, documents: Iterable[bytes]) -> Usage | None:
        """Reads a whole reply, or the data of a stream's events with usage, newest first. Never raises."""

    def hide_usage(self, run: bytes) -> bytes:
        """Takes out of whole events what is there only because we asked for usage."""
        return run

    def judge(self, body: Json, fitness: Fitness) -> None:
        """Notes what a whole reply, or one event, says about its fitness for the response cache."""

    def screen(self, checker: CallChecker) -> Screen: ...

    def error_body(self, refusal: Refusal) -> bytes: ...

    def error_event(self, refusal: Refusal) -> bytes:
        """Returns an event that makes the API's own SDK raise, at any point between two events."""

"""Splits, reads and writes server-sent events."""

import json
import re
from collections.abc import Iterator
from typing import Any, Protocol

from msgspec import Struct

from prefold.errors import Refusal
from prefold_policies.policy.guards import read_json

Json = dict[str, Any]

MAX_EVENT_BYTES = 64 << 20

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")  # each with the line end before it
_LINE_END = re.compile(rb"[\r\n]")
_IDLE_LINES = re.compile(rb"(?:(?::[^\r\n]*+)?[\r\n])*+")  # comments and blank lines between events
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def event_too_large() -> Refusal:
    return Refusal(502, "reply_too_large", f"An event from the upstream is over {MAX_EVENT_BYTES >> 20} MiB.")


class RunSplitter(Protocol):
    """Turns chunks of any size into runs of whole events, with their bytes unchanged."""

    def feed(self, chunk: bytes) -> bytes: ...

    def rest(self) -> bytes: ...


class EventSplitter:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        pending = self._pending
        if not pending and chunk.endswith(_BLANK_LINES):
            return chunk
        unsearched = max(len(pending) - 2, 0)
        pending += chunk
        end = self._end_of_last_event(unsearched) if _LINE_END.search(chunk) else 0
        if len(pending) - end > MAX_EVENT_BYTES:
            raise event_too_large()
        run = bytes(pending[:end])
        del pending[:end]
        return run

    def rest(self) -> bytes:
        rest, self._pending = bytes(self._pending), bytearray()
        return rest

    def _end_of_last_event(self, start: int) -> int:
        ends = [at + len(blank) for blank in _BLANK_LINES if (at := self._pending.rfind(blank, start)) >= 0]
        idle = _IDLE_LINES.match(self._pending, max(ends, default=0))
        return idle.end() if idle else 0


class Event(Struct):
    raw: bytes
    name: str
    data: bytes

    @property
    def is_done(self) -> bool:
        return self.data == b"[DONE]"

    def read(self) -> Json:
        return {} if self.is_done else as_document(read_json(self.data.decode()))

    def rewritten(self, body: Json) -> bytes:
        return write_event(body, self.name, b"\r\n" if self.raw.endswith(b"\r\n") else b"\n")


class Framing:
    """Cuts a stream into server-sent events. An API with another stream format has a subclass."""

    content_type = "text/event-stream"

    def splitter(self) -> RunSplitter:
        return EventSplitter()

    def events(self, run: bytes) -> Iterator[Event]:
        return events_in(run)

    def holds(self, run: bytes, sought: bytes) -> bool:
        return run.find(sought) >= 0  # `in` is slower: it first tries its operand as an integer

    def data_containing(self, run: bytes, sought: bytes) -> Iterator[bytes]:
        """Yields the data of the events that contain these bytes, newest first."""
        for span in spans_containing(run, sought):
            yield from reversed([event.data for event in events_in(run[span]) if sought in event.data])


def events_in(run: bytes) -> Iterator[Event]:
    """Puts every byte of the run in one event. A comment between events becomes an event without data."""
    lines: list[bytes] = []
    for line in run.splitlines(keepends=True):
        lines.append(line)
        if line[0] in b"\r\n" or lines[0].startswith(b":"):
            yield _event_from(lines)
            lines = []
    if lines:
        yield _event_from(lines)


def _event_from(lines: list[bytes]) -> Event:
    name, data = b"", []
    for line in lines:
        field, _, value = line.removeprefix(_BYTE_ORDER_MARK).rstrip(b"\r\n").partition(b":")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
        elif field not in (b"", b"id", b"retry"):
            data.append(line)  # some SDKs read a bare line as JSON, so we must too
    return Event(b"".join(lines), name.strip().decode(errors="replace"), b"\n".join(data).strip())


def spans_containing(run: bytes, sought: bytes) -> Iterator[slice]:
    """Yields the stretches of whole events that contain these bytes, newest first, without splitting the rest."""
    blank = next(filter(run.endswith, _BLANK_LINES), _BLANK_LINES[0])
    start = len(run)
    while (at := run.rfind(sought, 0, start)) >= 0:
        before, after = run.rfind(blank, 0, at), run.find(blank, at)
        start = before + len(blank) if before >= 0 else 0
        yield slice(start, after + len(blank) if after >= 0 else len(run))


def as_document(value: object) -> Json:
    if not isinstance(value, dict):
        raise TypeError("not a JSON object")
    return value


def write_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()  # unlike msgspec, this keeps a lone surrogate


def write_event(body: Json, name: str = "", line_end: bytes = b"\n") -> bytes:
    head = b"event: " + name.encode() + line_end if name else b""
    return head + b"data: " + write_json(body) + line_end * 2

"""Reads and writes AWS's event stream. A frame has two lengths, their checksum, headers, a payload and a checksum."""

import struct
from collections.abc import Iterator
from zlib import crc32

import msgspec
from msgspec import Struct

from prefold.apis.replies.events import MAX_EVENT_BYTES, Event, Framing, Json, event_too_large, write_json
from prefold.errors import Refusal

_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and the checksum of those two
_CHECKSUM_BYTES = 4
_STRING = 7  # the type of a header's value
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by that type; other values begin with their length


class _Payload(Struct):
    event: bytes = msgspec.field(default=b"", name="bytes")  # one Messages event, in base64
    message: str = ""  # of an exception


_PAYLOAD = msgspec.json.Decoder(_Payload)


class _Chunk(Event):
    def rewritten(self, body: Json) -> bytes:
        return write_chunk(body)


class FrameSplitter:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        pending, end = self._pending, 0
        pending += chunk
        while len(pending) - end >= _PRELUDE.size:
            length, headers_length, checksum = _PRELUDE.unpack_from(pending, end)
            if checksum != crc32(pending[end : end + 8]) or length < _PRELUDE.size + headers_length + _CHECKSUM_BYTES:
                raise _damaged()
            if length > MAX_EVENT_BYTES:
                raise event_too_large()
            if len(pending) - end < length:
                break
            start, end = end, end + length
            if _checksum(pending[start : end - _CHECKSUM_BYTES]) != pending[end - _CHECKSUM_BYTES : end]:
                raise _damaged()
        run = bytes(pending[:end])
        del pending[:end]
        return run

    def rest(self) -> bytes:
        if self._pending:  # clients drop half a frame without a word
            raise Refusal(502, "upstream_interrupted", "The upstream's reply broke off.")
        return b""


class Frames(Framing):
    content_type = "application/vnd.amazon.eventstream"

    def splitter(self) -> FrameSplitter:
        return FrameSplitter()

    def data_containing(self, run: bytes, sought: bytes) -> Iterator[bytes]:
        return reversed([event.data for event in self.events(run) if sought in event.data])


class ChunkFrames(Frames):
    """InvokeModel's stream, in which each frame wraps one of the model's own events in base64."""

    def events(self, run: bytes) -> Iterator[Event]:
        return (_Chunk(raw, "", _event_in(payload)) for raw, _, payload in _frames_in(run))

    def holds(self, run: bytes, sought: bytes) -> bool:
        return any(sought in event.data for event in self.events(run))


class NamedFrames(Frames):
    """Converse's stream, in which a header names each event. An event's data is `{name: payload}`."""

    def events(self, run: bytes) -> Iterator[Event]:
        for raw, headers, payload in _frames_in(run):
            name = _name_in(headers)
            yield Event(raw, name, b"{%b:%b}" % (write_json(name), payload or b"{}"))


def _frames_in(run: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yields each whole frame, with its headers and its payload."""
    start = 0
    while start < len(run):
        length, headers_length, _ = _PRELUDE.unpack_from(run, start)
        raw, start = run[start : start + length], start + length
        payload = _PRELUDE.size + headers_length
        yield raw, raw[_PRELUDE.size : payload], raw[payload:-_CHECKSUM_BYTES]


def _name_in(headers: bytes) -> str:
    """Returns the event's type, or "exception" for a frame that reports one."""
    values: dict[bytes, bytes] = {}
    at = 0
    while at < len(headers):
        kind_at = at + 1 + headers[at]
        name, kind = headers[at + 1 : kind_at], int.from_bytes(headers[kind_at : kind_at + 1])
        start = kind_at + (1 if kind in _FIXED_SIZES else 3)
        at = start + _FIXED_SIZES.get(kind, int.from_bytes(headers[kind_at + 1 : start]))
        if name in values:  # clients differ on which one counts
            raise _damaged()
        values[name] = headers[start:at]
    return values.get(b":event-type", b"exception").decode(errors="replace")


def _event_in(payload: bytes) -> bytes:
    """A frame with no event in it is an exception, and reads as the error event that Anthropic would have sent."""
    try:
        read = _PAYLOAD.decode(payload or b"{}")
    except (ValueError, RecursionError):
        return b"?"  # no JSON either, so guards stop here
    return read.event or write_json({"type": "error", "error": {"message": read.message}})


def write_chunk(body: Json, name: str = "") -> bytes:
    headers = {":message-type": "event", ":event-type": "chunk"}
    return _frame(headers, msgspec.json.encode({"bytes": write_json(body)}))


def write_named(body: Json) -> bytes:
    [(name, payload)] = body.items()
    return _frame({":message-type": "event", ":event-type": name}, write_json(payload))


def write_exception(kind: str, message: str) -> bytes:
    return _frame({":message-type": "exception", ":exception-type": kind}, write_json({"message": message}))


def _frame(headers: dict[str, str], payload: bytes) -> bytes:
    head = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), _STRING, len(value), value.encode())
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    lengths = struct.pack(">II", _PRELUDE.size + len(head) + len(payload) + _CHECKSUM_BYTES, len(head))
    frame = lengths + _checksum(lengths) + head + payload
    return frame + _checksum(frame)


def _checksum(data: bytes | bytearray) -> bytes:
    return crc32(data).to_bytes(_CHECKSUM_BYTES)


def _damaged() -> Refusal:
    return Refusal(502, "unreadable_reply", "A frame of the upstream's event stream is damaged.")

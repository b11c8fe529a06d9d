"""Reads a request's body within the limits on size, silence and bytes in flight."""

import asyncio
import gzip
import io
import sys
import zlib
from collections.abc import AsyncIterator, Callable, Iterator

from aiohttp import web

from prefold.config.options import MIB
from prefold.errors import Refusal

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SILENCE_SECONDS = 60
PIECE = MIB
MAX_UNPACKED = 1024 * MIB  # for a body that is only searched, piece by piece


class _Inflater(io.BufferedIOBase):
    """HTTP's `deflate`, for which the standard library has no file object."""

    def __init__(self, packed: io.BytesIO) -> None:
        self._zlib, self._packed = zlib.decompressobj(), packed.read()

    def read(self, size: int | None = 0) -> bytes:
        piece = self._zlib.decompress(self._packed, size or 0)
        self._packed = self._zlib.unconsumed_tail
        if not piece and not self._zlib.eof:
            raise EOFError
        return piece


_DECODERS: dict[str, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    "gzip": lambda packed: gzip.GzipFile(fileobj=packed),
    "zstd": zstd.ZstdFile,
    "deflate": _Inflater,
}


class Intake:
    """Counts the bytes of all the request bodies that one process holds."""

    def __init__(self, max_body: int, max_in_flight: int) -> None:
        self.max_body, self.max_in_flight = max_body, max_in_flight
        self.in_flight = 0


class Body:
    """One request's body. It counts as in flight until `release`."""

    def __init__(self, request: web.BaseRequest, intake: Intake) -> None:
        self._request, self._intake = request, intake
        self._held = 0

    @property
    def ended(self) -> bool:
        return self._request.content.at_eof()

    @property
    def is_packed(self) -> bool:
        return self._encoding not in ("", "identity")

    @property
    def _encoding(self) -> str:
        return ",".join(self._request.headers.getall("Content-Encoding", ())).strip().lower()

    async def head(self, size: int) -> bytes:
        """Reads at least `size` more bytes, or all that are left. The rest may be streamed, so it has no limit."""
        pieces = []
        async for piece in self.pieces():
            pieces.append(self._hold(piece, 0))
            if (size := size - len(piece)) <= 0:
                break
        return b"".join(pieces)

    async def read(self) -> bytes:
        """Returns the whole body as it came, still compressed if it was."""
        self._check_size(self._request.content_length or 0)
        content = self._request.content
        if content.is_eof():
            return self._hold(content.read_nowait(), 0)
        pieces, size = [], 0
        async for piece in self.pieces():
            pieces.append(self._hold(piece, size))
            size += len(piece)
        return b"".join(pieces)

    async def pieces(self) -> AsyncIterator[bytes]:
        content = self._request.content
        while not content.at_eof():
            try:
                async with asyncio.timeout(SILENCE_SECONDS):
                    piece = await content.readany()
            except TimeoutError:
                raise Refusal(408, "request_timeout", f"The body stalled for {SILENCE_SECONDS} seconds.") from None
            except web.RequestPayloadError:
                raise Refusal(400, "invalid_body", "The body's transfer encoding is broken.") from None
            yield piece

    async def decoded(self, packed: bytes) -> bytes:
        if not self.is_packed:
            return packed
        pieces, size = [], 0
        for piece in self.unpacked(packed):
            pieces.append(self._hold(piece, size))
            size += len(piece)
            await asyncio.sleep(0)
        return b"".join(pieces)

    def unpacked(self, packed: bytes) -> Iterator[bytes]:
        if not (packed and self.is_packed):
            yield from pieces_of(packed)
            return
        if (encoding := self._encoding) not in _DECODERS:
            raise Refusal(415, "unsupported_encoding", f"Content-Encoding must be one of: {', '.join(_DECODERS)}.")
        stream, size = _DECODERS[encoding](io.BytesIO(packed)), 0
        try:
            while piece := stream.read(PIECE):
                if (size := size + len(piece)) > MAX_UNPACKED:
                    raise Refusal(413, "request_too_large", f"The body unpacks to over {MAX_UNPACKED // MIB} MiB.")
                yield piece
        except (OSError, EOFError, zlib.error, zstd.ZstdError):
            raise Refusal(400, "invalid_encoding", f"The body is not valid {encoding}, or was cut short.") from None

    def release(self) -> None:
        self._intake.in_flight -= self._held
        self._held = 0

    def _hold(self, piece: bytes, before: int) -> bytes:
        self._check_size(before + len(piece))
        if self._intake.in_flight + len(piece) > self._intake.max_in_flight:
            limit = self._intake.max_in_flight // MIB
            raise Refusal(503, "overloaded", f"prefold already holds its limit of {limit} MiB of requests. Try again.")
        self._intake.in_flight += len(piece)
        self._held += len(piece)
        return piece

    def _check_size(self, size: int) -> None:
        if size > self._intake.max_body:
            raise Refusal(
                413, "request_too_large", f"The body is over the limit of {self._intake.max_body // MIB} MiB."
            )


def pieces_of(body: bytes) -> Iterator[bytes]:
    return (body[start : start + PIECE] for start in range(0, len(body), PIECE))

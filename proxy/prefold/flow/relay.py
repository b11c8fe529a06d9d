"""Carries the upstream's reply to the client as it arrives."""

import re
import time

from aiohttp import web
from multidict import CIMultiDict

from prefold.apis.replies import Replies, ReplyWatcher
from prefold.config.options import MIB
from prefold.errors import Refusal
from prefold.flow.reporting import report_headers
from prefold.request.exchange import Exchange
from prefold.upstream.client import BROKEN, Reply, failure
from prefold.upstream.headers import end_to_end

MAX_REPLY_BYTES = 64 * MIB  # of a reply that we read whole
SMALL_REPLY_BYTES = MIB  # a reply known to be this small is sent in one write

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")  # aiohttp reads these in a reply's head, but will not write them


class Relay:
    """Relays one reply. With a watcher, the reply is decoded and read; without one, its bytes are only copied."""

    def __init__(
        self,
        request: web.BaseRequest,
        exchange: Exchange,
        reply: Reply,
        replies: Replies,
        watcher: ReplyWatcher | None = None,
        begun: bytes = b"",
    ) -> None:
        """`begun` has been read from the reply already."""
        self._request, self._exchange, self._reply = request, exchange, reply
        self._replies, self._watcher = replies, watcher
        self._begun = begun
        self._headers = _writable(end_to_end(reply.headers))
        self._reason = _CONTROL.sub(" ", reply.reason or "")
        self.content_type = self._headers.get("Content-Type", "")
        self.copy: bytearray | None = None  # what the client got, while that is within `keep` bytes
        self._keep = 0

    async def run(self, *, decoded: bool, guarded: bool = False, keep: int = 0) -> web.StreamResponse:
        """With `guarded`, a reply that is not an event stream is checked whole before any of it goes out."""
        self._exchange.delivery.status = self._reply.status
        self._exchange.delivery.first_byte_seconds = time.perf_counter() - self._exchange.clock
        self._keep, self.copy = keep, bytearray() if keep else None
        length = self._headers.get("Content-Length")
        if decoded and self._headers.get("Content-Encoding", "").lower() in ("gzip", "deflate", "zstd"):
            del self._headers["Content-Encoding"]
            self._headers.popall("Content-Length", None)
        is_events = self.content_type.lower().startswith(self._replies.framing.content_type)
        if self._watcher and is_events:
            return await self._events(self._watcher)
        if self._watcher and (guarded or (length and int(length) <= SMALL_REPLY_BYTES)):
            return await self._whole(self._watcher)
        return await self._pieces()

    async def _whole(self, watcher: ReplyWatcher) -> web.Response:
        pieces, size = [], 0
        while self._begun or not self._reply.content.at_eof():
            piece = await self._next()
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_REPLY_BYTES:
                raise Refusal(502, "reply_too_large", f"The reply is over {MAX_REPLY_BYTES // MIB} MiB.")
        body = watcher.whole(b"".join(pieces))
        self._note(body)
        self._headers.popall("Content-Length", None)
        self._headers.update(report_headers(self._exchange))
        return web.Response(status=self._reply.status, reason=self._reason, headers=self._headers, body=body)

    async def _events(self, watcher: ReplyWatcher) -> web.StreamResponse:
        self._headers.popall("Content-Length", None)
        response = await self._begin()
        try:
            while piece := await self._next():
                if events := watcher.feed(piece):
                    self._note(events)
                    await response.write(events)
            if events := watcher.finish():
                self._note(events)
                await response.write(events)
        except Refusal as refusal:
            await response.write(self._replies.error_event(refusal))
            self._break_off(refusal)
        return response

    async def _pieces(self) -> web.StreamResponse:
        response = await self._begin()
        seen, size = [], 0
        try:
            while piece := await self._next():
                await response.write(piece)
                if self._watcher and (size := size + len(piece)) <= MAX_REPLY_BYTES:
                    seen.append(piece)
        except Refusal as refusal:
            self._break_off(refusal)
        else:
            if self._watcher and size <= MAX_REPLY_BYTES:
                self._note(self._watcher.whole(b"".join(seen)))
        return response

    async def _begin(self) -> web.StreamResponse:
        self._headers.update(report_headers(self._exchange))
        response = web.StreamResponse(status=self._reply.status, reason=self._reason, headers=self._headers)
        await response.prepare(self._request)
        return response

    async def _next(self) -> bytes:
        if begun := self._begun:
            self._begun = b""
            return begun
        try:
            return await self._reply.content.readany()
        except BROKEN as error:
            raise failure(error, replying=True) from None

    def _note(self, sent: bytes) -> None:
        if self.copy is not None:
            self.copy += sent
            if len(self.copy) > self._keep:
                self.copy = None

    def _break_off(self, refusal: Refusal) -> None:
        """Close without the final chunk, so that no client can take the reply for complete."""
        self._exchange.delivery.error = refusal.code
        if self._request.transport:
            self._request.transport.close()


def _writable(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    if "".join(headers.values()).isprintable():
        return headers
    return CIMultiDict((name, _CONTROL.sub(" ", value).strip(" ")) for name, value in headers.items())

"""Reads as much of a reply as shows whether the upstream refused the request, before the client gets any of it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from prefold.apis.replies.events import Event, EventSplitter, events_in
from prefold.upstream.client import BROKEN, Reply

MAX_ERROR_BYTES = 64 * 1024
MAX_START_BYTES = 4 * 2**20  # a stream's first events repeat the request's tools
MAX_WAIT_SECONDS = 2


class ReplyStart(Struct, frozen=True):
    read: bytes = b""  # these bytes must still be relayed to the client
    error: bytes = b""


NOTHING_READ = ReplyStart()


async def read_error(reply: Reply) -> ReplyStart:
    read = b""
    # A reply that broke raises again for the relay, which tells the client.
    with suppress(*BROKEN):
        while len(read) < MAX_ERROR_BYTES and (piece := await reply.content.readany()):
            read += piece
    return ReplyStart(read, read[:MAX_ERROR_BYTES])


async def read_first_events(reply: Reply, error_in: Callable[[Event], bytes | None]) -> ReplyStart:
    """Holds back only the events that say nothing yet, and those not for long."""
    read, splitter = bytearray(), EventSplitter()
    with suppress(*BROKEN, TimeoutError, ValueError, TypeError):  # the last two: an event that is not a JSON object
        async with asyncio.timeout(MAX_WAIT_SECONDS):
            while len(read) < MAX_START_BYTES and (piece := await reply.content.readany()):
                read += piece
                for event in events_in(splitter.feed(piece)):
                    if event.data and (error := error_in(event)) is not None:
                        return ReplyStart(bytes(read), error[:MAX_ERROR_BYTES])
    return ReplyStart(bytes(read))

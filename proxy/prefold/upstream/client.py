"""One HTTP call to an upstream, with none of a browser's habits: no cookies, redirects, default headers or retries."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from prefold.errors import Refusal
from prefold.upstream.connections import MAX_HEADER_BYTES, open_connector, proxy_for

CONNECT_SECONDS = 15
BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

Content = bytes | AsyncIterator[bytes] | None
Reply = aiohttp.ClientResponse  # leaving it returns the connection to the pool, or closes it if it is unfinished


class HttpClient:
    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._single_use: set[str] = set()  # the addresses whose connections must not be used twice
        self._session = aiohttp.ClientSession(
            connector=open_connector(idle_seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=idle_seconds),
            max_field_size=MAX_HEADER_BYTES,
        )

    async def send(self, method: str, url: URL, headers: Mapping[str, str], body: Content, *, decode: bool) -> Reply:
        """Returns once the reply's headers have come. Raises Refusal if they do not."""
        if url.raw_authority in self._single_use:
            headers = CIMultiDict(headers, Connection="close")
        try:
            # aiohttp's own limit on silence starts only once the upstream has taken the whole body.
            async with asyncio.timeout(self._idle_seconds) as deadline:
                reply = await self._session.request(
                    method,
                    url,
                    headers=headers,
                    data=self._extending(deadline, body) if isinstance(body, AsyncIterator) else body,
                    proxy=proxy_for(url.scheme, url.raw_authority),
                    allow_redirects=False,
                    auto_decompress=decode,
                    middlewares=None if method == "POST" else (_only_once,),
                )
        except BROKEN as error:
            raise failure(error, replying=False) from None
        # llama.cpp offers to keep a connection, but closes it after a stream. A request sent just then would be lost.
        if reply.headers.get("Server") == "llama.cpp":
            self._single_use.add(url.raw_authority)
        return reply

    async def close(self) -> None:
        await self._session.close()

    async def _extending(self, deadline: asyncio.Timeout, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for piece in pieces:
            with suppress(RuntimeError):  # the upstream has answered already
                deadline.reschedule(asyncio.get_running_loop().time() + self._idle_seconds)
            yield piece


async def _only_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Reply:
    """aiohttp would send a GET, PUT or DELETE again on an error that it knows. Whether to is the client's choice."""
    try:
        return await send(request)
    except BROKEN as error:
        raise failure(error, replying=False) from None


def failure(error: Exception, *, replying: bool) -> Refusal:
    """The exception's own text is not used: it may hold the URL, and with it a key."""
    if isinstance(error.__cause__, Refusal):  # it was our client's upload that failed
        return error.__cause__
    if isinstance(error, TimeoutError):
        return Refusal(504, "upstream_timeout", "The upstream stayed silent for too long.")
    if replying:
        return Refusal(502, "upstream_interrupted", "The upstream's reply broke off.")
    if isinstance(error, aiohttp.ClientSSLError):
        return Refusal(502, "upstream_unreachable", "The TLS handshake with the upstream failed. Is its CA trusted?")
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError):
        return Refusal(502, "upstream_unreachable", "prefold could not connect to the upstream.")
    return Refusal(502, "upstream_interrupted", "The upstream closed the connection, or did not answer in HTTP.")

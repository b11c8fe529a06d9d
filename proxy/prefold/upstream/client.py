"""One HTTP call to an upstream, on aiohttp's connector, writer and parser.

Its `ClientSession` is left out. A relay wants none of its cookies, redirects, default headers or retries, and each
costs CPU time on every request.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Self

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from prefold.upstream.connections import MAX_HEADER_BYTES, WatchedConnection, proxy_for

CONNECTING = aiohttp.ClientTimeout(sock_connect=15)

Content = bytes | AsyncIterator[bytes] | None


class Reply:
    """Its headers have come. Leaving it returns the connection to the pool, or closes it if the reply is unfinished."""

    def __init__(self, connection: Connection, head: RawResponseMessage, content: aiohttp.StreamReader) -> None:
        self._connection = connection
        self.status, self.reason, self.headers, self.content = head.code, head.reason, head.headers, content

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        _release(self._connection, finished=self.content.is_eof())


async def call(
    connector: aiohttp.BaseConnector,
    method: str,
    url: URL,
    headers: Mapping[str, str],
    content: Content,
    *,
    decode: bool,
    idle_seconds: float,
) -> Reply:
    route, origin, own_headers = _route(url.scheme, url.raw_authority, asyncio.get_running_loop())
    connection = await connector.connect(route, [], CONNECTING)
    try:
        protocol = connection.protocol
        assert isinstance(protocol, WatchedConnection)
        protocol.set_response_params(
            skip_payload=method == "HEAD", read_until_eof=True, auto_decompress=decode, max_field_size=MAX_HEADER_BYTES
        )
        protocol.watch(idle_seconds)
        sent = CIMultiDict(own_headers)
        sent.extend(headers)
        await _write(StreamWriter(protocol, route.loop), f"{method} {origin}{url.raw_path_qs} HTTP/1.1", sent, content)
        head, body = await protocol.read()
        while head.code < 200:  # such as 103 Early Hints
            head, body = await protocol.read()
    except BaseException:
        _release(connection, finished=False)
        raise
    return Reply(connection, head, body)


async def _write(writer: StreamWriter, request_line: str, headers: CIMultiDict[str], content: Content) -> None:
    if isinstance(content, bytes):
        headers["Content-Length"] = str(len(content))
    elif content and "Content-Length" not in headers:
        headers["Transfer-Encoding"] = "chunked"
        writer.enable_chunking()
    await writer.write_headers(request_line, headers)
    if isinstance(content, bytes):
        await writer.write(content, drain=False)  # the upstream may answer before it has read it all
    elif content:
        with suppress(ConnectionError):  # likewise, and then hang up
            async for piece in content:
                await writer.write(piece)
                assert isinstance(writer.protocol, WatchedConnection)
                writer.protocol.note_progress()
            await writer.write_eof()
        return
    writer.set_eof()


def _release(connection: Connection, *, finished: bool) -> None:
    protocol, transport = connection.protocol, connection.transport
    if isinstance(protocol, WatchedConnection):
        protocol.rest()
    if transport and (not finished or transport.get_write_buffer_size()):
        transport.abort()
        connection.close()
    connection.release()


@lru_cache(maxsize=256)
def _route(
    scheme: str, authority: str, loop: asyncio.AbstractEventLoop
) -> tuple[aiohttp.ClientRequest, str, dict[str, str]]:
    """What the connector needs to reach an origin, what goes before the path, and the headers that name the way."""
    url, proxy = URL(f"{scheme}://{authority}"), proxy_for(scheme, authority)
    route = aiohttp.ClientRequest("GET", url, proxy=proxy, loop=loop)
    headers = {"Host": route.headers["Host"]}
    if not proxy or scheme == "https":  # the connector itself tunnels through a proxy
        return route, "", headers
    if proxy.user:
        headers["Proxy-Authorization"] = aiohttp.encode_basic_auth(proxy.user, proxy.password or "")
    return route, str(url), headers

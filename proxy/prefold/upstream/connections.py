"""Connections to upstreams: the pool, TLS, HTTP proxies, and telling a stale or silent one."""

import asyncio
import os
import socket
import ssl
import struct
import sys
from functools import lru_cache, partial
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from prefold.errors import StartupError

if sys.platform == "linux":
    import fcntl
    import termios

KEEP_ALIVE_SECONDS = 30
MAX_HEADER_BYTES = 65_536


class NeverReceived(aiohttp.ClientConnectionError):
    """The upstream closed a kept-alive connection before the request got there, so sending it again is safe."""


class WatchedConnection(ResponseHandler):
    """One timer serves all of a connection's calls, where aiohttp would set a new one for every chunk."""

    _alarm: asyncio.TimerHandle | None = None
    _idle_seconds = _heard = 0.0

    def watch(self, idle_seconds: float) -> None:
        self._idle_seconds, self._heard = idle_seconds, self._loop.time()
        self._alarm = self._alarm or self._loop.call_later(idle_seconds, self._check_silence)

    def rest(self) -> None:
        self._idle_seconds = 0

    def note_progress(self) -> None:
        self._heard = self._loop.time()

    def data_received(self, data: bytes) -> None:
        self._heard = self._loop.time()
        super().data_received(data)

    def eof_received(self) -> None:
        """A close acknowledges all that the peer had received. Bytes still unacknowledged were never read."""
        super().eof_received()
        connected = self.transport and self.transport.get_extra_info("socket")
        if sys.platform == "linux" and connected and connected.fileno() >= 0 and not self._is_replying():
            [unacknowledged] = struct.unpack("i", fcntl.ioctl(connected.fileno(), termios.TIOCOUTQ, bytes(4)))
            if unacknowledged:
                self._fail(NeverReceived())

    def connection_lost(self, exc: BaseException | None) -> None:
        # Linux reports a broken pipe, not a reset, only where the peer had closed before our data came.
        if sys.platform == "linux" and isinstance(exc, BrokenPipeError) and not self._is_replying():
            self._fail(NeverReceived())
        if self._alarm:
            self._alarm.cancel()
        super().connection_lost(exc)

    def _check_silence(self) -> None:
        self._alarm = None
        if not self._idle_seconds:
            return
        if self._reading_paused:  # it is our client that is slow
            self.note_progress()
        if (left := self._heard + self._idle_seconds - self._loop.time()) > 0:
            self._alarm = self._loop.call_later(left, self._check_silence)
        else:
            self._on_read_timeout()
            if self.transport and self.transport.get_write_buffer_size():  # wakes an upload that waits to be read
                self.transport.abort()

    def _is_replying(self) -> bool:
        return bool(self._buffer) or (self._payload is not None and not self._payload.is_eof())

    def _fail(self, error: Exception) -> None:
        if not self.is_eof():
            self.set_exception(error)


def open_connector(*, reuse: bool) -> aiohttp.TCPConnector:
    connector = aiohttp.TCPConnector(
        limit=0,
        ssl=tls_context(),
        force_close=not reuse,
        keepalive_timeout=KEEP_ALIVE_SECONDS if reuse else None,
        socket_factory=_probed_socket,
    )
    connector._factory = partial(WatchedConnection, loop=connector._loop)  # type: ignore[assignment]
    return connector


@lru_cache(maxsize=1)
def tls_context() -> ssl.SSLContext:
    """OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR by itself."""
    context = ssl.create_default_context()
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if bundle := os.environ.get(variable):
            try:
                context.load_verify_locations(bundle)
            except OSError as error:
                raise StartupError(f"{variable}: cannot load {bundle}: {error.strerror}") from None
    return context


def proxy_for(scheme: str, authority: str) -> URL | None:
    """From HTTPS_PROXY and its kin. aiohttp's own lookup takes a thread for each request, and adds .netrc logins."""
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(authority):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Probes keep a NAT from forgetting a connection on which a model thinks for minutes."""
    family, kind, protocol, *_ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEP_ALIVE_SECONDS)
    return made

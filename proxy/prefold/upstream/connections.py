"""Connections to upstreams: the pool, TLS and HTTP proxies."""

import os
import socket
import ssl
import sys
from functools import lru_cache, partial
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from prefold.errors import StartupError

# A request on a connection that the upstream is just closing is lost, and we cannot tell that it was never read. So we
# close first: uvicorn, Node and llama.cpp wait 5 s, and the vendors far longer.
KEEP_ALIVE_SECONDS = 4
PROBE_SECONDS = 30
MAX_HEADER_BYTES = 65_536


def open_connector(idle_seconds: float) -> aiohttp.TCPConnector:
    return aiohttp.TCPConnector(
        limit=0,
        ssl=tls_context(),
        keepalive_timeout=KEEP_ALIVE_SECONDS,
        socket_factory=partial(_probed_socket, idle_seconds),
    )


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


@lru_cache(maxsize=256)
def proxy_for(scheme: str, authority: str) -> URL | None:
    """Reads HTTPS_PROXY and the like. aiohttp's own lookup takes a thread for each request, and adds .netrc logins."""
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(authority):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def _probed_socket(idle_seconds: float, address: aiohttp.AddrInfoType) -> socket.socket:
    """Probes keep a NAT from forgetting a connection on which a model thinks for minutes."""
    family, kind, protocol, *_ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_SECONDS)
        # Closing waits for unsent bytes, which an upstream that has stopped reading would never take.
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(min(idle_seconds + 1, 86_400) * 1000))
    return made

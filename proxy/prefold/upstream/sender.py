"""Sends a request on: its URL, its headers, and what to tell the client when the upstream cannot be reached."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import unquote_plus

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy, istr
from yarl import URL

from prefold.apis.registry import CREDENTIAL_HEADERS, KEY_PARAMETERS
from prefold.request.caller import Destination
from prefold.upstream.client import BROKEN, Client, Content, Reply, failure
from prefold.upstream.clouds import CloudSigner

__all__ = ["BROKEN", "Sender", "end_to_end", "failure", "for_a_prompt", "headers_for", "url_for"]

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "http2-settings", "host", "expect"}
)
_OURS = ("prefold-", "x-prefold-")
_ABOUT_THE_BODY = tuple(map(istr, ("Content-Length", "Content-Encoding", "Content-MD5", "Content-Digest")))
_DECODABLE = ("gzip", "deflate", "zstd", "identity")

_VERSIONED_BASE = re.compile(r"/v\d+\w*(/openai)?$|/deployments/[^/]+$")
_OWN_ROOT = re.compile(r"/(v\d+\w*|openai|upload|download)(/|$)")


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """Less those that concern one connection, and those that are prefold's own."""
    kept = CIMultiDict(headers)
    for name in headers:
        if _is_dropped(name):
            kept.popall(name, None)
    for name in headers.get("Connection", "").split(","):
        kept.popall(name.strip(), None)
    return kept


@lru_cache(maxsize=512)
def _is_dropped(name: str) -> bool:
    return name.lower() in _HOP_BY_HOP or name.lower().startswith(_OURS)


def headers_for(request: web.BaseRequest, destination: Destination) -> CIMultiDict[str]:
    headers = end_to_end(request.headers)
    if destination.held_key:
        for name in CREDENTIAL_HEADERS:
            headers.popall(name, None)
        headers.add(*destination.held_key)
    return headers


def for_a_prompt(headers: CIMultiDict[str], additions: Iterable[tuple[str, str]]) -> None:
    """The body goes decoded and perhaps changed, and we must be able to read the reply."""
    for outdated in _ABOUT_THE_BODY:
        headers.popall(outdated, None)
    if accepted := headers.get("Accept-Encoding"):
        headers["Accept-Encoding"] = _decodable(accepted)
    for name, value in additions:
        values = [each.strip() for line in headers.getall(name, ()) for each in line.split(",") if each.strip()]
        headers[name] = ",".join(dict.fromkeys([*values, value]))


@lru_cache(maxsize=64)
def _decodable(accepted: str) -> str:
    codings = [coding for coding in accepted.split(",") if coding.strip().lower().startswith(_DECODABLE)]
    return ",".join(codings).strip() or "identity"


def url_for(destination: Destination, raw_path: str, raw_query: str) -> URL:
    url = _joined(destination.base_url, raw_path)
    if not raw_query:
        return url
    pairs = raw_query.split("&")
    if destination.held_key:
        pairs = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in KEY_PARAMETERS]
    given = {pair.partition("=")[0] for pair in pairs}
    pairs += [pair for pair in url.raw_query_string.split("&") if pair and pair.partition("=")[0] not in given]
    return URL.build(
        scheme=url.scheme, authority=url.raw_authority, path=url.raw_path, query_string="&".join(pairs), encoded=True
    )


@lru_cache(maxsize=256)
def _joined(base_url: str, path: str) -> URL:
    """An upstream and a client may each name the API's version; it must come out once."""
    base = URL(base_url)
    prefix = base.raw_path.rstrip("/")
    if _OWN_ROOT.match(path) and prefix.endswith(("/v1", "/v1beta")):
        prefix = prefix.rpartition("/")[0]
    elif _VERSIONED_BASE.search(prefix) and path.startswith("/v1/"):
        path = path.removeprefix("/v1")
    if prefix.endswith("/openai") and path.startswith("/openai/"):
        prefix = prefix.removesuffix("/openai")
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=prefix + path,
        query_string=base.raw_query_string,
        encoded=True,
    )


class Sender:
    def __init__(self, idle_seconds: float) -> None:
        self._client = Client(idle_seconds)
        self._signer = CloudSigner()

    async def send(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: Content,
        *,
        decode: bool,
        signed_for: str | None = None,
    ) -> Reply:
        """`signed_for` is a cloud, whose signature needs the whole body."""
        if signed_for:
            headers = await self._signer.signed(
                signed_for, method, url, headers, body if isinstance(body, bytes) else b""
            )
        return await self._client.send(method, url, headers, body, decode=decode)

    async def close(self) -> None:
        self._signer.close()
        await self._client.close()

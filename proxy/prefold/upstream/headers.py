"""Which headers pass through prefold, and what it adds to them."""

from collections.abc import Iterable
from functools import lru_cache

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy, istr

from prefold.apis.registry import CREDENTIAL_HEADERS
from prefold.request.caller import Destination

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "http2-settings", "host", "expect"}
)
_OURS = ("prefold-", "x-prefold-")
_ABOUT_THE_BODY = tuple(map(istr, ("Content-Length", "Content-Encoding", "Content-MD5", "Content-Digest")))
_DECODABLE = ("gzip", "deflate", "zstd", "identity")


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """Returns the headers without those that concern one connection, and without prefold's own."""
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
    """Fits the headers to a body that is sent decoded and perhaps changed, and to a reply that we must read."""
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

"""Serves the page to anyone, and its data to the admin."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from prefold.admin.tokens import Tokens
from prefold.dashboard.summary import SPANS, summary_of
from prefold.errors import Refusal
from prefold_cache_keys.stores import Stores, StoreUnavailable

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def dashboard_routes(stores: Stores, tokens: Tokens, flush: Callable[[], Awaitable[None]]) -> list[web.RouteDef]:
    async def summary(request: web.Request) -> web.Response:
        tokens.require_admin(request)
        span = SPANS.get(request.query.get("span", "24h"))
        if span is None:
            raise Refusal(400, "invalid_query", f"`span` must be one of {', '.join(SPANS)}.")
        await flush()
        starts = span.starts(time.time())
        try:
            totals = await stores.records.totals(starts[0])
        except StoreUnavailable as error:
            raise Refusal(503, "store_unavailable", f"The store is unavailable ({error}).") from None
        found = await asyncio.to_thread(summary_of, totals, starts, request.query.get("tenant"))
        return web.Response(body=msgspec.json.encode(found), content_type="application/json", headers=_HEADERS)

    names = [file.name for file in (files(__package__) / "static").iterdir() if file.name.rpartition(".")[2] in _TYPES]
    return [
        web.get("/prefold", _add_slash),
        web.get("/prefold/", _file("index.html")),
        *[web.get(f"/prefold/static/{name}", _file(name)) for name in names],
        web.get("/prefold/summary", summary),
    ]


async def _add_slash(_: web.Request) -> web.Response:
    """The page's links are relative, so that it works behind a gateway that adds a prefix."""
    return web.Response(status=308, headers={"Location": "prefold/"})


def _file(name: str) -> Handler:
    body, content_type = (files(__package__) / "static" / name).read_bytes(), _TYPES[name.rpartition(".")[2]]

    async def serve(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

    return serve

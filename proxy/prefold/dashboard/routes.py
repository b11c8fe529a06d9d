"""Serves the page to anyone, and its data to the admin."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from prefold.admin.tokens import Tokens
from prefold.config.policy_file import PolicyFile
from prefold.dashboard.reports import Reports
from prefold.errors import Refusal
from prefold_cache_keys.stores import Stores, StoreUnavailable

T = TypeVar("T")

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


def dashboard_routes(
    stores: Stores, policy_file: PolicyFile, tokens: Tokens, flush: Callable[[], Awaitable[None]]
) -> list[web.RouteDef]:
    reports = Reports(stores.records, policy_file, flush)

    async def read(request: web.Request, report: Callable[[web.Request], Awaitable[T]]) -> T:
        tokens.require_admin(request)
        try:
            return await report(request)
        except StoreUnavailable as error:
            raise Refusal(503, "store_unavailable", f"The store is unavailable ({error}).") from None

    async def summary(request: web.Request) -> web.Response:
        found = await read(request, reports.summary)
        return web.Response(body=msgspec.json.encode(found), content_type="application/json", headers=_HEADERS)

    async def costs(request: web.Request) -> web.Response:
        body = (await read(request, reports.costs)).encode("utf-8-sig")  # the mark tells Excel that it is UTF-8
        headers = _HEADERS | {"Content-Disposition": 'attachment; filename="prefold-costs.csv"'}
        return web.Response(body=body, content_type="text/csv", charset="utf-8", headers=headers)

    names = [file.name for file in (files(__package__) / "static").iterdir() if file.name.rpartition(".")[2] in _TYPES]
    return [
        web.get("/prefold", _add_slash),
        web.get("/prefold/", _file("index.html")),
        *[web.get(f"/prefold/static/{name}", _file(name)) for name in names],
        web.get("/prefold/summary", summary),
        web.get("/prefold/costs.csv", costs),
    ]


async def _add_slash(_: web.Request) -> web.Response:
    """The page's links are relative, so that it works behind a gateway that adds a prefix."""
    return web.Response(status=308, headers={"Location": "prefold/"})


def _file(name: str) -> Handler:
    body, content_type = (files(__package__) / "static" / name).read_bytes(), _TYPES[name.rpartition(".")[2]]

    async def serve(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

    return serve

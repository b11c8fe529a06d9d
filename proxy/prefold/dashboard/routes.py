"""Serves the page to anyone, and its data to the admin."""

from collections.abc import Awaitable, Callable, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import TypeVar
from urllib.parse import quote

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from prefold.admin.tokens import Tokens
from prefold.config.policy_file import PolicyFile
from prefold.dashboard.reports import Reports
from prefold.errors import Refusal
from prefold_cache_keys.stores import Stores, StoreUnavailable

T = TypeVar("T")

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_TOKEN_HINTS = {
    "variable": "Use the value of <code>PREFOLD_ADMIN_TOKEN</code> that prefold was started with.",
    "file": (
        "Use the contents of the file <code>admin-token</code> in the data folder. That folder is "
        "<code>~/.local/share/prefold</code>, unless <code>--data-dir</code> or <code>XDG_DATA_HOME</code> moves it."
    ),
    "terminal": "The token is in the terminal where <code>prefold demo</code> is running, after “Sign in with”.",
}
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
        name, text = await read(request, reports.costs)
        body = text.encode("utf-8-sig")  # The byte order mark tells Excel that it is UTF-8.
        disposition = f"attachment; filename=\"{quote(name)}\"; filename*=UTF-8''{quote(name)}"
        headers = _HEADERS | {"Content-Disposition": disposition}
        return web.Response(body=body, content_type="text/csv", charset="utf-8", headers=headers)

    static = files(__package__) / "static"
    page = (static / "index.html").read_text("utf-8").replace("{token_hint}", _TOKEN_HINTS[tokens.source])
    return [
        web.get("/prefold", _add_slash),
        web.get("/prefold/", _serving(page.encode(), "text/html")),
        *[web.get(f"/prefold/static/{name}", _serving(body, kind)) for name, body, kind in _files(static, "")],
        web.get("/prefold/summary", summary),
        web.get("/prefold/costs.csv", costs),
    ]


async def _add_slash(_: web.Request) -> web.Response:
    """The page's links are relative, so that it works behind a gateway that adds a prefix."""
    return web.Response(status=308, headers={"Location": "prefold/"})


def _files(folder: Traversable, path: str) -> Iterator[tuple[str, bytes, str]]:
    for each in folder.iterdir():
        if each.is_dir():
            yield from _files(each, f"{path}{each.name}/")
        elif content_type := _TYPES.get(each.name.rpartition(".")[2]):
            yield path + each.name, each.read_bytes(), content_type


def _serving(body: bytes, content_type: str) -> Handler:
    async def serve(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

    return serve

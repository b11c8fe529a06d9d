"""Lists each admin route, and the token that opens it."""

from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from prefold.admin.conversations import Conversations
from prefold.admin.invalidation import Invalidation
from prefold.admin.requests import Requests
from prefold.admin.tokens import Tokens
from prefold.config.policy_file import PolicyFile
from prefold.errors import Refusal
from prefold_cache_keys.stores import Stores, StoreUnavailable

_ANY_ID = r"{id:[\s\S]*}"  # slashes too; the handler says what is wrong with a bad one


def admin_routes(
    stores: Stores,
    policy_file: PolicyFile,
    tokens: Tokens,
    flush: Callable[[], Awaitable[None]],
    on_invalidation: Callable[[str, int], None],
) -> list[web.RouteDef]:
    versions, requests = Invalidation(stores, on_invalidation), Requests(stores, policy_file, flush)
    admin, invalidator = tokens.require_admin, tokens.require_invalidator
    table: list[tuple[str, str, Callable[[web.Request], None], Callable[[web.Request], Awaitable[object]]]] = [
        ("GET", f"documents/{_ANY_ID}", invalidator, versions.get_document),
        ("PUT", f"documents/{_ANY_ID}", invalidator, versions.put_document),
        ("DELETE", f"documents/{_ANY_ID}", invalidator, versions.revoke_document),
        ("GET", f"permissions/{_ANY_ID}", invalidator, versions.get_permission),
        ("PUT", f"permissions/{_ANY_ID}", invalidator, versions.put_permission),
        ("POST", "invalidations", invalidator, versions.batch),
        ("GET", "versions", admin, versions.export),
        ("POST", "versions", admin, versions.load),
        ("GET", "conversations", admin, Conversations(stores, flush).find),
        ("GET", "requests", admin, requests.find),
        ("DELETE", "requests", admin, requests.purge),
        ("GET", "requests/{id}", admin, requests.show),
        ("GET", "requests/{id}/access", admin, requests.access),
        ("GET", "requests/{id}/sources/{source}", admin, requests.source),
    ]
    return [web.route(method, f"/prefold/{path}", _handler(admit, answer)) for method, path, admit, answer in table]


def _handler(admit: Callable[[web.Request], None], answer: Callable[[web.Request], Awaitable[object]]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        admit(request)
        try:
            result = await answer(request)
        except StoreUnavailable as error:
            message = f"The store is unavailable ({error}). Nothing is confirmed; it is safe to repeat the call."
            raise Refusal(503, "store_unavailable", message) from None
        body = result.model_dump_json().encode() if isinstance(result, BaseModel) else msgspec.json.encode(result)
        headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        return web.Response(body=body, content_type="application/json", headers=headers)

    return handle

"""Routes that carry no prompt we shape: files, embeddings, model lists and whatever else an upstream offers."""

import time
from collections.abc import AsyncIterator

from aiohttp import web

from prefold.apis.parts import as_text
from prefold.apis.rawjson import Unreadable, loads, members
from prefold.apis.registry import wire_of
from prefold.config.options import MIB
from prefold.errors import Refusal
from prefold.flow.bodies import Body
from prefold.flow.relay import Relay
from prefold.flow.services import Services
from prefold.request.access import admit, destination_of
from prefold.request.call import resolve
from prefold.request.caller import Caller
from prefold.request.exchange import Exchange
from prefold.request.versions import check_versions
from prefold.upstream.sender import headers_for, url_for
from prefold_policies.policy.policy import Policy

SMALL_BODY_BYTES = MIB  # read whole, so that it can go over a kept-alive connection


async def pass_through(
    services: Services, request: web.Request, exchange: Exchange, policy: Policy, caller: Caller, body: Body
) -> web.StreamResponse:
    content: bytes | AsyncIterator[bytes] | None = None
    model, unreadable = "", None
    if request.body_exists:
        names_model = policy.needs_model and not request.content_type.startswith("multipart/")
        is_json = "json" in request.content_type
        small = request.content_length is not None and request.content_length <= SMALL_BODY_BYTES
        content = await body.read() if small or (names_model and is_json) else body.pieces()
        if names_model and isinstance(content, bytes):
            model, unreadable = _model_in(await body.decoded(content), is_json)
    exchange.call = call = resolve(policy, caller, exchange.route, exchange.api, model)
    destination, report = destination_of(call, services.options.upstream_for(call.api)), exchange.report
    admit(call, report)
    if unreadable and call.effective.settings.allowed_models is not None:
        report.refuse(call, Refusal(400, "unreadable_body", f"prefold cannot tell the body's model: {unreadable}."))

    if caller.documents:
        exchange.documents = frozenset(caller.documents)
        await check_versions(services.stores.versions, call, frozenset(), report)
    if destination.signed_for and isinstance(content, AsyncIterator):
        content = await body.read()
    url = url_for(destination, exchange.route.raw_path, request.rel_url.raw_query_string)
    exchange.delivery.added_seconds = time.perf_counter() - exchange.clock
    headers = headers_for(request, destination)
    sending = services.upstream.send(
        request.method, url, headers, content, decode=False, signed_for=destination.signed_for
    )
    async with await sending as reply:
        return await Relay(request, exchange, reply, wire_of(exchange.route, exchange.api).replies).run(decoded=False)


def _model_in(body: bytes, is_json: bool) -> tuple[str, Unreadable | None]:
    try:
        named = [value for name, value in members(body).items() if name.casefold() == "model"]
        if len(named) > 1:
            raise Unreadable("it names a model twice")
        return as_text(loads(named[0])) if named else "", None
    except Unreadable as error:
        return "", error if is_json else None

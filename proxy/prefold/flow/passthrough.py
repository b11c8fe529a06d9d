"""Routes that carry no prompt we shape: files, embeddings, model lists and whatever else an upstream offers."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from aiohttp import web

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_text
from prefold.apis.common.rawjson import Unreadable, loads, members
from prefold.apis.registry import wire_of
from prefold.apis.routing import reach
from prefold.config.options import MIB
from prefold.errors import Refusal
from prefold.flow.bodies import Body
from prefold.flow.relay import Relay
from prefold.flow.self_hosted import SelfHosted
from prefold.flow.services import Services
from prefold.flow.unread import UnreadCheck
from prefold.request.access import admit, destination_of
from prefold.request.body_principal import wants_body_principal, with_body_principal
from prefold.request.call import Call, resolve
from prefold.request.caller import Caller
from prefold.request.exchange import Exchange
from prefold.upstream.headers import headers_for
from prefold.upstream.urls import url_for
from prefold_policies.policy.policy import Policy

SMALL_BODY_BYTES = MIB  # read whole, so that it can go over a kept-alive connection
TEXT_HEAD_BYTES = 16 * MIB  # this much of a JSON body is checked before the upstream hears of it
FIRST_BYTES = 64

_BEFORE_JSON = b"\0 \t\r\n\xef\xbb\xbf\xfe\xff"  # in any of Unicode's encodings


async def pass_through(
    services: Services, request: web.Request, exchange: Exchange, policy: Policy, caller: Caller, body: Body
) -> web.StreamResponse:
    is_json, is_multipart = "json" in request.content_type, request.content_type.startswith("multipart/")
    names_model = policy.needs_model and not is_multipart
    small = request.content_length is not None and request.content_length <= SMALL_BODY_BYTES
    whole = small or (names_model and is_json) or (body.is_packed and not is_multipart)
    head = await (body.read() if whole else body.head(FIRST_BYTES))
    is_text = (body.is_packed and not is_multipart) or is_json or _may_be_text(request, head)
    if is_text and not whole:
        head += await body.head(TEXT_HEAD_BYTES)

    model, unreadable = _model_in(await body.decoded(head), is_json) if names_model and whole and head else ("", None)
    call = resolve(policy, caller, exchange.route, exchange.api, model)
    if (by_users := wants_body_principal(call)) and body.ended:
        call = await services.threads.run(len(head), partial(_with_principal, call, head))
    exchange.call, exchange.caller = call, call.caller
    destination, report = destination_of(call, services.options.upstream_for(call.api)), exchange.report
    exchange.upstream_url = destination.base_url
    admit(call, report)
    if unreadable and call.effective.settings.allowed_models is not None:
        report.refuse(call, Refusal(400, "unreadable_body", f"prefold cannot tell the body's model: {unreadable}."))

    if destination.signed_for and not body.ended:
        head += await body.read()
    check = UnreadCheck(services, exchange, call, by_users=by_users)
    content: bytes | AsyncIterator[bytes] | None
    if is_text and not body.ended:
        content = await check.streamed(head, body.pieces())
    else:
        await check.whole(body.unpacked(head) if is_text else ())
        content = (head if request.body_exists else None) if body.ended else _joined(head, body.pieces())

    if reach.carries_prompts(exchange.route):
        SelfHosted(services, request, call, destination).note_unsalted("prefold does not read prompts on this route")
    url = url_for(destination, exchange.route.raw_path, request.rel_url.raw_query_string)
    exchange.delivery.added_seconds = time.perf_counter() - exchange.clock
    headers = headers_for(request, destination)
    sending = services.upstream.send(
        request.method, url, headers, content, decode=False, signed_for=destination.signed_for
    )
    async with await sending as reply:
        return await Relay(request, exchange, reply, wire_of(exchange.route, exchange.api).replies).run(decoded=False)


def _may_be_text(request: web.Request, head: bytes) -> bool:
    """Many servers read JSON whatever its stated type."""
    return request.content_type.startswith("text/") or head[:FIRST_BYTES].lstrip(_BEFORE_JSON)[:1] in b"{["


async def _joined(head: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield head
    async for piece in rest:
        yield piece


def _with_principal(call: Call, body: bytes) -> Call:
    with suppress(Unreadable):
        return with_body_principal(call, Fields(members(body)))
    return call


def _model_in(body: bytes, is_json: bool) -> tuple[str, Unreadable | None]:
    try:
        named = [value for name, value in members(body).items() if name.casefold() == "model"]
        if len(named) > 1:
            raise Unreadable("it names a model twice")
        return as_text(loads(named[0])) if named else "", None
    except Unreadable as error:
        return "", error if is_json else None

"""The life of a request that carries a prompt: read, check, prepare, forward."""

import time
from functools import partial

from aiohttp import web

from prefold.apis.adapter import Outgoing
from prefold.apis.common.routes import Purpose
from prefold.engine.admitting import Prompt, open_call, read_prompt
from prefold.engine.preparing import Prepared, inputs_of, prepare
from prefold.extraction.extractor import Assistance
from prefold.flow.bodies import Body, pieces_of
from prefold.flow.forwarding import Forwarding
from prefold.flow.reply_start import NOTHING_READ
from prefold.flow.reporting import report_headers
from prefold.flow.response_cache import Lookup, StoredReply
from prefold.flow.retry import RetryOnRefusal
from prefold.flow.services import Services
from prefold.flow.unread import UnreadCheck
from prefold.request.access import destination_of
from prefold.request.body_principal import wants_body_principal
from prefold.request.call import Call
from prefold.request.caller import Caller, Destination
from prefold.request.exchange import CacheOutcome, CacheResult, Exchange
from prefold.request.versions import Checked, check_versions
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.settings import Mode

_NOTHING_CHECKED, _NO_LOOKUP = Checked(), Lookup()


class PromptFlow:
    def __init__(self, services: Services, request: web.Request, exchange: Exchange) -> None:
        self._services, self._request, self._exchange = services, request, exchange

    async def serve(self, policy: Policy, caller: Caller, body: Body) -> web.StreamResponse:
        services, exchange = self._services, self._exchange
        content = await body.decoded(await body.read())
        began, exchange.body_bytes = time.perf_counter(), len(content)

        call, destination, prompt = await self._read(policy, caller, content)
        checked = await self._check(call, prompt, content)
        lookup = await self._look_up(call, destination, prompt, checked, content)
        exchange.cache = lookup.result
        if lookup.reply:
            return self._cached(lookup.reply)

        assistance = services.extractor.assist(exchange.id, call, destination, checked, exchange.report)
        preparer = partial(self._prepare, checked, assistance)
        net = prompt and RetryOnRefusal(services.lessons, exchange, destination, prompt, preparer)
        prepared = await net.first_try() if net else Prepared(Outgoing(content), 0, None)
        exchange.delivery.added_seconds = time.perf_counter() - began

        forwarding = Forwarding(services, self._request, exchange, call, destination)
        while True:
            async with await forwarding.send(prepared.outgoing) as reply:
                opening = await net.open(reply, prepared) if net else NOTHING_READ
                if net and opening.error and (again := await net.next_try(opening.error, prepared)):
                    prepared = again
                    continue
                if assistance and forwarding.was_answered(reply):
                    assistance.read_ahead(self._request)
                return await forwarding.relay(reply, prepared.outgoing, lookup, opening.read)

    async def _read(self, policy: Policy, caller: Caller, content: bytes) -> tuple[Call, Destination, Prompt | None]:
        services, exchange = self._services, self._exchange
        shaper, run = services.shaper, partial(services.threads.run, len(content))
        opened = await run(partial(open_call, shaper, policy, caller, exchange.route, exchange.api, content))
        exchange.call = call = opened.call
        exchange.api = call.api  # the body may have told which of a cloud's APIs it is for
        exchange.caller = call.caller  # the body may have named the principal
        destination = destination_of(call, services.options.upstream_for(call.api))
        exchange.upstream_url = destination.base_url
        if prompt := await run(partial(read_prompt, shaper, opened, exchange.report)):
            exchange.call = call = prompt.call
            exchange.conversation, exchange.tokens_received = prompt.conversation, prompt.tokens
            services.unknown_models.note(call)
        return call, destination, prompt

    async def _check(self, call: Call, prompt: Prompt | None, content: bytes) -> Checked:
        if not prompt:
            by_users = wants_body_principal(call)
            await UnreadCheck(self._services, self._exchange, call, by_users=by_users).whole(pieces_of(content))
            return _NOTHING_CHECKED
        settings, marked = call.effective.settings, prompt.declared.documents
        self._exchange.documents = documents = marked.union(call.caller.documents)
        if documents or settings.response_cache.enabled or settings.extraction.model:
            return await check_versions(self._services.stores.versions, call, marked, self._exchange.report)
        return _NOTHING_CHECKED

    async def _look_up(
        self, call: Call, destination: Destination, prompt: Prompt | None, checked: Checked, content: bytes
    ) -> Lookup:
        settings = call.effective.settings
        if not settings.response_cache.enabled:
            return _NO_LOOKUP
        if settings.mode is Mode.ENFORCE and call.route.purpose is Purpose.GENERATE and prompt:
            return await self._services.cache.lookup(prompt, destination, checked, self._request, content)
        reason = "not_applicable" if settings.mode is Mode.ENFORCE else settings.mode
        return Lookup(CacheResult(CacheOutcome.BYPASS, reason))

    def _cached(self, reply: StoredReply) -> web.Response:
        exchange = self._exchange
        exchange.tokens_sent, exchange.delivery.status, exchange.delivery.usage = 0, 200, reply.usage
        return web.Response(body=reply.body, headers={"Content-Type": reply.content_type, **report_headers(exchange)})

    async def _prepare(
        self, checked: Checked, assistance: Assistance | None, prompt: Prompt, may_ask: bool
    ) -> Prepared:
        shaper, exchange = self._services.shaper, self._exchange
        run = partial(self._services.threads.run, exchange.body_bytes)
        inputs = inputs_of(prompt, checked.document_status)
        if assistance:
            inputs = inputs_of(prompt, checked.document_status, await assistance.findings_for(shaper, inputs, run))
        asks = may_ask and inputs.policy.settings.ask_for_usage
        return await run(partial(prepare, shaper, prompt, inputs, exchange.report, ask_for_usage=asks))

"""The life of a request that carries a prompt: read, check, prepare, forward."""

import time
from collections.abc import Awaitable
from functools import partial

from aiohttp import web

from prefold.apis.adapter import Outgoing
from prefold.apis.common.refusals import Extra
from prefold.apis.common.routes import Purpose
from prefold.engine.admitting import Prompt, open_call, read_prompt
from prefold.engine.preparing import Prepared, inputs_of, prepare
from prefold.extraction.extractor import Assistance
from prefold.flow.attempts import Attempts
from prefold.flow.bodies import Body, pieces_of
from prefold.flow.forwarding import Forwarding
from prefold.flow.learning.learner import Learner
from prefold.flow.reporting import report_headers
from prefold.flow.response_cache import Lookup, StoredReply
from prefold.flow.self_hosted import SelfHosted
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
from prefold_policies.shaping.outcomes import Caution

_NOTHING_CHECKED, _NO_LOOKUP = Checked(), Lookup()


class PromptFlow:
    def __init__(self, services: Services, request: web.Request, exchange: Exchange) -> None:
        self._services, self._request, self._exchange = services, request, exchange

    async def serve(self, policy: Policy, caller: Caller, body: Body) -> web.StreamResponse:
        services, exchange = self._services, self._exchange
        content = await body.decoded(await body.read())
        began, exchange.body_bytes = time.perf_counter(), len(content)

        call, destination, prompt = await self._read(policy, caller, content)
        server = SelfHosted(services, self._request, call, destination)
        prompt = prompt and await server.with_window(prompt)
        exchange.call = call = prompt.call if prompt else call
        checked = await self._check(call, prompt, content)
        lookup = await self._look_up(call, destination, prompt, checked, content)
        exchange.cache = lookup.result
        if lookup.reply:
            return self._cached(lookup.reply)

        forwarding = Forwarding(services, self._request, exchange, call, destination)
        if not prompt:
            server.note_unsalted("prefold cannot read the request")
            exchange.delivery.added_seconds = time.perf_counter() - began
            async with await forwarding.send(outgoing := Outgoing(content)) as reply:
                return await forwarding.relay(reply, outgoing, lookup)

        self._note_unknown_window(call)
        assistance = services.extractor.assist(exchange.id, call, destination, checked, exchange.report)
        preparer = partial(self._prepare, checked, assistance, server)
        learner = Learner(services.memory, prompt, destination)
        if server.has_own_window:
            await learner.share_density()
        attempts = Attempts(learner, exchange, prompt, preparer)
        prepared = await attempts.first_try()
        exchange.delivery.added_seconds = time.perf_counter() - began
        while True:
            async with await forwarding.send(prepared.outgoing) as reply:
                start = await attempts.open(reply)
                if start.error and (again := await attempts.next_try(reply.status, start.error)):
                    prepared = again
                    continue
                relay = partial(forwarding.relay, reply, prepared.outgoing, lookup, start.read)
                if not forwarding.was_answered(reply):
                    return await relay()
                if assistance:
                    assistance.read_ahead(self._request)
                return await self._learning_from(relay(), attempts, server)

    async def _learning_from(
        self, relay: Awaitable[web.StreamResponse], attempts: Attempts, server: SelfHosted
    ) -> web.StreamResponse:
        report = self._exchange.report
        said = len(report.warnings)
        try:
            response = await relay
        finally:  # also when the client has left, as some do the moment that they have the last event
            attempts.learn(self._exchange.delivery.usage, may_be_cut=server.applies)
            server.note_answer(was_cut=Caution.PROMPT_TRUNCATED in report.warnings)
        if len(report.warnings) > said and not response.prepared:
            response.headers.update(report_headers(self._exchange))
        return response

    def _note_unknown_window(self, call: Call) -> None:
        if not (call.effective.profile.window or call.effective.settings.budget.max_input_tokens):
            advice = "folded only once the upstream refuses it; set a budget, or its window under `models`"
            self._services.notices.warn("unknown_window", model=call.model, advice=advice)

    async def _read(self, policy: Policy, caller: Caller, content: bytes) -> tuple[Call, Destination, Prompt | None]:
        services, exchange = self._services, self._exchange
        shaper, run = services.shaper, partial(services.threads.run, len(content))
        opened = await run(partial(open_call, shaper, policy, caller, exchange.route, exchange.api, content))
        exchange.call = call = opened.call
        exchange.api = call.api  # the body may have told which of a cloud's APIs it is for
        exchange.caller = call.caller  # the body may have named the principal
        destination = destination_of(call, services.options.upstream_for(call.api))
        exchange.upstream_url = destination.base_url
        known = 0 if isinstance(opened.split, Exception) else opened.split.known_bytes
        if prompt := await run(partial(read_prompt, shaper, opened, exchange.report), known_bytes=known):
            exchange.call = call = prompt.call
            exchange.conversation, exchange.tokens_received = prompt.conversation, prompt.tokens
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
        self,
        checked: Checked,
        assistance: Assistance | None,
        server: SelfHosted,
        prompt: Prompt,
        refused: frozenset[Extra],
    ) -> Prepared:
        shaper, exchange = self._services.shaper, self._exchange
        run = partial(self._services.threads.run, exchange.body_bytes, known_bytes=prompt.split.known_bytes)
        inputs = inputs_of(prompt, checked.document_status)
        if assistance:
            inputs = inputs_of(prompt, checked.document_status, await assistance.findings_for(shaper, inputs, run))
        asks = inputs.policy.settings.ask_for_usage and Extra.USAGE not in refused
        prepared = await run(partial(prepare, shaper, prompt, inputs, exchange.report, ask_for_usage=asks))
        return server.salted(prepared, prompt, refused)

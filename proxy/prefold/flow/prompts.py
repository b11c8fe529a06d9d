"""The life of a request that carries a prompt: read, check, shape, forward."""

import asyncio
import math
import time

from aiohttp import web

from prefold.apis.adapter import Outgoing
from prefold.apis.rawjson import TooDeep, Unreadable
from prefold.apis.replies import ReplyWatcher
from prefold.apis.routes import Purpose
from prefold.apis.split import Split
from prefold.errors import Refusal
from prefold.extraction.extractor import Assistance
from prefold.flow.bodies import Body
from prefold.flow.enforcement import enforce, enforce_versions, resolve
from prefold.flow.relay import Relay
from prefold.flow.reporting import report_headers
from prefold.flow.response_cache import Lookup, StoredReply
from prefold.flow.services import Services
from prefold.flow.shaping import fail_open
from prefold.request.exchange import Exchange
from prefold.request.versions import Checked
from prefold.upstream.sender import for_a_prompt, headers_for, url_for
from prefold_policies.enforce.withhold import documents_in
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.settings import Mode
from prefold_policies.shaping.shaped import Shaped

_NOTHING_CHECKED, _NO_LOOKUP = Checked(), Lookup()


class PromptCall:
    _assistance: Assistance | None = None  # with a model extractor only

    def __init__(self, services: Services, policy: Policy, request: web.Request, exchange: Exchange) -> None:
        self._services, self._policy, self._request, self._exchange = services, policy, request, exchange
        self._adapter = services.shaper.adapters[exchange.api]

    async def serve(self, body: Body) -> web.StreamResponse:
        content = await body.decoded(await body.read())
        began = time.perf_counter()
        split = await self._read(content)
        checked = await self._check()
        lookup = await self._look_up(checked, content)
        if lookup.reply:
            return self._cached(lookup.reply)
        outgoing = await self._shape(split, checked) if split else None
        self._exchange.added_seconds = time.perf_counter() - began
        return await self._forward(outgoing or Outgoing(content), lookup)

    @property
    def _effective(self) -> EffectivePolicy:
        assert self._exchange.policy
        return self._exchange.policy

    async def _read(self, content: bytes) -> Split | None:
        """None if the body cannot be read, yet may be forwarded as it came."""
        exchange, shaper = self._exchange, self._services.shaper
        exchange.body_bytes = len(content)
        try:
            split = await shaper.split(self._adapter, content)
            others = self._adapter.format.other_models(split.fields) if self._policy.restricts else ()
            models = [split.fields.model, *others]
            effective = resolve(self._policy, exchange, models, self._services.options.upstream_for(exchange.api))
            exchange.conversation = await shaper.read(self._adapter, split, exchange, effective)
        except Refusal:
            raise
        except TooDeep as error:
            raise Refusal(400, "nesting_too_deep", f"prefold cannot read the body: {error}.") from None
        except Unreadable as error:
            exchange.warnings.append("unreadable_body")
            self._admit_unread(content, Refusal(400, "unreadable_body", f"The policy cannot be applied: {error}."))
        except Exception as error:  # a fault of ours
            fail_open(exchange, "read", error)
            self._admit_unread(content, _not_enforced())
        else:
            exchange.tokens_received = math.ceil(exchange.conversation.tokens * effective.profile.token_factor)
            return split
        return None

    def _admit_unread(self, content: bytes, refusal: Refusal) -> None:
        exchange, caller = self._exchange, self._exchange.caller
        assert caller
        restricted = self._policy.may_restrict(caller.tenant, caller.principal) or caller.budget
        if restricted or b"prefold-document" in content:
            settings = self._policy.resolve(caller.tenant, caller.principal, exchange.model, exchange.api).settings
            if settings.mode is not Mode.OBSERVE:
                raise refusal
            exchange.warnings.append(f"would_refuse_{refusal.code}")
        if not exchange.destination:
            resolve(self._policy, exchange, [], self._services.options.upstream_for(exchange.api))

    async def _check(self) -> Checked:
        exchange, settings = self._exchange, self._effective.settings
        assert exchange.caller
        marked = documents_in(exchange.conversation) if exchange.conversation else frozenset()
        exchange.documents = marked.union(exchange.caller.documents)
        if exchange.documents or settings.response_cache.enabled or settings.extraction.model:
            return await enforce_versions(self._services.stores.versions, exchange)
        return _NOTHING_CHECKED

    async def _look_up(self, checked: Checked, content: bytes) -> Lookup:
        exchange, settings = self._exchange, self._effective.settings
        if not settings.response_cache.enabled:
            return _NO_LOOKUP
        if settings.mode is Mode.ENFORCE and exchange.route.purpose is Purpose.GENERATE and exchange.conversation:
            return await self._services.cache.lookup(exchange, checked, self._request, content)
        exchange.cache_reason = "not_applicable" if settings.mode is Mode.ENFORCE else settings.mode
        return _NO_LOOKUP

    def _cached(self, reply: StoredReply) -> web.Response:
        self._exchange.status, self._exchange.tokens_sent = 200, 0
        headers = {"Content-Type": reply.content_type, **report_headers(self._exchange)}
        return web.Response(body=reply.body, headers=headers)

    async def _shape(self, split: Split, checked: Checked) -> Outgoing | None:
        """None if the request goes on as it came."""
        exchange, effective = self._exchange, self._effective
        assert exchange.conversation and exchange.caller
        findings_for = None
        if effective.settings.extraction.model and effective.settings.mode is Mode.ENFORCE:
            self._assistance = Assistance(self._services.extractor, exchange, checked.snapshot)
            findings_for = self._assistance.findings_for
        try:
            exchange.shaped = shaped = await self._services.shaper.shape(exchange, checked.standing, findings_for)
            exchange.warnings += shaped.warnings
            self._hold_to_budget(shaped)
            outgoing = self._adapter.write(split, exchange.route, exchange.conversation, shaped, effective.settings)
        except Refusal as refusal:
            enforce(exchange, refusal)
        except Exception as error:  # a fault of ours, even in doing the least that the policy asks
            fail_open(exchange, "write", error)
            if effective.restricts or checked.standing or exchange.caller.budget:
                enforce(exchange, _not_enforced())
            exchange.shaped = None
        else:
            if not exchange.observed:
                exchange.actions += (*shaped.actions, *outgoing.actions)
                exchange.tokens_sent = shaped.layout.total
                return outgoing
            exchange.actions += [f"would_{action}" for action in (*shaped.actions, *outgoing.actions)]
        exchange.tokens_sent = exchange.tokens_received
        return None

    def _hold_to_budget(self, shaped: Shaped) -> None:
        exchange = self._exchange
        rejects = self._effective.settings.budget.on_overflow == "reject"
        if shaped.overflows and rejects and exchange.route.purpose is not Purpose.COUNT:
            raise Refusal(
                400,
                "context_length_exceeded",
                f"The maximum context length is {shaped.budget} tokens, and prefold cannot bring this prompt below "
                f"{shaped.layout.total}: it never cuts system text, tools, the first task or the newest user message.",
            )

    async def _forward(self, outgoing: Outgoing, lookup: Lookup) -> web.StreamResponse:
        exchange, request, replies = self._exchange, self._request, self._adapter.replies
        assert exchange.destination
        headers = headers_for(request, exchange.destination)
        for_a_prompt(headers, outgoing.headers)
        url = url_for(exchange.destination, exchange.route.raw_path, request.rel_url.raw_query_string)
        async with await self._services.upstream.send(
            request.method, url, headers, outgoing.body, decode=True
        ) as reply:
            if exchange.route.purpose is Purpose.COUNT or not 200 <= reply.status < 300:
                exchange.cache_reason = "status" if lookup.storable else exchange.cache_reason
                return await Relay(request, exchange, reply, replies).run(decoded=True)
            if self._assistance:
                self._assistance.read_ahead(self._policy, request)
            guards, enforced = self._effective.guards, not exchange.observed
            watcher = ReplyWatcher(
                replies, guards, hide_usage=outgoing.hides_usage, enforce=enforced, judge=lookup.storable
            )
            relay = Relay(request, exchange, reply, replies, watcher)
            keep = self._effective.settings.response_cache.max_bytes if lookup.storable else 0
            try:
                return await relay.run(decoded=True, guarded=enforced and bool(guards), keep=keep)
            finally:  # also when the client has left, as some do the moment that they have the last event
                exchange.usage, exchange.blocked, exchange.delivered = watcher.usage, watcher.blocked, watcher.ended
                if lookup.storable:
                    await asyncio.shield(self._store(lookup, relay, watcher.unfit))

    async def _store(self, lookup: Lookup, relay: Relay, unfit: str | None) -> None:
        exchange = self._exchange
        if exchange.status != 200 or exchange.error:
            unfit = unfit or "incomplete"
        elif relay.copy is None:
            unfit = unfit or "too_large"
        await self._services.cache.store(lookup, exchange, relay.content_type, bytes(relay.copy or b""), unfit)


def _not_enforced() -> Refusal:
    return Refusal(500, "policy_not_enforced", "prefold failed to apply the policy, so it did not forward the request.")

"""Sends a prompt upstream, and brings its reply back past the guards and into the response cache."""

import asyncio

from aiohttp import web
from msgspec.structs import replace

from prefold.apis.adapter import Outgoing
from prefold.apis.common.routes import Purpose
from prefold.apis.registry import wire_of
from prefold.apis.replies import ReplyWatcher
from prefold.flow.relay import Relay
from prefold.flow.response_cache import Lookup, Reason, Slot
from prefold.flow.services import Services
from prefold.request.call import Call
from prefold.request.caller import Destination
from prefold.request.exchange import Exchange
from prefold.upstream.client import Reply
from prefold.upstream.headers import for_a_prompt, headers_for
from prefold.upstream.urls import url_for


class Forwarding:
    def __init__(
        self, services: Services, request: web.Request, exchange: Exchange, call: Call, destination: Destination
    ) -> None:
        self._services, self._request, self._exchange = services, request, exchange
        self._call, self._destination = call, destination

    async def send(self, outgoing: Outgoing) -> Reply:
        request, call, body = self._request, self._call, outgoing.body
        if self._destination.held_key:
            body = wire_of(call.route, call.api).format.without_account(body)
        headers = headers_for(request, self._destination)
        for_a_prompt(headers, outgoing.headers)
        url = url_for(self._destination, call.route.raw_path, request.rel_url.raw_query_string)
        return await self._services.upstream.send(
            request.method, url, headers, body, decode=True, signed_for=self._destination.signed_for
        )

    def was_answered(self, reply: Reply) -> bool:
        """True for a 2xx reply, unless the route only counts tokens."""
        return self._call.route.purpose is not Purpose.COUNT and 200 <= reply.status < 300

    async def relay(self, reply: Reply, outgoing: Outgoing, lookup: Lookup, begun: bytes = b"") -> web.StreamResponse:
        """Relays the reply to the client. `begun` is what has been read from it already."""
        exchange, call, slot = self._exchange, self._call, lookup.slot
        replies, guards, enforced = wire_of(call.route, call.api).replies, call.effective.guards, not call.observed
        if not self.was_answered(reply):
            if slot:
                exchange.cache = replace(exchange.cache, reason=Reason.STATUS)
            return await Relay(self._request, exchange, reply, replies, begun=begun).run(decoded=True)
        watcher = ReplyWatcher(replies, guards, hide_usage=outgoing.hides_usage, enforce=enforced, judge=bool(slot))
        relay = Relay(self._request, exchange, reply, replies, watcher, begun)
        keep = slot.settings.max_bytes if slot else 0
        try:
            return await relay.run(decoded=True, guarded=enforced and bool(guards), keep=keep)
        finally:  # also when the client has left, as some do the moment that they have the last event
            delivery = exchange.delivery
            delivery.usage, delivery.blocked, delivery.complete = watcher.usage, watcher.blocked, watcher.ended
            if slot:
                await asyncio.shield(self._store(slot, relay, watcher.unfit))

    async def _store(self, slot: Slot, relay: Relay, unfit: str | None) -> None:
        exchange, delivery = self._exchange, self._exchange.delivery
        if delivery.status != 200 or delivery.error:
            unfit = unfit or "incomplete"
        elif relay.copy is None:
            unfit = unfit or Reason.TOO_LARGE
        body = bytes(relay.copy or b"")
        if reason := unfit or await self._services.cache.store(slot, relay.content_type, body, delivery.usage):
            exchange.cache = replace(exchange.cache, reason=reason)

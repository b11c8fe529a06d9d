"""Handles every proxied request: it opens the exchange, answers refusals, and hands the result to accounting."""

import asyncio
import random
import re
import time

import structlog
from aiohttp import web

from prefold.apis.registry import wire_of
from prefold.apis.routing.paths import likely_api, route_of
from prefold.errors import Refusal, describe
from prefold.flow.bodies import Body
from prefold.flow.passthrough import pass_through
from prefold.flow.prompts import PromptFlow
from prefold.flow.reporting import refusal_response, report_headers
from prefold.flow.services import Services
from prefold.request.exchange import CLIENT_LEFT, Exchange
from prefold.request.identity import UnknownKey, identify

CLIENT_LEFT_STATUS = 499

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")

log = structlog.get_logger()


class Gateway:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.open_requests: set[str] = set()
        self.draining = False

    async def handle(self, request: web.Request) -> web.StreamResponse:
        exchange, body = _open(request), Body(request, self._services.intake)
        delivery = exchange.delivery
        self.open_requests.add(exchange.id)
        try:
            response = await self._serve(request, exchange, body)
        except Refusal as refusal:
            response = self._refuse(exchange, refusal)
        except (asyncio.CancelledError, ConnectionError) as error:
            if not delivery.complete:
                delivery.status, delivery.error = delivery.status or CLIENT_LEFT_STATUS, delivery.error or CLIENT_LEFT
            if isinstance(error, asyncio.CancelledError):
                raise
            response = web.Response(status=CLIENT_LEFT_STATUS)
        except Exception as error:  # aiohttp's own 500 is not in the API's shape, and its log line may hold a key
            log.error("internal_error", request_id=exchange.id, error=describe(error))
            if request.writer.output_size and request.transport:
                request.transport.close()
            response = self._refuse(exchange, Refusal(500, "internal_error", "prefold failed. Its log tells where."))
        finally:
            body.release()
            self.open_requests.discard(exchange.id)
            for fault in exchange.report.faults:
                log.error("failed_open", request_id=exchange.id, step=fault.step, error=fault.error)
            delivery.total_seconds = time.perf_counter() - exchange.clock
            self._services.accountant.add(exchange)
        if self.draining:
            response.force_close()
        return response

    async def _serve(self, request: web.Request, exchange: Exchange, body: Body) -> web.StreamResponse:
        policy = self._services.policy_file.current
        if request.headers.get("Upgrade", "").lower() == "websocket":
            raise Refusal(426, "websocket_not_supported", "prefold does not relay WebSockets. Use HTTP.")
        exchange.caller = caller = identify(policy, request.headers, request.query)
        if exchange.route.has_prompt:
            return await PromptFlow(self._services, request, exchange).serve(policy, caller, body)
        return await pass_through(self._services, request, exchange, policy, caller, body)

    def _refuse(self, exchange: Exchange, refusal: Refusal) -> web.Response:
        if isinstance(refusal, UnknownKey):
            exchange.refused_keys = refusal.key_ids
        exchange.delivery.status, exchange.delivery.error = refusal.status, refusal.code
        return refusal_response(refusal, wire_of(exchange.route, exchange.api).replies, report_headers(exchange))


def _open(request: web.Request) -> Exchange:
    route = route_of(request.method, request.rel_url.raw_path)
    traceparent = _TRACEPARENT.match(request.headers.get("traceparent", ""))
    return Exchange(
        # Sorting by time keeps the records' index cheap. An id opens nothing without the admin token.
        id=f"pf_{time.time_ns() // 1_000_000:011x}{random.getrandbits(56):014x}",
        started=time.time(),
        clock=time.perf_counter(),
        route=route,
        api=route.api or likely_api(route, request.headers, request.query),
        traceparent=traceparent[0] if traceparent else None,
        tracestate=request.headers.get("tracestate", "") if traceparent else "",
    )

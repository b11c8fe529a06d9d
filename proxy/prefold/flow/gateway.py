"""The door for every proxied request: it opens the exchange, answers refusals, and hands it to accounting."""

import asyncio
import random
import re
import time

import structlog
from aiohttp import web

from prefold.apis.routes import Route, route_of
from prefold.errors import Refusal
from prefold.flow.bodies import Body
from prefold.flow.passthrough import pass_through
from prefold.flow.prompts import PromptCall
from prefold.flow.reporting import refusal_response, report_headers
from prefold.flow.services import Services
from prefold.logs import describe
from prefold.request.exchange import Exchange
from prefold.request.identity import identify
from prefold_policies.prompt.conversation import Api

CLIENT_LEFT = 499

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")

log = structlog.get_logger()


class Gateway:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.open_requests: set[str] = set()
        self.draining = False

    async def handle(self, request: web.Request) -> web.StreamResponse:
        exchange, body = _open(request), Body(request, self._services.intake)
        self.open_requests.add(exchange.id)
        try:
            response = await self._serve(request, exchange, body)
        except Refusal as refusal:
            response = self._refuse(exchange, refusal)
        except (asyncio.CancelledError, ConnectionError) as error:
            if not exchange.delivered:
                exchange.status, exchange.error = exchange.status or CLIENT_LEFT, exchange.error or "client_left"
            if isinstance(error, asyncio.CancelledError):
                raise
            response = web.Response(status=CLIENT_LEFT)
        except Exception as error:  # aiohttp's own 500 is not in the API's shape, and its log line may hold a key
            log.error("internal_error", request_id=exchange.id, error=describe(error))
            if request.writer.output_size and request.transport:
                request.transport.close()
            response = self._refuse(exchange, Refusal(500, "internal_error", "prefold failed. Its log tells where."))
        finally:
            body.release()
            self.open_requests.discard(exchange.id)
            exchange.total_seconds = time.perf_counter() - exchange.clock
            self._services.accountant.add(exchange)
        if self.draining:
            response.force_close()
        return response

    async def _serve(self, request: web.Request, exchange: Exchange, body: Body) -> web.StreamResponse:
        policy = self._services.policy_file.current
        if request.headers.get("Upgrade", "").lower() == "websocket":
            raise Refusal(426, "websocket_not_supported", "prefold does not relay WebSockets. Use HTTP.")
        exchange.caller = identify(policy, request.headers, request.query)
        if exchange.route.has_prompt:
            return await PromptCall(self._services, policy, request, exchange).serve(body)
        return await pass_through(self._services, policy, request, exchange, body)

    def _refuse(self, exchange: Exchange, refusal: Refusal) -> web.Response:
        exchange.status, exchange.error = refusal.status, refusal.code
        return refusal_response(refusal, self._services.shaper.adapters[exchange.api].replies, report_headers(exchange))


def _open(request: web.Request) -> Exchange:
    route = route_of(request.method, request.rel_url.raw_path)
    traceparent = _TRACEPARENT.match(request.headers.get("traceparent", ""))
    return Exchange(
        # Sorting by time keeps the records' index cheap. An id opens nothing without the admin token.
        id=f"pf_{time.time_ns() // 1_000_000:011x}{random.getrandbits(56):014x}",
        started=time.time(),
        clock=time.perf_counter(),
        method=request.method,
        route=route,
        api=route.api or _likely_api(request, route),
        traceparent=traceparent[0] if traceparent else None,
    )


def _likely_api(request: web.Request, route: Route) -> Api:
    """For routes that several vendors share, such as /v1/models and /v1/files."""
    headers = request.headers
    if "anthropic-version" in headers or route.path.startswith("/v1/messages"):
        return Api.MESSAGES
    if "x-goog-api-key" in headers or "key" in request.query or route.path.startswith(("/v1beta", "/upload/")):
        return Api.GEMINI
    return Api.MESSAGES if "x-api-key" in headers else Api.CHAT

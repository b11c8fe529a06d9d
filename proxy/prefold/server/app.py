"""Builds one worker's services and routes, and runs them until told to stop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from prefold.accounting import Accountant
from prefold.admin.routes import admin_routes
from prefold.admin.tokens import Tokens
from prefold.apis.chat.reply import REPLIES
from prefold.config.options import MIB, Options
from prefold.config.policy_file import PolicyFile
from prefold.dashboard import dashboard_routes
from prefold.engine.shaper import Shaper
from prefold.errors import Refusal, StartupError
from prefold.extraction.extractor import Extractor
from prefold.flow.bodies import Intake
from prefold.flow.gateway import Gateway
from prefold.flow.learning.learner import Memory
from prefold.flow.learning.saved import SavedDensities
from prefold.flow.reporting import refusal_response
from prefold.flow.response_cache import ResponseCache
from prefold.flow.services import Services
from prefold.flow.threads import Threads
from prefold.tracing import tracing
from prefold.upstream.connections import MAX_HEADER_BYTES
from prefold.upstream.salts import Salts
from prefold.upstream.sender import Sender
from prefold.upstream.servers import Servers
from prefold_cache_keys.stores import open_stores

BACKLOG = 2048
LAST_CALL_SECONDS = 1  # for requests that arrive while the earlier ones drain

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@asynccontextmanager
async def serving(
    options: Options, policy_file: PolicyFile, tokens: Tokens, listener: socket.socket
) -> AsyncIterator[Services]:
    """Leaving the block fails /readyz, lets open requests finish within the grace period, and flushes accounting."""
    async with AsyncExitStack() as stack:
        services = await _open_services(stack, options, policy_file, tokens)
        gateway = Gateway(services)
        runner = web.AppRunner(
            _application(services, gateway, tokens),
            handler_cancellation=True,  # a client that leaves cancels its upstream call
            access_log=None,
            auto_decompress=False,
            max_field_size=MAX_HEADER_BYTES,
            shutdown_timeout=LAST_CALL_SECONDS,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        yield services
        await _drain(gateway, options.grace)


async def _open_services(stack: AsyncExitStack, options: Options, policy_file: PolicyFile, tokens: Tokens) -> Services:
    try:
        opening = open_stores(options.data_dir, options.redis, options.redis_prefix, options.max_records)
        stores = await stack.enter_async_context(opening)
    except ValueError as error:
        raise StartupError(f"--redis: {error}") from None
    shaper, threads, upstream = Shaper(options.memo_mib * MIB), Threads(), Sender(options.idle_timeout)
    accountant = Accountant(stores, policy_file, options, shaper.memos)
    stack.callback(threads.close)
    stack.push_async_callback(upstream.close)
    stack.push_async_callback(accountant.flush)
    await stack.enter_async_context(tracing(accountant))
    extractor = Extractor(stores, upstream, accountant)
    stack.push_async_callback(extractor.reader.close)
    for task in map(asyncio.create_task, (accountant.run(), accountant.keep_archive(), policy_file.watch())):
        stack.callback(task.cancel)
    intake = Intake(options.max_body_mib * MIB, options.max_in_flight_mib * MIB)
    cache = ResponseCache(stores.values)
    servers, salts = Servers(upstream), Salts(tokens.admin)
    memory = Memory(SavedDensities(stores.values))
    stack.callback(servers.close)
    stack.push_async_callback(memory.saved.close)
    return Services(
        options,
        policy_file,
        stores,
        intake,
        shaper,
        threads,
        cache,
        upstream,
        accountant,
        extractor,
        servers,
        salts,
        memory,
    )


def _application(services: Services, gateway: Gateway, tokens: Tokens) -> web.Application:
    async def alive(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(_: web.Request) -> web.Response:
        """A store that is down leaves a replica ready: it is down for all of them, and most requests do not need it."""
        store = "ok" if services.stores.healthy else "unavailable"
        status, code = ("draining", 503) if gateway.draining else ("ok", 200)
        return web.json_response({"status": status, "store": store}, status=code)

    async def not_found(_: web.Request) -> web.Response:
        raise Refusal(404, "not_found", "prefold has no such route, or not for this method.")

    accountant = services.accountant
    own_routes = [
        *admin_routes(services.stores, services.policy_file, tokens, accountant.flush, accountant.count_invalidation),
        *dashboard_routes(services.stores, services.policy_file, tokens, accountant.flush),
        web.get("/healthz", alive),
        web.get("/readyz", ready),
        web.get("/metrics", accountant.metrics),
        web.route("*", r"/prefold/{rest:[\s\S]*}", not_found),  # never forwarded: it may carry the admin token
    ]
    application = web.Application(client_max_size=services.intake.max_body)
    application.add_routes(web.route(r.method, r.path, _refusing(r.handler), **r.kwargs) for r in own_routes)
    application.router.add_route("*", r"/{path:[\s\S]*}", gateway.handle)
    return application


def _refusing(handler: Handler) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except Refusal as refusal:
            return refusal_response(refusal, REPLIES)

    return handle


async def _drain(gateway: Gateway, grace: float) -> None:
    gateway.draining = True
    deadline = asyncio.get_running_loop().time() + grace
    while gateway.open_requests and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(0.05)

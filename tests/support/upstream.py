"""A provider on loopback that records what it receives."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDictProxy

from prefold.apis.common.routes import Purpose
from prefold.apis.routing.paths import route_of
from tests.support.background import Background
from tests.support.replies import reply_body, reply_events, stream_type


@dataclass
class Received:
    method: str
    path: str  # as spelled, with its query
    headers: CIMultiDictProxy
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def text(self):
        """The body with its JSON escapes undone, for substring checks."""
        return json.dumps(self.json, ensure_ascii=False)


class RecordingUpstream:
    """Answers each API in its own shape, streamed if asked.

    `reply` holds arguments for `reply_body` and `reply_events`, or is a function from the `Received` to them.
    `handler`, if set, is an async function from the aiohttp request and the `Received` to a response.
    The proxy's own questions about a server go to `probes`, and are answered from `pages`, by path.
    """

    def __init__(self, ssl_context=None):
        self.requests = []
        self.probes, self.pages = [], {}
        self.reply = {}
        self.handler = None
        self.background = Background()
        port = self.background.enter(self._serving(ssl_context))
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{port}"

    @property
    def last(self):
        return self.requests[-1]

    def close(self):
        self.background.close()

    async def answer(self, request, received):
        route = route_of(request.method, request.rel_url.raw_path)
        if route.purpose is not Purpose.GENERATE:
            return web.json_response({"object": "list", "data": [], "input_tokens": 1, "totalTokens": 1})
        reply = self.reply(received) if callable(self.reply) else self.reply
        try:
            body = dict(received.json)
        except (ValueError, TypeError, RecursionError):
            return web.json_response({"error": {"message": "The upstream cannot parse this."}}, status=400)
        if not (body.get("stream") or route.streams):
            return web.json_response(reply_body(route.api, **reply))
        response = web.StreamResponse(headers={"Content-Type": stream_type(route.api)})
        await response.prepare(request)
        include_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        for event in reply_events(route.api, include_usage=include_usage, **reply):
            await response.write(event)
        return response

    async def _handle(self, request):
        received = Received(request.method, request.raw_path, request.headers, await request.content.read())
        if request.method == "GET" and request.headers.get("User-Agent") == "prefold":
            self.probes.append(received)
            page = self.pages.get(request.path)
            return (
                await page(request) if callable(page) else web.json_response(page, status=404 if page is None else 200)
            )
        self.requests.append(received)
        return await (self.handler or self.answer)(request, received)

    @asynccontextmanager
    async def _serving(self, ssl_context):
        server = web.Server(self._handle, handler_cancellation=True, auto_decompress=False, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context, backlog=1024).start()
        yield runner.addresses[0][1]
        await runner.cleanup()

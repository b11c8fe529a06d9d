"""The least that a proxy on aiohttp and uvloop can do: `python -m benchmarks.rig.relay PORT UPSTREAM WORKERS`."""

import os
import socket
import sys
from collections.abc import AsyncIterator

import aiohttp
import uvloop
from aiohttp import web

SESSION = web.AppKey("session", aiohttp.ClientSession)


async def relay(request: web.Request) -> web.StreamResponse:
    headers = request.headers.copy()
    del headers["Host"]
    async with request.app[SESSION].post(request.rel_url, data=await request.read(), headers=headers) as reply:
        kind = {"Content-Type": reply.headers["Content-Type"]}
        if reply.content_length is not None:
            return web.Response(status=reply.status, body=await reply.read(), headers=kind)
        response = web.StreamResponse(status=reply.status, headers=kind)
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
        return response


def main(port: str, upstream: str, workers: str) -> None:
    async def session(application: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0)) as application[SESSION]:
            yield

    listener = socket.create_server(("127.0.0.1", int(port)))
    for _ in range(int(workers) - 1):
        if os.fork() == 0:
            break
    application = web.Application(client_max_size=2**28)
    application.cleanup_ctx.append(session)
    application.router.add_post("/{path:.*}", relay)
    web.run_app(application, sock=listener, access_log=None, backlog=2048, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    main(*sys.argv[1:])

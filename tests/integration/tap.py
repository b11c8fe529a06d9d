"""Stands between a client and the proxy, so that a test sees both what came in and what the proxy said of it."""

import aiohttp
from aiohttp import web

from tests.support.upstream import RecordingUpstream


class Tap(RecordingUpstream):
    def __init__(self, proxy):
        super().__init__()
        self._target = proxy.url
        self.answers = []  # (status, headers), in the order in which replies came

    def reported(self, header):
        """Every value that the proxy gave in this comma-separated header."""
        return {value for _, headers in self.answers for value in headers.get(header, "").split(", ") if value}

    async def answer(self, request, received):
        async with (
            aiohttp.ClientSession(auto_decompress=False) as session,
            session.request(
                received.method, self._target + received.path, headers=received.headers, data=received.body
            ) as reply,
        ):
            self.answers.append((reply.status, reply.headers))
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

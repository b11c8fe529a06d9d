"""What an upstream may put in a status line or a header, and aiohttp would not write."""

import pytest
from aiohttp import web

from tests.support import wire


@pytest.mark.parametrize(
    ("path", "status", "kind"),
    [
        ("/v1/chat/completions", 200, b"application/json"),
        ("/v1/chat/completions", 200, b"text/event-stream"),
        ("/v1/chat/completions", 429, b"application/json"),
        ("/v1/embeddings", 200, b"application/json"),
    ],
)
def test_a_control_character_becomes_a_space(proxy, upstream, path, status, kind):
    body = b"data: [DONE]\n\n" if b"stream" in kind else b"{}"

    async def garbled(request, received):
        head = b"HTTP/1.1 %d A\x00O\x7fK\r\nContent-Type: %b\r\nX-Note: a\x01b\tc\x1b\r\nContent-Length: %d\r\n\r\n"
        request.transport.write(head % (status, kind, len(body)) + body)
        request.transport.close()
        return web.Response()

    upstream.handler = garbled
    reply = proxy.post(path, wire.request("chat", [wire.user("Hello")]))
    assert (reply.status_code, reply.reason_phrase, reply.content) == (status, "A O K", body)
    assert reply.headers["X-Note"] == "a b\tc"

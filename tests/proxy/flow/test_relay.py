"""The proxy as a plain relay: what goes in comes out, as it happens."""

import asyncio
import gzip
import socket
import ssl
import threading
import time
import zlib

import aiohttp
import httpx2
import pytest
import trustme
from aiohttp import web

from prefold.flow.bodies import zstd
from prefold.request.caller import Destination
from prefold.request.identity import hash_of
from prefold.upstream.urls import url_for
from tests.support import wire
from tests.support.background import wait_for
from tests.support.proxy import KEY
from tests.support.replies import chat_chunk
from tests.support.upstream import RecordingUpstream

CHAT = "/v1/chat/completions"
HELLO = wire.request("chat", [wire.user("hello")])
STREAMED = HELLO | {"stream": True, "stream_options": {"include_usage": True}}


async def event_stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


def stream(proxy, body=STREAMED):
    return proxy.http.stream("POST", CHAT, json=body, headers=KEY)


def read_until(chunks, ending):
    seen = b""
    while not seen.endswith(ending):
        seen += next(chunks)
    return seen


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
def test_any_method_and_path_arrives_as_sent(proxy, upstream, method):
    async def teapot(request, received):
        headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("X-Codex-Turn-State", "t1")]
        return web.Response(status=418, body=b"\x00short and stout", headers=headers)

    upstream.handler = teapot
    path = "/v1/files/a%2Fb%20c?x=1&x=%7E&empty="
    sent = {"X-Custom": "yes", "Prefold-Principal": "ann", "X-Prefold-Budget": "5", "Connection": "X-Hop", "X-Hop": "1"}
    reply = proxy.http.request(method, path, content=b"\xffbytes", headers=KEY | sent)

    assert (upstream.last.method, upstream.last.path, upstream.last.body) == (method, path, b"\xffbytes")
    assert upstream.last.headers["X-Custom"] == "yes"
    assert upstream.last.headers["Authorization"] == KEY["Authorization"]
    assert not [name for name in upstream.last.headers if "prefold" in name.lower() or name == "X-Hop"]
    assert (reply.status_code, reply.content) == (418, b"\x00short and stout")
    assert reply.headers.get_list("Set-Cookie") == ["a=1", "b=2"]
    assert reply.headers["X-Codex-Turn-State"] == "t1"


def test_one_callers_cookie_never_reaches_another_and_redirects_are_not_followed(proxy, upstream):
    async def redirect(request, received):
        return web.Response(status=307, headers={"Set-Cookie": "session=ann", "Location": "/elsewhere"})

    upstream.handler = redirect
    assert proxy.post(CHAT, HELLO).status_code == 307
    proxy.http.cookies.clear()
    proxy.post(CHAT, HELLO)
    assert [request.path for request in upstream.requests] == [CHAT, CHAT]
    assert "Cookie" not in upstream.last.headers


def test_a_large_upload_is_streamed_through(start_proxy, upstream):
    proxy = start_proxy(max_body_mib=1)
    proxy.http.post("/v1/files", content=(b"x" * 65536 for _ in range(64)), headers=KEY).raise_for_status()
    assert upstream.last.body == b"x" * 65536 * 64


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("", "/v1/chat/completions", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions", "/v1/chat/completions"),
        ("/v1", "/chat/completions", "/v1/chat/completions"),
        ("/v1", "/v1beta/models/m:generateContent", "/v1beta/models/m:generateContent"),
        ("/api/v1", "/v1/models", "/api/v1/models"),
        ("/anthropic", "/v1/messages", "/anthropic/v1/messages"),
        ("/api/paas/v4", "/v1/chat/completions", "/api/paas/v4/chat/completions"),
        ("/v1beta/openai/", "/v1/chat/completions", "/v1beta/openai/chat/completions"),
        ("/openai/v1", "/v1/responses", "/openai/v1/responses"),
        ("/openai/v1", "/openai/responses", "/openai/responses"),
        ("", "/openai/deployments/d/chat/completions", "/openai/deployments/d/chat/completions"),
        (
            "/openai/deployments/d?api-version=1",
            "/v1/chat/completions",
            "/openai/deployments/d/chat/completions?api-version=1",
        ),
    ],
)
def test_an_upstreams_path_prefix_is_joined_once(base, path, expected):
    assert str(url_for(Destination(f"http://llm.test{base}"), path, "")) == f"http://llm.test{expected}"


def test_events_and_pings_arrive_before_the_upstream_goes_on(proxy, upstream):
    go_on = threading.Event()
    first, long = 'data: {"t":"雪🙂"}\n\n'.encode(), b"data: " + b"x" * 3_000_000 + b"\n\n"

    async def halting(request, received):
        response = await event_stream(request)
        for byte in first + b": ping\n\n":
            await response.write(bytes([byte]))
        await asyncio.to_thread(go_on.wait, 20)
        await response.write(long)
        return response

    upstream.handler = halting
    with stream(proxy) as reply:
        chunks = reply.iter_raw()
        assert read_until(chunks, b": ping\n\n") == first + b": ping\n\n"
        go_on.set()
        assert b"".join(chunks) == long


def test_a_cut_stream_does_not_look_complete(proxy, upstream):
    async def resetting(request, received):
        response = await event_stream(request)
        await response.write(chat_chunk({"content": "a"}) * 3 + b'data: {"half')
        await asyncio.sleep(0.05)
        request.transport.abort()
        return response

    upstream.handler, seen = resetting, b""
    with stream(proxy) as reply, pytest.raises(httpx2.RemoteProtocolError):
        for chunk in reply.iter_raw():
            seen += chunk
    assert seen.count(b'"content":"a"') == 3
    assert b"upstream_interrupted" in seen
    assert b"[DONE]" not in seen
    assert len(upstream.requests) == 1


def test_only_silence_times_out(start_proxy, upstream):
    async def slow(request, received):
        response = await event_stream(request)
        for _ in range(25):
            await response.write(chat_chunk({"content": "a"}))
            await asyncio.sleep(0.05)
        await asyncio.sleep(60)

    upstream.handler, seen = slow, b""
    with stream(start_proxy(idle_timeout=1)) as reply, pytest.raises(httpx2.RemoteProtocolError):
        for chunk in reply.iter_raw():
            seen += chunk
    assert seen.count(b'"content":"a"') == 25
    assert b"upstream_timeout" in seen


def test_an_upstream_that_never_answers_is_a_504(start_proxy, upstream):
    upstream.handler = lambda request, received: asyncio.sleep(60)
    assert start_proxy(idle_timeout=0.1).post(CHAT, HELLO).status_code == 504


def test_an_upstream_that_sends_garbage_is_a_502(proxy, upstream):
    async def garbage(request, received):
        request.transport.write(b"\x16\x03 not http\r\n\r\n")
        await asyncio.sleep(60)

    upstream.handler = garbage
    assert proxy.post(CHAT, HELLO).status_code == 502
    upstream.handler = None
    assert proxy.post(CHAT, HELLO).status_code == 200


@pytest.mark.parametrize("moment", ["before the headers", "in a stream", "in a whole reply"])
def test_a_client_that_leaves_cancels_the_upstream_call(proxy, upstream, moment):
    began, cancelled = threading.Event(), threading.Event()

    async def endless(request, received):
        if moment == "in a stream":
            await (await event_stream(request)).write(chat_chunk({"content": "a"}))
        elif moment == "in a whole reply":
            await web.StreamResponse(headers={"Content-Length": "99"}).prepare(request)
        began.set()
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    upstream.handler = endless
    with socket.create_connection(("127.0.0.1", httpx2.URL(proxy.url).port)) as client:
        client.sendall(b'POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: 15\r\n\r\n{"messages":[]}' % CHAT.encode())
        assert began.wait(20)
    assert cancelled.wait(20)
    wait_for(lambda: proxy.services.intake.in_flight == 0)


def test_upstream_errors_keep_their_status_body_and_headers(proxy, upstream):
    async def limited(request, received):
        return web.Response(status=429, body=b'{"error": {"message":  "slow down"}}', headers={"Retry-After": "7"})

    upstream.handler = limited
    reply = proxy.post(CHAT, STREAMED)
    assert (reply.status_code, reply.headers["Retry-After"]) == (429, "7")
    assert reply.content == b'{"error": {"message":  "slow down"}}'


def test_a_refused_connection_is_a_502_that_shows_no_key(start_process):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = start_process("--upstream", f"http://127.0.0.1:{closed.getsockname()[1]}")
        path = "/v1beta/models/gemini-3.1-pro:streamGenerateContent?alt=sse&key=CANARY"
        reply = proxy.post(path, wire.request("gemini", [wire.user("PRIVATE")]), {"Authorization": "Bearer CANARY"})
    with socket.create_connection(("127.0.0.1", httpx2.URL(proxy.url).port)) as client:
        client.sendall(b"GET /v1/models?key=CANARY HTTP/9\r\n\r\n")
        client.recv(1)
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, 502)
    wait_for(lambda: '"status":502' in proxy.log)
    for place in (reply.text, proxy.log, proxy.http.get("/metrics").text):
        assert "CANARY" not in place
        assert "PRIVATE" not in place


async def test_no_cap_holds_back_open_streams(proxy, upstream):
    async def waiting(request, received):
        response = await event_stream(request)
        while len(upstream.requests) < 150:
            await asyncio.sleep(0.02)
        return response

    async def call(session):
        async with session.post(proxy.url + CHAT, json=STREAMED) as reply:
            return reply.status, await reply.read()

    upstream.handler = waiting
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session, asyncio.timeout(60):
        assert await asyncio.gather(*(call(session) for _ in range(150))) == [(200, b"")] * 150


@pytest.mark.parametrize("method", ["POST", "DELETE"])
def test_a_request_that_reached_the_upstream_is_not_sent_again(proxy, upstream, method):
    async def hang_up(request, received):
        request.transport.close()
        return web.Response()

    proxy.post(CHAT, HELLO)
    upstream.handler = hang_up
    assert proxy.http.request(method, CHAT, json=HELLO).status_code == 502
    assert len(upstream.requests) == 2


def test_a_kept_alive_connection_that_the_upstream_has_closed_costs_no_request(proxy, upstream):
    transports = []

    async def noting(request, received):
        transports.append(request.transport)
        return await upstream.answer(request, received)

    async def close_first():
        transports[0].close()
        await asyncio.sleep(0.05)

    upstream.handler = noting
    proxy.post(CHAT, HELLO)
    proxy.post(CHAT, HELLO)
    assert transports[0] is transports[1]
    upstream.background.run(close_first())
    proxy.http.get("/healthz")  # by now the proxy has seen it
    assert proxy.post(CHAT, HELLO).status_code == 200
    assert len(upstream.requests) == 3


def test_no_header_is_added_to_a_request(proxy, upstream):
    with socket.create_connection(("127.0.0.1", httpx2.URL(proxy.url).port)) as client:
        client.sendall(b'POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: 15\r\n\r\n{"messages":[]}' % CHAT.encode())
        assert client.recv(100).startswith(b"HTTP/1.1 200")
    assert sorted(upstream.last.headers) == ["Content-Length", "Host"]


def test_an_upstream_that_never_reads_a_large_body_is_a_504(start_proxy):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        proxy = start_proxy(upstream=f"http://127.0.0.1:{deaf.getsockname()[1]}", idle_timeout=0.3)
        assert proxy.post(CHAT, HELLO | {"padding": "x" * 20_000_000}).status_code == 504


def test_an_upload_may_outlast_the_idle_timeout_while_it_moves(start_proxy, upstream):
    def trickle():
        for _ in range(15):
            yield b"x" * 100
            time.sleep(0.1)

    start_proxy(idle_timeout=1).http.post("/v1/files", content=trickle(), headers=KEY).raise_for_status()
    assert upstream.last.body == b"x" * 1500


@pytest.mark.parametrize(
    ("name", "pack"), [("gzip", gzip.compress), ("zstd", zstd.compress), ("deflate", zlib.compress)]
)
def test_a_compressed_request_is_decoded_within_the_limit(start_proxy, upstream, name, pack):
    proxy, headers = start_proxy(max_body_mib=2), {"Content-Encoding": name}
    body = b'{"model":"gpt-5.4","input":"%b"}' % wire.prose(500).encode()
    assert proxy.post("/v1/responses", pack(body), headers).status_code == 200
    assert upstream.last.body == body
    assert "Content-Encoding" not in upstream.last.headers
    assert proxy.post("/v1/responses", pack(body)[:-20], headers).status_code == 400
    assert proxy.post("/v1/responses", pack(bytes(20 << 20)), headers).json()["error"]["code"] == "request_too_large"
    assert len(upstream.requests) == 1


def test_a_compressed_reply_is_readable(proxy, upstream):
    async def packed(request, received):
        return web.Response(body=gzip.compress(b'{"id":"1"}'), headers={"Content-Encoding": "gzip"})

    upstream.handler = packed
    assert proxy.post(CHAT, HELLO, {"Accept-Encoding": "br, gzip"}).json() == {"id": "1"}
    assert upstream.last.headers["Accept-Encoding"] == "gzip"
    assert proxy.http.get("/v1/models").json() == {"id": "1"}


def test_a_websocket_upgrade_gets_426(proxy, upstream):
    reply = proxy.http.get("/v1/responses", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    assert reply.status_code == 426
    assert not upstream.requests


def test_the_proxys_own_routes_are_never_forwarded(proxy, upstream):
    assert proxy.admin("POST", "/prefold/nothing/here").status_code == 404
    assert proxy.http.get("/healthz").json() == {"status": "ok"}
    assert not upstream.requests


def test_the_usual_proxy_and_ca_variables_are_honoured(start_process, upstream, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = RecordingUpstream(context)
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        f"""
        version: 1
        upstreams:
          secure: {{url: "{secure.url}", apis: [chat]}}
          plain: {{url: "http://llm.test"}}
        tenants:
          all: {{key_sha256: [{hash_of("sk-test")}], upstream: [secure, plain]}}
        """
    )
    variables = {"REQUESTS_CA_BUNDLE": str(tmp_path / "ca.pem"), "http_proxy": upstream.url, "no_proxy": "127.0.0.1"}
    proxy = start_process("--policy", policy, env=variables)
    assert proxy.post(CHAT, HELLO).status_code == 200
    assert proxy.post("/v1/responses", {"model": "m", "input": "hi"}).status_code == 200
    secure.close()
    assert [request.path for request in secure.requests] == [CHAT]
    assert [request.path for request in upstream.requests] == ["http://llm.test/v1/responses"]

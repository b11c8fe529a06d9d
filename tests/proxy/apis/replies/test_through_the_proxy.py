"""Guards and errors end to end: a real SDK, the real proxy, and a simulated provider."""

import asyncio
import gzip
import json
import threading

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from prefold_policies.prompt.conversation import Api
from tests.support.background import wait_for
from tests.support.proxy import KEY
from tests.support.replies import reply_body, reply_events, stream_type
from tests.support.turns import SDK_ERRORS, ask
from tests.support.watching import LOOKUP, NOTICE, REFUND_LIMIT, SMALL, TOO_MUCH, assert_no_trace, parsed
from tests.support.wire import PATHS, request, streamed, user

every_api = pytest.mark.parametrize("api", Api)
EVENTS = {"Content-Type": "text/event-stream"}


@pytest.fixture
def guarded(start_proxy):
    return start_proxy(defaults={"guards": [REFUND_LIMIT]})


def answers(api, calls):
    if api == Api.CHAT:
        return [{"role": "tool", "tool_call_id": id, "content": "done"} for id, _, _ in calls]
    if api == Api.RESPONSES:
        return [{"type": "function_call_output", "call_id": id, "output": "done"} for id, _, _ in calls]
    if api == Api.MESSAGES:
        results = [{"type": "tool_result", "tool_use_id": id, "content": "done"} for id, _, _ in calls]
        return [{"role": "user", "content": results}]
    if api == Api.CONVERSE:
        results = [{"toolResult": {"toolUseId": id, "content": [{"text": "done"}]}} for id, _, _ in calls]
        return [{"role": "user", "content": results}]
    results = [{"function_response": {"id": id, "name": name, "response": {}}} for id, name, _ in calls]
    return [{"role": "user", "parts": results}]


@every_api
def test_a_tool_loop_goes_on_without_the_blocked_call(api, guarded, upstream):
    for stream in (False, True):
        upstream.reply = {"calls": [TOO_MUCH, SMALL, LOOKUP], "signature": "c2ln"}
        turn = ask(api, guarded.url, stream=stream)
        assert turn.calls == parsed(SMALL, LOOKUP)

        upstream.reply = {"text": "", "calls": [TOO_MUCH]}
        ending = ask(api, guarded.url, stream=stream, history=[*turn.items, *answers(api, turn.calls)])
        assert (ending.calls, ending.text.startswith(NOTICE)) == ([], True)
        assert NOTICE in upstream.last.text
        assert "c2ln" in upstream.last.text
        assert_no_trace(upstream.last.body)
    guarded.flush()
    blocks = [
        line for line in guarded.http.get("/metrics").text.splitlines() if line.startswith("prefold_guard_blocks_total")
    ]
    assert sum(float(line.split()[-1]) for line in blocks) == 4


def test_the_log_names_a_blocked_tool(start_proxy, upstream):
    upstream.reply = {"calls": [TOO_MUCH, LOOKUP]}
    with capture_logs() as lines:
        proxy = start_proxy(defaults={"guards": [REFUND_LIMIT]})
        ask(Api.CHAT, proxy.url, stream=False)
        proxy.flush()
    assert [line["blocked_tools"] for line in lines if line["event"] == "request"] == [["issue_refund"]]


@every_api
@pytest.mark.parametrize(("events", "error"), [(None, None), (1, "client_left")])
def test_leaving_is_an_error_only_before_the_last_event(api, events, error, proxy, upstream):
    hung_up = threading.Event()

    async def lingering(request, received):
        response = web.StreamResponse(headers={"Content-Type": stream_type(api)})
        await response.prepare(request)
        await response.write(b"".join(reply_events(api, text="a b c")[:events]))
        try:
            await asyncio.sleep(60)
        finally:
            hung_up.set()

    upstream.handler = lingering
    path = streamed(PATHS[api])
    with proxy.http.stream("POST", path, json=request(api, [user("Hi")], stream=True), headers=KEY) as reply:
        next(reply.iter_raw())
    wait_for(hung_up.is_set)
    proxy.flush()
    assert proxy.admin("GET", f"/prefold/requests/{reply.headers['Prefold-Request-Id']}").json()["error"] == error


@every_api
def test_the_sdk_raises_on_what_guards_cannot_read_and_on_a_broken_stream(api, guarded, upstream):
    async def unreadable(request, received):
        return web.Response(text="<html>")

    async def broken(request, received):
        response = web.StreamResponse(headers={"Content-Type": stream_type(api)})
        await response.prepare(request)
        await response.write(b"".join(reply_events(api, text="a b c d e")[:4])[:-20])
        request.transport.close()
        return response

    upstream.handler = unreadable
    with pytest.raises(SDK_ERRORS, match="could not be checked against the guards"):
        ask(api, guarded.url, stream=False)
    upstream.handler = broken
    with pytest.raises(SDK_ERRORS, match="upstream"):
        ask(api, guarded.url, stream=True)


def test_observe_mode_lets_the_call_through(start_proxy, upstream):
    proxy = start_proxy(defaults={"guards": [REFUND_LIMIT], "mode": "observe"})
    upstream.reply = {"calls": [TOO_MUCH]}
    for api in Api:
        assert ask(api, proxy.url, stream=True).calls == parsed(TOO_MUCH)


def test_a_compressed_reply_is_checked(guarded, upstream):
    async def compressed(request, received):
        body = gzip.compress(json.dumps(reply_body(Api.CHAT, calls=[TOO_MUCH])).encode())
        return web.Response(body=body, content_type="application/json", headers={"Content-Encoding": "gzip"})

    upstream.handler = compressed
    turn = ask(Api.CHAT, guarded.url, stream=False)
    assert (turn.calls, NOTICE in turn.text) == ([], True)


def test_text_reaches_the_client_while_a_guarded_call_is_held(guarded, upstream):
    events, text_arrived = reply_events(Api.CHAT, text="Working", calls=[TOO_MUCH]), threading.Event()

    async def pausing(request, received):
        response = web.StreamResponse(headers=EVENTS)
        await response.prepare(request)
        await response.write(b"".join(events[:4]))
        if await asyncio.to_thread(text_arrived.wait, 20):
            await response.write(b"".join(events[4:]))
        return response

    upstream.handler, wire = pausing, b""
    request = {"model": "gpt-5.4", "stream": True, "messages": [{"role": "user", "content": "Refund me."}]}
    with guarded.http.stream("POST", "/v1/chat/completions", json=request) as reply:
        for chunk in reply.iter_bytes():
            wire += chunk
            if b"Working" in wire:
                text_arrived.set()
    assert NOTICE.encode() in wire
    assert b"usage" not in wire
    assert_no_trace(wire)

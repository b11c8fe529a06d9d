"""Bodies of every kind and size: forwarded as they came, or refused for a stated reason."""

import base64
import json
import socket

import httpx2
import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.background import wait_for

CHAT = wire.PATHS[Api.CHAT]
ODD = (
    '{ "messages" : [ {"content":"caf\\u00e9 é \\ud83d cut","role":"user"} ],\n "temperature":1.0,'
    '"seed":9007199254740993, "prompt_cache_key":"desk-4","novel":{"b":1e3,"a":[]} , "model":"gpt-5.4" }'
).encode()
UNREADABLE = [
    b"",
    b"not json",
    b"[]",
    b'{"model":"gpt-5.4","messages":"hello"}',
    b'{"model":"gpt-5.4","messages":[{"role":"user","content":"\xff"}]}',
    b'{"model":"gpt-5.4","model":"gpt-5.4","messages":[]}',
    b'{"model":"gpt-5.4","messages":[{"role":"user","content":"a","content":"b"}]}',
    b'{"model":"gpt-5.4","messages":[],"Messages":[]}',
]


def test_a_request_that_needs_no_change_goes_byte_for_byte(start_proxy, upstream):
    reply = start_proxy(budget=1000).post(CHAT, ODD)
    assert upstream.last.body == ODD
    assert reply.headers["Prefold-Actions"] == "none"
    assert reply.headers["Prefold-Tokens-Sent"] == reply.headers["Prefold-Tokens-Received"]
    assert "Prefold-Warnings" not in reply.headers


def test_asking_for_usage_keeps_every_byte_of_the_request(proxy, upstream):
    body = ODD.replace(b'"temperature"', b'"stream":true,"temperature"')
    assert b"usage" not in proxy.post(CHAT, body).content
    assert upstream.last.body == body[:-1] + b',"stream_options":{"include_usage":true}}'


def test_a_changed_request_keeps_the_bytes_of_each_kept_item_and_field(start_proxy, upstream):
    older = json.dumps(wire.request("chat", wire.agent_run(20))["messages"])[1:-1].encode()
    newest = b'{"role" : "assistant","content":"\\ud83d", "x":1.0}, {"content":"caf\\u00e9",  "role":"user"}'
    start_proxy(budget=1500).post(CHAT, b'{"seed":9007199254740993,"n":1.0,"messages":[%b,%b]}' % (older, newest))
    assert len(upstream.last.body) < len(older)
    assert upstream.last.body.startswith(b'{"seed":9007199254740993,"n":1.0,')
    assert newest.replace(b"}, {", b"},{") in upstream.last.body


def test_an_unreadable_body_is_forwarded_unless_a_policy_needs_it_read(start_proxy, upstream):
    lenient, strict = start_proxy(), start_proxy(budget=1000)
    for body in UNREADABLE:
        assert lenient.post(CHAT, body).headers["Prefold-Warnings"] == "unreadable_body"
        assert upstream.last.body == body
        refused = strict.post(CHAT, body)
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, "unreadable_body")
    assert len(upstream.requests) == len(UNREADABLE)


@pytest.mark.parametrize("api", Api)
def test_unknown_shapes_are_estimated_and_forwarded(start_proxy, upstream, api):
    odd = [{"role": "user", "content": None}, {"role": "user", "content": [{"type": "hologram"}, 7]}, 7, None, {}]
    body = json.dumps({"model": "never-heard-of", "tools": [7, {"type": "new"}], wire.HISTORY[api]: odd}).encode()
    reply = start_proxy(budget=1000).post(wire.PATHS[api], body)
    assert upstream.last.body == body
    assert "Prefold-Warnings" not in reply.headers


@pytest.mark.parametrize(
    "text", ["<|endoftext|>", " " * 1_000_000 + "x", "a" * 1_000_000], ids=["special", "spaces", "run"]
)
def test_text_that_trips_the_tokenizer_is_counted(proxy, upstream, text):
    reply = proxy.post(CHAT, wire.request("chat", [wire.user(text)]))
    assert upstream.last.json["messages"][0]["content"] == text
    assert int(reply.headers["Prefold-Tokens-Received"]) > 5
    assert "Prefold-Warnings" not in reply.headers


def images(api, data):
    """A picture in a user's message, and another in a tool's result."""
    url = f"data:image/png;base64,{data}"
    call = wire.assistant(calls=[("c1", "look", {})])
    if api is Api.GEMINI:
        inline = {"inlineData": {"mimeType": "image/png", "data": data}}
        result = {"functionResponse": {"id": "c1", "name": "look", "response": {}, "parts": [inline]}}
        return [{"role": "user", "parts": [inline]}, call, {"role": "user", "parts": [result]}]
    image = {
        Api.CHAT: {"type": "image_url", "image_url": {"url": url}},
        Api.RESPONSES: {"type": "input_image", "image_url": url},
        Api.MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        Api.CONVERSE: {"image": {"format": "png", "source": {"bytes": data}}},
    }[api]
    result = {
        Api.CHAT: {"role": "tool", "tool_call_id": "c1", "content": [image]},
        Api.RESPONSES: {"type": "function_call_output", "call_id": "c1", "output": [image]},
        Api.MESSAGES: {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [image]}]},
        Api.CONVERSE: {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [image]}}]},
    }[api]
    return [{"role": "user", "content": [image]}, call, result]


@pytest.mark.parametrize("api", Api)
def test_twenty_megabytes_of_images_are_accepted_and_fold_nothing(start_proxy, upstream, api):
    body = wire.request(api, images(api, base64.b64encode(bytes(range(250)) * 30_000).decode()))
    reply = start_proxy(budget=4000).post(wire.PATHS[api], body)
    assert wire.without_marks(upstream.last.json) == body
    assert 2000 < int(reply.headers["Prefold-Tokens-Received"]) < 3000


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b'{"messages":[%b]}' % (b"[" * 300 + b"]" * 300), 400, "nesting_too_deep"),
        (b'{"x":%b}' % (b"[" * 100_000 + b"]" * 100_000), 400, "nesting_too_deep"),
        (b'{"messages":[%b0]}' % (b"0," * 200_000), 413, "too_many_items"),
        (b'{"messages":[[%b0]]}' % (b"0," * 5_100_000), 413, "too_many_values"),
        (b" " * (17 << 20), 413, "request_too_large"),
    ],
    ids=["nested item", "nested field", "items", "values", "size"],
)
def test_each_limit_has_its_own_refusal(start_proxy, upstream, body, status, code):
    reply = start_proxy(max_body_mib=16).post(CHAT, body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)
    assert not upstream.requests


def test_bytes_in_flight_are_bounded_and_a_stalled_body_is_dropped(start_proxy, monkeypatch):
    proxy, body = start_proxy(max_in_flight_mib=1), wire.request("chat", [wire.user("a " * 300_000)])
    with socket.create_connection(("127.0.0.1", httpx2.URL(proxy.url).port)) as slow:
        slow.sendall(b"POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: 900000\r\n\r\n" % CHAT.encode() + bytes(800_000))
        wait_for(lambda: proxy.services.intake.in_flight == 800_000)
        assert proxy.post(CHAT, body).json()["error"]["code"] == "overloaded"
        monkeypatch.setattr("prefold.flow.bodies.SILENCE_SECONDS", 0.05)
        slow.sendall(b" ")
        assert slow.recv(100).startswith(b"HTTP/1.1 408")
    monkeypatch.undo()
    assert proxy.post(CHAT, body).status_code == 200


@pytest.mark.parametrize(
    "step", ["prefold_policies.shaping.cutting.find_fold", "prefold_policies.shaping.render.write_ledger"]
)
def test_a_fault_in_optimising_fails_open_but_keeps_the_policy(start_proxy, upstream, monkeypatch, step):
    monkeypatch.setattr(step, lambda *_, **__: 1 / 0)
    body = wire.request("chat", wire.agent_run(20))
    policy = {"defaults": {"instructions": "Be brief."}, "models": {"gpt-5.4": {"window": 2000}}}
    reply = start_proxy(policy).post(CHAT, body)
    assert (reply.status_code, reply.headers["Prefold-Warnings"]) == (200, "failed_open")
    assert upstream.last.json["messages"] == [{"role": "system", "content": "Be brief."}, *body["messages"]]
    assert start_proxy(budget=2000).post(CHAT, body).json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("step", ["read", "write"])
def test_a_fault_in_an_adapter_forwards_the_request_unless_that_skips_a_rule(start_proxy, upstream, monkeypatch, step):
    monkeypatch.setattr(f"prefold.apis.adapter.Adapter.{step}", lambda *_: 1 / 0)
    assert start_proxy().post(CHAT, ODD).headers["Prefold-Warnings"] == "failed_open"
    assert upstream.last.body == ODD
    reply = start_proxy(defaults={"instructions": "Be brief."}).post(CHAT, ODD)
    assert (reply.status_code, reply.json()["error"]["code"]) == (500, "policy_not_enforced")

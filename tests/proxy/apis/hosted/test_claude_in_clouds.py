"""Anthropic's own cloud clients, and AWS's, in front of the proxy."""

import json

import anthropic
import boto3
import pytest
from aiohttp import web
from botocore.exceptions import EventStreamError

from prefold.apis.replies.usage import Usage
from tests.support import wire
from tests.support.accounts import metric
from tests.support.clouds import BINDING_BETA, KEY, counted_in, holding, reply_frames
from tests.support.replies import frame
from tests.support.watching import LOOKUP, NOTICE, REFUND_LIMIT, TOO_MUCH

on_bedrock = pytest.mark.parametrize("host", ["bedrock"], indirect=True)

PROFILE = "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/a1b2c3"
HELLO = {"max_tokens": 64, "messages": [{"role": "user", "content": "Hello."}]}
GUARDED = {"guards": [REFUND_LIMIT]}


def long_run(model, **fields):
    return wire.request("messages", wire.agent_run(30, signature="signed"), tools=["read"], model=model, **fields)


def reply_to(client, stream, **request):
    if not stream:
        return client.messages.create(**request)
    with client.messages.stream(**request) as events:
        return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_run_is_folded_marked_unbound_and_priced(start_proxy, upstream, host, stream):
    proxy = start_proxy(budget=4000)
    host.mock.reply = {"text": "All done.", "usage": Usage(input=3000, cache_read=2000, output=50)}
    request = long_run(host.model, thinking={"type": "adaptive"}, extra_headers={"anthropic-beta": "theirs"})
    assert reply_to(host.client(proxy), stream, **request).content[0].text == "All done."

    sent = upstream.last
    assert len(sent.json["messages"]) < 30
    assert "cache_control" in sent.text
    assert sent.json["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    betas = (["theirs", BINDING_BETA], None) if host.name == "bedrock" else (None, f"theirs,{BINDING_BETA}")
    assert (sent.json.get("anthropic_beta"), sent.headers.get("anthropic-beta")) == betas
    assert sent.headers["Authorization"] == "Bearer cloud-token"
    assert metric(proxy, "cache_read_tokens_total") == 2000
    premium = 1.1 if host.name == "bedrock" else 1  # for a regional profile
    assert metric(proxy, "cost_usd_total") == pytest.approx(premium * (1000 * 4 + 2000 * 0.2 + 50 * 20) / 1e6)


def test_a_short_request_goes_on_byte_for_byte(start_proxy, upstream, host):
    host.client(upstream).messages.create(model=host.model, **HELLO)
    host.client(start_proxy(budget=4000)).messages.create(model=host.model, **HELLO)
    direct, proxied = upstream.requests
    assert (proxied.path, proxied.body) == (direct.path, direct.body)


def test_a_count_is_of_the_folded_prompt(start_proxy, upstream, host):
    request = long_run(host.model)
    del request["max_tokens"]
    proxy = start_proxy(defaults={"allowed_models": [host.model]}, budget=4000)
    assert host.client(proxy).messages.count_tokens(**request).input_tokens == 7
    assert len((counted_in(upstream.last) if host.name == "bedrock" else upstream.last.json)["messages"]) < 30


@pytest.mark.parametrize("stream", [False, True])
def test_a_guard_blocks_one_call_and_lets_the_other_through(start_proxy, host, stream):
    host.mock.reply = {"text": "", "calls": [TOO_MUCH, LOOKUP]}
    notice, call = reply_to(host.client(start_proxy(defaults=GUARDED)), stream, model=host.model, **HELLO).content
    assert notice.text.startswith(NOTICE)
    assert (call.name, call.input) == ("find_order", {"order": "A-17"})


@pytest.mark.parametrize("stream", [False, True])
def test_the_response_cache_tells_models_apart(start_proxy, upstream, host, stream):
    client = host.client(start_proxy(defaults={"response_cache": {"enabled": True}}))
    for model in (host.model, host.model, host.model.replace("opus", "sonnet")):
        assert reply_to(client, stream, model=model, **HELLO).content[0].text == "ok"
    assert len(upstream.requests) == 2


def test_a_rule_for_the_vendors_name_holds_for_the_hosts(start_proxy, host):
    rule = {"match": {"model": "claude-opus-*"}, "set": {"budget": {"max_input_tokens": 1000}}}
    client = host.client(start_proxy({"rules": [rule]}))
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        client.messages.create(model=host.model, system=wire.prose(3000), **HELLO)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/model/amazon.nova-pro-v1:0/invoke", "Only Claude"),
        ("/v1/projects/p/locations/l/publishers/mistralai/models/mistral-large:rawPredict", "Only Claude"),
        ("/v1beta/interactions", "Interactions API is not shaped"),
    ],
)
def test_a_route_that_is_not_shaped_says_so(start_proxy, upstream, path, words):
    refused = start_proxy(budget=4000).post(path, HELLO)
    assert (refused.status_code, upstream.requests) == (403, [])
    assert words in refused.json()["error"]["message"]


@on_bedrock
@pytest.mark.parametrize(
    ("refuses", "words"),
    [
        (lambda sent: "anthropic_beta" in sent.json, "invalid beta flag"),
        (lambda sent: "cache_control" in sent.text, "extraneous key [cache_control] is not permitted"),
    ],
)
def test_what_bedrock_refuses_of_ours_is_left_out_and_signed_anew(start_proxy, upstream, host, refuses, words):
    async def strict(request, sent):
        return web.json_response({"message": words}, status=400) if refuses(sent) else await host.mock(request, sent)

    upstream.handler, client = strict, host.client(start_proxy(holding(upstream.url, "aws"), budget=4000), KEY)
    assert reply_to(client, True, **long_run(host.model, thinking={"type": "adaptive"})).content
    assert len(upstream.requests) == 2


@on_bedrock
def test_an_arn_is_shaped_only_if_its_body_is_for_claude(start_proxy, upstream, host):
    proxy = start_proxy({"models": {PROFILE: {"like": "claude-sonnet-4-6"}}}, budget=4000)
    host.client(proxy).messages.create(**long_run(PROFILE))
    assert upstream.last.path == f"/model/{PROFILE.replace('/', '%2F')}/invoke"
    assert "cache_control" in upstream.last.text

    nova = json.dumps({"messages": [{"role": "user", "content": [{"text": wire.prose(9000)}]}]}).encode()
    assert "only Claude is shaped" in proxy.post(upstream.last.path, nova).json()["message"]
    assert start_proxy().post(upstream.last.path, nova).status_code == 200
    assert upstream.last.body == nova


@on_bedrock
@pytest.mark.parametrize("defaults", [None, GUARDED])
def test_frames_arrive_as_they_were_sent_however_they_are_cut(start_proxy, host, defaults):
    whole = b"".join(reply_frames(text="Two words", calls=[LOOKUP]))
    host.mock.frames = [whole[at : at + 7] for at in range(0, len(whole), 7)]
    path = f"/model/{host.model}/invoke-with-response-stream"
    assert start_proxy(defaults=defaults).post(path, HELLO | {"anthropic_version": "1"}).content == whole


THROTTLED = frame(b'{"message":"Slow down."}', message_type="exception", exception_type="throttlingException")
REFUND = reply_frames(text="", calls=[TOO_MUCH])


@on_bedrock
@pytest.mark.parametrize(
    ("frames", "words"),
    [
        (REFUND[:4], "ended inside a guarded tool call"),
        ([REFUND[0], REFUND[1][:-9]], "broke off"),
        ([REFUND[0], REFUND[1][:-9] + b"x" + REFUND[1][-8:]], "damaged"),
        ([REFUND[0], b"data: not a frame at all\n\n"], "damaged"),
        ([REFUND[0], frame(b'{"bytes":"%"}', message_type="event", event_type="chunk")], "unreadable_reply"),
        ([REFUND[0], THROTTLED], "Slow down"),
    ],
)
def test_a_stream_that_goes_wrong_raises_in_the_client(start_proxy, host, frames, words):
    host.mock.frames = frames
    with pytest.raises(anthropic.APIStatusError, match=words):
        reply_to(host.client(start_proxy(defaults=GUARDED)), True, model=host.model, **HELLO)


@on_bedrock
def test_the_aws_sdk_reads_our_errors(start_proxy, upstream, host):
    proxy = start_proxy(holding(upstream.url, "aws", **GUARDED))
    client = boto3.Session().client("bedrock-runtime", "eu-west-3", endpoint_url=proxy.url)
    body = json.dumps(HELLO | {"anthropic_version": "bedrock-2023-05-31"})
    with pytest.raises(client.exceptions.ValidationException, match="SigV4"):
        client.invoke_model(modelId=host.model, body=body)

    client.meta.events.register("before-call", lambda params, **_: params["headers"].update({"Prefold-Key": KEY}))
    with pytest.raises(client.exceptions.AccessDeniedException, match="Only Claude is shaped"):
        client.invoke_model(modelId="amazon.nova-pro-v1:0", body=body)
    host.mock.frames = REFUND[:4]
    with pytest.raises(EventStreamError, match="ended inside a guarded tool call"):
        list(client.invoke_model_with_response_stream(modelId=host.model, body=body)["body"])

"""When the extractor is called, where, with which key, and at what cost."""

import pytest
from aiohttp import web

from prefold.apis.replies.usage import Usage
from prefold.extraction import spend
from prefold.request.identity import hash_of
from tests.support.accounts import metric
from tests.support.extraction import (
    IMPLIED,
    answer,
    conversation,
    extractions,
    finds_the_need,
    forwarded,
    read_ahead,
    settle,
)
from tests.support.upstream import RecordingUpstream
from tests.support.wire import PATHS, request

TENANT_KEY = "prefold_sk_0123456789abcdef"


@pytest.mark.parametrize(
    ("api", "header", "path"),
    [
        ("chat", "api-key", "/v1/chat/completions"),
        ("responses", "authorization", "/v1/chat/completions"),
        ("messages", "x-api-key", "/v1/chat/completions"),
        ("gemini", "x-goog-api-key", "/v1beta/openai/chat/completions"),
    ],
)
def test_it_uses_the_requests_own_upstream_and_key_in_every_api(start_assisted, upstream, api, header, path):
    proxy = start_assisted()

    def send(rounds):
        headers = {header: "own-key", "Cookie": "private", "Idempotency-Key": "once"}
        proxy.http.post(PATHS[api], json=request(api, conversation(rounds)), headers=headers).raise_for_status()
        settle(proxy)

    send(7)
    call = extractions(upstream)[0]
    assert (call.path, call.json["model"]) == (path, "gpt-5.4-mini")
    assert call.headers.get(header, call.headers.get("authorization")).endswith("own-key")
    assert "cookie" not in call.headers and "idempotency-key" not in call.headers
    upstream.requests.clear()
    send(16)
    assert "prefold-ledger" in upstream.requests[0].text and IMPLIED in upstream.requests[0].text


@pytest.mark.parametrize("held", [True, False])
def test_a_prefold_key_never_leaves(start_assisted, upstream, monkeypatch, held):
    monkeypatch.setenv("PROVIDER_KEY", "sk-held")
    provider = {"url": upstream.url} | ({"api_key_env": "PROVIDER_KEY"} if held else {})
    tenant = {"key_sha256": hash_of(TENANT_KEY), "upstream": "main"}
    proxy = start_assisted({"upstreams": {"main": provider}, "tenants": {"desk": tenant}})
    headers = {"Authorization": f"Bearer {TENANT_KEY}", "x-api-key": TENANT_KEY, "Prefold-Key": TENANT_KEY}
    proxy.post(f"{PATHS['chat']}?key={TENANT_KEY}", request("chat", conversation(8)), headers).raise_for_status()
    settle(proxy)
    assert {call.headers["authorization"] for call in extractions(upstream)} == {
        "Bearer sk-held" if held else "Bearer none"
    }
    assert not any(TENANT_KEY in f"{call.path} {list(call.headers.items())}" for call in upstream.requests)


@pytest.mark.parametrize("held", [True, False])
def test_a_named_upstream_gets_its_own_key_or_none(start_assisted, upstream, monkeypatch, request, held):
    monkeypatch.setenv("LOCAL_KEY", "sk-local")
    local = RecordingUpstream()
    request.addfinalizer(local.close)
    local.reply = finds_the_need
    entry = {"url": f"{local.url}/v1"} | ({"api_key_env": "LOCAL_KEY"} if held else {})
    proxy = start_assisted({"upstreams": {"local": entry}}, upstream="local")
    read_ahead(proxy, upstream)
    assert IMPLIED in forwarded(proxy, upstream, conversation(16)).text
    assert not extractions(upstream)
    assert {call.headers.get("authorization") for call in local.requests} == {"Bearer sk-local" if held else None}


def test_it_is_not_called_without_need(start_assisted, upstream):
    async def refuses(request, received):
        return web.Response(status=401)

    proxy = start_assisted()
    read_ahead(proxy, upstream, conversation(3))
    for mode in ("observe", "policy_only"):
        read_ahead(start_assisted({"defaults": {"mode": mode}}), upstream)
    proxy.post("/v1/responses/input_tokens", request("responses", conversation(8))).raise_for_status()
    upstream.handler = refuses
    assert proxy.post(PATHS["chat"], request("chat", conversation(8))).status_code == 401
    settle(proxy)
    assert not extractions(upstream)


def test_each_turn_is_read_once_and_its_tokens_count_against_savings(start_assisted, upstream):
    proxy = start_assisted()
    for rounds in range(6, 20, 2):
        read_ahead(proxy, upstream, conversation(rounds))
    calls = extractions(upstream)
    assert len({call.body for call in calls}) == len(calls) > 3
    assert metric(proxy, "extraction_tokens_total") == 105 * len(calls)
    assert metric(proxy, "extraction_cost_usd_total") > 0


def test_spending_stops_at_the_cap_until_the_next_hour(start_assisted, upstream, monkeypatch):
    monkeypatch.setattr(spend, "HOUR", 10**10)  # so that no real hour ends during the test
    proxy = start_assisted(max_tokens_per_hour=2500, max_output_tokens=100)
    upstream.reply = answer() | {"usage": Usage(input=900, output=100)}
    for caller in range(3):
        read_ahead(proxy, upstream, conversation(16), {"Prefold-Principal": str(caller)})
    assert len(extractions(upstream)) == 2
    monkeypatch.setattr(spend, "HOUR", 10**9)
    read_ahead(proxy, upstream, conversation(16))
    assert len(extractions(upstream)) == 4

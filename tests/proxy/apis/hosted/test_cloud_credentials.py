"""Where a cloud's call goes, and with whose identity."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from prefold.apis.routing.paths import route_of
from prefold.errors import PolicyError, Refusal
from prefold.request.access import destination_of
from prefold.request.call import resolve
from prefold.request.caller import Caller
from prefold.request.identity import hash_of
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.schema import validated
from tests.support import wire
from tests.support.accounts import record_of
from tests.support.background import wait_for
from tests.support.clouds import AWS_KEY_ID, KEY, holding
from tests.support.upstream import RecordingUpstream

on_bedrock = pytest.mark.parametrize("host", ["bedrock"], indirect=True)
on_vertex = pytest.mark.parametrize("host", ["vertex"], indirect=True)

HELLO = {"max_tokens": 64, "messages": [{"role": "user", "content": "Hello."}]}
ARN = "arn:aws:bedrock:eu-west-3:123456789012:inference-profile/eu.anthropic.claude-sonnet-4-6"
VERTEX = "/v1/projects/acme/locations/{}/publishers/anthropic/models/claude-opus-5-6@default:rawPredict"
BEDROCK = "/model/us.anthropic.claude-opus-5-6-v1%3A0/invoke"


def url_for(path, document=None):
    route, policy = route_of("POST", path), Policy(validated(document or {}))
    return destination_of(resolve(policy, Caller("team", "", known=bool(document)), route, route.api), None).base_url


@pytest.mark.parametrize("region", ["global", "us", "eu", "us-east5"])
def test_with_no_upstream_a_vertex_call_goes_where_the_sdk_would_send_it(region):
    direct = anthropic.AnthropicVertex(region=region, project_id="acme", access_token="made-up").base_url
    assert url_for(VERTEX.format(region)) == str(direct).rstrip("/")


def test_a_location_cannot_name_a_host_and_a_bedrock_call_needs_an_upstream():
    assert url_for(VERTEX.format("a.invalid%23")) == url_for(VERTEX.format("global"))
    with pytest.raises(Refusal, match="names no region"):
        url_for(BEDROCK)


def test_a_tenant_with_claude_in_three_places_reaches_each_by_its_route():
    urls = {
        BEDROCK: "https://bedrock-runtime.us-east-1.amazonaws.com",
        VERTEX.format("us-east5"): "https://us-east5-aiplatform.googleapis.com",
        "/v1/messages": "https://api.anthropic.com",
    }
    upstreams = {f"u{at}": {"url": url} for at, url in enumerate(urls.values())}
    document = {"upstreams": upstreams, "tenants": {"team": {"key_sha256": "a" * 64, "upstream": [*upstreams]}}}
    assert {path: url_for(path, document) for path in urls} == urls


@on_bedrock
@pytest.mark.parametrize("model", ["us.anthropic.claude-opus-5-6-v1:0", ARN])
def test_the_proxy_signs_the_folded_request(start_proxy, upstream, host, model, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "made-up-session")
    proxy = start_proxy(holding(upstream.url, "aws"), budget=3000)
    client = host.client(proxy, KEY, default_headers={"X-Amz-Security-Token": "theirs", "X-Amz-Target": "theirs"})
    client.messages.create(**wire.request("messages", wire.agent_run(30), model=model))
    sent = upstream.last
    assert len(sent.json["messages"]) < 30
    assert f"Credential={AWS_KEY_ID}/" in sent.headers["Authorization"]
    assert sent.headers.getall("X-Amz-Security-Token") == ["made-up-session"]
    assert KEY not in str(sent.headers)


def test_a_held_api_key_goes_as_a_bearer_token(start_proxy, upstream, host, monkeypatch):
    monkeypatch.setenv("HELD_KEY", "held")
    policy = holding(upstream.url, None) | {"upstreams": {"cloud": {"url": upstream.url, "api_key_env": "HELD_KEY"}}}
    host.client(start_proxy(policy), KEY).messages.create(model=host.model, **HELLO)
    assert upstream.last.headers.getall("Authorization") == ["Bearer held"]


@on_bedrock
def test_only_a_caller_with_its_own_key_chooses_the_user_profile(start_proxy, upstream, host):
    for client in (host.client(start_proxy()), host.client(start_proxy(holding(upstream.url, "aws")), KEY)):
        client.messages.create(model=host.model, user_profile_id="theirs", **HELLO)
    assert ["theirs" in sent.text for sent in upstream.requests] == [True, False]


def test_a_held_key_drops_googles_selectors_from_headers_and_query(start_proxy, upstream, monkeypatch):
    monkeypatch.setenv("HELD_KEY", "held")
    policy = holding(upstream.url, None) | {"upstreams": {"cloud": {"url": upstream.url, "api_key_env": "HELD_KEY"}}}
    query = "?alt=json&%24userProject=theirs&quotaUser=theirs&access_token=theirs"
    headers = {"Authorization": f"Bearer {KEY}", "X-Goog-Quota-User": "theirs"}
    start_proxy(policy).post(wire.PATHS["gemini"] + query, wire.request("gemini", [wire.user("Hi")]), headers)
    assert upstream.last.path.endswith("?alt=json")
    assert "theirs" not in str(upstream.last.headers)


def test_gemini_on_vertex_is_priced_as_vertex_prices_it(proxy):
    model, body = "models/gemini-2.5-pro:generateContent", wire.request("gemini", [wire.user("Hi")])
    cost = record_of(proxy, proxy.post(f"/v1/projects/p/locations/eu/publishers/google/{model}", body))["cost"]
    assert cost["usd"] == pytest.approx((100 * 1.25 + 5 * 10) / 1e6)


@on_bedrock
def test_a_large_body_on_an_open_route_is_signed_too(start_proxy, upstream, host):
    proxy, key = start_proxy(holding(upstream.url, "aws", open_routes=["/model/nova/invoke"])), f"Bearer {KEY}"
    assert proxy.post("/model/nova/invoke", {"image": "A" * 2**21}, {"Authorization": key}).status_code == 200
    assert proxy.post("/model/titan/invoke", {}, {"Authorization": key}).status_code == 403


@on_bedrock
def test_a_clients_signature_is_refused_unless_the_proxy_replaces_it(start_proxy, upstream, host):
    signing = {"key": None, "aws_access_key": "AKIDTHEIRS", "aws_secret_key": "theirs"}
    held = start_proxy(holding(upstream.url, "aws"))
    tenant = start_proxy({"tenants": {"team": {"key_sha256": hash_of(KEY)}}})
    for proxy, headers in ((start_proxy(), {}), (held, {}), (tenant, {"Prefold-Key": KEY})):
        with pytest.raises(anthropic.BadRequestError, match=r"SigV4.*Bedrock API key.*credentials: aws"):
            host.client(proxy, **signing, default_headers=headers).messages.create(model=host.model, **HELLO)
    assert not upstream.requests
    host.client(held, **signing, default_headers={"Prefold-Key": KEY}).messages.create(model=host.model, **HELLO)
    assert AWS_KEY_ID in upstream.last.headers["Authorization"]


@on_bedrock
def test_without_credentials_the_caller_is_told_and_a_later_request_finds_them(
    start_proxy, upstream, host, monkeypatch
):
    client = host.client(start_proxy(holding(upstream.url, "aws")), KEY)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(anthropic.APIStatusError, match=r"503.*NoCredentialsError"):
        client.messages.create(model=host.model, **HELLO)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", AWS_KEY_ID)
    assert client.messages.create(model=host.model, **HELLO).content


@pytest.fixture
def token_service():
    """Google's, for a service account that exists nowhere else. Its first token is already about to expire."""
    service, key = RecordingUpstream(), rsa.generate_private_key(65537, 2048)
    service.may_answer = asyncio.Event()

    async def issue(request, received):
        await service.may_answer.wait()
        number = len(service.requests)
        return web.json_response({"access_token": f"token-{number}", "expires_in": 10 if number == 1 else 3600})

    service.handler = issue
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    account = {"type": "service_account", "project_id": "acme", "client_email": "prefold@acme.invalid"}
    account |= {"private_key": pem.decode(), "token_uri": service.url}
    Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).write_text(json.dumps(account))
    yield service
    service.close()


@on_vertex
def test_a_google_token_is_renewed_when_due_and_holds_up_nothing_else(start_proxy, upstream, host, token_service):
    proxy = start_proxy(holding(upstream.url, "google"))
    client = host.client(proxy, KEY, default_headers={"x-goog-user-project": "theirs"})
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.messages.create, model=host.model, **HELLO)
        wait_for(lambda: token_service.requests)
        assert proxy.http.get("/healthz").status_code == 200
        token_service.background.loop.call_soon_threadsafe(token_service.may_answer.set)
        waiting.result()
    for _ in range(2):
        client.messages.create(model=host.model, **HELLO)
    assert [sent.headers["Authorization"] for sent in upstream.requests] == [f"Bearer token-{n}" for n in (1, 2, 2)]
    assert "x-goog-user-project" not in upstream.last.headers


@pytest.mark.parametrize(("cloud", "module"), [("aws", "botocore"), ("google", "google.auth")])
def test_a_missing_library_stops_the_start(start_proxy, monkeypatch, cloud, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(PolicyError, match=f"install prefold with its `{cloud}` extra"):
        start_proxy(holding("http://a.invalid", cloud))


def test_the_server_imports_neither_library_unasked():
    code = "import sys, prefold.server.app; sys.exit(bool({'botocore', 'google.auth'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)

"""Tenants and reloading, through the running proxy."""

import signal
from pathlib import Path

import anthropic
import openai
import pytest
import yaml
from google import genai

from prefold.request.identity import new_key
from prefold_policies.prompt.conversation import Api
from tests.support.background import wait_for
from tests.support.policies import sha256, written
from tests.support.wire import PATHS, request, user

KEY = new_key()
BEARER = {"Authorization": f"Bearer {KEY}"}
HELLO = [{"role": "user", "content": "Hi"}]
CHAT = request(Api.CHAT, [user("Hi")])
EXAMPLES = Path(__file__).parents[3] / "deploy" / "policies"


def credentials(received):
    assert KEY not in f"{received.path} {list(received.headers.items())}"
    return [f"{name.lower()}: {value}" for name, value in received.headers.items() if "sk-" in value]


def test_each_sdk_sends_its_tenants_key_and_each_provider_gets_its_own(start_proxy, upstream, monkeypatch):
    served = {"azure": {"models": "prod"}, "claude": {"apis": "messages"}, "google": {"apis": "gemini"}, "gpt": {}}
    for name, fields in served.items():
        monkeypatch.setenv(name.upper(), f"sk-{name}")
        fields |= {"url": f"{upstream.url}/{name}", "api_key_env": name.upper()}
    url = start_proxy(
        {"upstreams": served, "tenants": {"desk": {"key_sha256": sha256(KEY), "upstream": [*served]}}}
    ).url

    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, organization="sk-other-account") as client:
        client.chat.completions.create(model="gpt-5.4", messages=HELLO)
        client.responses.create(model="gpt-5.4", input="Hi")
    with openai.AzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="2026-01-01") as client:
        client.chat.completions.create(model="prod", messages=HELLO)
    accounts = dict.fromkeys(("Anthropic-Workspace-Id", "Anthropic-User-Profile-Id"), "sk-other-account")
    with anthropic.Anthropic(base_url=url, api_key=KEY, default_headers=accounts) as client:
        client.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=HELLO)
    with genai.Client(api_key=KEY, http_options={"base_url": url}) as client:
        client.models.generate_content(model="gemini-3.1-pro", contents="Hi")
    with openai.OpenAI(base_url=f"{url}/v1", api_key="sk-wrong") as client, pytest.raises(openai.AuthenticationError):
        client.models.list()

    assert [(received.path.split("/")[1], *credentials(received)) for received in upstream.requests] == [
        ("gpt", "authorization: Bearer sk-gpt"),
        ("gpt", "authorization: Bearer sk-gpt"),
        ("azure", "api-key: sk-azure"),
        ("claude", "x-api-key: sk-claude"),
        ("google", "x-goog-api-key: sk-google"),
    ]


def test_a_tenant_with_no_held_key(start_proxy, upstream):
    proxy = start_proxy({"tenants": {"lab": {"key_sha256": [sha256(KEY), sha256("sk-listed")]}}})
    assert proxy.post(PATHS[Api.CHAT], CHAT, {"Authorization": "Bearer sk-own", "Prefold-Key": KEY}).is_success
    assert proxy.post(PATHS[Api.CHAT], CHAT, {"Authorization": "Bearer sk-listed"}).is_success
    assert proxy.post(PATHS[Api.CHAT], CHAT, BEARER).is_success
    assert proxy.http.post(f"{PATHS[Api.GEMINI]}?%6Bey={KEY}&alt=json", json={"contents": []}).is_success
    assert list(map(credentials, upstream.requests)) == [
        ["authorization: Bearer sk-own"],
        ["authorization: Bearer sk-listed"],
        [],
        [],
    ]


def test_the_support_desk_example_at_work(start_proxy, upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "sk-azure")
    policy = yaml.safe_load((EXAMPLES / "support-desk.yaml").read_bytes())
    policy["upstreams"]["azure"]["url"] = upstream.url
    policy["tenants"]["chat-widget"]["key_sha256"] = sha256(KEY)
    written(tmp_path, (EXAMPLES / "support-handbook.md").read_bytes(), "support-handbook.md")
    proxy, path = start_proxy(policy), "/openai/deployments/support-prod/chat/completions"
    upstream.reply = {"calls": [("call_1", "issue_refund", '{"amount": 80}')]}

    assert proxy.post(path, {"messages": HELLO}, BEARER).json()["error"]["code"] == "principal_required"
    reply = proxy.post(path, {"messages": HELLO}, BEARER | {"Prefold-Principal": "customer-7"})
    assert not reply.json()["choices"][0]["message"].get("tool_calls")
    assert "within 30 days of delivery" in upstream.last.text
    proxy.flush()
    record = proxy.admin("GET", f"/prefold/requests/{reply.headers['Prefold-Request-Id']}").json()
    assert (record["tenant"], record["rules"]) == ("chat-widget", ["self-service"])
    assert record["policy_version"] == proxy.services.policy_file.current.version


def test_every_worker_reloads_on_a_change_and_on_sighup(start_process, upstream, tmp_path):
    path = written(tmp_path, "defaults: {instructions: First edition.}")
    proxy = start_process("--policy", path, "--workers", 2)

    def instructions():
        replies = [proxy.post(PATHS[Api.CHAT], CHAT, {"Connection": "close"}) for _ in range(10)]
        assert all(reply.is_success for reply in replies)
        return {received.json["messages"][0]["content"] for received in upstream.requests[-10:]}

    assert instructions() == {"First edition."}
    written(tmp_path, "defaults: {instructions: Second edition.}")
    wait_for(lambda: proxy.log.count("policy_reloaded") == 2)
    assert instructions() == {"Second edition."}

    proxy.process.send_signal(signal.SIGHUP)
    wait_for(lambda: proxy.log.count("policy_reloaded") == 4)

    written(tmp_path, "defaults: {instrutions: Third edition.}")
    wait_for(lambda: proxy.log.count("did you mean `instructions`") == 2)
    assert instructions() == {"Second edition."}

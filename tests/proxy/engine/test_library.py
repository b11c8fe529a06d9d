"""`prefold.Engine`, held against the running proxy."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from prefold import Engine, PolicyError, Refusal
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.manual import python_example

GUARDS = [{"tool": "refund", "arguments": False}]
HELLO = wire.request("chat", [wire.user("Hello")])


def busy_request(api, rounds=30, **fields):
    turns = wire.agent_run(rounds, signature="signed")
    return wire.request(api, turns, system="Current time: 10:31:07\nYou fix builds.", tools=["write", "read"], **fields)


@pytest.mark.parametrize("mode", ["enforce", "observe", "policy_only"])
@pytest.mark.parametrize(("api", "fields"), [*((api, {}) for api in Api), ("messages", {"model": "claude-opus-5-6"})])
def test_it_gives_what_the_proxy_forwards(start_proxy, upstream, policy_path, api, fields, mode):
    path = policy_path({"defaults": {"instructions": "Never quote prices.", "mode": mode}})
    body = json.dumps(busy_request(api, **fields), indent=1).encode()
    reply = start_proxy(path, budget=3000).post(wire.PATHS[api], body)

    shaped = Engine(policy=path, budget=3000).shape(body, api=api, model=wire.URL_MODELS.get(api))

    assert shaped.body == upstream.last.body
    assert shaped.headers.get("anthropic-beta") == upstream.last.headers.get("anthropic-beta")
    assert str(shaped.tokens_received) == reply.headers["Prefold-Tokens-Received"]
    assert str(shaped.tokens_sent) == reply.headers["Prefold-Tokens-Sent"]
    assert ", ".join(shaped.actions) == reply.headers["Prefold-Actions"]
    assert ", ".join(shaped.warnings) == reply.headers.get("Prefold-Warnings", "")
    assert ("fold" in shaped.actions) == (mode == "enforce")


def test_a_stream_gets_no_usage_option():
    body = json.dumps(HELLO | {"stream": True}).encode()
    assert Engine().shape(body).body == body


def test_a_dict_may_hold_half_an_emoji():
    body = wire.request("chat", [wire.user("雪 \ud83d")])
    assert json.loads(Engine(budget=100).shape(body).body) == body


@pytest.mark.parametrize(
    ("defaults", "body"),
    [
        ({"allowed_models": ["claude-*"]}, HELLO),
        ({"require_principal": True}, HELLO),
        ({"budget": {"max_input_tokens": 50}}, wire.request("chat", [wire.user(wire.prose(200))])),
        ({"provider_storage": {"long_cache_retention": "forbid"}}, HELLO | {"prompt_cache_retention": "24h"}),
        ({"instructions": "Be brief."}, b"{not json"),
        ({}, b'{"messages": [' + b"[" * 300 + b"]" * 300 + b"]}"),
    ],
)
def test_it_refuses_where_the_proxy_does(start_proxy, policy_path, defaults, body):
    path = policy_path({"defaults": defaults})
    reply = start_proxy(path).post(wire.PATHS["chat"], body)
    with pytest.raises(Refusal) as raised:
        Engine(path).shape(body)
    refusal, error = pickle.loads(pickle.dumps(raised.value)), reply.json()["error"]
    assert (refusal.status, refusal.code, str(refusal)) == (reply.status_code, error["code"], error["message"])


def test_a_body_that_nothing_restricts_may_be_unreadable():
    shaped = Engine().shape(b"{not json")
    assert (shaped.body, shaped.tokens_sent, shaped.warnings) == (b"{not json", None, ("unreadable_body",))


def test_guards_are_refused_and_not_skipped(policy_path):
    with pytest.raises(Refusal, match="guards"):
        Engine(policy_path({"defaults": {"guards": GUARDS}}))
    engine = Engine(policy_path({"rules": [{"match": {"principal": "ann"}, "set": {"guards": GUARDS}}]}))
    assert engine.shape(HELLO, principal="bob").actions == ()
    with pytest.raises(Refusal, match="guards"):
        engine.shape(HELLO, principal="ann")


def test_a_tenant_gets_its_rules_and_a_mistyped_one_is_refused(policy_path):
    rules = [{"match": {"tenant": "desk"}, "set": {"instructions": "Be brief."}}]
    engine = Engine(policy_path({"tenants": {"desk": {"key_sha256": ["0" * 64]}}, "rules": rules}))
    assert engine.shape(HELLO, tenant="desk").actions == ("instructions",)
    for tenant in ("dsek", None):
        with pytest.raises(Refusal, match="tenants"):
            engine.shape(HELLO, tenant=tenant)


def test_marked_documents_are_said_to_be_unchecked():
    body = wire.request("chat", [wire.user('<prefold-document id="pay">Salaries</prefold-document>')])
    assert Engine().shape(body).warnings == ("documents_unchecked",)


def test_mistakes_name_their_cause(tmp_path):
    with pytest.raises(PolicyError, match="cannot be read"):
        Engine(tmp_path / "absent.yaml")
    with pytest.raises(ValueError, match="budget"):
        Engine(budget=0)
    with pytest.raises(ValueError, match="chat, responses, messages, gemini"):
        Engine().shape(HELLO, api="completions")
    with pytest.raises(TypeError, match="bytes or a dict"):
        Engine().shape("{}")


def test_threads_that_share_it_get_what_each_would_alone():
    requests = [(busy_request(api, rounds), api) for rounds in range(20, 32) for api in Api]
    shared = Engine(budget=3000)
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(lambda request: shared.shape(*request), requests))
    alone = Engine(budget=3000)
    assert together == [alone.shape(*request) for request in requests]


def test_it_imports_no_server_and_no_store():
    program = f"import prefold, sys; prefold.Engine(budget=99).shape({HELLO}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "tiktoken" in loaded
    assert not {"aiohttp", "redis"}.intersection(loaded)


def test_the_manuals_sdk_example(upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    upstream.reply, example = {"text": "Fixed."}, {}
    exec(python_example("library.md", "Before an SDK call"), example)

    reply = example["complete"](wire.request("chat", wire.agent_run(150))["messages"])

    assert reply.choices[0].message.content == "Fixed."
    assert "<prefold-ledger>" in upstream.last.text
    wire.check_structure("chat", upstream.last.json)

"""What a policy does to a prompt, seen from the upstream, in every API."""

import json

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support.policies import written
from tests.support.wire import HISTORY, PATHS, agent_run, assistant, check_structure, prose, request, results, user

RULE = "Never quote internal prices."
GUARD = {"tool": "refund", "arguments": {"properties": {"amount": {"maximum": 500}}}}
TOO_MUCH = {"calls": [("call_1", "refund", '{"amount": 98765}')]}
STORAGE = ("store", "server_history", "long_cache_retention")

every_api = pytest.mark.parametrize("api", Api)


def head_of(api, body):
    """The system text, as JSON."""
    field = {Api.CHAT: None, Api.RESPONSES: "instructions", Api.GEMINI: "systemInstruction"}.get(api, "system")
    return json.dumps(body[field] if field else body["messages"][0], ensure_ascii=False)


@every_api
def test_instructions_and_reference_files_lead_a_head_that_stays_the_same(start_proxy, upstream, tmp_path, api):
    written(tmp_path, '退货 "30" days\r\n'.encode("utf-8-sig"), "handbook.md")
    proxy = start_proxy(defaults={"instructions": RULE, "reference_files": ["handbook.md"]}, budget=2500)
    for system in (None, "You sell shoes."):
        heads = set()
        for rounds in (0, 1, 30):
            proxy.post(PATHS[api], request(api, agent_run(rounds), system=system)).raise_for_status()
            sent = upstream.last.text
            assert sent.count(RULE) == 1
            assert system is None or system in sent
            heads.add(head_of(api, upstream.last.json))
        (head,) = heads
        assert RULE + '\\n\\n退货 \\"30\\" days' in head
        assert system is None or system not in head.partition(RULE)[0]


def test_claude_codes_attribution_block_stays_first(start_proxy, upstream):
    blocks = [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: cc_version=9;", "You code.")]
    start_proxy(defaults={"instructions": RULE}).post(
        "/v1/messages", request(Api.MESSAGES, [user("Hi")], system=blocks)
    )
    assert upstream.last.json["system"] == [blocks[0], {"type": "text", "text": RULE}, blocks[1]]


@every_api
def test_a_change_that_does_not_touch_a_prompt_leaves_its_bytes_alone(start_proxy, upstream, api):
    proxy = start_proxy(defaults={"instructions": RULE}, budget=2500)
    body, file = request(api, agent_run(30), system="You code.", tools=["write", "read"]), proxy.services.policy_file
    assert "fold" in proxy.post(PATHS[api], body).headers["Prefold-Actions"]
    version = file.current.version
    unrelated = {"guards": [GUARD], "allowed_models": ["*"], "audit": {"retention_days": 1}}
    rules = [{"match": {"principal": "other"}, "set": {"instructions": "Other."}}]
    proxy.options.policy.write_text(json.dumps({"defaults": {"instructions": RULE, **unrelated}, "rules": rules}))
    file.reload()
    proxy.post(PATHS[api], body)
    before, after = upstream.requests
    assert file.current.version != version
    assert after.body == before.body


@every_api
def test_what_is_protected_outlives_every_fold(start_proxy, upstream, api):
    texts = {name: f"{name} " + prose(150, name) for name in ("tools", "roles", "patterns")}
    first, *rounds = agent_run(40)
    turns = [
        first,
        *(assistant(calls=[("call_a", "verify_identity", {})]), results(("call_a", "verify_identity", texts["tools"]))),
        *rounds[:4],
        *(assistant("Anything else?"), user(texts["roles"])),
        *rounds[4:8],
        *(assistant(calls=[("call_b", "read", {})]), results(("call_b", "read", texts["patterns"] + " CASE-7"))),
        *rounds[8:],
    ]
    protections = {"tools": ["Verify_*"], "roles": ["user"], "patterns": [r"CASE-\d+"]}
    rules = [{"match": {"principal": name}, "set": {"protect": {name: value}}} for name, value in protections.items()]
    proxy = start_proxy({"rules": rules}, budget=3000)
    for name in protections:
        reply = proxy.post(PATHS[api], request(api, turns), {"Prefold-Principal": name})
        assert int(reply.headers["Prefold-Tokens-Sent"]) <= 3000
        check_structure(api, upstream.last.json)
        assert texts[name] in upstream.last.text
    proxy.post(PATHS[api], request(api, turns))
    assert texts["tools"] not in upstream.last.text
    assert texts["patterns"] not in upstream.last.text


@every_api
def test_observe_changes_nothing_and_says_what_it_would_have_done(start_proxy, upstream, api):
    limits = {"instructions": RULE, "guards": [GUARD], "allowed_models": [], "provider_storage": {"store": "forbid"}}
    proxy = start_proxy(defaults={"mode": "observe", "require_principal": True, **limits}, budget=2500)
    upstream.reply = TOO_MUCH
    body = json.dumps(request(api, agent_run(30), tools=["write", "read"]), indent=1).encode()
    reply = proxy.post(PATHS[api], body)
    assert upstream.last.body == body
    assert "98765" in reply.text
    assert "would_fold" in reply.headers["Prefold-Actions"]
    assert "would_refuse_principal_required" in reply.headers["Prefold-Warnings"]
    assert int(reply.headers["Prefold-Tokens-Would-Send"]) <= 2500 < int(reply.headers["Prefold-Tokens-Sent"])
    proxy.post(PATHS[api], b"{unreadable")
    assert upstream.last.body == b"{unreadable"


@every_api
def test_policy_only_keeps_every_rule_and_optimises_nothing(start_proxy, upstream, api):
    limits = {"instructions": RULE, "guards": [GUARD], "allowed_models": ["gpt-*", "claude-*", "gemini-*"]}
    proxy = start_proxy(defaults=limits | {"trim": {"max_result_tokens": 50}}, budget=2500, mode="policy_only")
    upstream.reply = TOO_MUCH
    body = request(api, agent_run(30), tools=["write", "read"])
    reply = proxy.post(PATHS[api], body)
    sent = upstream.last.json
    assert RULE in head_of(api, sent)
    assert [item for item in sent[HISTORY[api]] if item.get("role") != "system"] == body[HISTORY[api]]
    assert sent.get("toolConfig", sent)["tools"] == body.get("toolConfig", body)["tools"]
    assert reply.is_success
    assert "98765" not in reply.text
    assert proxy.post(PATHS[api], body | {"model": "o3"}).status_code == 403


def test_policy_only_folds_at_the_window_and_the_fallback_after_a_bug_never_does(start_proxy, monkeypatch):
    proxy = start_proxy({"models": {"gpt-*": {"window": 4000}}}, budget=1000, mode="policy_only")
    fits, outgrown = (request(Api.CHAT, agent_run(rounds)) for rounds in (20, 40))
    reply = proxy.post(PATHS[Api.CHAT], fits)
    assert reply.headers["Prefold-Actions"] == "none" and int(reply.headers["Prefold-Tokens-Sent"]) > 4000 * 0.8
    assert "fold" in proxy.post(PATHS[Api.CHAT], outgrown).headers["Prefold-Actions"]
    monkeypatch.setattr("prefold_policies.shaping.planning.find_cut", lambda *_: 1 / 0)
    reply = proxy.post(PATHS[Api.CHAT], outgrown)
    assert (reply.headers["Prefold-Actions"], reply.headers["Prefold-Warnings"]) == ("none", "failed_open")


@pytest.mark.parametrize(
    ("mode", "rule", "status"),
    [
        ("policy_only", {"set": {"budget": {"max_input_tokens": 900}}}, 200),
        ("enforce", {"match": {"tenant": "default"}, "set": {"mode": "policy_only"}}, 200),
        ("enforce", {"match": {"model": "gpt-*"}, "set": {"mode": "policy_only"}}, 403),
        ("policy_only", {"match": {"model": "gpt-*"}, "set": {"mode": "enforce"}}, 403),
        ("policy_only", {"set": {"instructions": RULE}}, 403),
    ],
)
def test_a_budget_closes_other_routes_only_where_it_may_be_enforced(start_proxy, mode, rule, status):
    proxy = start_proxy({"rules": [rule]}, budget=1000, mode=mode)
    assert proxy.post("/v1/completions", {"model": "davinci", "prompt": "Hi."}).status_code == status


def test_the_provider_is_told_not_to_store(start_proxy, upstream):
    proxy = start_proxy(defaults={"provider_storage": {"store": "forbid"}})
    for api, fields in (
        (Api.RESPONSES, {}),
        *((api, {"store": True}) for api in (Api.RESPONSES, Api.CHAT, Api.GEMINI)),
    ):
        proxy.post(PATHS[api], request(api, [user("Hi")], **fields))
        assert upstream.last.json["store"] is False


def test_what_needs_the_providers_storage_is_refused(start_proxy, upstream):
    rules = [{"match": {"principal": name}, "set": {"provider_storage": {name: "forbid"}}} for name in STORAGE]
    proxy = start_proxy({"rules": rules})
    for_an_hour = {"type": "ephemeral", "ttl": "1h"}
    for name, api, fields in (
        ("store", Api.RESPONSES, {"conversation": "conv_1"}),
        ("store", Api.RESPONSES, {"background": True}),
        ("store", Api.MESSAGES, {"thread": {"type": "create"}}),
        ("server_history", Api.RESPONSES, {"previous_response_id": "resp_1"}),
        ("server_history", Api.RESPONSES, {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        ("server_history", Api.MESSAGES, {"thread": {"type": "continue", "previous_message_id": "msg_1"}}),
        ("server_history", Api.GEMINI, {"cached_content": "cachedContents/1"}),
        ("long_cache_retention", Api.CHAT, {"prompt_cache_retention": "24h"}),
        ("long_cache_retention", Api.RESPONSES, {"prompt_cache_options": {"ttl": "12h"}}),
        ("long_cache_retention", Api.MESSAGES, {"cache_control": for_an_hour}),
        (
            "long_cache_retention",
            Api.MESSAGES,
            {"system": [{"type": "text", "text": "S", "cache_control": for_an_hour}]},
        ),
        ("long_cache_retention", Api.MESSAGES, {"tools": [{"name": "t", "cache_control": for_an_hour}]}),
    ):
        body = request(api, [user("Hi")]) | fields
        assert proxy.post(PATHS[api], body, {"Prefold-Principal": name}).status_code == 400, fields
        assert proxy.post(PATHS[api], body).status_code == 200, fields
    assert len(upstream.requests) == 12

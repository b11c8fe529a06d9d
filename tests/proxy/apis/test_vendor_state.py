"""Encrypted, signed and positional items, and history that the vendor holds."""

import hashlib
import json

import pytest
from aiohttp import web

from prefold_policies.prompt.conversation import Api
from tests.support import wire

RESPONSES, MESSAGES = wire.PATHS[Api.RESPONSES], wire.PATHS[Api.MESSAGES]
RUN = wire.agent_run(40, signature="c2ln")
COMPACTION = {"type": "compaction", "id": "cmp_1", "encrypted_content": "QUJD" * 50_000}
CLAUDE_COMPACTION = {"role": "assistant", "content": [{"type": "compaction", "content": "Summary.", "signature": "s"}]}


@pytest.fixture
def send(start_proxy, upstream):
    proxy = start_proxy(budget=3000)

    def send(api, turns, path=None, headers=None, **fields):
        body = wire.request(api, turns, **fields)
        reply = proxy.post(path or wire.PATHS[api], body, headers)
        assert reply.status_code == 200, reply.text
        return body[wire.HISTORY[api]], upstream.last.json[wire.HISTORY[api]], reply.headers

    return send


def test_the_latest_signed_turn_keeps_every_block_through_a_fold(send, upstream):
    blocks = [
        {"type": "thinking", "thinking": "Check the log.", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "QUJD" * 20_000},
        {"type": "tool_use", "id": "t", "name": "read", "input": {"z": 1, "a": 2}},
    ]
    turns = [*RUN, {"role": "assistant", "content": blocks}, wire.results(("t", "read", wire.prose(1200)))]
    _, _, headers = send("messages", turns, model="claude-opus-5-6", thinking={"type": "adaptive"})
    assert "fold" in headers["Prefold-Actions"]
    assert json.dumps(turns[-2]).encode() in upstream.last.body


@pytest.mark.parametrize("api", ["chat", "gemini"])
def test_a_signature_stays_on_its_own_call(send, api):
    original, sent, headers = send(api, wire.agent_run(40, words=40, parallel=2, signature="c2ln"))
    assert "fold" in headers["Prefold-Actions"]
    assert sent[1:] == original[1 - len(sent) :]


def test_gemini_is_folded_before_its_current_turn_while_that_fits(send):
    earlier = [*wire.agent_run(8), wire.assistant("Done.")]
    current = [wire.user("Now the linter."), *wire.agent_run(30, signature="c2ln")[41:]]
    original, sent, headers = send("gemini", earlier + current)
    assert "fold" in headers["Prefold-Actions"]
    assert sent[-len(current) :] == original[-len(current) :]


def test_positional_and_unknown_items_survive_in_order_and_apart(send):
    updates = [{"type": "configuration_update", "reasoning": {"effort": effort}} for effort in ("low", "high")]
    novel = {"type": "made_up", "payload": {"b": 1, "a": 2}}
    search = [{"type": "tool_search_call", "call_id": None}, {"type": "tool_search_output", "tools": []}]
    turns = [*RUN[:3], updates[0], *RUN[3:7], updates[1], *RUN[7:9], novel, *RUN[9:11], *search, *RUN[11:]]
    _, sent, headers = send("responses", turns, model="gpt-6.1-sol")
    positions = [sent.index(item) for item in (*updates, novel, *search)]
    assert "fold" in headers["Prefold-Actions"]
    assert positions == sorted(positions)
    assert positions[1] > positions[0] + 1


def test_a_claude_turn_that_changes_tools_survives_with_its_neighbours(send, upstream):
    addition = {"role": "system", "content": [{"type": "tool_addition", "tool": {"name": "deploy"}}]}
    found = {"type": "tool_result", "tool_use_id": "s", "content": [{"type": "tool_reference", "tool_name": "lint"}]}
    search = [wire.assistant(calls=[("s", "search", {})]), {"role": "user", "content": [found]}]
    _, sent, _ = send("messages", [*RUN[:5], addition, *RUN[5:9], *search, *RUN[9:]])
    at = sent.index(addition)
    assert (sent[at - 1]["role"], sent[at + 1]["role"]) == ("user", "assistant")
    assert search[1] in wire.without_marks(sent)
    wire.check_structure("messages", upstream.last.json)


def test_server_tool_results_leave_with_their_turn(send, upstream):
    searched = [
        {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "srv", "content": [{"encrypted_content": "SEALED" * 99}]},
    ]
    send("messages", [RUN[0], {"role": "assistant", "content": searched}, wire.user("Go on."), *RUN[1:]])
    assert "SEALED" not in upstream.last.text


@pytest.mark.parametrize(("api", "item"), [("responses", COMPACTION), ("messages", CLAUDE_COMPACTION)])
@pytest.mark.parametrize("resent", [1, len(RUN)])
def test_all_up_to_a_vendors_compaction_is_frozen(send, api, item, resent):
    original, sent, headers = send(api, [*RUN[:resent], item, wire.user("Go on."), *wire.agent_run(80)[81:]])
    frozen = original.index(item) + 1
    assert sent[:frozen] == original[:frozen]
    assert "fold" in headers["Prefold-Actions"]
    assert ("over_budget_frozen" in headers.get("Prefold-Warnings", "")) == (resent > 1)


@pytest.mark.parametrize(
    ("api", "asking"),
    [
        ("responses", {"path": "/v1/responses/compact?x=1"}),
        ("responses", {"last": {"type": "compaction_trigger"}}),
        ("messages", {"compaction": {"type": "summarize"}}),
    ],
)
def test_a_request_for_compaction_keeps_earlier_folds_and_gets_no_new_one(send, api, asking):
    asking = dict(asking)
    last = [asking.pop("last")] if "last" in asking else []
    _, before, _ = send(api, RUN)
    original, sent, headers = send(api, [*RUN, *wire.tool_round(99, words=3000), *last], **asking)
    assert wire.without_marks(sent[: len(before)]) == wire.without_marks(before)
    assert wire.without_marks(sent[-2:]) == wire.without_marks(original[-2:])
    assert "over_budget_for_compaction" in headers["Prefold-Warnings"]


def test_a_request_for_compaction_is_folded_if_it_would_overflow_the_window(start_proxy):
    proxy = start_proxy({"models": {"gpt-5.4": {"window": 4000}}})
    reply = proxy.post(
        "/v1/responses/compact", wire.request("responses", [*RUN[:31], *wire.tool_round(99, words=2000)])
    )
    assert "fold" in reply.headers["Prefold-Actions"]
    assert int(reply.headers["Prefold-Tokens-Sent"]) <= 4000


def test_context_management_passes_through_and_lifts_no_budget(send, upstream):
    management = {"edits": [{"type": "compact_20260112"}]}
    _, _, headers = send(
        "messages", RUN, headers={"anthropic-beta": "compact-2026-01-12"}, context_management=management
    )
    assert upstream.last.json["context_management"] == management
    assert upstream.last.headers["anthropic-beta"] == "compact-2026-01-12"
    assert int(headers["Prefold-Tokens-Sent"]) <= 3000


def test_a_policy_can_hand_compaction_to_the_vendor(start_proxy, upstream):
    small, large = (start_proxy(defaults={"fold": {"by": "vendor"}}, budget=budget) for budget in (3000, 60_000))
    assert small.post(RESPONSES, wire.request("responses", RUN)).headers["Prefold-Actions"] == "vendor_compaction"
    assert upstream.last.json["context_management"] == [{"type": "compaction", "compact_threshold": 3000}]
    large.post(MESSAGES, wire.request("messages", RUN))
    assert upstream.last.json["context_management"]["edits"][0]["trigger"]["value"] == 60_000
    assert upstream.last.headers["anthropic-beta"] == "compact-2026-01-12"
    for api in (Api.MESSAGES, Api.CHAT):  # below the vendor's minimum, and not on offer
        assert "fold" in small.post(wire.PATHS[api], wire.request(api, RUN)).headers["Prefold-Actions"]


@pytest.mark.parametrize(
    ("api", "turns", "fields"),
    [
        ("responses", RUN, {"previous_response_id": "resp_1"}),
        ("responses", RUN, {"conversation": "conv_1"}),
        ("responses", [{"id": "msg_1"}, *RUN], {}),
        ("messages", RUN, {"thread": {"type": "continue", "previous_message_id": "msg_1"}}),
        ("gemini", RUN, {"cachedContent": "cachedContents/1"}),
    ],
)
def test_history_that_we_cannot_see_is_forwarded_with_a_warning_or_refused(send, start_proxy, api, turns, fields):
    original, sent, headers = send(api, turns, **fields)
    assert sent == original
    assert "budget_not_enforced" in headers["Prefold-Warnings"]
    strict = start_proxy(defaults={"provider_storage": {"server_history": "forbid"}})
    assert strict.post(wire.PATHS[api], wire.request(api, turns, **fields)).status_code == 400


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("responses", "/v1/responses/input_tokens"),
        ("messages", "/v1/messages/count_tokens?beta=true"),
        ("gemini", "/v1/models/gemini-3.1-pro:countTokens"),
    ],
)
def test_a_count_is_of_the_prompt_that_would_be_sent(send, upstream, api, path):
    assert send(api, RUN)[1] == send(api, RUN, path)[1]
    assert upstream.last.path == path


def test_a_wrapped_gemini_count_is_shaped_too(start_proxy, upstream):
    proxy, body = start_proxy(budget=3000, defaults={"instructions": "Be brief."}), wire.request("gemini", RUN)
    proxy.post(wire.PATHS[Api.GEMINI], body)
    named = {"model": "models/gemini-3.1-pro"}
    for count in ({"generateContentRequest": body | named}, body):
        proxy.post("/v1/models/gemini-3.1-pro:countTokens", count)
        assert upstream.last.json == {"generateContentRequest": upstream.requests[0].json | named}


def test_the_reply_that_starts_a_thread_is_never_reused(start_proxy, upstream):
    proxy = start_proxy(defaults={"response_cache": {"enabled": True}})
    body = wire.request("messages", RUN[:1], thread={"type": "create"})
    assert [proxy.post(MESSAGES, body).headers["Prefold-Cache"] for _ in range(2)] == ["bypass", "bypass"]


SECRET = '<prefold-document id="payroll">Ann earns 90,000.</prefold-document>'


def test_a_revoked_document_inside_a_server_tools_result_is_refused(proxy, upstream):
    proxy.admin("DELETE", "/prefold/documents/payroll").raise_for_status()
    turns = [RUN[0], {"type": "mcp_call", "id": "mcp_1", "name": "search", "output": SECRET}, wire.user("And?")]
    assert proxy.post(RESPONSES, wire.request("responses", turns)).status_code == 403
    assert not upstream.requests


def test_thinking_about_a_withheld_document_stays_removed(proxy, upstream):
    proxy.admin("DELETE", "/prefold/documents/payroll").raise_for_status()
    turns = [RUN[0], wire.assistant("I see.", signature="about-payroll"), wire.user("Go on.")]
    for sent in (turns, [*turns, *wire.tool_round(1, signature="fresh")]):
        proxy.post(MESSAGES, wire.request("messages", sent, system=SECRET, model="claude-opus-5-6"))
        assert "about-payroll" not in upstream.last.text
    assert "fresh" in upstream.last.text


class BindingClaude:
    """Signs thinking over all that precedes it, and refuses a mismatch unless asked to drop the block."""

    def __init__(self, upstream):
        self.upstream, upstream.handler = upstream, self.handle

    @staticmethod
    def signature(body, length):
        messages = [
            [block for block in message["content"] if block["type"] != "thinking"]
            for message in body["messages"][:length]
        ]
        return hashlib.sha256(
            json.dumps(wire.without_marks([body.get("system"), body["tools"], messages])).encode()
        ).hexdigest()

    async def handle(self, request, received):
        body = received.json
        blocks = [(at, message["content"][0]) for at, message in enumerate(body["messages"])]
        signed = [(at, block["signature"]) for at, block in blocks if block["type"] == "thinking"]
        self.valid = [signature for at, signature in signed if signature == self.signature(body, at)]
        binding = body.get("thinking", {}).get("block_binding")
        if binding:
            assert body["thinking"]["type"] == "adaptive"
            assert "thinking-binding-controls-2026-08-01" in received.headers["anthropic-beta"]
        if len(self.valid) < len(signed) and binding != {"prefix_mismatch_behavior": "drop_block"}:
            return web.json_response({"error": "The block is bound to a different conversation"}, status=400)
        return web.json_response({"signature": self.signature(body, len(body["messages"]))})


@pytest.mark.parametrize("thinking", [{"thinking": {"type": "adaptive"}}, {"thinking": {"type": "between_tools"}}, {}])
def test_bound_thinking_earns_no_400_and_stays_valid_between_folds(start_proxy, upstream, thinking):
    """The conversation begins without the proxy, and for adaptive thinking ends with optimisation switched off."""
    claude, turns, lost = BindingClaude(upstream), RUN[:1], 0
    direct, enforcing, off = (start_proxy(budget=4000, mode=mode) for mode in ("observe", "enforce", "policy_only"))
    ending = [] if "between_tools" in str(thinking) else [off] * 2
    for number, proxy in enumerate([direct] * 3 + [enforcing] * 30 + ending):
        reply = proxy.post(
            MESSAGES, wire.request("messages", turns, tools=["b", "a"], model="claude-opus-5-6", **thinking)
        )
        assert reply.status_code == 200
        lost += number > 0 and turns[-2]["signature"] not in claude.valid
        turns = [*turns, *wire.tool_round(number, signature=reply.json()["signature"])]
    assert 1 <= lost <= 8

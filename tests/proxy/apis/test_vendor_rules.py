"""Rules that a provider enforces with a 400. The upstream here enforces them too, and no test may need a retry."""

import pytest
from aiohttp import web

from prefold_policies.prompt.conversation import Api
from tests.support import wire

CLOCK = "Be brief.\nCurrent time: 2026-03-01T09:00:07"


@pytest.fixture
def send(start_proxy, upstream):
    """`send(api, turns, objection)`: the objection maps a request to the provider's complaint, if it has one."""
    proxy = start_proxy(budget=4000)

    def send(api, turns, objection=lambda body: None, extra=None, **fields):
        async def strict(request, received):
            if complaint := objection(received.json):
                return web.json_response({"type": "error", "error": {"message": complaint}}, status=400)
            return await upstream.answer(request, received)

        upstream.handler, calls = strict, len(upstream.requests)
        reply = proxy.post(wire.PATHS[Api(api)], wire.request(api, turns, **fields) | (extra or {}))
        assert (reply.status_code, len(upstream.requests)) == (200, calls + 1), reply.text
        return reply.headers["Prefold-Actions"]

    return send


def blocks_of(body):
    return [
        block for message in body["messages"] if isinstance(message["content"], list) for block in message["content"]
    ]


def test_a_system_message_that_will_be_cleared_gets_no_mark(send, upstream):
    def objection(body):
        marked = any("clear_at" in message and "cache_control" in str(message) for message in body["messages"])
        return marked and "cache_control cannot be set on a system message with clear_at"

    notice = {"role": "system", "content": "Two minutes left.", "clear_at": "next_user_message"}
    send("messages", [wire.user(wire.prose(1500)), notice], objection)
    assert "cache_control" in blocks_of(upstream.last.json)[0]


@pytest.mark.parametrize(
    "deferral", [{"default_config": {"defer_loading": True}}, {"configs": {"search": {"defer_loading": True}}}]
)
def test_a_deferred_toolset_gets_no_mark(send, upstream, deferral):
    def objection(body):
        marked = any("cache_control" in tool for tool in body["tools"] if tool.get("type") == "mcp_toolset")
        return marked and "Tools with defer_loading cannot have cache_control"

    loaded = {"name": "fetch", "description": wire.prose(1500), "input_schema": {"type": "object"}}
    body = {"tools": [loaded, {"type": "mcp_toolset", "mcp_server_name": "wiki", **deferral}]}
    send("messages", [wire.user("Hi.")], objection, extra=body)
    assert "cache_control" in upstream.last.json["tools"][0]


def test_a_browser_s_state_leaves_with_its_turn(send):
    turns = [wire.user("Find the cheapest flight.")]
    for step in range(40):
        state = {"type": "browser_state", "tabs": [{"tab_id": "1", "title": wire.prose(100, step), "active": True}]}
        result = {"type": "tool_result", "tool_use_id": f"t{step}", "content": [state]}
        turns += [wire.assistant(calls=[(f"t{step}", "click", {})]), {"role": "user", "content": [result]}]
    assert "fold" in send("messages", turns)


def test_messages_between_agents_leave_with_their_turns(send):
    turns = [wire.user("Plan the release.")]
    for step in range(40):
        content = [{"type": "input_text", "text": wire.prose(200, step)}]
        turns += [
            {"type": "multi_agent_call", "call_id": f"c{step}", "action": "wait_agent", "arguments": "{}"},
            {"type": "multi_agent_call_output", "call_id": f"c{step}", "action": "wait_agent", "output": []},
            {"type": "agent_message", "author": "/root/tester", "recipient": "/root", "content": content},
        ]
    assert "fold" in send("responses", turns)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_tail_after_a_result_is_not_a_user_s_turn(send, upstream, api):
    """Qwen3's template keeps only the reasoning that follows the last thing that a user said."""
    assert "move_volatile" in send(api, wire.agent_run(2), system=CLOCK, model="qwen3-32b")
    last = upstream.last.json[wire.HISTORY[Api(api)]][-1]
    assert "09:00:07" in str(last)
    assert last["role"] != "user" or [block["type"] for block in last["content"]] == ["tool_result"]

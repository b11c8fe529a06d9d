"""Rules that a provider enforces with a 400. The upstream here enforces them too, and no test may need a retry."""

import random
import re

import pytest
from aiohttp import web

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping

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


@pytest.mark.parametrize("seed", range(4))
def test_only_a_reply_follows_a_system_message_whatever_the_fold(seed):
    """Claude Code sends its environment as one after the first task, and later notices too."""
    chooser, shaping, before = random.Random(seed), Shaping(4000), []
    environment = {"role": "system", "content": "Working folder: /src", "output_config": {"effort": "high"}}
    turns = [wire.user("Fix the build."), environment]
    for step in range(40):
        reply, request = (wire.prose(chooser.choice(sizes), step) for sizes in ([20, 300, 2600], [10, 400]))
        talk = [wire.assistant(reply), *[wire.user(f"Do {request}")] * chooser.choice([1, 1, 2])]
        log = [wire.assistant(calls=[(f"c{step}", "log", {})]), wire.results((f"c{step}", "log", "Retrying.\n" * 900))]
        loads_a_tool = step in (5, 20)  # such a round survives, with its notice
        usual = chooser.choice([wire.tool_round(step, 400), talk, log])
        turns += wire.tool_loading(f"tool_{step}") if loads_a_tool else usual
        turns += [{"role": "system", "content": f"Notice {step}."}] * (loads_a_tool or chooser.random() < 0.3)
        trigger = shaping.shaped.trigger if before else 0
        sent = wire.without_marks(shaping.history("messages", turns))
        assert re.fullmatch("u+s*(au+s*)*", "".join(message["role"][0] for message in sent))
        assert wire.without_marks(environment) in sent
        assert shaping.shaped.trigger > trigger or sent[: len(before)] == before
        assert not shaping.shaped.overflows
        before = sent
    assert shaping.shaped.folds > 3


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
            {"type": "agent_message", "author": "/lead/tester", "recipient": "/lead", "content": content},
        ]
    assert "fold" in send("responses", turns)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_tail_after_a_result_is_not_a_user_s_turn(send, upstream, api):
    """Qwen3's template keeps only the reasoning that follows the last thing that a user said."""
    assert "move_volatile" in send(api, wire.agent_run(2), system=CLOCK, model="qwen3-32b")
    last = upstream.last.json[wire.HISTORY[Api(api)]][-1]
    assert "09:00:07" in str(last)
    assert last.get("role") != "user" or [block["type"] for block in last["content"]] == ["tool_result"]


def test_calls_from_code_and_their_results_get_no_mark(send, upstream):
    def objection(body):
        marked = [block for block in blocks_of(body) if "cache_control" in block]
        from_code = any(block.get("id", block.get("tool_use_id", "")).startswith("code_") for block in marked)
        return from_code and "Tool calls made by code execution are never rendered, and cannot have cache_control"

    turns = [*wire.agent_run(1, words=1500)]
    program = [{"type": "server_tool_use", "id": "srv_1", "name": "code_execution", "input": {"code": "sweep()"}}]
    for step in range(5):
        caller = {"type": "code_execution_20260120", "tool_id": "srv_1"}
        call = {"type": "tool_use", "id": f"code_{step}", "name": "read", "input": {}, "caller": caller}
        turns += [{"role": "assistant", "content": [*program, call]}, wire.results((call["id"], "read", "ok"))]
        program = []
        send("messages", turns, objection)
        assert "cache_control" in upstream.last.json["messages"][2]["content"][-1]  # the last place that may have one


def report(*results):
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": "...", "status": status} for id, status in results]
    return {"role": "user", "content": blocks}


def orphans_in(body):
    calls = {block["id"] for block in blocks_of(body) if block["type"] == "tool_use"}
    orphans = {block["tool_use_id"] for block in blocks_of(body) if block["type"] == "tool_result"} - calls
    return orphans and f"unexpected `tool_use_id` found in `tool_result` blocks: {orphans}"


def test_a_running_call_outlives_folds_until_it_ends(send, upstream):
    turns = [wire.user("Deploy it."), wire.assistant(calls=[("deploy", "bash", {})]), report(("deploy", "running"))]
    for step in range(90):
        if step % 10 == 9 and step < 50:
            status = "running" if step < 49 else "completed"
            turns += [wire.assistant(calls=[(f"wait_{step}", "wait", {})])]
            turns += [report((f"wait_{step}", "completed"), ("deploy", status))]
        else:
            turns += wire.tool_round(step, words=200)
        send("messages", turns, orphans_in)
    assert not any(block.get("id") == "deploy" for block in blocks_of(upstream.last.json))


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_running_calls_are_never_orphaned_and_do_not_pile_up(seed):
    chooser, shaping = random.Random(seed), Shaping(6000)
    turns, running = [wire.user("Run the jobs.")], []
    for step in range(120):
        ended = [running.pop(chooser.randrange(len(running)))] if running and chooser.random() < 0.4 else []
        status = "running" if chooser.random() < 0.25 else "completed"
        running += [f"job_{step}"] * (status == "running")
        results = report((f"job_{step}", status), *((id, "completed") for id in ended))
        turns += [wire.assistant(wire.prose(100, step), [(f"job_{step}", "bash", {})]), results]
        assert not orphans_in(shaping.send("messages", wire.request("messages", turns)))
        assert not shaping.shaped.overflows
    assert shaping.shaped.folds > 2


@pytest.mark.parametrize(
    ("binding", "defaults", "sorts"),
    [
        ({}, {}, False),
        ({"block_binding": {"prefix_mismatch_behavior": "drop_block"}}, {}, True),
        ({}, {"instructions": "Be brief."}, True),
    ],
)
def test_sorting_tools_is_never_the_only_reason_for_block_binding(binding, defaults, sorts):
    settings = {"model": "claude-opus-5-6", "thinking": {"type": "adaptive", **binding}}
    body = wire.request("messages", wire.agent_run(2, signature="c2ln"), tools=["write", "read"], **settings)
    sent = Shaping(**defaults).send("messages", body)
    assert (sent["tools"][0]["name"] == "read", "block_binding" in sent["thinking"]) == (sorts, sorts)

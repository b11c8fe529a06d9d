"""What counts against the budget, and what our error says when it cannot be met."""

import re

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping


def tokens_of(api, body):
    shaping = Shaping()
    shaping.send(api, body)
    return shaping.shaped.layout.total


def deferred_tools(**shape):
    return [
        {"name": f"tool_{at}", "description": wire.prose(300, at), "defer_loading": True, **shape} for at in range(120)
    ]


@pytest.mark.parametrize(
    ("api", "tools"),
    [
        ("messages", deferred_tools(input_schema={"type": "object"})),
        ("responses", deferred_tools(type="function")),
        ("responses", [{"type": "namespace", "name": "crm", "tools": deferred_tools(type="function")}]),
    ],
)
def test_deferred_tools_do_not_count(start_proxy, api, tools):
    reply = start_proxy(budget=16_000).post(wire.PATHS[api], wire.request(api, [wire.user("hi")]) | {"tools": tools})
    assert reply.status_code == 200 and int(reply.headers["Prefold-Tokens-Sent"]) < 500


FOUND = {"tool_references": [{"type": "tool_reference", "tool_name": "tool_7"}]}


@pytest.mark.parametrize(
    "turns",
    [
        wire.tool_loading("tool_7"),
        [{"role": "assistant", "content": [{"type": "tool_search_tool_result", "content": FOUND}]}, wire.user("Go.")],
        [
            {
                "role": "system",
                "content": [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "tool_7"}}],
            }
        ],
    ],
    ids=["own search", "vendor's search", "addition"],
)
def test_a_deferred_tool_counts_once_it_is_loaded(turns):
    body = wire.request("messages", [wire.user(wire.prose(1500)), *turns])
    tools = deferred_tools()
    assert (
        330 < tokens_of("messages", body | {"tools": tools}) - tokens_of("messages", body | {"tools": tools[:7]}) < 500
    )


def test_loading_a_tool_moves_no_cut_and_the_budget_holds():
    shaping, turns, before = Shaping(8000), wire.agent_run(1), []
    for step in range(1, 80):
        turns += wire.tool_loading(f"tool_{step}") if step % 12 == 0 else wire.tool_round(step)
        folds = shaping.shaped.folds if before else 0
        sent = wire.without_marks(
            shaping.send("messages", wire.request("messages", turns) | {"tools": deferred_tools()})
        )
        assert shaping.shaped.folds > folds or sent["messages"][: len(before)] == before
        assert not shaping.shaped.overflows
        before = sent["messages"]
    assert shaping.shaped.folds > 2


BIG = wire.prose(3000)
UNKNOWN = [
    turn
    for at in range(9)
    for turn in (wire.assistant("Yes."), {"role": "user", "content": [{"type": "new", "value": BIG[:2000]}]})
]


@pytest.mark.parametrize(
    ("api", "turns", "fields", "cause"),
    [
        (Api.CHAT, wire.agent_run(30), {"system": BIG}, "the system text"),
        (Api.MESSAGES, wire.agent_run(30), {"tools": [BIG]}, "the tools"),
        (Api.GEMINI, [wire.user(BIG)], {}, "the opening messages"),
        (Api.RESPONSES, [*wire.agent_run(30), wire.assistant("Done."), wire.user(BIG)], {}, "the newest turn"),
        (Api.MESSAGES, [wire.user("Hi."), *UNKNOWN], {}, "earlier turns that have to stay"),
    ],
)
def test_our_overflow_has_the_words_that_clients_know_and_names_its_cause(start_proxy, api, turns, fields, cause):
    reply = start_proxy(budget=2000).post(wire.PATHS[api], wire.request(api, turns, **fields))
    message = reply.json()["error"]["message"]
    assert re.match(r"prompt is too long: \d+ tokens > 2000 maximum", message)
    assert "This model's maximum context length is 2000 tokens" in message
    assert f"folded away: {cause}" in message

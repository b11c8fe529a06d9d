import json

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping

RULES = "You answer questions about orders."
HELLO = [wire.user("hello")]


def system_and_tail(system, **defaults):
    head, last = Shaping(**defaults).history("chat", HELLO, system=system)
    return head["content"], last["content"].removeprefix("hello")


@pytest.mark.parametrize("api", Api)
def test_tools_come_out_alike_in_any_order(api):
    one, other = (
        Shaping().send(api, wire.request(api, HELLO, tools=names)) for names in (["ship", "audit"], ["audit", "ship"])
    )
    assert json.dumps(one) == json.dumps(other) == json.dumps(wire.request(api, HELLO, tools=["audit", "ship"]))


def test_key_order_is_normalised_but_never_that_of_properties():
    schema = (
        '{"required":["working"],"properties":{"working":{"maximum":1.50,"type":"number"},"answer":{}},"type":"object"}'
    )
    tools = f'[{{"function":{{"parameters":{schema},"name":"solve"}},"type":"function"}}]'
    shaping = Shaping()
    shaping.send("chat", f'{{"tools":{tools},"response_format":{schema},"messages":[]}}'.encode())
    tidy = (
        '{"type":"object","properties":{"working":{"type":"number","maximum":1.50},"answer":{}},"required":["working"]}'
    )
    assert shaping.outgoing.body.decode() == (
        f'{{"tools":[{{"type":"function","function":{{"name":"solve","parameters":{tidy}}}}}],'
        f'"response_format":{schema},"messages":[]}}'
    )


@pytest.mark.parametrize(
    "line",
    [
        "Current time: 2026-03-01T09:00:07",
        "The current time is 2024-05-15 15:00:00 EST.",
        "current_datetime=2026-03-01 09:00:07+01:00",
        "- **Today's date:** Friday, December 25th, 2026",
        "Today is Thu Dec 24 2026",
        "Current time (UTC): 9:05 PM",
        "Now: 2026-03-01 09:00 Europe/Berlin",
        "Time: 09:00:07",
        "Timestamp: 1798226949",
        "Request ID: 6f1c2a9e-8d44-4c1b-9a57-0e2f6b7d1c33",
        "nonce: a8f3k2",
        "当前时间：2026年3月1日 星期日 09:00",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_plainly_volatile_line_moves_to_the_tail(line, line_end):
    system, tail = system_and_tail(f"{line}{line_end}{RULES}")
    assert system == RULES
    assert line in tail


@pytest.mark.parametrize(
    "text",
    [
        "Effective date: 2026-01-01",
        "Deadline: 2026-03-01 09:00",
        "Date: 2026-03-01",
        "Customer ID: 88123",
        "Today is 2026-03-01, so never offer the winter discount.",
        "Request ID: always quote it",
        "```\nCurrent time: 2026-03-01 09:00\n```",
        "<example>\nCurrent time: 2026-03-01 09:00\n</example>",
        "For example:\n\nCurrent time: 2026-03-01 09:00",
        "## Examples\n\nA log:\n\nTimestamp: 1798226949",
        '<prefold-document id="log">\nTimestamp: 1798226949\n</prefold-document>',
        "Write &lt;prefold-volatile> to mark a block.",
    ],
)
def test_other_text_stays_where_it_is(text):
    assert system_and_tail(f"{RULES}\n{text}") == (f"{RULES}\n{text}", "")


def test_an_agents_bare_date_stays_since_it_changes_only_once_a_day():
    body = wire.request("chat", wire.agent_run(1), system=f"{RULES}\nToday's date: Fri Dec 25 2026", tools=["read"])
    assert Shaping().send("chat", body) == body


def test_a_tail_does_not_end_the_turn_of_a_model_that_reasons_across_tool_calls():
    responses, gemini = (
        Shaping().history(api, wire.agent_run(1), system="Now: 09:00") for api in ("responses", "gemini")
    )
    assert responses[-1]["role"] == "developer"
    assert [list(part) for part in gemini[-1]["parts"]] == [["functionResponse"]]


def test_marked_and_named_text_moves_whole():
    order = {"volatile_lines": ["^Queue depth"], "volatile_blocks": [{"start": "<context>", "end": "</context>"}]}
    text = f"<prefold-volatile>one\ntwo</prefold-volatile>{RULES}<context>three</context>\n"
    text += "Queue depth 4\n<prefold-volatile>five"
    system, tail = system_and_tail(text, order=order)
    assert system.strip() == RULES
    assert "one\ntwo\n<context>three</context>\nQueue depth 4\nfive" in tail


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("turns", [HELLO, wire.agent_run(2, signature="s")], ids=["after a user", "after a tool"])
@pytest.mark.parametrize("rest", [f"\n{RULES}", ""], ids=["among other text", "alone"])
def test_only_the_end_of_the_prompt_follows_the_clock(api, turns, rest):
    early, late = (
        Shaping().send(api, wire.request(api, turns, system=f"Current time: 09:00:0{second}{rest}"))
        for second in (1, 2)
    )
    assert "09:00:01" in json.dumps(early[wire.HISTORY[api]].pop())
    assert "09:00:02" in json.dumps(late[wire.HISTORY[api]][-1])
    if api is not Api.CHAT or turns is HELLO:
        wire.check_structure(api, late)
    late[wire.HISTORY[api]].pop()
    assert early == late
    assert '""' not in json.dumps(early).replace('"thinking": ""', "")


def test_retrieved_context_of_changing_size_does_not_move_the_cuts():
    shaping, cuts = Shaping(4000), set()
    for words in (0, 20, 300, 90, 1000):
        shaping.history("chat", wire.agent_run(60), system=f"{RULES}<prefold-volatile>{wire.prose(words)}")
        assert shaping.shaped.layout.total <= 4000
        cuts.add(shaping.shaped.cut)
    assert len(cuts) == 1


@pytest.mark.parametrize(("api", "model"), [("responses", "gpt-6.1-sol"), ("messages", "claude-opus-5-6")])
def test_where_reasoning_is_bound_a_volatile_line_is_reported_and_left(api, model):
    shaping = Shaping()
    body = wire.request(api, HELLO, system=f"Request ID: 77f1\n{RULES}", model=model)
    assert shaping.send(api, body) == body
    assert shaping.shaped.warnings == ("volatile_head",)
    shaping.send(api, body | {"reasoning": {"effort": "none"}, "thinking": {"type": "disabled"}})
    assert shaping.shaped.actions == ("move_volatile",)


def test_no_tail_goes_into_history_that_the_vendor_keeps():
    body = wire.request("responses", HELLO, instructions=f"Now: 09:00\n{RULES}", previous_response_id="resp_1")
    assert Shaping().send("responses", body) == body


def test_a_request_for_compaction_stays_last():
    items = [{"type": "compaction", "encrypted_content": "x"}, {"type": "compaction_trigger"}]
    first, tail, last = Shaping().history("responses", items, instructions=f"Now: 09:00\n{RULES}")
    assert [first, last] == items
    assert "09:00" in tail["content"]

import json

import pytest

from tests.support import wire
from tests.support.shaping import Shaping

SYSTEM = wire.prose(1200)
MARK, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


def marks(value):
    """Each marked block, in the order that the provider reads them."""
    if isinstance(value, dict):
        if "cache_control" in value or "prompt_cache_breakpoint" in value:
            yield value
        for key in ("tools", "system", "messages", "input", "content", "output"):
            yield from marks(value.get(key))
    for element in value if isinstance(value, list) else ():
        yield from marks(element)


def test_claude_gets_marks_on_the_head_the_ledger_and_the_growing_history():
    shaping = Shaping(9000)
    sent = shaping.send("messages", wire.request("messages", wire.agent_run(60), system=SYSTEM))
    head, ledger, previous, newest = marks(sent)
    assert (head["text"], ledger["text"]) == (SYSTEM, shaping.shaped.ledger.text)
    assert (previous["tool_use_id"], newest["tool_use_id"]) == ("call_58_0", "call_59_0")


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_newer_gpt_models_get_marks_beside_their_implicit_one(api):
    shaping, body = Shaping(5000), wire.request(api, wire.agent_run(60), system=SYSTEM, model="gpt-5.6")
    texts = [block["text"] for block in marks(shaping.send(api, body))]
    assert texts == [SYSTEM, "Fix the failing build.", shaping.shaped.ledger.text]
    explicit = list(marks(shaping.send(api, body | {"prompt_cache_options": {"mode": "explicit"}})))
    assert len(explicit) == 4
    assert explicit[-1]["text"] == wire.prose(120, "call_59_0")


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("chat", {"system": SYSTEM}),
        ("gemini", {"system": SYSTEM}),
        ("messages", {}),
        ("messages", {"system": SYSTEM, "model": "claude-haiku-4-5"}),
    ],
)
def test_no_mark_where_it_is_not_needed_or_the_prefix_is_too_short(api, fields):
    shaping = Shaping()
    shaping.history(api, wire.agent_run(2), **fields)
    assert not shaping.shaped.changed


def test_four_marks_of_the_clients_leave_none_to_add():
    body = wire.request("messages", wire.agent_run(6), system=SYSTEM, tools=["read"])
    for block in (body["tools"][0], *(body["messages"][at]["content"][0] for at in (2, 4, 6))):
        block["cache_control"] = MARK
    assert Shaping().send("messages", body) == body


@pytest.mark.parametrize("top_level", [False, True])
def test_no_short_mark_goes_before_a_long_one(top_level):
    body = wire.request("messages", wire.agent_run(60), system=SYSTEM)
    (body if top_level else body["messages"][-1]["content"][0])["cache_control"] = HOUR
    found = [block["cache_control"] for block in marks(Shaping(5000).send("messages", body))]
    assert found == [HOUR] * 4


def test_tools_are_marked_when_there_is_no_system_text():
    body = wire.request("messages", [wire.user("hi")], tools=[f"tool_{number:03}" for number in range(60)])
    body["tools"].append({"name": "a_deferred", "defer_loading": True})
    assert next(marks(Shaping().send("messages", body)))["name"] == "tool_059"


@pytest.mark.parametrize(
    ("api", "model"), [("messages", "claude-sonnet-4-6"), ("chat", "gpt-5.6"), ("responses", "gpt-5.6")]
)
@pytest.mark.parametrize("turns", [[wire.user("hi")], wire.agent_run(2)], ids=["user", "tool"])
def test_the_volatile_tail_follows_the_last_mark(api, model, turns):
    sent = Shaping().send(api, wire.request(api, turns, system=f"Current time: 09:00:07\n{SYSTEM}", model=model))
    *_, last = marks(sent)
    assert last.get("text", last.get("content")) in ("hi", wire.prose(120, "call_1_0"))
    history = json.dumps(sent[wire.HISTORY[api]])
    assert history.index("09:00:07") > max(history.rfind("cache_control"), history.rfind("prompt_cache_breakpoint"))


def test_a_client_that_moves_its_marks_keeps_the_same_fold():
    shaping, run, ledgers = Shaping(5000), wire.agent_run(62), set()
    for length in (121, 123):
        body = wire.request("messages", run[:length])
        body["messages"][-1]["content"][0]["cache_control"] = MARK
        plain = wire.without_marks(Shaping(5000).history("messages", run[:length]))
        assert wire.without_marks(shaping.send("messages", body)["messages"]) == plain
        ledgers.add(shaping.shaped.ledger.text)
    assert len(ledgers) == 1

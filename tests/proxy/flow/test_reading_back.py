"""Reading back through the whole proxy: with real SDKs, in the accounts, and past a guard."""

import json

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import turns, wire
from tests.support.accounts import ask, metric
from tests.support.documents import SECRET, marked, revoking
from tests.support.ledgers import looked_up
from tests.support.reading_back import by_tool, quotations, results_in

RECEIPT = "\n".join(f"  line {number}: {wire.prose(6, number)}" for number in range(12))
HISTORY = [*looked_up(RECEIPT), *wire.agent_run(30)[1:]]
ASK = {"text": "", "calls": [("read_1", "prefold_read", json.dumps({"what": "m3"}))]}


def spelled_for(api, transcript):
    return wire.request(api, transcript)[wire.HISTORY[api]]


@pytest.mark.parametrize("api", Api)
def test_an_sdks_tool_loop_reads_a_folded_turn(start_proxy, upstream, api):
    proxy, history = start_proxy(budget=3000), spelled_for(api, HISTORY)
    upstream.reply = ASK

    turn = turns.ask(api, proxy.url, stream=True, history=history)
    assert RECEIPT not in results_in(api, upstream.last.body)
    upstream.reply = {}
    nothing = wire.results(*((id, name, "") for id, name, _ in turn.calls))
    turns.ask(api, proxy.url, stream=True, history=[*history, *turn.items, *spelled_for(api, [nothing])])

    assert quotations(results_in(api, upstream.last.body)[-1]) == [("m3", "tool lookup", RECEIPT)]
    assert len(upstream.requests) == 2


def test_each_read_is_counted_once(start_proxy):
    proxy, history = start_proxy(budget=3000), [wire.user("Go."), *HISTORY]
    steps = [[], by_tool("m3"), wire.tool_round(30, words=5), by_tool("orbit", id="read_2")]
    records = [ask(proxy, history := history + step) for step in steps]

    assert [record["prompt"]["reads"] for record in records] == [0, 1, 0, 1]
    assert ["read_back" in record["actions"] for record in records] == [False, True, True, True]
    assert metric(proxy, "reads_total") == 2


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("what", ["m3", "earns"])
def test_a_revocation_empties_an_answer_that_was_given_before_it(proxy, upstream, api, what):
    history = [wire.user("Go."), *looked_up(marked()), wire.assistant("Seen."), wire.user("Again."), *by_tool(what)]
    body = wire.request(api, [*history, wire.assistant("Done."), wire.user("Thanks.")])
    proxy.post(wire.PATHS[api], body)
    assert SECRET in results_in(api, upstream.last.body)[-1]

    assert revoking(proxy).post(wire.PATHS[api], body).is_success
    assert SECRET not in upstream.last.text


def test_a_guard_still_sees_the_call(start_proxy, upstream):
    proxy = start_proxy(defaults={"guards": [{"tool": "prefold_read", "arguments": False}]})
    upstream.reply = ASK

    turn = turns.ask(Api.CHAT, proxy.url, stream=False)

    assert not turn.calls
    assert "prefold_read was blocked" in turn.text

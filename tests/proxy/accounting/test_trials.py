"""The two sides of a rule with a share, as the dashboard's summary gives them."""

import time

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from prefold.accounting.totals.repeats import Repeats
from prefold_policies.memo import Memo
from prefold_policies.policy.settings import Mode
from prefold_policies.policy.share import is_in_share
from tests.support.accounts import CachingProvider, ask, growing
from tests.support.shaping import Shaping
from tests.support.wire import agent_run, assistant, request, results, tool_round, user

RULE = "small.budget"
POLICY = {"rules": [{"name": RULE, "match": {"share": 0.5}, "set": {"budget": {"max_input_tokens": 2000}}}]}
IDS = {
    side: [f"c{n}" for n in range(20) if is_in_share(RULE, 0.5, f"c{n}") == (side == "in")] for side in ("in", "out")
}


def sides(*proxies):
    for proxy in proxies:
        proxy.flush()
    [trial] = proxies[0].admin("GET", "/prefold/summary").json()["trials"]
    assert (trial["rule"], trial["share"]) == (RULE, 0.5)
    return trial


def reading(number, path):
    return [assistant(calls=[(f"again_{number}", "read", {"path": path})]), results((f"again_{number}", "read", "x"))]


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
def test_both_sides_are_counted_alike_over_two_workers(start_proxy, upstream, api):
    workers, upstream.reply = [start_proxy(POLICY), start_proxy(POLICY)], CachingProvider()
    turns = [*agent_run(8, words=300), *reading(1, "src/file_0.py"), *reading(2, "src/file_0.py")]
    costs = {"in": 0, "out": 0}
    for side, name in ("in", IDS["in"][0]), ("out", IDS["out"][0]), ("out", IDS["out"][1]):
        for turn, history in enumerate(growing(turns)):
            cost = ask(workers[turn % 2], history, api, {"X-Session-Id": name})["cost"]
            costs[side] += cost["usd"] if cost else 0
    trial = sides(*workers)
    for side, count in ("in", 1), ("out", 2):
        figures = [trial[side][name] for name in ("conversations", "requests", "tool_calls", "repeated_calls")]
        assert figures == [count, 11 * count, 10 * count, count], "only the first repeat is distant"
        assert trial[side].get("cost_usd", 0) == pytest.approx(costs[side])
    assert trial["in"]["folds"] >= 1
    assert "folds" not in trial["out"]


def test_conversations_that_open_alike_each_count_and_failures_show(start_proxy, upstream):
    proxy = start_proxy(POLICY)
    for number in range(3):
        for history in growing([user("Hello."), *tool_round(number)]):
            side = "in" if ask(proxy, history)["rules"] else "out"

    async def overloaded(*_):
        return web.json_response({}, status=529)

    upstream.handler = overloaded
    ask(proxy, [user("Hello.")])
    figures = sides(proxy)[side]
    assert (figures["conversations"], figures["requests"], figures["failed_requests"]) == (3, 7, 1)
    assert len(proxy.admin("GET", f"/prefold/requests?side={side}.{RULE}").json()["requests"]) == 7


def test_a_conversation_counts_whole_in_the_period_when_it_began(start_proxy, monkeypatch):
    def requests(**period):
        return [
            trial["in"]["requests"] for trial in proxy.admin("GET", "/prefold/summary", params=period).json()["trials"]
        ]

    proxy, clock, histories = start_proxy(POLICY), time.time, growing(agent_run(2))
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: clock() - 3 * 86_400)
        day = time.strftime("%F", time.gmtime(ask(proxy, histories[0], headers={"X-Session-Id": IDS["in"][0]})["time"]))
    for history in histories[1:]:
        ask(proxy, history, headers={"X-Session-Id": IDS["in"][0]})
    assert (requests(span="24h"), requests(span="7d"), requests(**{"from": day, "to": day})) == ([], [3], [3])


def test_a_trial_that_is_only_observed_has_no_verdict(start_proxy):
    proxy = start_proxy(POLICY, mode=Mode.OBSERVE)
    for name in IDS["in"][0], IDS["out"][0]:
        ask(proxy, agent_run(8, words=300), headers={"X-Session-Id": name})
    assert (sides(proxy)["cost"], sides(proxy)["measures"]) == (None, {})


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=8), st.data())
def test_a_repeat_is_found_whichever_turns_this_worker_saw(paths, data):
    turns, shaping, repeats = [user("Go.")], Shaping(), Repeats(Memo(2**20))
    for number, path in enumerate(paths):
        turns += reading(number, path)
        if number == len(paths) - 1 or data.draw(st.booleans()):
            shaping.send("chat", request("chat", turns))
            history = shaping.conversation.history
            last = "".join(paths[:number]).rfind(path)
            expected = history.tokens(1 + 2 * last, 1 + 2 * number) if last >= 0 else 0
            assert repeats.distances("one", history, len(turns) - 2) == [expected]

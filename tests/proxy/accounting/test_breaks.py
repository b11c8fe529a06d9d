import time
from types import SimpleNamespace

import pytest

from prefold.apis.replies.usage import Usage
from prefold.flow import gateway
from prefold_policies.prompt.conversation import Api
from tests.support.accounts import CachingProvider, ask, growing, metric, record_of
from tests.support.background import wait_for
from tests.support.redis import RedisServer
from tests.support.wire import PATHS, agent_run, assistant, prose, request, user

SYSTEM = "You help with orders.\nBe brief.\nBe kind."


def chat(turns, topic="orders"):
    return [(assistant if at % 2 else user)(f"Turn {at} on {topic}.") for at in range(turns)]


def break_in(record):
    found = record["prefix_break"]
    return found and (found["cause"], found["at"])


@pytest.mark.parametrize("api", Api)
def test_a_growing_conversation_never_breaks(proxy, api):
    for turns in growing(agent_run(4, parallel=2)):
        assert break_in(ask(proxy, turns, api, system=SYSTEM, tools=["read"])) is None
        assert break_in(ask(proxy, turns, api, system=SYSTEM, tools=["read"])) is None, "nor does a retry"
    assert metric(proxy, "prefix_breaks_total") == 0


def test_each_change_is_named_with_its_place(proxy):
    edited = [*chat(2), user("Something else."), *chat(7)[3:]]
    cases = [
        ({"system": SYSTEM.replace("brief", "thorough")}, "system_changed", "line 2 of the system text"),
        ({"tools": ["read", "write"]}, "tools_changed", "the tool list"),
        ({"model": "gpt-5.4-mini"}, "model_changed", "the model"),
        ({"turns": edited}, "history_edited", "turn m3"),
        ({"turns": edited[:5]}, "history_edited", "turn m3"),
        ({"turns": [user("Another opening."), *chat(5)[1:]]}, "history_edited", "turn m1"),
        ({"turns": chat(7)[2:]}, "history_edited", "turn m1"),
        ({"turns": [*chat(4), user("Without its context."), *chat(7)[5:]]}, "history_edited", "turn m5"),
        ({"tools": ["search", "read"]}, None, None),  # sorted
    ]
    for number, (change, cause, at) in enumerate(cases):
        usual = {"system": SYSTEM, "tools": ["read", "search"], "headers": {"Prefold-Principal": f"user-{number}"}}
        before = ask(proxy, chat(5), **usual)
        after = ask(proxy, **{"turns": chat(7), **usual, **change})
        assert break_in(after) == (cause and (cause, at)), change
        assert not cause or after["prefix_break"]["previous_request"] == before["id"]
    assert metric(proxy, "prefix_breaks_total", cause="tools_changed") == 1


def test_conversations_that_only_look_alike_are_no_break(proxy):
    for turns in growing([user("hi"), assistant("Hello."), user("yes"), assistant("Done."), user("yes")]):
        for system in "Sell shoes.", "Sell hats.":
            assert break_in(ask(proxy, turns, system=system)) is None
    for question in "One?", "Two?":
        assert break_in(ask(proxy, [*chat(4, "examples"), user(question)], system=SYSTEM)) is None
    assert break_in(ask(proxy, [*chat(2, "other things"), user("yes"), assistant("Good."), user("Bye.")])) is None


def test_another_callers_request_is_no_predecessor(proxy):
    ask(proxy, chat(3), system="One.")
    for headers in {"Authorization": "Bearer sk-other"}, {"Prefold-Principal": "someone"}:
        assert break_in(ask(proxy, chat(5), system="Two.", headers=headers)) is None


def test_a_clock_breaks_the_prefix_only_where_it_cannot_be_moved(proxy):
    for api, model in ("chat", "gpt-5.4"), ("responses", "gpt-6.1-sol"):
        for minute, turns in enumerate(growing(chat(3, api))):
            record = ask(proxy, turns, api, model=model, system=f"{SYSTEM}\nCurrent time: 2026-03-01T09:0{minute}:00")
        assert break_in(record) == (None if api == "chat" else ("system_changed", "line 4 of the system text"))
    assert "clock" in record["prefix_break"]["advice"]


def test_a_fold_is_a_break_exactly_when_the_forwarded_prompt_stops_extending(start_proxy, upstream):
    proxy, sent, causes = start_proxy(budget=2000, defaults={"recall": {"enabled": False}}), [], []
    for turns in growing(agent_run(24)):
        record = ask(proxy, turns)
        extends = upstream.last.json["messages"][: len(sent)] == sent
        assert break_in(record) == (None if extends else ("fold", "the ledger"))
        sent = upstream.last.json["messages"]
        causes += [] if extends else ["fold"]
    assert metric(proxy, "folds_total") == metric(proxy, "prefix_breaks_total") == len(causes) >= 2


@pytest.mark.parametrize("workers", [1, 2])
def test_a_reminder_that_is_sent_only_once_is_an_edit_and_hides_no_fold(start_proxy, workers):
    proxies = [start_proxy(budget=2000, workers=workers) for _ in range(workers)]
    folds = 0
    for step, turns in enumerate(growing(agent_run(24))):
        record = ask(proxies[step % workers], [*turns, user(f"This is step {step}.")])
        expected = (
            ("fold", "the ledger") if record["prompt"]["folds"] > folds else ("history_edited", f"turn m{step * 2}")
        )
        assert break_in(record) == (expected if step else None)
        folds = record["prompt"]["folds"]
    assert folds >= 2


def test_a_new_policy_or_budget_is_told_from_the_clients_doing(start_proxy, policy_path):
    path = policy_path({"defaults": {"instructions": "Be exact."}})
    proxy, run = start_proxy(policy=path), agent_run(22)
    ask(proxy, run[:-4], system=SYSTEM)
    path.write_text("version: 1\ndefaults: {instructions: Be formal.}\n")
    proxy.services.policy_file.reload()
    assert break_in(ask(proxy, run[:-2], system=SYSTEM))[0] == "policy_changed"
    ask(proxy, run[:-2], system=SYSTEM, headers={"Prefold-Budget": "2000"})
    assert break_in(ask(proxy, run, system=SYSTEM)) == ("policy_changed", "the ledger")


def test_a_withheld_document_breaks_the_prefix_once(proxy):
    turns = [*chat(2), user('<prefold-document id="faq">Old text.</prefold-document> Well?'), *chat(7)[3:]]
    ask(proxy, turns[:3])
    proxy.admin("DELETE", "/prefold/documents/faq").raise_for_status()
    assert break_in(ask(proxy, turns[:5])) == ("document_withheld", "turn m3")
    assert break_in(ask(proxy, turns)) is None
    assert metric(proxy, "invalidations_total", kind="revocation") == 1


def test_expiry_needs_the_providers_word(proxy, upstream, monkeypatch):
    clock = SimpleNamespace(**vars(time))
    monkeypatch.setattr(gateway, "time", clock)
    upstream.reply = provider = CachingProvider()
    first, second, third, fourth = growing(chat(7))
    ask(proxy, first, system=prose(2000))
    clock.time = lambda: time.time() + 3000
    assert break_in(ask(proxy, second, system=prose(2000))) is None, "late, but the provider still had it"

    provider.prompts.clear()
    lost = ask(proxy, third, system=prose(2000))["prefix_break"]
    assert lost["cause"] == "expired"
    assert lost["tokens"] == pytest.approx(provider.usages[-2].input, rel=0.02)
    assert lost["cost_usd"] == pytest.approx(lost["tokens"] * (2.5 - 0.25) / 1e6)

    upstream.reply = {"usage": Usage(2500)}
    assert break_in(ask(proxy, fourth, system=prose(2000))) is None, "this server may never report a read"


def test_observe_mode_reports_the_breaks_of_what_it_really_sent(start_proxy):
    proxy = start_proxy(defaults={"mode": "observe"}, budget=1500)
    assert not any(break_in(ask(proxy, turns, tools=["a", "b"])) for turns in growing(agent_run(12)))
    assert break_in(ask(proxy, agent_run(13), tools=["b", "a"]))[0] == "tools_changed"
    assert metric(proxy, "folds_total") == 0


def test_replicas_see_each_others_requests(start_proxy, tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        one, other = start_proxy(redis=server.url), start_proxy(redis=server.url)
        ask(one, chat(3), system=SYSTEM)
        assert break_in(ask(other, chat(5), system="Changed."))[0] == "system_changed"
        edited = [*chat(2), user("Something else."), *chat(7)[3:]]
        assert break_in(ask(one, edited, system="Changed.")) == ("history_edited", "turn m3")
        assert other.admin("GET", "/prefold/summary").json()["totals"]["requests"] == 3


def test_a_turn_waits_a_moment_for_a_slower_workers_fingerprint(start_proxy, monkeypatch):
    monkeypatch.setattr("prefold.accounting.accountant.TICK_SECONDS", 60)
    slow, quick = start_proxy(workers=2), start_proxy(workers=2)
    slow.post(PATHS["chat"], request("chat", chat(3), system=SYSTEM))
    response = quick.post(PATHS["chat"], request("chat", chat(5), system="Changed."))
    accountant = quick.services.accountant
    wait_for(lambda: accountant._queue)
    quick.background.run(accountant._count_and_save(may_defer=True))
    slow.flush()
    assert break_in(record_of(quick, response))[0] == "system_changed"

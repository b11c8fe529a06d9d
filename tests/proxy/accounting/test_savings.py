"""The estimate is checked against the same requests, sent direct to the same simulated provider."""

import pytest
from msgspec.structs import replace

from prefold.accounting.costs.prices import tariff_of
from prefold.apis.replies.usage import Usage
from tests.support.accounts import CachingProvider, ask, growing, metric
from tests.support.notes import REMINDER, note_round
from tests.support.wire import MODELS, PATHS, agent_run, assistant, prose, request, tool_round, user

SYSTEM = prose(1500, "system")
MARKS = {"cache_control": {"type": "ephemeral"}}
CLOCK = "Current time: 2026-03-01T09:{:02}:00"

CLIENTS = {
    "chat": ("chat", lambda turn: {}),
    "responses": ("responses", lambda turn: {}),
    "messages with marks": ("messages", lambda turn: MARKS),
    "messages without marks": ("messages", lambda turn: {}),
    "a clock on top": ("chat", lambda turn: {"system": f"{CLOCK.format(turn)}\n{SYSTEM}"}),
    "a clock below": ("chat", lambda turn: {"system": f"{SYSTEM}\n{CLOCK.format(turn)}"}),
    "shuffled tools": ("chat", lambda turn: {"tools": ["a", "b"] if turn % 2 else ["b", "a"]}),
}


def bodies_of(client):
    api, fields = CLIENTS[client]
    histories = enumerate(growing(agent_run(14, words=400)))
    return api, [request(api, turns, **{"system": SYSTEM, **fields(turn)}) for turn, turns in histories]


def cost_of(api, usages):
    return sum(map(tariff_of(MODELS[api], 0).cost, usages))


def play(proxy, upstream, api, bodies):
    upstream.reply = provider = CachingProvider(remembers=1)
    for body in bodies:
        proxy.post(PATHS[api], body).raise_for_status()
    return cost_of(api, provider.usages)


@pytest.mark.parametrize("client", CLIENTS)
def test_the_baseline_is_what_this_client_pays_direct(start_proxy, upstream, client):
    proxy, (api, bodies) = start_proxy(budget=6000), bodies_of(client)
    billed = play(proxy, upstream, api, bodies)
    direct = cost_of(api, map(CachingProvider(remembers=1).bill, bodies))
    assert metric(proxy, "cost_usd_total") == pytest.approx(billed)
    assert metric(proxy, "direct_cost_usd_total") == pytest.approx(direct, rel=0.1)
    assert metric(proxy, "folds_total") >= 1


def test_the_baseline_pays_for_no_note_and_for_no_round_that_wrote_one(start_proxy, upstream):
    def reply(received):
        """A note is a long reply, so that leaving it in the baseline would show."""
        is_reminded = REMINDER in str(received.json["messages"][-1])
        return {"usage": replace(provider.bill(received.json), output=2000 if is_reminded else 5)}

    proxy, provider, upstream.reply = start_proxy(budget=8000), CachingProvider(remembers=1), reply
    fields, direct = {"system": SYSTEM, "tools": ["read", "prefold_note"]}, CachingProvider(remembers=1)
    work, history, notes = [user("Go.")], [user("Go.")], 0
    for number in range(30):
        direct.bill(request("chat", work, **fields))
        if ask(proxy, history, **fields)["prompt"]["reminder"]:
            history, notes = history + note_round(prose(150, number), id=f"note_{number}"), notes + 1
            assert ask(proxy, history, **fields)["prompt"]["notes"] == 1
        work, history = work + tool_round(number, 300), history + tool_round(number, 300)
    assert metric(proxy, "reminders_total") == metric(proxy, "notes_total") == notes > 1
    assert metric(proxy, "direct_cost_usd_total") == pytest.approx(cost_of("chat", direct.usages), rel=0.1)


def test_the_tidy_baseline_has_the_marks_that_the_client_left_out(start_proxy, upstream):
    proxy = start_proxy(budget=6000)
    play(proxy, upstream, *bodies_of("messages without marks"))
    tidy = cost_of("messages", map(CachingProvider().bill, bodies_of("messages with marks")[1]))
    assert metric(proxy, "tidy_input_cost_usd_total") == pytest.approx(tidy, rel=0.1)


@pytest.mark.parametrize("client", ["chat", "messages without marks", "a clock on top"])
def test_observe_mode_predicts_enforcement_and_claims_no_savings(start_proxy, upstream, client):
    # Observe mode does not learn that a provider counts more than we do, so it would fold later than enforcing does.
    policy = {"models": {MODELS["chat"]: {"token_factor": 1.2}}}
    observer = start_proxy(policy | {"defaults": {"mode": "observe"}}, budget=6000)
    billed = play(observer, upstream, *bodies_of(client))
    enforced = play(start_proxy(policy, budget=6000), upstream, *bodies_of(client))
    for name in "cost_usd_total", "direct_cost_usd_total", "observed_cost_usd_total":
        assert metric(observer, name) == pytest.approx(billed)
    assert metric(observer, "observed_enforced_cost_usd_total") == pytest.approx(enforced, rel=0.1)


def test_a_discount_that_the_client_would_get_anyway_is_no_saving(proxy, upstream):
    upstream.reply = CachingProvider()
    for turns in [*growing(agent_run(3)), [user("A new conversation.")]]:
        record = ask(proxy, turns, system=SYSTEM, tools=["b", "a"])
        assert record["actions"]
        assert record["cost"]["direct_usd"] == pytest.approx(record["cost"]["usd"])
    assert record["usage"]["cache_read"]


def test_a_server_that_caches_short_prompts_gives_the_client_that_discount_too(proxy, upstream):
    upstream.reply = {"usage": Usage(1000, 950)}
    record = ask(proxy, [user("Hello.")], tools=["b", "a"])
    assert record["actions"]
    assert record["direct_usage"] == record["usage"]


def test_the_write_after_a_fold_shows_as_a_loss(start_proxy, upstream):
    proxy, upstream.reply = start_proxy(budget=6000), CachingProvider()
    records = [ask(proxy, turns, "messages", **MARKS) for turns in growing(agent_run(16, words=400))]
    fold = next(record for record in records if record["prefix_break"])
    assert fold["usage"]["input"] < fold["direct_usage"]["input"]
    assert fold["cost"]["usd"] > fold["cost"]["direct_usd"]
    assert fold["prefix_break"]["cost_usd"] > 0


def test_the_baseline_never_passes_the_window(start_proxy, upstream):
    proxy = start_proxy(policy={"models": {"gpt-5.4": {"window": 4000}}})
    upstream.reply = CachingProvider()
    record = ask(proxy, agent_run(100))
    assert record["tokens_received"] > 12_000
    assert record["direct_usage"]["input"] == 4000


def test_history_that_the_vendor_holds_does_not_inflate_the_baseline(start_proxy, upstream):
    proxy, upstream.reply = start_proxy(defaults={"instructions": prose(40)}), {"usage": Usage(90_000, 89_000)}
    record = ask(proxy, [user("Go on.")], "responses", previous_response_id="resp_1")
    assert record["direct_usage"]["input"] == pytest.approx(90_000, abs=200)
    assert record["cost"]["direct_usd"] == pytest.approx(record["cost"]["usd"], rel=0.02)
    assert metric(proxy, "drift_reported_tokens_total") == 0


@pytest.mark.parametrize(("by", "direct"), [("prefold", 96_000), ("vendor", 6000)])
def test_a_vendors_compaction_counts_against_us_only_if_we_asked_for_it(start_proxy, upstream, by, direct):
    proxy = start_proxy(budget=60_000, defaults={"fold": {"by": by}})
    upstream.reply = {"usage": Usage(96_000, compaction_input=90_000)}
    wish = {"context_management": {"edits": [{"type": "compact_20260112"}]}} if by == "prefold" else {}
    record = ask(proxy, agent_run(2), "messages", system=SYSTEM, **wish)
    assert record["actions"]
    assert record["direct_usage"]["input"] == direct


def test_a_cached_reply_costs_nothing_and_saves_a_cached_prompt(start_proxy, upstream):
    proxy = start_proxy(defaults={"response_cache": {"enabled": True}})
    upstream.reply = {"usage": Usage(2000, output=100)}
    _, hit = (ask(proxy, [user("Hello."), assistant("Yes?"), user("Again.")]) for _ in range(2))
    assert (hit["cost"]["usd"], hit["cost"]["direct_usd"]) == (0, pytest.approx((2000 * 0.25 + 100 * 15) / 1e6))
    assert metric(proxy, "input_tokens_total") == 2000
    assert metric(proxy, "response_cache_total", result="hit") == 1


def test_an_unknown_price_is_unknown_and_a_deployment_has_its_models(start_proxy):
    proxy = start_proxy(policy={"models": {"prod": {"like": "gpt-5.4"}}})
    assert ask(proxy, [user("Hello.")], model="our-own")["cost"] is None
    assert (metric(proxy, "unpriced_requests_total"), metric(proxy, "cost_usd_total")) == (1, 0)
    assert ask(proxy, [user("Hello.")], model="prod")["cost"]["usd"] == pytest.approx((100 * 2.5 + 5 * 15) / 1e6)


def test_extraction_counts_against_savings_and_against_its_side_of_a_trial(start_proxy):
    proxy = start_proxy({"rules": [{"name": "all", "match": {"share": 1}, "set": {"recall": {"enabled": False}}}]})
    accountant, seen = proxy.services.accountant, []
    accountant.observers.append(seen.append)
    paid = ask(proxy, [user("Hello.")])["cost"]["usd"]

    async def extract():
        accountant.add_extraction(seen[0].exchange.call, "gpt-5.4-mini", "", Usage(1_000_000, output=1_000_000))

    proxy.background.run(extract())
    assert metric(proxy, "direct_cost_usd_total") - metric(proxy, "cost_usd_total") == pytest.approx(-5.25)
    summary = proxy.admin("GET", "/prefold/summary").json()
    assert summary["totals"]["extraction_tokens"] == 2_000_000
    assert summary["trials"][0]["in"]["cost_usd"] == pytest.approx(paid + 5.25)

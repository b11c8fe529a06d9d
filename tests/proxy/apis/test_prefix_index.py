"""A history that an earlier request has brought is not read again, and nothing else is taken for it."""

import json
import random

import pytest

from prefold.apis.parsing.items import ItemReader
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.accounts import metric
from tests.support.shaping import Shaping


@pytest.fixture
def looked_at(monkeypatch):
    """The bytes of each item that is read, from a memo or not."""
    seen, item = [], ItemReader.item
    monkeypatch.setattr(
        ItemReader, "item", lambda self, raw, *more, **named: seen.append(raw) or item(self, raw, *more, **named)
    )
    return seen


def run(name, rounds):
    return [wire.user(f"Task {name}."), *wire.agent_run(rounds)[1:]]


@pytest.mark.parametrize("budget", [12_000, None])
@pytest.mark.parametrize("api", Api)
def test_a_warm_request_looks_at_few_items_however_long_its_history(api, budget, looked_at):
    shaping = Shaping(budget)
    shaping.history(api, run("a", 300))
    folds = shaping.shaped.folds
    looked_at.clear()
    shaping.history(api, run("a", 301))
    assert shaping.shaped.folds == folds
    assert 0 < len(looked_at) < 40


def test_conversations_that_differ_in_one_early_byte_are_all_known_and_never_confused(looked_at):
    warm = Shaping()
    for rounds in (100, 101, 110):
        for name in "abcdef":
            looked_at.clear()
            warm.history("chat", run(name, rounds))
            assert rounds == 100 or len(looked_at) < 40
            cold = Shaping()
            cold.history("chat", run(name, rounds))
            assert warm.conversation.history == cold.conversation.history


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("api", Api)
def test_edits_retries_and_a_memo_too_small_change_no_byte(api, seed):
    chooser = random.Random(f"{api}{seed}")
    warm, turns = Shaping(4000, memo_bytes=chooser.choice([1 << 17, 1 << 19, 1 << 27])), run("a", 20)
    spelling = chooser.choice([{}, {"indent": 1}, {"separators": (",", ":")}])
    for number in range(100, 125):
        if chooser.random() < 0.2:
            del turns[len(turns) - 2 * chooser.randint(1, 8) :]
        elif chooser.random() < 0.1:
            turns[0] = wire.user(f"Task {chooser.choice('abc')}.")
        turns += wire.tool_round(number, chooser.choice([5, 100, 900]))
        fields = {"stream": True, "stream_options": {}} if api is Api.CHAT else {}
        body = json.dumps(wire.request(api, turns, system="Be brief.", **fields), **spelling).encode()
        cold = Shaping(4000)
        assert (warm.send(api, body), warm.outgoing) == (cold.send(api, body), cold.outgoing)


def test_a_known_history_inside_another_field_is_not_taken_for_the_requests_own():
    shaping, known = Shaping(), wire.request("chat", run("a", 50))
    shaping.send("chat", known)
    shaping.send("chat", {"metadata": known, **wire.request("chat", [wire.user("Hello")])})
    assert [item.text for item in shaping.conversation.history.items] == ["Hello"]


def test_the_metrics_show_when_conversations_do_not_fit(start_proxy):
    def lookups(proxy, result):
        return metric(proxy, "memo_lookups_total", memo="conversations", result=result)

    turns = [turn for at in range(400) for turn in (wire.user(f"{at}?"), wire.assistant(f"{at}."))]
    roomy, tight = start_proxy(), start_proxy(memo_mib=1)
    for proxy, conversations in (roomy, 4), (tight, 50):
        for _ in range(2):
            for name in range(conversations):
                proxy.post(wire.PATHS["chat"], wire.request("chat", [wire.user(f"I am {name}."), *turns[1:-1]]))
    assert (lookups(roomy, "hit"), lookups(roomy, "evicted")) == (4, 0)
    assert lookups(tight, "evicted") > 5 < lookups(tight, "hit")

"""Seeded property tests of the first four promises, over every adapter."""

import json
import random

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping

CASES = [
    (Api.CHAT, "gpt-5.4"),
    (Api.CHAT, "gpt-5.6"),
    (Api.RESPONSES, "gpt-5.4"),
    (Api.RESPONSES, "gpt-6.1-sol"),
    (Api.MESSAGES, "claude-sonnet-4-6"),
    (Api.MESSAGES, "claude-opus-5-6"),
    (Api.GEMINI, None),
    (Api.CONVERSE, "us.anthropic.claude-opus-5-6"),
    (Api.CONVERSE, "us.amazon.nova-pro-v1:0"),
]


def random_requests(chooser):
    """The history at each moment that a client would send it."""
    turns = [wire.user("Fix the failing build. Never touch table ledger_v3.")]
    for number in range(45):
        yield list(turns)
        words = chooser.choice([3, 20, 60, 150, 150, 400, 2500 if number % 9 == 8 else 5])
        if chooser.random() < 0.6:
            turns += wire.tool_round(number, words, chooser.randint(1, 3), signature=f"sig{number}")
        else:
            answer = f"Order {number}7731 ships from dock {number}. {wire.prose(min(words, 200), number)}"
            ask = f"Which dock ships order {chooser.randrange(number + 1)}7731? Keep it under {number + 5} EUR."
            turns += [wire.assistant(answer, signature=f"sig{number}"), wire.user(ask)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("api", "model"), CASES)
def test_a_growing_conversation_keeps_every_promise(api, model, seed):
    chooser = random.Random(f"{api}{model}{seed}")
    budget = chooser.randint(2000, 5000)
    warm, before, last_trigger, folds = Shaping(budget), [], 0, 0
    for turns in random_requests(chooser):
        body = wire.request(
            api, turns, system="You fix builds.", tools=["write", "read"], **({"model": model} if model else {})
        )
        sent = warm.send(api, body)
        shaped, history = warm.shaped, wire.without_marks(sent)[wire.HISTORY[api]]

        if chooser.random() < 0.25:  # repeatable
            cold = Shaping(budget, memo_bytes=chooser.choice([1, 1 << 26]))
            cold.send(api, body)
            assert cold.outgoing == warm.outgoing

        if shaped.trigger == last_trigger:  # append-only
            assert history[: len(before)] == before
        has_tail = "recall" in shaped.actions and not shaped.bound
        before = history[:-1] if has_tail else history
        folds += shaped.trigger != last_trigger
        last_trigger = shaped.trigger

        wire.check_structure(api, sent)  # valid, and untouched since the fold
        if not shaped.trigger or "recall" not in shaped.actions:
            fresh = len(warm.conversation.history.items) - shaped.trigger
            assert not fresh or history[-fresh:] == wire.without_marks(body)[wire.HISTORY[api]][-fresh:]

        recount = Shaping(mode="policy_only")  # the budget holds, by a count that shares no memo
        recount.send(api, sent | {"model": model} if api is Api.CONVERSE else warm.outgoing.body)
        assert recount.shaped.layout.total == shaped.layout.total <= budget
    assert 2 <= folds <= 30


SPELLINGS = ({"ensure_ascii": False, "separators": (",", ":")}, {"ensure_ascii": True}, {"indent": 6})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("api", Api)
def test_what_was_learnt_from_one_spelling_does_not_change_another(api, seed):
    chooser = random.Random(f"{api}{seed}")
    turns = [wire.user("请检查日志。")]
    for number in range(60):
        output = f"订单 {number}\n" + "等待\n" * chooser.choice([8, 10, 12, 14, 80])
        turns += [wire.assistant("", [(f"c{number}", "logs", {})]), wire.results((f"c{number}", "logs", output))]
    warm, prompts = Shaping(1500), []
    for spelling in chooser.sample(SPELLINGS, len(SPELLINGS)):
        body, cold = json.dumps(wire.request(api, turns), **spelling).encode(), Shaping(1500)
        prompts.append(warm.send(api, body))
        cold.send(api, body)
        assert warm.outgoing == cold.outgoing
    assert warm.shaped.folds > 1
    assert prompts[0] == prompts[1] == prompts[2]


@pytest.mark.parametrize("api", Api)
def test_a_tool_exchange_is_kept_or_folded_whole_wherever_the_cut_lands(api):
    body = wire.request(api, wire.agent_run(8, words=30, parallel=3, signature="signed"))
    cuts = set()
    for budget in range(350, 1200, 17):
        shaping = Shaping(budget)
        wire.check_structure(api, shaping.send(api, body))
        assert not shaping.shaped.overflows
        cuts.add(shaping.shaped.cut)
    assert len(cuts) >= 3


@pytest.mark.parametrize("api", Api)
def test_conversations_that_open_alike_share_no_ledger(api):
    def conversation(rule):
        return [wire.user("hi"), wire.assistant("Hello."), wire.user(rule), *wire.agent_run(40)[1:]]

    shaping = Shaping(2500)
    for table in ("alpha_1", "bravo_2", "alpha_1", "alpha_3"):
        sent = json.dumps(shaping.history(api, conversation(f"Never alter table {table}.")))
        assert [name for name in ("alpha_1", "bravo_2", "alpha_3") if name in sent] == [table]

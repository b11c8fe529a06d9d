"""Folds that something other than an ordinary budget calls for, and rounds that a fold must leave whole."""

import base64
import json
from itertools import pairwise

import pytest

from prefold_policies.policy.document import PolicyDocument
from prefold_policies.policy.policy import Policy
from tests.support import wire
from tests.support.reading_back import by_tool
from tests.support.shaping import Shaping


def shaping_for(model, **defaults):
    """`model` holds fields for the profile of a model named `local`."""
    shaping = Shaping()
    document = {"version": 1, "models": {"local": model}, "defaults": defaults}
    shaping.policy = Policy(PolicyDocument.model_validate(document))
    return shaping


def screenshot(number, size):
    url = "data:image/png;base64," + base64.b64encode(b"%d:" % number + bytes(size)).decode()
    return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}


@pytest.mark.parametrize("mode", ["enforce", "policy_only"])
@pytest.mark.parametrize("limits", [{"max_images": 4}, {"max_images": 1}, {"max_request_bytes": 400_000}], ids=str)
def test_older_turns_fold_when_screenshots_pass_a_limit(limits, mode):
    shaping, turns, prompts = shaping_for(limits, mode=mode), [wire.user("Watch the screen.")], []
    for number in range(14):
        turns += [wire.assistant(f"Click {number}."), screenshot(number, 40_000)]
        prompts.append(shaping.history("chat", turns, model="local"))
        assert prompts[-1][-1] == turns[-1], "the newest image stays"
        images = shaping.outgoing.body.count(b"data:image")
        assert shaping.shaped.bulk.images == images <= limits.get("max_images", 99)
        assert len(shaping.outgoing.body) <= limits.get("max_request_bytes", 10**9)
        assert shaping.shaped.changed == (number >= limits.get("max_images", 6))
    folds = sum(after[: len(before)] != before for before, after in pairwise(prompts))
    assert folds <= {4: 4, 1: 13}.get(limits.get("max_images"), 3)
    assert shaping_for(limits, mode=mode).history("chat", turns, model="local") == prompts[-1]


@pytest.mark.parametrize("field", ["reasoning_content", "content"])
def test_a_round_with_long_reasoning_stays_whole_if_it_fits(field):
    call, result = wire.request("chat", wire.tool_round(99, words=500))["messages"]
    call[field] = f"<think>{wire.prose(1900)}</think>"
    shaping = Shaping(4000)
    assert shaping.history("chat", [*wire.agent_run(30), call, result])[-2:] == [call, result]
    assert shaping.shaped.folds and shaping.shaped.layout.total <= 4000


@pytest.mark.parametrize("model", ["gemma-2", "gpt-6.1-sol"])
def test_speakers_still_alternate_on_responses_after_a_fold(model):
    turns = [wire.user("Help me plan.")]
    for number in range(30):
        turns += [wire.assistant(f"Dock {number}7731. {wire.prose(90, number)}"), wire.user(f"Go on, {number}.")]
    roles = [item["role"] for item in Shaping(2000).history("responses", turns, model=model)]
    assert len(roles) < len(turns) and all(one != other for one, other in pairwise(roles))


def test_a_tail_is_no_second_user_message_for_a_server_with_its_own_template():
    sent = Shaping().history("responses", [wire.user("Hello.")], system="Be brief.\nNow: 09:00:07", model="gemma-2")
    assert [item["role"] for item in sent] == ["developer", "user"] and "09:00:07" in sent[1]["content"]


def test_policy_only_folds_at_the_full_window_and_then_answers_reads_but_sends_no_reminder():
    settings = {"mode": "policy_only", "budget": {"max_input_tokens": 1000}, "fold": {"trigger": 0.5}}
    shaping, run = shaping_for({"window": 5000}, **settings), wire.agent_run(40, words=200)
    for length in range(3, len(run), 4):
        turns = [*run[:length], *by_tool("m3")]
        sent = json.dumps(shaping.history("chat", turns, model="local", tools=["prefold_read", "prefold_note"]))
        assert shaping.shaped.changed == (shaping.conversation.tokens > 5000) == ("<prefold-turn m3" in sent)
        assert shaping.shaped.layout.total <= 5000 and "<prefold-reminder" not in sent
    assert shaping.shaped.folds


def test_a_head_that_nearly_fills_the_budget_does_not_fold_every_few_turns():
    shaping, turns = Shaping(20_000), [wire.user("Fix the build.")]
    for number in range(60):
        turns += [wire.assistant(wire.prose(100, -number)), wire.user("Go on."), *wire.tool_round(number, 80)]
    shaping.history("chat", turns, system=wire.prose(14_500))
    assert shaping.shaped.layout.head > 17_000
    assert shaping.shaped.folds <= 9, "with a ledger of the usual share there would be 11"


def test_a_head_that_passes_most_of_the_window_still_leaves_room_to_fold():
    shaping = shaping_for({"window": 5000})
    shaping.history("chat", wire.agent_run(20), model="local", system=wire.prose(3500))
    assert 4000 < shaping.shaped.layout.head < shaping.shaped.layout.total <= 5000

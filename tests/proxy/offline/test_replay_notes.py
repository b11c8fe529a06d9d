"""A replay pays for the hand-over notes that prefold would ask for."""

import pytest

from prefold import Engine
from prefold_policies.prompt.conversation import Api
from tests.proxy.offline.test_replay_sweep import session
from tests.support.logs import replay, save
from tests.support.wire import PATHS, URL_MODELS, agent_run, assistant, request

BUDGET = 9000
TURNS = [*agent_run(20, words=500), assistant("Done.")]


def ours(path, *flags):
    return replay(path, "--budget", BUDGET, *flags)["strategies"]["prefold"]


@pytest.mark.parametrize("api", Api)
def test_each_note_is_paid_for_once_and_stays_in_the_later_requests(api, tmp_path):
    bodies = [request(api, TURNS[:end], tools=["read", "prefold_note"]) for end in range(1, len(TURNS), 2)]
    records = [{"url": PATHS[api], "body": body} for body in bodies]
    whole = ours(save(tmp_path / "whole.jsonl", records[-1:]), "--turns")
    logged = ours(save(tmp_path / "logged.jsonl", records))
    assert whole["extra_calls"] == whole["folds"] > 0 and not whole["over_budget"]
    assert (logged["extra_calls"], logged["input_tokens"]) == (whole["extra_calls"], whole["input_tokens"])
    engine = Engine(budget=BUDGET)
    assert any(b"<prefold-reminder>" in engine.shape(body, api=api, model=URL_MODELS.get(api)).body for body in bodies)


def test_a_client_that_cannot_write_a_note_pays_for_none(tmp_path):
    row = ours(save(tmp_path / "a.jsonl", [request(Api.CHAT, TURNS, tools=["read"])]))
    assert row["folds"] and not row["extra_calls"]


def test_an_agents_notes_are_billed_as_output_unless_they_are_turned_off(tmp_path, policy_path):
    path = save(tmp_path / "a.jsonl", session(20))

    def row(output, **defaults):
        models = {"claude-*": {"price": {"input": 1, "output": output}}}
        return ours(path, "--policy", policy_path({"models": models, "defaults": defaults}))

    free, dear, off = row(0), row(1000), row(1000, notes={"enabled": False})
    assert dear["extra_calls"] and not off["extra_calls"]
    assert 0.1 < (dear["input_cost_usd"] - free["input_cost_usd"]) / dear["extra_calls"] <= 2

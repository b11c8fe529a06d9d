"""What was read from an item serves wherever that item stands, and never where its meaning differs."""

import random

import pytest

from prefold_policies.compact.ledger.extract import items
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping

BUDGET = 2500
CALLS = [
    ("bash", {"command": "pytest tests/test_orders.py"}),
    ("bash", {"command": "git push origin main"}),
    ("bash", {"command": "cat src/orders.py"}),
    ("read_file", {"path": "AGENTS.md"}),
    ("charge_card", {"order": "A17"}),
]
RESULTS = ["error: the remote refused it", "3 passed in 0.2s", "def total(order):\n    return order.net", ""]


def rounds_of(chooser):
    """The same id and the same result recur under different calls."""
    rounds = []
    for _ in range(60):
        (tool, arguments), said = chooser.choice(CALLS), wire.prose(30, chooser.randrange(4))
        result = wire.results(("call_1", tool, chooser.choice(RESULTS)))
        rounds.append([wire.assistant(said, [("call_1", tool, arguments)]), result])
    return rounds


def history_of(rounds):
    return [wire.user("Fix the totals."), *(turn for turns in rounds for turn in turns)]


@pytest.mark.parametrize("api", Api)
def test_an_item_seen_at_another_place_or_after_another_call_gives_the_ledger_of_a_fresh_process(api, monkeypatch):
    warm, chooser = Shaping(BUDGET), random.Random(api)
    for _ in range(4):
        turns = history_of(rounds_of(chooser))
        sent = warm.history(api, turns)
        assert warm.shaped.ledger
        with monkeypatch.context() as patch:
            patch.setattr(items.Workspace, "memoised", lambda self, key, compute, *_, **__: compute())
            assert sent == Shaping(BUDGET).history(api, turns)


def test_a_client_that_drops_its_oldest_turns_does_not_have_the_others_read_again(monkeypatch):
    read, positions = items._read, []
    monkeypatch.setattr(items, "_read", lambda history, at, *more: positions.append(at) or read(history, at, *more))
    shaping, (opening, *turns) = Shaping(12_000), wire.agent_run(200)
    shaping.history("chat", [opening, *turns])
    at_first = len(positions)
    positions.clear()
    shaping.history("chat", [opening, *turns[2:]])
    assert shaping.shaped.folds
    assert len(positions) < at_first / 10

import random
from array import array
from collections import Counter

import pytest
import yaml

from prefold.config.policy_file import load_policy
from prefold.offline.replay.report.results import DIRECT, PREFOLD, ReplayStrategy, ReportRow, Results, Score
from prefold.offline.replay.report.sweep import advise
from prefold.offline.replay.retention.matching import NeedsTally
from prefold.offline.replay.retention.needs import NeedKind
from tests.support.logs import ClaudeLog, invoke, replay, save, tool_use
from tests.support.wire import prose


def session(rounds, name="s1"):
    log = ClaudeLog(name)
    log.user("Fix the build.")
    for number in range(rounds):
        log.reply(tool_use(f"c{number}", f"file_{number}.py"), written=2000)
        log.result(f"c{number}", prose(300, number))
    return log.lines


def test_a_sweep_gives_the_figures_of_a_replay_at_that_budget(tmp_path):
    save(tmp_path / "logs/project/s.jsonl", session(50))
    report = replay(tmp_path / "logs", "--sweep")
    rows = {row["budget"]: row for row in report["sweep"]}
    assert len(rows) == 5 and min(rows) > 2000
    chosen = rows[report["recommended_budget"]]
    assert chosen["cost_vs_direct"] < 0.9
    pasted = replay(tmp_path / "logs", "--budget", chosen["budget"])
    assert pasted["strategies"]["prefold"]["input_cost_usd"] == chosen["input_cost_usd"]
    assert pasted["folds"] == chosen["folds"]
    assert pasted["strategies"]["summarise"] == chosen["summarise"]


def test_one_conversation_that_folds_earns_only_a_trial(tmp_path):
    for name, rounds in ("a", 2), ("b", 30), ("c", 2):
        save(tmp_path / f"{name}.jsonl", session(rounds, name))
    report, shown = replay(tmp_path, "--sweep"), invoke(tmp_path, "--sweep").stdout
    [row] = [row for row in report["sweep"] if row["budget"] == report["recommended_budget"]]
    low, high = row["cost_range"]
    assert low == high < row["cost_vs_direct"] < 1
    assert (row["conversations_folded"], row["cost_interval"]) == (1, None)
    assert report["trial_only"] and report["policy_line"] == report["trial_line"]
    for words in "folds 1 of 3 conversations", "weakest measure", "Only a trial", "client that summarises":
        assert words in shown and words in report["reason"]
    assert "defaults:" not in shown and report["trial_line"] in shown


def test_short_conversations_get_no_budget(tmp_path):
    path = save(tmp_path / "s.jsonl", session(2))
    assert replay(path, "--sweep")["recommended_budget"] is None
    assert "No budget is recommended. These conversations are too short" in invoke(path, "--sweep").stdout


def score(costs, **fields):
    return Score(input_cost_usd=sum(costs), cost_in=array("d", costs), priced=1, **fields)


def results_with(*rows, unbudgeted=1):
    """A row is a budget's cost, the share that it keeps, and its requests over budget. The budgets are 1, 2 and on.

    The cost is that of each of twenty conversations, or a list of theirs. Going direct, each costs 1.
    """
    results = Results(conversations=20)
    results.scores[DIRECT], results.scores[PREFOLD] = score([1] * 20, requests=100), score([unbudgeted] * 20)
    for budget, (cost, kept, over) in enumerate(rows, 1):
        needs = NeedsTally(wanted={NeedKind.PLAN: 100}, kept={NeedKind.PLAN: kept})
        costs = cost if isinstance(cost, list) else [cost] * 20
        row = score(costs, needs=needs, over_budget=over, folds_in=Counter(range(20)))
        results.scores[ReportRow(ReplayStrategy.PREFOLD, budget)] = row
    return results


def advice(*rows, unbudgeted=1):
    return advise(results_with(*rows, unbudgeted=unbudgeted), range(1, len(rows) + 1))


@pytest.mark.parametrize(
    ("rows", "budget", "words"),
    [
        ([(0.73, 95, 0), (1.03, 100, 0)], 1, "27% less than going direct"),
        ([(0.6, 95, 0), (0.65, 97, 0), (0.9, 100, 0)], 2, "a little more"),
        ([(0.4, 60, 0), (0.7, 92, 0), (0.9, 100, 0)], 2, "keeps under"),
        ([(0.4, 60, 0), (0.7, 70, 0)], 2, "no budget that pays keeps more"),
        ([(0.4, 95, 30), (0.7, 95, 0)], 2, "fits"),
        ([(0.4, 95, 30)], None, "too small"),
        ([(1.2, 100, 0), (0.995, 100, 0)], None, "breaks the cache"),
    ],
)
def test_the_advice_weighs_cost_against_what_is_kept(rows, budget, words):
    given = advice(*rows)
    assert given.budget == budget and words in " ".join(given.sentences)


@pytest.mark.parametrize(
    ("cost", "kept", "doubt"),
    [(0.7, 95, ""), ([0.2, 1.6] * 10, 95, "may be chance"), (0.7, 40, "most plans and to-dos are lost")],
)
def test_a_budget_is_recommended_for_everyone_only_on_good_evidence(cost, kept, doubt):
    given = advice((cost, kept, 0))
    assert given.budget == 1 and doubt in given.caution
    assert given.policy_line.startswith("rules:" if doubt else "defaults:")


def test_the_interval_holds_the_true_ratio_about_as_often_as_it_says():
    chance, held = random.Random(1), 0
    for _ in range(400):
        results = results_with(([chance.uniform(0.3, 1.1) for _ in range(20)], 100, 0))
        low, high = results.cost_interval(ReportRow(ReplayStrategy.PREFOLD, 1))
        held += low <= 0.7 <= high
    assert 0.92 <= held / 400 <= 0.98


def test_what_cache_marks_save_is_not_credited_to_a_budget():
    assert advice((0.4, 100, 0), unbudgeted=0.3).budget is None


def test_the_lines_are_policies_that_refuse_no_request(policy_path):
    given = advice((0.5, 100, 1))
    for line in given.policy_line, given.trial_line:
        assert "on_overflow: forward" in line and load_policy(policy_path(yaml.safe_load(line)))

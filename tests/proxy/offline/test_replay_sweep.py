import pytest
import yaml

from prefold.config.policy_file import load_policy
from prefold.offline.replay.handover import NeedsTally
from prefold.offline.replay.needs import NeedKind
from prefold.offline.replay.results import Contender, Results, Score
from prefold.offline.replay.sweep import advise
from tests.support.logs import ClaudeLog, invoke, replay, save, tool_use
from tests.support.wire import prose


def session(rounds):
    log = ClaudeLog()
    log.user("Fix the build.")
    for number in range(rounds):
        log.reply(tool_use(f"c{number}", f"file_{number}.py"), written=2000)
        log.result(f"c{number}", prose(300, number))
    return log.lines


def test_a_folder_gives_a_saving_and_a_line_that_earns_it(tmp_path, policy_path):
    save(tmp_path / "logs/project/s.jsonl", session(80))
    report = replay(tmp_path / "logs", "--sweep")
    rows = {row["budget"]: row for row in report["sweep"]}
    assert len(rows) == 5 and min(rows) > 2000
    chosen = rows[report["recommended_budget"]]
    assert chosen["cost_vs_direct"] < 0.9
    pasted = replay(tmp_path / "logs", "--policy", policy_path(yaml.safe_load(report["policy_line"])))
    assert pasted["strategies"]["prefold"]["input_cost_usd"] == chosen["input_cost_usd"]
    assert pasted["folds"] == chosen["folds"]


def test_short_conversations_get_no_budget(tmp_path):
    path = save(tmp_path / "s.jsonl", session(2))
    assert replay(path, "--sweep")["recommended_budget"] is None
    assert "No budget is recommended. These conversations are too short" in invoke(path, "--sweep").stdout


def advice(*rows, unbudgeted=1):
    """A row is a budget's cost, the share that it keeps, and its requests over budget. The budgets are 1, 2 and on."""
    results = Results()
    results.scores[Contender.DIRECT] = Score(requests=100, input_cost_usd=1)
    results.scores[Contender.PREFOLD] = Score(input_cost_usd=unbudgeted)
    for budget, (cost, kept, over) in enumerate(rows, 1):
        needs = NeedsTally(wanted={NeedKind.PLAN: 100}, kept={NeedKind.PLAN: kept})
        results.scores[budget] = Score(input_cost_usd=cost, needs=needs, over_budget=over, folds=1)
    return advise(results, range(1, len(rows) + 1))


@pytest.mark.parametrize(
    ("rows", "budget", "words"),
    [
        ([(0.73, 95, 0), (1.03, 100, 0)], 1, "saves 27% of the input cost and keeps 95%"),
        ([(0.6, 95, 0), (0.65, 97, 0), (0.9, 100, 0)], 2, "a little more"),
        ([(0.4, 60, 0), (0.7, 92, 0), (0.9, 100, 0)], 2, "keeps under"),
        ([(0.4, 60, 0), (0.7, 70, 0)], 2, "70% of what an agent needs. That is little"),
        ([(0.4, 95, 30), (0.7, 95, 0)], 2, "fits"),
        ([(0.4, 95, 30)], None, "too small"),
        ([(1.2, 100, 0), (0.995, 100, 0)], None, "breaks the cache"),
    ],
)
def test_the_advice_weighs_cost_against_what_is_kept(rows, budget, words):
    given = advice(*rows)
    assert given.budget == budget and words in given.reason


def test_what_cache_marks_save_is_not_credited_to_a_budget():
    assert advice((0.4, 100, 0), unbudgeted=0.3).budget is None


def test_the_lines_are_policies_that_refuse_no_request(policy_path):
    given = advice((0.5, 100, 1))
    for line in given.policy_line, given.trial_line:
        assert "on_overflow: forward" in line and load_policy(policy_path(yaml.safe_load(line)))

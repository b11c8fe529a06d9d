"""A trial's verdicts, on seeded simulations in which the truth is known."""

import random

import pytest

from prefold.dashboard.verdicts import judge

TRIALS = 200


def conversation(chance, turns=None, saving=0.0, failures=0):
    """Its cost grows faster than its length. Some requests fail, and now and then many in a row."""
    turns = turns or chance.randint(1, 60)
    failures += sum(chance.random() < 0.01 for _ in range(turns)) + (chance.random() < 0.02) * chance.randint(3, 20)
    direct = (3 * turns + turns**2 / 20) * chance.lognormvariate(0, 0.6) / 1000
    return {
        "requests": turns + failures,
        "failed_requests": failures,
        "direct_cost_usd": direct,
        "cost_usd": direct * chance.uniform(0.9, 1.05) * (1 - saving),
        "output_tokens": turns * 200 * chance.lognormvariate(0, 0.5),
        "tool_calls": turns - 1,
        "repeated_calls": int(turns * chance.choice([0, 0, 0.05, 0.2])),
    }


def mostly_short(chance):
    return conversation(chance, min(600, 1 + int(chance.lognormvariate(2.3, 1.3))))


def folded(chance):
    """Short conversations save nothing and long ones about half, which comes to 30% of the whole bill."""
    turns = chance.randint(1, 60)
    return conversation(chance, turns, max(0, turns - 12) * 0.01 * chance.uniform(0.5, 1.5))


def trial(seed, size, on_trial, the_rest=conversation, share=0.5):
    chance = random.Random(seed)
    count = sum(chance.random() < share for _ in range(size))
    return judge([on_trial(chance) for _ in range(count)], [the_rest(chance) for _ in range(size - count)], share)


@pytest.mark.parametrize(("kind", "size", "share"), [(conversation, 90, 0.5), (mostly_short, 120, 0.2)])
def test_a_rule_that_changes_nothing_seldom_gets_a_verdict(kind, size, share):
    trials = [trial(seed, size, kind, kind, share) for seed in range(TRIALS)]
    claims = sum((each.cost.outcome, each.quality.outcome) != ("unclear", "unclear") for each in trials)
    print(f"{kind.__name__}: {claims} of {TRIALS} trials that change nothing claim a difference")
    assert claims <= 0.07 * TRIALS


def test_a_saving_of_three_tenths_is_found_and_lies_in_its_interval():
    trials = [trial(seed, 200, folded) for seed in range(TRIALS)]
    found = sum(each.cost.outcome == "better" for each in trials)
    print(f"{found} of {TRIALS} trials find a saving of 30%")
    assert found >= 0.8 * TRIALS
    savings = [each.measures["cost_for_same_work"] for each in trials]
    assert sum(each.difference for each in savings) / TRIALS == pytest.approx(-0.3, abs=0.01)
    assert sum(each.low < -0.3 < each.high for each in savings) >= 0.95 * TRIALS


@pytest.mark.parametrize(("failures", "reasons"), [(1, ["failures", "turns"]), (0, ["turns"])])
def test_conversations_that_fail_or_end_sooner_are_no_saving(failures, reasons):
    found = trial(1, 90, lambda chance: conversation(chance, min(7, chance.randint(1, 60)), 0.2, failures))
    assert (found.quality.outcome, found.quality.measures) == ("worse", reasons)
    assert (found.cost.outcome, found.cost.held_back) == ("unclear", True)


def test_cheaper_turns_do_not_hide_that_there_are_more_of_them():
    found = trial(1, 200, lambda chance: conversation(chance, 2 * chance.randint(1, 60), 0.3))
    assert found.measures["cost_for_same_work"].high < 0
    assert (found.cost.outcome, found.cost.measures) == ("worse", ["cost"])


def test_the_conversations_that_it_asks_for_are_about_enough():
    def uneven(chance):
        return conversation(chance, saving=chance.choice([-0.2, 0.4]))

    unclear = [found.cost for seed in range(20) if (found := trial(seed, 30, uneven)).cost.outcome == "unclear"]
    more = sorted(each.more_conversations for each in unclear)[len(unclear) // 2]
    for size, expected in (30 + more // 5, range(5)), (30 + more, range(7, 11)):
        assert sum(trial(seed, size, uneven).cost.outcome == "better" for seed in range(10)) in expected


def test_a_few_conversations_get_no_verdict_however_they_differ():
    found = judge([{"requests": 1, "failed_requests": 1}] * 2, [conversation(random.Random(1))] * 40, 0.1)
    assert (found.quality.outcome, found.quality.more_conversations) == ("unclear", 80)


def test_observing_both_sides_shows_nothing_but_observing_one_is_a_trial():
    def observed(kind):
        return lambda chance: kind(chance) | {"observed": 1}

    assert trial(1, 200, observed(folded), observed(conversation)).cost is None
    assert trial(1, 200, folded, observed(conversation)).cost.outcome == "better"


def test_an_unknown_cost_is_not_a_low_one():
    def half_known(chance):
        sums = conversation(chance)
        unknown = (sums["requests"] - sums["failed_requests"]) / 2
        return (
            sums
            | {name: sums[name] / 2 for name in ("cost_usd", "direct_cost_usd", "output_tokens")}
            | {"unknown_usage": unknown}
        )

    assert trial(1, 400, half_known).cost.outcome == "unclear"

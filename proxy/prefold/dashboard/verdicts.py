"""Judges a trial's quality and cost from its conversations: better, worse or not yet clear."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum, auto

from msgspec import Struct

from prefold.dashboard.intervals import MIN_CONVERSATIONS, Comparison, Pairs, compare

Sums = defaultdict[str, float]  # of one conversation; a name that it lacks counts as zero

NEGLIGIBLE_COST = 0.01
# The smallest differences that are worth waiting for.
SMALLEST_COST = 0.1
SMALLEST_QUALITY = {"failures": 0.02, "turns": 0.1, "repeats": 0.05}


class TrialOutcome(StrEnum):
    BETTER = auto()
    WORSE = auto()
    UNCLEAR = auto()


class TrialVerdict(Struct, frozen=True):
    outcome: TrialOutcome
    measures: list[str]  # those that it rests on
    more_conversations: int | None = None  # to make it clear; 0 if there are enough to show any difference of note
    held_back: bool = False  # a saving is not claimed, because it may come from failed or shorter conversations


class Judgement(Struct, frozen=True):
    measures: dict[str, Comparison]
    quality: TrialVerdict | None = None  # Both are None if both sides were only observed, and so were sent unchanged.
    cost: TrialVerdict | None = None


class TrialMeasure(Struct, frozen=True):
    parts: Callable[[Sums], tuple[float, float]]
    relative: bool = True
    counts_events: bool = False


def _answered(sums: Sums) -> float:
    return sums["requests"] - sums["failed_requests"]


def _priced_share(sums: Sums) -> float:
    """A conversation with some costs unknown counts as that part of one. Otherwise it would pass for a cheap one."""
    return max(0, 1 - (sums["unknown_usage"] + sums["unpriced_requests"]) / (_answered(sums) or 1))


MEASURES = {
    "failures": TrialMeasure(lambda sums: (sums["failed_requests"], sums["requests"]), False, True),
    "turns": TrialMeasure(lambda sums: (_answered(sums), 1)),
    "repeats": TrialMeasure(lambda sums: (sums["repeated_calls"], sums["tool_calls"]), False, True),
    "cost_for_same_work": TrialMeasure(lambda sums: (sums["cost_usd"], sums["direct_cost_usd"])),
    "cost": TrialMeasure(lambda sums: (sums["cost_usd"], _priced_share(sums))),
    "direct_cost": TrialMeasure(lambda sums: (sums["direct_cost_usd"], _priced_share(sums))),
    "output": TrialMeasure(lambda sums: (sums["output_tokens"], _answered(sums) - sums["unknown_usage"])),
    "hit_rate": TrialMeasure(lambda sums: (sums["cache_read_tokens"], sums["input_tokens"]), False),
    "folds": TrialMeasure(lambda sums: (sums["folds"], 1), False, True),
    "reads": TrialMeasure(lambda sums: (sums["reads"], 1), False, True),
}


def judge(trial: Sequence[Mapping[str, float]], rest: Sequence[Mapping[str, float]], share: float | None) -> Judgement:
    """`share` is the part of all conversations that the trial gets, if that is known."""
    sides = [list(map(_as_one_conversation, side)) for side in (trial, rest)]
    if all(any(sums["observed"] for sums in side) for side in sides):
        sides = [[sums for sums in side if not sums["observed"]] for side in sides]
        if not any(sides):
            return Judgement({})
    measures = {
        name: compare(*_pairs(sides, each), relative=each.relative, counts_events=each.counts_events)
        for name, each in MEASURES.items()
    }
    sizes = len(sides[0]), len(sides[1])

    def more_for(smallest: Mapping[str, float]) -> int | None:
        return _more_conversations(sizes, share, [(measures[name], least) for name, least in smallest.items()])

    quality = _quality(measures) or TrialVerdict(
        TrialOutcome.UNCLEAR, list(SMALLEST_QUALITY), more_for(SMALLEST_QUALITY)
    )
    basis = _cost_basis(measures)
    direction = measures[basis].direction(NEGLIGIBLE_COST)
    may_be_shorter = basis == "cost" and (measures["turns"].difference or 0) < -SMALLEST_QUALITY["turns"]
    if direction > 0:
        cost = TrialVerdict(TrialOutcome.WORSE, [basis])
    elif quality.outcome is TrialOutcome.WORSE or (direction and may_be_shorter):
        cost = TrialVerdict(TrialOutcome.UNCLEAR, [basis], held_back=True)
    elif direction:
        cost = TrialVerdict(TrialOutcome.BETTER, [basis])
    else:
        cost = TrialVerdict(TrialOutcome.UNCLEAR, [basis], more_for({basis: SMALLEST_COST}))
    return Judgement(measures, quality, cost)


def _as_one_conversation(sums: Mapping[str, float]) -> Sums:
    """Conversations that share a name were drawn together, so their average counts as one."""
    count = sums.get("openings") or 1
    return defaultdict(float, {name: value / count for name, value in sums.items()})


def _pairs(sides: list[list[Sums]], measure: TrialMeasure) -> tuple[Pairs, Pairs]:
    return list(map(measure.parts, sides[0])), list(map(measure.parts, sides[1]))


def _quality(measures: Mapping[str, Comparison]) -> TrialVerdict | None:
    """Longer conversations are neither good nor bad in themselves. They show in the cost."""
    harm = {name: measures[name].direction() for name in SMALLEST_QUALITY}
    harm["turns"] = harm["turns"] < 0
    if worse := [name for name, direction in harm.items() if direction > 0]:
        return TrialVerdict(TrialOutcome.WORSE, worse)
    if better := [name for name, direction in harm.items() if direction < 0]:
        return TrialVerdict(TrialOutcome.BETTER, better)
    return None


def _cost_basis(measures: Mapping[str, Comparison]) -> str:
    """Dividing by each conversation's own direct cost removes most of the noise, since sizes vary so widely.

    But it would also hide a rule that makes conversations or replies longer. Then the plain cost has to decide.
    """
    changes_work = any(measures[name].direction() for name in ("turns", "direct_cost", "output"))
    return "cost" if changes_work else "cost_for_same_work"


def _more_conversations(
    sizes: tuple[int, int], share: float | None, wanted: list[tuple[Comparison, float]]
) -> int | None:
    """On both sides together, to two significant digits. None if more of the same would not help."""
    if min(sizes) < MIN_CONVERSATIONS:
        shares = (share, 1 - share) if share is not None else [size / (sum(sizes) or 1) for size in sizes]
        if not all(shares):
            return None
        more = max((MIN_CONVERSATIONS - size) / part for size, part in zip(sizes, shares, strict=True))
    elif any(comparison.difference is not None for comparison, _ in wanted):
        more = sum(sizes) * (max(comparison.growth_needed(least) for comparison, least in wanted) - 1)
    else:
        return None
    return int(float(f"{math.ceil(more):.2g}")) if more > 0 else 0

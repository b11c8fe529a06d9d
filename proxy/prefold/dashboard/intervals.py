"""Compares a measure between the two sides of a trial, with a confidence interval over conversations.

Every measure is a ratio of two sums, such as cost over direct cost, or failed requests over requests. Its variance
comes from the jackknife: leave out one conversation at a time, and see how far the ratio moves.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

from msgspec import Struct

# A card makes five tests. At this level, about one trial in twenty that changes nothing shows a difference in any.
CONFIDENCE = 0.99
POWER = 0.8  # The number of conversations that are still needed gives this chance of seeing a difference.
MIN_CONVERSATIONS = 10  # on each side

Pairs = Sequence[tuple[float, float]]  # for each conversation, its part of the numerator and of the denominator

_Z, _Z_POWER = NormalDist().inv_cdf((1 + CONFIDENCE) / 2), NormalDist().inv_cdf(POWER)


class Comparison(Struct, frozen=True):
    """The difference and its bounds are fractions of `rest` if `relative`, and otherwise in the measure's own unit."""

    trial: float | None
    rest: float | None
    relative: bool
    difference: float | None = None  # None while there is too little to compare
    low: float | None = None
    high: float | None = None

    def direction(self, negligible: float = 0) -> int:
        """1 if the trial's value is clearly higher, -1 if it is clearly lower, and 0 otherwise."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > negligible) - (self.high < -negligible)

    def growth_needed(self, smallest: float) -> float:
        """By what factor the sample must grow to show the difference seen so far, or `smallest` if that is larger."""
        if self.difference is None or self.low is None or self.high is None:
            return 1
        scale = math.log1p if self.relative else float
        margin = (scale(self.high) - scale(self.low)) / 2
        return (margin * (1 + _Z_POWER / _Z) / max(abs(scale(self.difference)), smallest)) ** 2


def compare(trial: Pairs, rest: Pairs, *, relative: bool, counts_events: bool = False) -> Comparison:
    """With `counts_events`, a side that has had no event is still uncertain, by about one event."""
    sides = [[pair for pair in side if pair[1] > 0] for side in (trial, rest)]
    ours, theirs = map(_ratio, sides)
    if ours is None or theirs is None or min(map(len, sides)) < MIN_CONVERSATIONS or (relative and not ours * theirs):
        return Comparison(ours, theirs, relative)
    margin = _margin([_variance(side, counts_events) for side in sides], list(map(len, sides)))
    if not relative:
        return Comparison(ours, theirs, relative, ours - theirs, ours - theirs - margin, ours - theirs + margin)
    # Dividing by the logarithmic mean gives an interval for the ratio that excludes 1 just when the other excludes 0.
    ratio = ours / theirs
    mean = theirs if math.isclose(ratio, 1) else (ours - theirs) / math.log(ratio)
    factor = math.exp(min(margin / mean, 20))
    return Comparison(ours, theirs, relative, ratio - 1, ratio / factor - 1, ratio * factor - 1)


def _ratio(side: Pairs) -> float | None:
    return sum([top for top, _ in side]) / sum([bottom for _, bottom in side]) if side else None


def _variance(side: Pairs, counts_events: bool) -> float:
    ratio, whole = _ratio(side) or 0, sum([bottom for _, bottom in side])
    moves = sum([((top - ratio * bottom) / (whole - bottom)) ** 2 for top, bottom in side])
    return moves * (len(side) - 1) / len(side) + counts_events / whole**2


def _margin(variances: list[float], sizes: list[int]) -> float:
    """Half the interval's width, by Welch's method or by a pooled variance, whichever gives more.

    A small side often lacks the rare, large conversations, and then understates its own variance.
    """
    pooled = sum([variance * size**2 for variance, size in zip(variances, sizes, strict=True)]) / math.prod(sizes)
    if not (separate := sum(variances)):
        return 0
    freedom = 1 / sum([(each / separate) ** 2 / (size - 1) for each, size in zip(variances, sizes, strict=True)])
    return max(_t(freedom) * math.sqrt(separate), _t(sum(sizes) - 2) * math.sqrt(pooled))


def _t(freedom: float) -> float:
    """The quantile of Student's t, by Fisher's expansion. It is within 0.5% from nine degrees of freedom."""
    return _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)

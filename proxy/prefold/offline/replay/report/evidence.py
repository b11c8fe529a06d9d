"""Says in words what a row saved, how far that can be trusted, and what it kept least of."""

from collections.abc import Iterator

from prefold.offline.replay.report.results import ENOUGH_CONVERSATIONS, LARGE_ERROR, ReplayStrategy, ReportRow, Results
from prefold.offline.wording import counted, percent

LEAST_KEPT = 0.5  # If any measure is lower, only a trial can show whether the loss matters.

MEASURES = {
    "typed": "typed sentences",
    "plan": "plans and to-dos",
    "files": "changed files",
    "outcomes": "check outcomes",
    "report": "last reports",
    "stated_values": "stated values",
    "reused_names": "reused names",
}


def findings(results: Results, row: ReportRow) -> Iterator[str]:
    """Sentences on a row of prefold's that folds."""
    figures, folded = results.figures(row), len(results.scores[row].folds_in)
    yield f"It folds {folded:,} of {counted(results.conversations, 'conversation')}."
    if (cost := figures["cost_vs_direct"]) is not None:
        interval = results.cost_interval(row)
        likely = f" (95% interval: {_span(interval)})" if interval else ""
        yield f"Input costs {_change(cost)} than going direct{likely}."
        if spread := results.cost_range(row):
            those = "The one that folds costs" if folded == 1 else "Those that fold range from"
            yield f"{those} {_change(spread[0]) if folded == 1 else _span(spread)}."
        if (alone := results.figures(ReportRow(ReplayStrategy.SUMMARISE, row.budget))["cost_vs_direct"]) is not None:
            yield f"A client that summarises at this budget, with no proxy, would pay {_change(alone)}."
    if weakest := results.weakest(row):
        measure, kept = weakest
        yield f"Its weakest measure is {MEASURES[measure]}, of which it keeps {percent(kept)}."


def doubts(results: Results, row: ReportRow) -> Iterator[str]:
    """The reasons why these logs are too little to go on. There are none if the evidence is good."""
    interval, weakest = results.cost_interval(row), results.weakest(row)
    if not interval:
        yield f"fewer than {ENOUGH_CONVERSATIONS} conversations fold"
    elif interval[1] >= 1:
        yield "the saving may be chance"
    if abs(results.error or 0) > LARGE_ERROR:
        yield "the simulation is far from the recorded bill"
    if not weakest:
        yield "nothing shows what a fold keeps"
    elif weakest[1] < LEAST_KEPT:
        yield f"most {MEASURES[weakest[0]]} are lost"


def _change(ratio: float) -> str:
    return f"{abs(1 - ratio):.0%} {'less' if ratio <= 1 else 'more'}"


def _span(ratios: tuple[float, float]) -> str:
    return " to ".join(map(_change, ratios))

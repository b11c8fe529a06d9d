"""Prints an evaluation's report."""

from collections import Counter
from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table

from prefold.offline.evaluation.run import EvalReport
from prefold.offline.evaluation.scoring import Grade, Grades, Measure
from prefold.offline.evaluation.strategy import Strategy
from prefold.offline.wording import counted

SHOWN_FAILURES = 3  # This many of each type are listed.
LONGEST_FAILURE = 160

_WEIGHTS = {"constraint": "constraints", "conclusion": "conclusions", "counter_example": "rejected"}


def show(report: EvalReport, console: Console) -> None:
    console.print(f"{counted(report.cases, 'case')}, a budget of {report.budget:,} tokens. In brackets: 95% intervals.")
    console.print(_overview(report.results))
    for measure in Measure:
        if table := _breakdown(report.results, measure):
            console.print(table)
    for strategy, results in report.results.items():
        if results.over_budget:
            console.print(f"{strategy}: {counted(results.over_budget, 'prompt')} could not be made to fit the budget.")
        if strategy in (Strategy.LEDGER, Strategy.LEDGER_MODEL):
            _show_failures(strategy, results, console)
    for model in report.models:
        console.print(
            f"The {model.role}, {model.name}: {counted(model.tokens, 'token')}; calls: {_listed(model.calls)}."
        )
    for name, counts in report.verdicts.items():
        total = sum(counts.values())
        console.print(
            f"Extractor's {name} refused: {total - counts.get('accepted', 0)} of {total} ({_listed(counts)})."
        )


def _overview(results: Mapping[Strategy, Grades]) -> Table:
    measures = [measure for measure in Measure if any(each.score(measure) for each in results.values())]
    table = _table("Strategy", "Tokens", "Ratio", *(measure.title() for measure in measures))
    for strategy, each in results.items():
        sizes = f"{each.tokens_sent / each.prompts:,.0f}", f"{each.compression:.1f}x"
        table.add_row(strategy, *sizes, *(_with_interval(each.score(measure)) for measure in measures))
    return table


def _breakdown(results: Mapping[Strategy, Grades], measure: Measure) -> Table | None:
    """Breaks the scores down by type and by language, wherever there is more than one."""
    rows: dict[str, dict[Strategy, Grade]] = {}
    for attribute in ("type", "language"):
        for strategy, each in results.items():
            scores = each.scores_by(measure, attribute)
            for name in scores if len(scores) > 1 else ():
                rows.setdefault(_printable(name), {})[strategy] = scores[name]
    table = _table(measure.title(), *results)
    for name, row in rows.items():
        table.add_row(name, *(f"{row[each].passed}/{row[each].total}" if each in row else "" for each in results))
    return table if rows else None


def _show_failures(strategy: Strategy, results: Grades, console: Console) -> None:
    groups = Counter((failure.measure, failure.type) for failure in results.failures)
    for (measure, type), count in sorted(groups.items()):
        weight = _WEIGHTS.get(type) if measure is Measure.RETENTION else None
        hint = f" (see ledger.weights.{weight})" if weight else ""
        console.print(f"{strategy} failed {measure} of {_printable(type)} {counted(count, 'time')}{hint}:")
        for failure in [f for f in results.failures if (f.measure, f.type) == (measure, type)][:SHOWN_FAILURES]:
            reply = "" if failure.reply is None else f" -> {failure.reply}"
            console.print("  " + _printable(f"{failure.case}  {failure.subject}{reply}")[:LONGEST_FAILURE])


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in others:
        table.add_column(name, justify="right")
    return table


def _with_interval(score: Grade | None) -> str:
    return f"{score.passed}/{score.total} [{100 * score.low:.0f}-{score.high:.0%}]" if score else ""


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(counts).most_common()) or "none"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)

"""Prints a replay's results for a person to read."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from prefold.offline.replay.report.evidence import MEASURES, findings
from prefold.offline.replay.report.results import DIRECT, LARGE_ERROR, PREFOLD, ReplayStrategy, ReportRow, Results
from prefold.offline.replay.report.sweep import Advice
from prefold.offline.wording import counted, dollars, percent

MAX_NAMED = 3

_NAMES = {
    ReplayStrategy.DIRECT: "direct",
    ReplayStrategy.WINDOW: "sliding window",
    ReplayStrategy.HALF: "drop half",
    ReplayStrategy.PREFOLD: "prefold",
    ReplayStrategy.SUMMARISE: "client summarises",
}
_HEADINGS = (
    "input\ncost",
    "vs.\ndirect",
    "input\ntokens",
    "\ncached",
    "over\nbudget",
    "\nfolds",
    "conversations\nthat fold",
)


def show(results: Results, advice: Advice | None, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(text, style=style, markup=False, emoji=False, highlight=False, soft_wrap=True)

    say(_overview(results))
    rows, chosen = [ReportRow(strategy) for strategy in ReplayStrategy], PREFOLD
    if advice:
        swept = [
            ReportRow(each, budget)
            for each in (ReplayStrategy.PREFOLD, ReplayStrategy.SUMMARISE)
            for budget in advice.budgets
        ]
        rows, chosen = [DIRECT, PREFOLD, *swept], ReportRow(ReplayStrategy.PREFOLD, advice.budget or 0)
    console.print(_costs(results, rows, chosen))
    if results.scores[DIRECT].needs.wanted:
        say("What the shortened prompts still hold. Needs kept is the mean of the next five columns.")
        console.print(_kept(results, [row for row in rows[1:] if row.is_judged], chosen))
    say("Costs are estimates, at list prices, with a simulated provider cache.", "dim")
    for line in _notes(results):
        say(line)
    if results.skipped:
        say(f"Skipped {counted(results.skipped, 'bad record')}.", "yellow")
    if advice and advice.budget:
        say(f"\n{'Budget to try' if advice.doubts else 'Recommended budget'}: {advice.budget:,} tokens.", "bold")
        say("\n".join(advice.sentences))
        say(f"\n{advice.caution}" if advice.doubts else "", "bold")
        say(f"To try it on a tenth of all conversations, put this in the policy:\n  {advice.trial_line}")
        if not advice.doubts:
            say(f"Then, for all of them:\n  {advice.policy_line}")
    elif advice:
        say(f"\nNo budget is recommended. {' '.join(advice.sentences)}", "bold")
    elif results.scores[PREFOLD].folds:
        say("\nWith prefold:", "bold")
        say("\n".join(findings(results, PREFOLD)))
    else:
        say("Nothing grew long enough to fold. Set a lower --budget, or let --sweep find one.")


def printable(name: str) -> str:
    return ascii(name)[1:-1]


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(printable, names[:MAX_NAMED])) + (" and others" if len(names) > MAX_NAMED else "")


def _overview(results: Results) -> str:
    played = f"{counted(results.requests, 'request')} in {counted(results.conversations, 'conversation')}"
    sources = f", from {', '.join(name for name, _ in results.sources.most_common())}" if results.sources else ""
    return f"{played} on {_some([name for name, _ in results.models.most_common()])}{sources}."


def _table(headings: Iterable[str]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table


def _name(row: ReportRow) -> str:
    return _NAMES[row.strategy] + (f" at {row.budget:,}" if row.budget else "")


def _kept(results: Results, rows: Sequence[ReportRow], chosen: ReportRow) -> Table:
    table = _table("\n".join(name.rsplit(" ", 1)) for name in ("needs kept", *MEASURES.values()))
    for row in rows:
        kept = results.kept_by_measure(row)
        shares = [results.scores[row].needs.overall(), *(kept[measure] for measure in MEASURES)]
        table.add_row(_name(row), *map(percent, shares), style="bold" * (row == chosen))
    return table


def _costs(results: Results, rows: Sequence[ReportRow], chosen: ReportRow) -> Table:
    table = _table(_HEADINGS)
    if results.recorded.requests == results.requests:
        table.add_row("recorded", *_bill_cells(results.recorded.figures(results.simulated)))
    for row in rows:
        score = results.scores[row]
        folds = [f"{score.folds:,}", f"{len(score.folds_in):,}"] if score.folds else []
        cells = [*_bill_cells(results.figures(row)), f"{score.over_budget:,}", *folds]
        table.add_row(_name(row), *cells, style="bold" * (row == chosen))
    return table


def _bill_cells(figures: dict[str, float | None]) -> list[str]:
    cost, ratio = figures["input_cost_usd"], figures["cost_vs_direct"]
    return [
        "unknown" if cost is None else dollars(cost),
        "-" if ratio is None else f"{ratio:.2f}",
        f"{figures['input_tokens']:,}",
        percent(figures["cached"]),
    ]


def _notes(results: Results) -> Iterator[str]:
    if (error := results.error) is not None:
        recorded, simulated = (dollars(bill.input_cost_usd) for bill in (results.recorded, results.simulated))
        yield (
            f"The recorded usage of {counted(results.recorded.requests, 'request')} comes to {recorded}, "
            f"and their simulation to {simulated} ({error:+.0%})."
        )
        if abs(error) > LARGE_ERROR:
            often, shown = ("more", "less") if error < 0 else ("less", "more")
            yield f"So these are rough: the real cache missed {often} often, or the logs hold {shown} than was sent."
    if compactions := results.scores[DIRECT].extra_calls:
        yield (
            f"Going direct includes {counted(compactions, 'compaction')} of the clients' own, and the cost of each "
            "summary. Under a lower budget they do not happen."
        )
    yield from results.all_notes
    if ignored := results.ignored_files:
        yield f"Found no requests in {counted(len(ignored), 'file')}: {_some(ignored)}."
    if results.requests == results.conversations and not results.sources:
        yield "Each conversation was one request, so little was cached. --turns plays a request's history turn by turn."

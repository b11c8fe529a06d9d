"""A replay's results, for a person."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from prefold.offline.replay.needs import NeedKind
from prefold.offline.replay.results import Contender, Results, Row
from prefold.offline.replay.sweep import Advice
from prefold.offline.wording import counted, dollars, percent

MAX_NAMED = 3
LARGE_ERROR = 0.25

_NAMES = {
    Contender.DIRECT: "direct",
    Contender.WINDOW: "sliding window",
    Contender.HALF: "drop half",
    Contender.PREFOLD: "prefold",
}
_HEADINGS = ("input\ncost", "vs.\ndirect", "input\ntokens", "\ncached", "needs\nkept", "over\nbudget", "\nfolds")
_NEEDS = {
    NeedKind.TYPED: "typed\nsentences",
    NeedKind.PLAN: "plan and\nto-do list",
    NeedKind.FILES: "changed\nfiles",
    NeedKind.OUTCOMES: "outcomes\nof checks",
    NeedKind.REPORT: "last\nreport",
}


def show(results: Results, advice: Advice | None, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(text, style=style, markup=False, emoji=False, highlight=False, soft_wrap=True)

    say(_overview(results))
    rows: list[Row] = [Contender.DIRECT, Contender.PREFOLD, *advice.budgets] if advice else list(Contender)
    chosen = advice.budget if advice else Contender.PREFOLD
    console.print(_costs(results, rows, chosen))
    if results.scores[Contender.DIRECT].needs.wanted:
        say("Needs kept: of what an agent needs in order to carry on, the share that its long prompts still hold.")
        console.print(_needs(results, rows[1:], chosen))
    say("Costs are estimates, at list prices, with a simulated provider cache.", "dim")
    for line in _notes(results):
        say(line)
    if results.skipped:
        say(f"Skipped {counted(results.skipped, 'bad record')}.", "yellow")
    if advice and advice.budget:
        say(f"\nRecommended budget: {advice.budget:,} tokens. {advice.reason}", "bold")
        say(f"In the policy:\n  {advice.policy_line}")
        say("Or, to try it first on a tenth of all conversations:")
        say(f"  {advice.trial_line}")
    elif advice:
        say(f"\nNo budget is recommended. {advice.reason}", "bold")
    elif not results.folds:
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


def _name(row: Row) -> str:
    return _NAMES[row] if isinstance(row, Contender) else f"  at {row:,}"


def _needs(results: Results, rows: Sequence[Row], chosen: Row | None) -> Table:
    table = _table(_NEEDS.values())
    for row in rows:
        shares = results.scores[row].needs.by_kind()
        table.add_row(_name(row), *(percent(shares[kind]) for kind in _NEEDS), style="bold" * (row == chosen))
    return table


def _costs(results: Results, rows: Sequence[Row], chosen: Row | None) -> Table:
    table = _table(_HEADINGS)
    if results.recorded.requests == results.requests:
        table.add_row("recorded", *_bill_cells(results.recorded.figures(results.simulated)))
    for row in rows:
        figures, folds = results.figures(row), results.scores[row].folds
        table.add_row(
            _name(row),
            *_bill_cells(figures),
            percent(figures["needs_kept"]),
            f"{figures['over_budget']:,}",
            f"{folds:,}" if folds else "",
            style="bold" * (row == chosen),
        )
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
    yield from results.all_notes
    if ignored := results.ignored_files:
        yield f"Found no requests in {counted(len(ignored), 'file')}: {_some(ignored)}."
    if results.requests == results.conversations and not results.sources:
        yield "Each conversation was one request, so little was cached. --turns plays a request's history turn by turn."

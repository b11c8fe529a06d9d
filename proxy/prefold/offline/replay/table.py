"""A replay's results, for a person."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from prefold.offline.replay.results import Contender, Results, Row
from prefold.offline.replay.sweep import Advice
from prefold.offline.wording import counted, dollars

MAX_NAMED = 3
LARGE_ERROR = 0.25

_NAMES = {
    Contender.DIRECT: "direct",
    Contender.WINDOW: "sliding window",
    Contender.HALF: "drop half",
    Contender.PREFOLD: "prefold",
}
_HEADINGS = (
    "input\ncost",
    "vs.\ndirect",
    "input\ntokens",
    "\ncached",
    "stated\nvalues",
    "reused\nnames",
    "over\nbudget",
    "\nfolds",
)


def show(results: Results, advice: Advice | None, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(text, style=style, markup=False, emoji=False, highlight=False, soft_wrap=True)

    say(_overview(results))
    console.print(_table(results, advice))
    for line in _legend(results):
        say(line, "dim")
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


def _table(results: Results, advice: Advice | None) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in _HEADINGS:
        table.add_column(heading, justify="right")
    if results.recorded.requests == results.requests:
        table.add_row("recorded", *_bill_cells(results.recorded.figures(results.simulated)))
    rows: list[Row] = [Contender.DIRECT, Contender.PREFOLD, *advice.budgets] if advice else list(Contender)
    for row in rows:
        figures, folds = results.figures(row), results.scores[row].folds
        table.add_row(
            _NAMES[row] if isinstance(row, Contender) else f"  at {row:,}",
            *_bill_cells(figures),
            *(_percent(figures[name]) for name in ("stated_values_kept", "reused_names_kept")),
            f"{figures['over_budget']:,}",
            f"{folds:,}" if folds else "",
            style="bold" * (row == (advice.budget if advice else Contender.PREFOLD)),
        )
    return table


def _bill_cells(figures: dict[str, float | None]) -> list[str]:
    cost, ratio = figures["input_cost_usd"], figures["cost_vs_direct"]
    return [
        "unknown" if cost is None else dollars(cost),
        "-" if ratio is None else f"{ratio:.2f}",
        f"{figures['input_tokens']:,}",
        _percent(figures["cached"]),
    ]


def _percent(share: float | None) -> str:
    """Only the whole is 100%."""
    return "-" if share is None else f"{share if share == 1 else min(share, 0.99):.0%}"


def _notes(results: Results) -> Iterator[str]:
    if (error := results.error) is not None:
        recorded, simulated = (dollars(bill.input_cost_usd) for bill in (results.recorded, results.simulated))
        yield (
            f"The recorded usage of {counted(results.recorded.requests, 'request')} comes to {recorded}, "
            f"and their simulation to {simulated} ({error:+.0%})."
        )
        if abs(error) > LARGE_ERROR:
            why = "the provider missed its cache more often, or " if error < 0 else ""
            yield f"So take these figures as rough: {why}the logs do not show all that was sent."
    yield from results.all_notes
    if ignored := results.ignored_files:
        yield f"Found no requests in {counted(len(ignored), 'file')}: {_some(ignored)}."
    if results.requests == results.conversations and not results.sources:
        yield "Each conversation was one request, so little was cached. --turns plays a request's history turn by turn."


def _legend(results: Results) -> Iterator[str]:
    yield "Costs are estimates, at list prices, with a simulated provider cache."
    if results.stated_values:
        yield f"Stated values: what the last prompt holds of the users' own values ({results.stated_values:,})."
    if results.reused_names:
        yield f"Reused names: what a prompt holds of the old names in its reply's calls ({results.reused_names:,})."

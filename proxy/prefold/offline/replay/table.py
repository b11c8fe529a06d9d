"""A replay's results, for a person."""

from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table

from prefold.offline.replay.results import Contender, Results
from prefold.offline.wording import counted, dollars

MAX_NAMED_MODELS = 4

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
)


def show(results: Results, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(text, style=style, markup=False, emoji=False, highlight=False, soft_wrap=True)

    say(_overview(results))
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in _HEADINGS:
        table.add_column(heading, justify="right")
    for strategy in Contender:
        table.add_row(_NAMES[strategy], *_cells(results, strategy), style="bold" * (strategy is Contender.PREFOLD))
    console.print(table)
    for line in _legend(results):
        say(line, "dim")
    for note in results.notes:
        say(note)
    if results.requests == results.conversations:
        say("Each conversation was one request, so little was cached. --turns plays a request's history turn by turn.")
    if not results.folds:
        say("Nothing grew long enough to fold. To see folds, set a lower --budget.")
    if results.skipped:
        say(f"Skipped {counted(results.skipped, 'bad record')}.", "yellow")


def _overview(results: Results) -> str:
    names = [ascii(name)[1:-1] for name, _ in results.models.most_common(MAX_NAMED_MODELS)]
    models = ", ".join(names) + (" and others" if len(results.models) > MAX_NAMED_MODELS else "")
    played = f"{counted(results.requests, 'request')} in {counted(results.conversations, 'conversation')}"
    return f"{played} on {models}; prefold made {counted(results.folds, 'fold')}."


def _cells(results: Results, strategy: Contender) -> list[str]:
    figures = results.figures(strategy)
    cost, ratio = figures["input_cost_usd"], figures["cost_vs_direct"]
    shares = (figures[name] for name in ("cached", "stated_values_kept", "reused_names_kept"))
    return [
        "unknown" if cost is None else dollars(cost),
        "-" if ratio is None else f"{ratio:.2f}",
        f"{figures['input_tokens']:,}",
        *("-" if share is None else f"{share:.0%}" for share in shares),
        f"{figures['over_budget']:,}",
    ]


def _legend(results: Results) -> Iterator[str]:
    yield "Costs are estimates, at list prices, with a simulated provider cache."
    if results.stated_values:
        yield f"Stated values: what the last prompt holds of the users' own values ({results.stated_values:,})."
    if results.reused_names:
        yield f"Reused names: what a prompt holds of the old names in its reply's calls ({results.reused_names:,})."

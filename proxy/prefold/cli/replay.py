"""`prefold replay`."""

import io
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prefold.cli.serve import flag
from prefold.errors import StartupError

if TYPE_CHECKING:
    from prefold.offline.replay.player import Player

MAX_SHOWN_PROBLEMS = 100
REPORT_WIDTH = 200  # whatever the terminal's, or long figures would be cut to fit it


def replay(
    file: Annotated[Path, typer.Argument(help="JSON or JSONL, gzipped or not; - reads standard input.")],
    policy: Annotated[Path | None, flag("policy", "A policy in YAML.", metavar="FILE")] = None,
    budget: Annotated[int | None, flag("budget", "A hard cap on each prompt.", min=1, metavar="TOKENS")] = None,
    model: Annotated[str | None, typer.Option(help="Play every record as a request for this model.")] = None,
    tenant: Annotated[str, typer.Option(help="The tenant whose rules apply.")] = "default",
    turns: Annotated[
        bool | None,
        typer.Option(
            "--turns/--no-turns",
            help="Play each record turn by turn, or as one request. If unset, a record that names a model and awaits "
            "a reply is one request.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Run logged conversations or requests through a policy, offline, and compare cost and retention."""
    from rich.console import Console

    from prefold.config.policy_file import load_policy
    from prefold.offline.replay.player import Player
    from prefold.offline.replay.table import show

    loaded = load_policy(policy, budget=budget)
    if tenant not in (tenants := loaded.document.tenant_names):
        raise StartupError(f"--tenant must be one of the policy's: {', '.join(sorted(tenants))}")
    player = Player(loaded, tenant, model, turns)
    try:
        with open(sys.stdin.fileno(), "rb", closefd=False) if file == Path("-") else file.open("rb") as opened:
            _play(opened, str(file), player)
    except OSError as error:
        raise StartupError(f"cannot read {file}: {error.strerror}") from None
    if not player.results.requests:
        raise StartupError(f"{file} holds no conversation or request that can be played")
    if as_json:
        print(json.dumps(player.results.as_json(), indent=2))
    else:
        show(player.results, Console(width=REPORT_WIDTH))


def _play(file: io.BufferedReader, name: str, player: "Player") -> None:
    from rich.console import Console
    from rich.progress import Progress

    from prefold.offline.replay.records import Recording, records_in

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Replaying", total=size)
        for record in records_in(file):
            if (problem := player.play(record)) and player.results.skipped <= MAX_SHOWN_PROBLEMS:
                console.print(f"{name}, line {problem.line}: {problem.reason}")
            if size and isinstance(record, Recording):
                progress.update(task, completed=file.tell() * record.progress)

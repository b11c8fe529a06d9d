"""`prefold replay`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from prefold.cli.serve import flag
from prefold.errors import StartupError

REPORT_WIDTH = 200  # It ignores the terminal's width, to which long figures would be cut.


def replay(
    paths: Annotated[
        list[Path],
        typer.Argument(
            help="Files or folders: sessions of Claude Code, Codex or opencode, exports of LiteLLM or Langfuse, or "
            "request bodies. - reads standard input.",
            metavar="PATH...",
        ),
    ],
    sweep: Annotated[bool, typer.Option("--sweep", help="Try several budgets, and recommend one.")] = False,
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
    from rich.progress import Progress

    from prefold.config.policy_file import load_policy
    from prefold.offline.replay.logs.files import files_under
    from prefold.offline.replay.play.parsing import LogParser
    from prefold.offline.replay.report.table import show
    from prefold.offline.replay.run import Replay

    loaded = load_policy(policy, budget=budget)
    if tenant not in (tenants := loaded.document.tenant_names):
        raise StartupError(f"--tenant must be one of the policy's: {', '.join(sorted(tenants))}")
    errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with Progress(console=errors, transient=True, disable=not sys.stderr.isatty()) as progress:
        played = Replay(LogParser(loaded, tenant, model, turns), progress)
        advice = played.run(files_under(paths), (lambda each: load_policy(policy, budget=each)) if sweep else None)
    if not (results := played.results).requests:
        nothing = f"found no conversation or request that can be played in {', '.join(map(str, paths))}"
        is_unexplained = results.ignored_files and any(path.is_dir() for path in paths)
        hints = ["To see why a file in a folder is passed over, give its own path."] if is_unexplained else []
        raise StartupError("\n".join([nothing, *results.all_notes, *hints]))
    if as_json:
        print(json.dumps(results.as_json() | (advice.as_json(results) if advice else {}), indent=2))
    else:
        show(results, advice, Console(width=REPORT_WIDTH))

"""`prefold run`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from prefold.cli.serve import flag
from prefold.config.options import Options, checked_upstream, default_data_dir
from prefold_policies.policy.settings import Mode


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="The command, with its arguments.")],
    budget: Annotated[int | None, flag("budget", "A hard cap on each prompt.", min=1, metavar="TOKENS")] = None,
    mode: Annotated[Mode | None, flag("mode", "Overrides the policy's default mode.", case_sensitive=False)] = None,
    policy: Annotated[Path | None, flag("policy", "A policy in YAML.", metavar="FILE")] = None,
    upstream: Annotated[
        str | None, flag("upstream", "Takes every API, whatever the base-URL variables say.", metavar="URL")
    ] = None,
    data_dir: Annotated[
        Path | None, flag("data-dir", "Where SQLite files and the admin token live.", metavar="DIR")
    ] = None,
    log: Annotated[Path | None, typer.Option(help="Append the proxy's log to this file.", metavar="FILE")] = None,
) -> None:
    """Run a command with its LLM traffic going through prefold, and print what that saved."""
    from prefold.offline.run import run_behind_proxy

    options = Options(
        data_dir=data_dir or default_data_dir(),
        port=0,
        upstream=upstream and checked_upstream(upstream),
        budget=budget,
        mode=mode,
        policy=policy,
        grace=0,
        admin_token=os.environ.get("PREFOLD_ADMIN_TOKEN"),
        invalidate_token=os.environ.get("PREFOLD_INVALIDATE_TOKEN"),
    )
    raise typer.Exit(run_behind_proxy(command, options, log))

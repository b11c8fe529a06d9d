"""`prefold demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port; 0 takes a free one.")] = 0,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the demo's records here, not in a temporary folder.")
    ] = None,
    leave: Annotated[bool, typer.Option("--exit", help="Exit after the tour, without waiting for Ctrl-C.")] = False,
) -> None:
    """See prefold at work on a simulated provider. It needs no key, and nothing leaves this machine."""
    from prefold.offline.demo.stage import run_demo

    run_demo(port, data_dir, stay=not leave)

"""The `prefold` command."""

import sys
from typing import Annotated

import typer

from prefold.cli import invalidate, key, policy
from prefold.cli.demo import demo
from prefold.cli.eval import evaluate
from prefold.cli.purge import purge
from prefold.cli.replay import replay
from prefold.cli.run import run
from prefold.cli.serve import serve
from prefold.cli.tools import tools
from prefold.errors import StartupError

app = typer.Typer(
    help="A reverse proxy for LLM APIs: one context policy, cache-friendly prompts, compaction that cites its sources.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a pretty traceback shows local variables, keys among them
)
app.command()(serve)
app.command()(demo)
app.command(context_settings={"allow_interspersed_args": False})(run)  # later flags are the command's own
app.command()(replay)
app.command("eval")(evaluate)
app.add_typer(policy.app, name="policy")
app.add_typer(key.app, name="key")
app.add_typer(invalidate.app, name="invalidate")
app.command()(purge)
app.command()(tools)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"prefold {version('prefold')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        sys.exit(app(prog_name="prefold", standalone_mode=False))
    except StartupError as error:
        sys.exit(f"prefold: {error}")
    except typer.Abort:
        sys.exit(130)
    except typer.TyperException as error:
        if message := error.format_message():
            print(f"prefold: {message}", file=sys.stderr)
        sys.exit(error.exit_code)

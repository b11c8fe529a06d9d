"""`prefold invalidate`: tell a running proxy that a document or a permission has changed."""

import json
from typing import Annotated, Any
from urllib.parse import quote

import typer

from prefold.cli.admin_client import DEFAULT_URL, DataDir, Url, call, show, warn
from prefold.errors import StartupError

MAX_NAMED = 10

app = typer.Typer(help="Tell a running proxy that a document or a permission has changed.", no_args_is_help=True)

Version = Annotated[str | None, typer.Option(help="The version that is now current.")]
File = Annotated[typer.FileBinaryRead, typer.Argument(help="A JSON file, or - for standard input.")]


@app.command()
def document(
    name: Annotated[str, typer.Argument(metavar="ID")],
    version: Version = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Withhold its text from every conversation.")] = False,
    restore: Annotated[bool, typer.Option("--restore", help="Undo a revocation.")] = False,
    url: Url = DEFAULT_URL,
    data_dir: DataDir = None,
) -> None:
    """End all reuse of what was derived from a document, and print its new state."""
    route = f"documents/{_in_path(name)}"
    if not revoke:
        show(call(url, data_dir, "PUT", route, json.dumps({"version": version, "restore": restore}).encode()))
    elif restore or version is not None:
        raise StartupError("--revoke goes with neither --restore nor --version.")
    else:
        show(call(url, data_dir, "DELETE", route))


def _ids(help: str) -> Any:
    return typer.Option(metavar="ID", help=f"{help} Repeat it for each id.")


@app.command()
def permission(
    subject: str,
    version: Version = None,
    add_deny: Annotated[list[str] | None, _ids("Deny it this document too, and keep its other denials.")] = None,
    allow: Annotated[list[str] | None, _ids("Lift this denial, and keep the others.")] = None,
    deny: Annotated[list[str] | None, _ids("Replace its whole list of denied documents.")] = None,
    deny_none: Annotated[bool, typer.Option("--deny-none", help="Empty the list of denied documents.")] = False,
    url: Url = DEFAULT_URL,
    data_dir: DataDir = None,
) -> None:
    """End all reuse of what was derived for a principal or a group, and print its new state."""
    if deny and deny_none:
        raise StartupError("Give --deny or --deny-none, not both.")
    for flag, names in (("--deny", deny), ("--add-deny", add_deny), ("--allow", allow)):
        if listed := next((name for name in names or () if "," in name), None):  # a wrong guess would deny nothing
            raise StartupError(f"Is {listed!r} a list? Repeat {flag} for each id, or use `batch` if one has a comma.")
    update: dict[str, object] = {"version": version, "denied_documents": [] if deny_none else deny or None}
    update |= {field: names for field, names in (("deny", add_deny), ("allow", allow)) if names}
    state = call(url, data_dir, "PUT", f"permissions/{_in_path(subject)}", json.dumps(update).encode())
    if deny and (lifted := state.get("lifted")):
        named = ", ".join(lifted[:MAX_NAMED]) + (f" and {len(lifted) - MAX_NAMED} more" * (len(lifted) > MAX_NAMED))
        warn(f"--deny replaced the list, and lifted the denial of {named}. --add-deny keeps the earlier ones.")
    show(state)


@app.command()
def batch(file: File, url: Url = DEFAULT_URL, data_dir: DataDir = None) -> None:
    """Apply many changes, all or none: {"documents": [{"id": "faq", "version": "v2"}], "permissions": []}."""
    show(call(url, data_dir, "POST", "invalidations", file.read()))


@app.command()
def export(url: Url = DEFAULT_URL, data_dir: DataDir = None) -> None:
    """Print every version, revocation and denial, as JSON."""
    show(call(url, data_dir, "GET", "versions"), indent=1)


@app.command()
def load(file: File, url: Url = DEFAULT_URL, data_dir: DataDir = None) -> None:
    """Put back what an export holds and the store lacks, even revocations and denials that were lifted since."""
    show(call(url, data_dir, "POST", "versions", file.read()))


def _in_path(name: str) -> str:
    return quote(name, safe="", errors="surrogateescape")

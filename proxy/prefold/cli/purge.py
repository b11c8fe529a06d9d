"""`prefold purge`: delete all that a running proxy has stored for a principal, a document or a tenant."""

from typing import Annotated
from urllib.parse import urlencode

import typer

from prefold.cli.admin_client import DEFAULT_URL, DataDir, Url, call, show
from prefold.errors import StartupError


def purge(
    principal: Annotated[str | None, typer.Option(help="An end user, as in Prefold-Principal.")] = None,
    document: Annotated[str | None, typer.Option(help="A document's id.")] = None,
    tenant: Annotated[str | None, typer.Option(help="A tenant's name.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the requests, one a line; delete nothing.")] = False,
    url: Url = DEFAULT_URL,
    data_dir: DataDir = None,
) -> None:
    """Delete the records, text and cached replies of a principal, a document or a tenant."""
    given = {"principal": principal, "document": document, "tenant": tenant}
    filters = {name: value for name, value in given.items() if value is not None}
    if len(filters) != 1:
        raise StartupError("Give exactly one of --principal, --document and --tenant.")
    route = f"requests?{urlencode(filters, errors='surrogateescape')}"
    if not dry_run:
        show(call(url, data_dir, "DELETE", route))
        return
    cursor: str | None = ""
    while cursor is not None:
        page = call(url, data_dir, "GET", f"{route}&{urlencode({'limit': 1000, 'cursor': cursor})}")
        for request in page["requests"]:
            show(request)
        cursor = page["next"]

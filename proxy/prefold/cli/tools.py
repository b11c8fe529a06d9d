"""`prefold tools`."""

import json
from typing import Annotated

import typer

from prefold_policies.prompt.conversation import Api


def tools(api: Annotated[Api, typer.Option(help="The API whose spelling to use.")] = Api.CHAT) -> None:
    """Print the definitions of prefold_read and prefold_note as JSON, for an application that is not in Python."""
    from prefold.apis.tool_definitions import tool_definitions

    typer.echo(json.dumps(tool_definitions(api), indent=2))

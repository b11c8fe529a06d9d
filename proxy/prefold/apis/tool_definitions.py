"""Spells prefold's own two tools for each API, for an application that builds its requests itself."""

import inspect
from collections.abc import Callable
from typing import Any

from prefold.apis.registry import api_named
from prefold.tools import prefold_note, prefold_read
from prefold_policies.prompt.conversation import Api


def tool_definitions(api: str = "chat") -> list[dict[str, Any]]:
    """Returns the definitions of `prefold_read` and `prefold_note`, to add to a request's list of tools."""
    return [_definition(api_named(api), tool) for tool in (prefold_read, prefold_note)]


def _definition(api: Api, tool: Callable[[str], str]) -> dict[str, Any]:
    [argument] = inspect.signature(tool).parameters
    about = {"name": tool.__name__, "description": tool.__doc__}
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    match api:
        case Api.CHAT:
            return {"type": "function", "function": about | {"parameters": schema}}
        case Api.RESPONSES:
            return {"type": "function", **about, "parameters": schema, "strict": False}
        case Api.MESSAGES:
            return about | {"input_schema": schema}
        case Api.GEMINI:
            return {"functionDeclarations": [about | {"parameters": schema}]}
        case Api.CONVERSE:
            return {"toolSpec": about | {"inputSchema": {"json": schema}}}

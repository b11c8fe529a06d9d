"""Which tools a request offers the model, whichever way its API lists them."""

from typing import Any

from prefold.apis.parts import as_dict, as_text
from prefold_policies.order.tools import is_deferred

SHELL = "shell"  # for an API's own shell tool, which has a type and no name


def names_of(tools: Any) -> tuple[str, ...]:
    """Of the tools in a list that the model sees, and that the client runs."""
    names: list[str] = []
    for tool in map(as_dict, tools if isinstance(tools, list) else [tools]):
        if is_deferred(tool):
            continue
        if members := tool.get("tools") or tool.get("functionDeclarations") or tool.get("function_declarations"):
            names += names_of(members)
        elif tool.get("type") in ("shell", "local_shell"):
            names += [SHELL] if runs_locally(tool) else []
        elif name := as_text(as_dict(tool.get("function") or tool.get("custom") or tool).get("name")):
            names.append(name)
    return tuple(names)


def runs_locally(shell: dict[str, Any]) -> bool:
    """For a shell's definition or its call. The vendor runs any other in a container."""
    return as_text(as_dict(shell.get("environment")).get("type")) in ("", "local")

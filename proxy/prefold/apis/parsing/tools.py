"""Reads tool lists. A deferred tool takes no tokens until an item loads it, and is then counted with that item."""

from typing import Any

from msgspec.structs import replace

from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold_policies.order.tools import is_deferred
from prefold_policies.prompt.conversation import Tools
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, digest_of


def set_aside(tools: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Returns the tools that the model sees from the start, and the deferred ones by name."""
    shown, deferred = [], {}
    for tool in tools:
        if is_deferred(tool):
            deferred[as_text(tool.get("name") or tool.get("mcp_server_name"))] = tool
        elif members := as_list(as_dict(tool).get("tools")):  # a namespace
            shown.append(tool | {"tools": set_aside(members)[0]})
        elif tool != {}:  # all that is left of a cache mark that was an element of the list
            shown.append(tool)
    return shown, deferred


def with_tools_loaded(history: History, tools: Tools) -> History:
    """Adds loaded tools' tokens to the history and not to the head, so that loading one moves no earlier cut."""
    if not tools.deferred:
        return history
    sizes = {at: sum(tools.deferred.get(name, 0) for name in outline.loads) for at, outline in history.outlined()}
    return history.replaced({at: with_loaded(history.items[at], tokens) for at, tokens in sizes.items() if tokens})


def with_loaded(item: Item, tokens: int) -> Item:
    digest = digest_of(b"%b+%d" % (item.digest, tokens))
    return replace(item, tokens=item.tokens + tokens, loaded_tokens=tokens, digest=digest)


_DEFINITIONS = ("function", "custom", "toolSpec")  # the keys under which APIs nest a tool's definition
SHELL = "shell"  # for an API's own shell tool, which has a type and no name


def names_of(tools: Any) -> tuple[str, ...]:
    """Returns the names of the tools in a list that the model sees and the client runs."""
    names: list[str] = []
    for tool in map(as_dict, tools if isinstance(tools, list) else [tools]):
        if is_deferred(tool):
            continue
        if members := tool.get("tools") or tool.get("functionDeclarations") or tool.get("function_declarations"):
            names += names_of(members)
        elif tool.get("type") in ("shell", "local_shell"):
            names += [SHELL] if runs_locally(tool) else []
        elif name := as_text(as_dict(next(filter(None, map(tool.get, _DEFINITIONS)), tool)).get("name")):
            names.append(name)
    return tuple(names)


def runs_locally(shell: dict[str, Any]) -> bool:
    """True if the client runs this shell, given its definition or a call. The vendor runs any other in a container."""
    return as_text(as_dict(shell.get("environment")).get("type")) in ("", "local")

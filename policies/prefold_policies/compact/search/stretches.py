"""Gives an item's text in the form in which it is searched and quoted."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prefold_policies.compact.speakers.passages import Origin, Voice, as_native, passages
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Kind, tool_names


def stretches_of(history: History, position: int) -> list[tuple[Origin, str]]:
    found = passages(history, position)
    return [(origin, _unpacked(text) if origin.voice is Voice.CALL else text) for origin, text in found]


def tool_behind(history: History, position: int, origin: Origin) -> str:
    """Returns the name of a call's or a result's tool, without a walk over the whole history."""
    part = as_native(history, position).parts[origin.part]
    if part.tool or part.kind is not Kind.RESULT:
        return part.tool
    start = position
    while not history.settled[start]:  # most APIs name it only in the call
        start -= 1
    return tool_names(history.items[at] for at in range(start, position)).get(part.ref, "")


def _unpacked(arguments: str) -> str:
    """JSON reads well until it has escapes. Then each value is given as plain text, with its own line breaks."""
    if "\\" in arguments:
        with suppress(ValueError, RecursionError):
            if isinstance(values := json.loads(arguments, parse_float=str), dict):
                return "\n".join(_fields(values, "")).encode(errors="replace").decode()
    return arguments


def _fields(value: Any, name: str) -> Iterator[str]:
    if value and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(member, f"{name}.{key}" if name else str(key))
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"{name}:\n{text}" if "\n" in text else f"{name}: {text}"

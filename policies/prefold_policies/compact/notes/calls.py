"""Finds the note in a tool call. Only a call can hold one, because only the model writes calls."""

import json
import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

from prefold_policies.effort import spend
from prefold_policies.prompt.item import Kind, Part

TOOL = "prefold_note"
MARKER = "prefold-note"
# The note goes in another argument of the call, so no shell ever sees it.
COMMAND = f"echo {MARKER}"
# For a tool that runs JavaScript. Whatever follows this line is either a syntax error or never reached.
FIRST_LINE = f"exit(); // {MARKER}"
MAX_DESCRIPTION_WORDS = 12  # a single line this short only describes the command

_TOOL_NAME = re.compile(rf"(?:^|[\W_]){TOOL}$", re.IGNORECASE)
_COMMAND = re.compile(rf"""\s*+echo ["']?{MARKER}["']?(?![\w-])""")
_FIRST_LINE = re.compile(rf"\s*+exit\(\);?\s*+// ?{MARKER}(?![\w-])")
_COMMENT_MARK = re.compile(r"^[ \t]*+// ?", re.MULTILINE)


class Note(Struct, frozen=True, gc=False):
    text: str
    alone: bool = True  # the call does nothing else


def is_note_tool(name: str) -> bool:
    """A client may put a namespace before the name."""
    return bool(_TOOL_NAME.search(name))


def note_in(part: Part) -> Note | None:
    if part.kind is not Kind.CALL or not (MARKER in part.text or is_note_tool(part.tool)):
        return None
    spend(len(part.text))
    arguments = _parsed(part.text)
    if is_note_tool(part.tool):
        return _note(arguments.get("text") if isinstance(arguments, dict) else arguments)
    if isinstance(arguments, dict):
        return _beside_command(arguments)
    first_line = _FIRST_LINE.match(part.text)
    return _note(_COMMENT_MARK.sub("", part.text[first_line.end() :])) if first_line else None


def is_note(part: Part) -> bool:
    return note_in(part) is not None


def _parsed(arguments: str) -> Any:
    """A tool may take plain text in place of JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(arguments, strict=False)
    return arguments


def _beside_command(arguments: dict[str, Any]) -> Note | None:
    script = arguments.get("command") or arguments.get("cmd")
    if not (isinstance(script, str) and (command := _COMMAND.match(script))):
        return None
    text = arguments.get("note")
    if not text and isinstance(description := arguments.get("description"), str):
        is_more_than_a_label = "\n" in description.strip() or len(description.split()) > MAX_DESCRIPTION_WORDS
        text = description if is_more_than_a_label else None
    return _note(text, alone=not script[command.end() :].strip())


def _note(text: object, *, alone: bool = True) -> Note | None:
    """Half of a surrogate pair is replaced, since it cannot be counted or encoded."""
    if isinstance(text, str) and text.strip():
        return Note(text.strip().encode(errors="replace").decode(), alone)
    return None

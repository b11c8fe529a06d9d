"""Finds what a tool call asks to read. Only a call can ask, since only the model writes one."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from prefold_policies.compact.tools.javascript import CALLS_TOOLS, COMMENT, STRING, unquoted
from prefold_policies.compact.tools.shell import commands_in, words_of
from prefold_policies.effort import spend
from prefold_policies.prompt.item import Kind, Part

TOOL = "prefold_read"
COMMAND = "prefold-read"
MAX_ASKS = 16  # in one call
MAX_ASK_CHARS = 1000

_TOOL_NAME = re.compile(rf"(?:^|[\W_]){TOOL}$", re.IGNORECASE)
_SHELL_TOOLS = frozenset(
    """
    bash sh shell terminal powershell exec localshell shellcommand execcommand executebash executecommand executeshell
    runbash runcommand runinterminal runshell runshellcommand runterminalcmd
    """.split()
)
_NOT_OF_THE_NAME = re.compile(r"^.*(?:__|[.:/])|[_-]")  # a namespace, and what parts words
_SCRIPT_KEYS = ("command", "commands", "cmd")
_SHELL = re.compile(r"(?:.*/)?(?:ba|z|da)?sh")
# Other strings and comments are matched too, so that nothing inside them is.
_IN_PROGRAM = re.compile(
    rf"""["']?\b(?:cmd|command)["']?\s*+:\s*+(?P<script>{STRING})"""
    rf"""|{TOOL}\(\s*+{{\s*+["']?what["']?\s*+:\s*+(?P<what>{STRING})"""
    rf"|{STRING}|{COMMENT}",
    re.DOTALL,
)


class Ask(Struct, frozen=True, gc=False):
    wanted: tuple[str, ...]  # each is source ids, or words to find
    echoed: bool = False  # through a shell, whose output shows whether the command ran
    alone: bool = True  # the call does nothing else


def is_reading_tool(name: str) -> bool:
    return bool(_TOOL_NAME.search(name))


def is_shell(name: str) -> bool:
    return _NOT_OF_THE_NAME.sub("", name).lower() in _SHELL_TOOLS


def ask_in(part: Part) -> Ask | None:
    if part.kind is not Kind.CALL:
        return None
    if is_reading_tool(part.tool):
        return Ask(_bounded([_what(_parsed(part.text))]))
    if COMMAND not in part.text and TOOL not in part.text:
        return None
    spend(len(part.text))
    if isinstance(arguments := _parsed(part.text), dict):
        return _in_scripts([script for key in _SCRIPT_KEYS for script in _scripts(arguments.get(key), key)])
    if not is_shell(part.tool):  # plain text, such as a patch
        return None
    return _in_program(part.text) if CALLS_TOOLS.search(part.text) else _in_scripts([part.text])


def _bounded(wanted: list[str]) -> tuple[str, ...]:
    """Half of a surrogate pair could not be searched for."""
    return tuple([what[:MAX_ASK_CHARS].encode(errors="replace").decode().strip() for what in wanted[:MAX_ASKS]])


def _parsed(arguments: str) -> Any:
    """A tool may take plain text in place of JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(arguments, strict=False)
    return arguments


def _what(arguments: Any) -> str:
    what = arguments.get("what") if isinstance(arguments, dict) else arguments
    return " ".join([each for each in (what if isinstance(what, list) else [what]) if isinstance(each, str)])


def _scripts(value: Any, key: str) -> list[str]:
    if not isinstance(value, list):
        return [value] if isinstance(value, str) else []
    strings = [each for each in value if isinstance(each, str)]
    return strings if key == "commands" else [shlex.join(strings)]


def _in_program(program: str) -> Ask | None:
    found = list(_IN_PROGRAM.finditer(program))
    if wanted := [unquoted(each["what"]) for each in found if each["what"]]:
        return Ask(_bounded(wanted), alone=False)
    ask = _in_scripts([unquoted(each["script"]) for each in found if each["script"]])
    return ask and Ask(ask.wanted, echoed=True, alone=ask.alone and len(CALLS_TOOLS.findall(program)) == 1)


def _in_scripts(scripts: list[str]) -> Ask | None:
    commands = [words for script in scripts for words in _commands(script)]
    echoed = [" ".join(words[1:]).strip().partition(" ") for words in commands if words[:1] == ["echo"]]
    wanted = [what for first, _, what in echoed if first == COMMAND]
    return Ask(_bounded(wanted), echoed=True, alone=len(wanted) == len(commands)) if wanted else None


def _commands(script: str) -> Iterator[list[str]]:
    """The words of each command that may ask, and none for any other. `bash -c` stands for the commands in it."""
    for command in filter(None, commands_in(script)):
        match words_of(command) if COMMAND in command else []:
            case [shell, "-c" | "-lc", inner] if _SHELL.fullmatch(shell):
                yield from map(words_of, filter(None, commands_in(inner)))
            case words:
                yield words

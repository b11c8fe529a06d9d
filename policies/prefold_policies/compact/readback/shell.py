"""Takes a shell script apart just far enough to tell a whole command from text that only looks like one."""

import re
import shlex
from collections.abc import Iterator

MAX_COMMAND_CHARS = 4000

_QUOTED = r"""'[^']*+'|"(?:[^"\\]|\\.)*+"|\\."""
_TOKEN = re.compile(
    r"(?P<end>&&|\|\||[;\n])"
    r"|(?P<comment>(?<![^\s;&|])#[^\n]*+)"
    r"""|<<<|<<-?[ \t]*+['"\\]?(?P<delimiter>[^\s'";&|<>()]++)['"]?"""
    rf"""|{_QUOTED}|`[^`]*+`|\$\([^)]*+\)|(?P<unclosed>['"`]|\$\()|[^'"`\\;&|<$#\n]++|.""",
    re.DOTALL,
)
# No pipe, redirection or substitution outside quotes, so that what it prints is what comes back.
_SIMPLE = re.compile(rf"""(?P<words>(?:{_QUOTED}|(?!2>&1)[^'"`\\&|<>()])*+)(?:2>&1)?""", re.DOTALL)


def commands_in(script: str) -> Iterator[str]:
    """Without comments and here-documents. Nothing after an unclosed quote would run."""
    position, delimiters, pieces = 0, list[str](), list[str]()
    while token := _TOKEN.match(script, position):
        position = token.end()
        if token["unclosed"]:
            return
        if token["delimiter"]:
            delimiters.append(token["delimiter"])
        if token["end"]:
            yield "".join(pieces).strip()
            pieces.clear()
        elif not token["comment"]:
            pieces.append(token[0])
        if token[0] == "\n":
            for delimiter in delimiters:
                position = _past_line(script, position, delimiter)
            delimiters.clear()
    yield "".join(pieces).strip()


def words_of(command: str) -> list[str]:
    """None, unless it is a simple command."""
    simple = len(command) <= MAX_COMMAND_CHARS and _SIMPLE.fullmatch(command)
    return shlex.split(simple["words"].replace("\\\n", "")) if simple else []


def _past_line(script: str, position: int, line: str) -> int:
    while position < len(script):
        end = script.find("\n", position) + 1 or len(script)
        found, position = script[position:end].strip() == line, end
        if found:
            break
    return position

"""Takes a shell script apart, just far enough to tell its commands and their words from text that looks like them."""

import re
import shlex
from collections.abc import Iterator

from msgspec import Struct

from prefold_policies.compact.text.spans import Span

MAX_COMMAND_CHARS = 4000

# Agents pass a long argument as "$(cat <<'EOF' ... EOF)", and the quotes in such a text need not be balanced.
_LONG_ARGUMENT = r""""\$\(cat <<-?[ ]?'(?P<tag>\w{1,40})'\n.*?(?:\n(?P=tag)\s*+\)"|\Z)"""
_QUOTED = r"""'[^']*+'|"(?:[^"\\]|\\.)*+"|\\."""
_SUBSTITUTION = r"`[^`]*+`|\$\([^)]*+\)"
_TOKEN = re.compile(
    r"(?P<end>&&|\|\||[;\n])"
    r"|(?P<comment>(?<![^\s;&|])#[^\n]*+)"
    r"""|<<<|<<-?[ \t]*+['"\\]?(?P<delimiter>[^\s'";&|<>()]++)['"]?"""
    rf"""|{_LONG_ARGUMENT}|{_QUOTED}|{_SUBSTITUTION}|(?P<unclosed>['"`]|\$\()|[^'"`\\;&|<$#\n]++|.""",
    re.DOTALL,
)
_WORD = re.compile(
    r"\\\n|(?P<redirect>\d?(?:&?>>?[&|]?|<{1,3}-?))|(?P<pipe>[|&()])"
    rf"""|(?P<word>(?:{_LONG_ARGUMENT}|{_QUOTED}|{_SUBSTITUTION}|[^\s'"`\\&|<>()])++)""",
    re.DOTALL,
)
# It has no pipe, redirection or substitution outside quotes, so what it prints is what comes back.
_SIMPLE = re.compile(rf"""(?P<words>(?:{_QUOTED}|(?!2>&1)[^'"`\\&|<>()])*+)(?:2>&1)?""", re.DOTALL)


class Script(Struct, frozen=True, gc=False):
    commands: list[Span]  # A whole pipeline is one command.
    bodies: list[Span]  # These are its here-documents, each with its closing line.
    is_complete: bool  # False if a quote is never closed.


class PipeStage(Struct, gc=False):
    """One program of a pipeline."""

    words: list[Span] = []
    outputs: list[Span] = []  # These are the files that its output is redirected to.
    appends: bool = False


def split(script: str) -> Script:
    """Nothing after an unclosed quote would run, so the commands end there."""
    commands, bodies, delimiters = list[Span](), list[Span](), list[str]()
    start = end = position = 0
    while token := _TOKEN.match(script, position):
        position = token.end()
        if token["unclosed"]:
            return Script(commands, bodies, is_complete=False)
        if token["delimiter"]:
            delimiters.append(token["delimiter"])
        if token["end"]:
            commands.append((start, end))
            for delimiter in delimiters if token[0] == "\n" else ():
                bodies.append((position, position := _past_line(script, position, delimiter)))
            delimiters = [] if token[0] == "\n" else delimiters
            start = end = position
        elif not token["comment"]:
            end = position
    return Script([*commands, (start, end)], bodies, is_complete=True)


def commands_in(script: str) -> Iterator[str]:
    """Yields each command, without comments and here-documents."""
    return (script[start:end].strip() for start, end in split(script).commands)


def words_of(command: str) -> list[str]:
    """Returns no words unless it is a simple command."""
    simple = len(command) <= MAX_COMMAND_CHARS and _SIMPLE.fullmatch(command)
    return shlex.split(simple["words"].replace("\\\n", "")) if simple else []


def stages_of(script: str, command: Span) -> list[PipeStage]:
    stages, redirect = [PipeStage()], ""
    for piece in _WORD.finditer(script, *command):
        if piece["pipe"]:
            stages.append(PipeStage())
        elif piece["redirect"]:
            redirect = piece[0]
        elif piece["word"]:
            word = _inside_quotes(script, *piece.span())
            if not redirect:
                stages[-1].words.append(word)
            elif redirect.endswith((">", ">|")) and not script.startswith("/dev/", word[0]):
                stages[-1].outputs.append(word)
                stages[-1].appends = redirect.endswith(">>")
            redirect = ""
    return [stage for stage in stages if stage.words or stage.outputs]


def _inside_quotes(script: str, start: int, end: int) -> Span:
    is_quoted = end - start > 1 and script[start] in "'\"" and script[start] == script[end - 1]
    return (start + 1, end - 1) if is_quoted else (start, end)


def _past_line(script: str, position: int, line: str) -> int:
    while position < len(script):
        end = script.find("\n", position) + 1 or len(script)
        found, position = script[position:end].strip() == line, end
        if found:
            break
    return position

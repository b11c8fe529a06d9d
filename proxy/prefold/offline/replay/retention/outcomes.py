"""The words by which a command and its outcome are recognised in a prompt."""

import re

from prefold_policies.compact.tools.fields import fields_of

COMMAND_WORDS, OUTCOME_WORDS = 8, 12
MOST_LINES = 3

_OUTPUT_HANDLING = re.compile(r"(?<=\S) (?:2>&1|\| (?:head|tail)\b)")
_RUNNING = re.compile(r"Process running with session ID|running in (?:the )?background", re.IGNORECASE)
_WRAPPER = re.compile(r"(?:Chunk ID|Wall time|Original token count|Total output lines|Output|Command):|</?\w+>$|\W*$")
_FAILURE = re.compile(r"\b(?:FAIL|ERROR|panic:|fatal:|[1-9]\d* (?:fail|error|issue))|[Ee]rror:|[Ee]xit[a-z ]* [1-9]")
_SUCCESS = re.compile(r"\b(?:pass(?:ed|ing)?|ok|success\w*|0 issues|files? changed)\b", re.IGNORECASE)


def command_words(command: str) -> str:
    """Returns the command's first words, up to where it says what to do with the output."""
    return " ".join(_OUTPUT_HANDLING.split(command, maxsplit=1)[0].split()[:COMMAND_WORDS])


def outcome_lines(result: str) -> tuple[str, ...] | None:
    """Returns lines that each show how the command ended, failures first, or None if it is still running."""
    if _RUNNING.search(result, 0, 1000):
        return None
    fields = fields_of(result) if result.startswith("{") else []
    output = max([field.text for field in fields], key=len, default=result)
    lines = [line for line in map(str.strip, output.splitlines()) if not _WRAPPER.match(line)]
    if failures := list(filter(_FAILURE.search, lines)):
        telling = failures[:MOST_LINES] + failures[-MOST_LINES:]
    else:
        telling = list(filter(_SUCCESS.search, lines))[-MOST_LINES:] + lines[-1:]
    return tuple(" ".join(line.split()[:OUTCOME_WORDS]) for line in telling)

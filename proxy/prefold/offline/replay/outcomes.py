"""The words by which a command and its outcome are recognised in a prompt."""

import re

from prefold_policies.compact.tools.fields import fields_of

ASKED_WORDS, TOLD_WORDS = 8, 12
MOST_LINES = 3

_OUTPUT_HANDLING = re.compile(r"(?<=\S) (?:2>&1|\| (?:head|tail)\b)")
_RUNNING = re.compile(r"Process running with session ID|running in (?:the )?background", re.IGNORECASE)
_WRAPPER = re.compile(r"(?:Chunk ID|Wall time|Original token count|Total output lines|Output|Command):|</?\w+>$|\W*$")
_FAILURE = re.compile(r"\b(?:FAIL|ERROR|panic:|fatal:|[1-9]\d* (?:fail|error|issue))|[Ee]rror:|[Ee]xit[a-z ]* [1-9]")
_SUCCESS = re.compile(r"\b(?:pass(?:ed|ing)?|ok|success\w*|0 issues|files? changed)\b", re.IGNORECASE)


def asked_by(command: str) -> str:
    """Its first words, up to where it says what to do with the output."""
    return " ".join(_OUTPUT_HANDLING.split(command, maxsplit=1)[0].split()[:ASKED_WORDS])


def told_by(result: str) -> tuple[str, ...] | None:
    """Lines of which any one tells how it ended: failures if there are any. None while it is still running."""
    if _RUNNING.search(result, 0, 1000):
        return None
    fields = fields_of(result) if result.startswith("{") else []
    output = max([field.text for field in fields], key=len, default=result)
    lines = [line for line in map(str.strip, output.splitlines()) if not _WRAPPER.match(line)]
    if failures := list(filter(_FAILURE.search, lines)):
        telling = failures[:MOST_LINES] + failures[-MOST_LINES:]
    else:
        telling = list(filter(_SUCCESS.search, lines))[-MOST_LINES:] + lines[-1:]
    return tuple(" ".join(line.split()[:TOLD_WORDS]) for line in telling)

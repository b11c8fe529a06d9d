"""Tells what a client wrote in the user's role from what a person typed, by the table in clients.toml."""

import re
import tomllib
from collections.abc import Iterator
from enum import StrEnum, auto
from importlib.resources import files

MAX_INDENT = 40
MAX_UNCLOSED = 8  # Each costs a search to the end of the text.


class TextPurpose(StrEnum):
    TYPED = auto()
    REMINDER = auto()
    ENVIRONMENT = auto()
    INSTRUCTIONS = auto()
    REPORT = auto()
    ATTACHMENT = auto()
    OUTPUT = auto()
    NOISE = auto()


def _alternatives(section: dict[str, list[str]]) -> str:
    return "|".join(f"(?P<{name}>{'|'.join(patterns)})" for name, patterns in section.items())


_TABLE = tomllib.loads(files(__package__).joinpath("clients.toml").read_text("utf-8"))
_TAG = re.compile(r"<([\w-]{1,40})(?: [^<>\n]{0,300})?>")
_TAG_NAME = re.compile(_alternatives(_TABLE["tags"]))
_OPENING = re.compile(rf"\s*+(?:{_alternatives(_TABLE['openings'])})")
_SEQUEL = re.compile(rf"^(?:{_alternatives(_TABLE['sequels'])})", re.MULTILINE)
_RESULT = re.compile(rf"\s*+(?:{_alternatives(_TABLE['results'])})")
_LOADS_RULES = re.compile(r"^Contents of \S+\.md\b|^# claudeMd|skills were invoked", re.MULTILINE)
_APPENDED_TO_RESULTS = {"system-reminder": TextPurpose.REMINDER, "environment_details": TextPurpose.ENVIRONMENT}


def stretches(text: str) -> Iterator[tuple[TextPurpose, str]]:
    """Yields the pieces of a text in the user's role, in order and without the client's tags."""
    if opening := _OPENING.match(text):
        yield TextPurpose(str(opening.lastgroup)), text
        return
    for purpose, stretch in by_tags(text, TextPurpose.TYPED):
        if purpose is TextPurpose.TYPED and (sequel := _SEQUEL.search(stretch)):
            yield purpose, stretch[: sequel.start()]
            yield TextPurpose(str(sequel.lastgroup)), stretch[sequel.start() :]
        else:
            yield purpose, stretch


def result_header(text: str) -> re.Match[str] | None:
    """Matches the words with which a client that speaks in text introduces a tool's result."""
    return _RESULT.match(text)


def stretches_of_result(text: str) -> list[tuple[TextPurpose, str]]:
    """Sets apart the notices at the end of a result. They remain the tool's words, since a tool could forge them."""
    notices: list[tuple[TextPurpose, str]] = []
    while len(notices) < MAX_UNCLOSED and (closing := text[-100:].rstrip()).endswith(">"):
        name = closing[closing.rfind("</") + 2 : -1]
        if name not in _APPENDED_TO_RESULTS or (start := text.rfind(f"<{name}>")) < 0:
            break
        notices.append((_APPENDED_TO_RESULTS[name], text[start:]))
        text = text[:start]
    return [(TextPurpose.OUTPUT, text), *reversed(notices)]


def by_tags(text: str, outside: TextPurpose) -> Iterator[tuple[TextPurpose, str]]:
    """Yields what stands in each of the client's tags, and what stands between them as `outside`."""
    done, unclosed = 0, set[str]()
    for tag in _TAG.finditer(text):
        name = tag[1]
        if tag.start() < done or not (known := _TAG_NAME.fullmatch(name)):
            continue
        before = text[max(done, tag.start() - MAX_INDENT) : tag.start()].rstrip(" \t")
        if (before and not before.endswith("\n")) or name in unclosed or len(unclosed) > MAX_UNCLOSED:
            continue
        if (end := text.find(f"</{name}>", tag.end())) < 0:
            unclosed.add(name)
            continue
        purpose, inside = TextPurpose(str(known.lastgroup)), text[tag.end() : end]
        if purpose is TextPurpose.REMINDER and _LOADS_RULES.search(inside):
            purpose = TextPurpose.INSTRUCTIONS
        yield outside, text[done : tag.start()]
        yield purpose, inside
        done = end + len(f"</{name}>")
    yield outside, text[done:]

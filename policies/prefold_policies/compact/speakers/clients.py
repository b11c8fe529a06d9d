"""Tells what a client wrote in the user's role from what a person typed, by the table in clients.toml."""

import re
import tomllib
from collections.abc import Iterator
from enum import StrEnum, auto
from importlib.resources import files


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
    return "|".join(f"(?P<{TextPurpose(purpose)}>{'|'.join(patterns)})" for purpose, patterns in section.items())


_TABLE = tomllib.loads(files(__package__).joinpath("clients.toml").read_text("utf-8"))
_TAG = re.compile(r"<([\w-]{1,40})(?: [^<>\n]{0,300})?>")
_TAG_NAME = re.compile(_alternatives(_TABLE["tags"]))
_OPENING = re.compile(rf"\s*+(?:{_alternatives(_TABLE['openings'])})")
_SEQUEL = re.compile(rf"^(?:{_alternatives(_TABLE['sequels'])})", re.MULTILINE)
_LOADS_RULES = re.compile(r"^Contents of \S+\.md\b|^# claudeMd|skills were invoked", re.MULTILINE)
_IN_RESULTS = "system-reminder"
MAX_INDENT = 40
MAX_UNCLOSED = 8  # each costs a search to the end of the text


def stretches(text: str) -> Iterator[tuple[TextPurpose, str]]:
    """A text in the user's role, in order and without the client's tags."""
    if opening := _OPENING.match(text):
        yield TextPurpose(str(opening.lastgroup)), text
        return
    for purpose, stretch in _by_tags(text, TextPurpose.TYPED):
        if purpose is TextPurpose.TYPED and (sequel := _SEQUEL.search(stretch)):
            yield purpose, stretch[: sequel.start()]
            yield TextPurpose(str(sequel.lastgroup)), stretch[sequel.start() :]
        else:
            yield purpose, stretch


def stretches_of_result(text: str) -> Iterator[tuple[TextPurpose, str]]:
    """A client may add reminders to a result. Nothing in one is taken for a person's, since a tool could forge it."""
    if f"<{_IN_RESULTS}>" in text:
        yield from _by_tags(text, TextPurpose.OUTPUT, only=_IN_RESULTS)
    else:
        yield TextPurpose.OUTPUT, text


def _by_tags(text: str, outside: TextPurpose, only: str = "") -> Iterator[tuple[TextPurpose, str]]:
    done, unclosed = 0, set[str]()
    for tag in _TAG.finditer(text):
        name = tag[1]
        if tag.start() < done or (only and name != only) or not (known := _TAG_NAME.fullmatch(name)):
            continue
        before = text[max(done, tag.start() - MAX_INDENT) : tag.start()].rstrip(" \t")
        if (before and not before.endswith("\n")) or name in unclosed or len(unclosed) > MAX_UNCLOSED:
            continue
        if (end := text.find(f"</{name}>", tag.end())) < 0:
            unclosed.add(name)
            continue
        purpose, inside = TextPurpose(str(known.lastgroup)), text[tag.end() : end]
        yield outside, text[done : tag.start()]
        yield (
            TextPurpose.INSTRUCTIONS if purpose is TextPurpose.REMINDER and _LOADS_RULES.search(inside) else purpose,
            inside,
        )
        done = end + len(f"</{name}>")
    yield outside, text[done:]

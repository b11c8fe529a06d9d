"""The values inside a call's arguments or a JSON result, as the text that they stand for."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

MAX_FIELDS = 400
MAX_DEPTH = 6

_DECODE = msgspec.json.Decoder(float_hook=str).decode  # "4.50" is quoted as it was written
_CALLS_TOOLS = re.compile(r"\btools\.\w+\(")
_LITERAL = re.compile(r'(?:\b(\w{1,40})"?\s{0,4}:\s{0,4})?(?:("(?:[^"\\\n]|\\.)*+")(?!\s?:)|`([^`]*+)`)')


class Field(Struct, frozen=True, gc=False):
    number: int
    key: str  # the nearest name above it
    text: str
    group: int = 0  # values of one object have the same


def fields_of(text: str) -> list[Field]:
    """Empty unless `text` is a JSON object or array, or a script that calls tools with string literals."""
    try:
        found = _leaves(_DECODE(text), "", 0, 0) if text[:64].lstrip().startswith(("{", "[")) else _literals(text)
        return [Field(number, *leaf) for number, leaf in enumerate(islice(found, MAX_FIELDS))]
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return []


def _leaves(value: Any, key: str, group: int, depth: int) -> Iterator[tuple[str, str, int]]:
    if isinstance(value, dict):
        for name, member in value.items() if depth < MAX_DEPTH else ():
            yield from _leaves(member, name, id(value), depth + 1)
    elif isinstance(value, list):
        for member in value if depth < MAX_DEPTH else ():
            yield from _leaves(member, key, group, depth + 1)
    elif value is not None:
        yield key, str(value).lower() if isinstance(value, bool) else str(value), group


def _literals(script: str) -> Iterator[tuple[str, str, int]]:
    for key, quoted, template in _LITERAL.findall(script) if _CALLS_TOOLS.search(script) else ():
        yield key, _DECODE(quoted) if quoted else template, 0

"""Reads the values inside a call's arguments or a JSON result, as the text that they stand for."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from prefold_policies.compact.tools.javascript import CALLS_TOOLS, COMMENT, STRING, unquoted
from prefold_policies.compact.tools.textual import TextCall, arguments_of, calls_in

MAX_FIELDS = 400
MAX_DEPTH = 6

_DECODE = msgspec.json.Decoder(float_hook=str).decode  # "4.50" is quoted as it was written
_JSON_START = re.compile(r"(?:Script completed\nWall time[^\n]{0,40}\nOutput:)?\s{0,64}(?=[{\[])")
_MAY_BE_A_TEXT_CALL = re.compile(r"[ \t]*+(?:<|```|Action:)")
_PIECE = re.compile(
    rf"""{COMMENT}|\btools\.(?P<tool>\w+)\(|(?P<bracket>[(){{}}])"""
    rf"""|["']?\b(?P<key>\w{{1,40}})["']?:\s*+(?:(?P<value>{STRING})|(?P<bare>(?:\d++|true|false)\b))"""
    rf"|(?P<loose>{STRING})",
    re.DOTALL,
)

_Leaf = tuple[str, str, int, tuple[int, str] | None]


class Field(Struct, frozen=True, gc=False):
    number: int
    key: str  # the nearest name above it
    text: str
    group: int = 0  # values of one inner object have the same
    call: tuple[int, str] | None = None  # in a program: the place and the tool of the call that it goes to


def fields_of(text: str) -> list[Field]:
    """Returns nothing unless `text` is JSON, a call that is made in text, or a program that calls tools."""
    try:
        return [Field(number, *leaf) for number, leaf in enumerate(islice(_values(text), MAX_FIELDS))]
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return []


def _values(text: str) -> Iterator[_Leaf]:
    if start := _JSON_START.match(text):
        return _leaves(_DECODE(text[start.end() :]), "", 0, 0)
    if _MAY_BE_A_TEXT_CALL.match(text) and (calls := calls_in(text)):
        return _arguments(calls[0])
    return _literals(text)


def _arguments(call: TextCall) -> Iterator[_Leaf]:
    """They stand in tags, in JSON beside the tool's name, or as one plain text."""
    leaves: list[_Leaf] = [(key, text, 0, None) for key, text in arguments_of(call)]
    inner = fields_of(call.body) if call.body.startswith("{") else []
    leaves = leaves or [(each.key, each.text, each.group, None) for each in inner if each.text != call.tool]
    return iter(leaves or [("", call.body, 0, None)])


def _leaves(value: Any, key: str, group: int, depth: int) -> Iterator[_Leaf]:
    if isinstance(value, dict):
        for name, member in value.items() if depth < MAX_DEPTH else ():
            yield from _leaves(member, name, id(value) if depth else 0, depth + 1)
    elif isinstance(value, list):
        for member in value if depth < MAX_DEPTH else ():
            yield from _leaves(member, key, group, depth + 1)
    elif value is not None:
        yield key, str(value).lower() if isinstance(value, bool) else str(value), group, None


def _literals(program: str) -> Iterator[_Leaf]:
    """A literal that stands outside any call, as when it is first given a name, goes to the next call."""
    waiting: list[tuple[str, str]] = []
    call, brackets = None, list[int]()  # where those of the call opened
    for piece in _PIECE.finditer(program) if CALLS_TOOLS.search(program) else ():
        if piece["tool"] and not brackets:
            call, brackets = (piece.start(), piece["tool"]), [piece.start()]
            yield from ((key, text, 0, call) for key, text in waiting)
            waiting = []
        elif piece["tool"] or piece["bracket"] in ("(", "{"):
            brackets += [piece.start()] if brackets else []
        elif piece["bracket"]:
            del brackets[-1:]
        elif literal := piece["value"] or piece["loose"] or piece["bare"]:
            key, text = piece["key"] or "", piece["bare"] or unquoted(literal)
            if brackets:
                yield key, text, brackets[-1] if len(brackets) > 2 else 0, call
            else:
                waiting.append((key, text))

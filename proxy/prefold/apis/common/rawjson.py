"""Takes JSON apart and puts it together without respelling the parts that are left alone."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from prefold_policies.effort import spend
from prefold_policies.prompt.item import JsonPath

MAX_DEPTH = 200
VALUE_EFFORT = 15
PARSES_PER_COUNT = 8  # how many bytes are parsed in the time that counting one takes

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])
_BEFORE_VALUE = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*+"\s*:\s*')
_BEFORE_ELEMENT = re.compile(rb"\s*[\[,]\s*")
_OBJECT_END = re.compile(rb"\s*}\s*")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)

dumps = msgspec.json.encode


class Unreadable(ValueError):
    """The bytes are not JSON, or two parsers could read them differently. The message never quotes them."""


class TooDeep(Unreadable):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_DEPTH} levels deep")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise Unreadable("an object has the same key twice")
    return value


_PARSER = json.JSONDecoder(object_pairs_hook=_unique)
_EXACT_PARSER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=msgspec.Raw)


def loads(raw: bytes, *, exact: bool = False) -> Any:
    """Parses JSON and refuses repeated keys. With `exact`, a float keeps its spelling through `dumps`."""
    spend(len(raw) // PARSES_PER_COUNT)
    try:
        value = (_EXACT_PARSER if exact else _PARSER).decode(_without_lone_surrogates(raw).decode())
    except RecursionError:
        raise TooDeep from None
    except Unreadable:
        raise
    except ValueError:
        raise Unreadable("it is not valid JSON in UTF-8") from None
    if len(raw) > 2 * MAX_DEPTH and raw.count(b"{") + raw.count(b"[") > MAX_DEPTH:
        _check_depth(value)
    return value


def member_spans(raw: bytes) -> dict[str, tuple[int, int]]:
    """Returns the start and the end of each value of an object."""
    values, raw = _split(_MEMBERS, raw)
    spans, position = {}, 0
    spend(VALUE_EFFORT * len(values))
    for key, value in values.items():
        before = _BEFORE_VALUE.match(raw, position)
        if not before or not raw.startswith(value, before.end()):
            break
        position = before.end() + len(value)
        spans[key] = (before.end(), position)
    # The decoder keeps one value for each key, so a repeated key leaves bytes unaccounted for.
    if values and not _OBJECT_END.fullmatch(raw, position):
        raise Unreadable("an object has the same key twice")
    return spans


def element_spans(raw: bytes) -> list[tuple[int, int]]:
    spans, position, values = [], 0, _split(_ELEMENTS, raw)[0]
    spend(VALUE_EFFORT * len(values))
    for value in values:
        before = _BEFORE_ELEMENT.match(raw, position)
        assert before
        position = before.end() + len(value)
        spans.append((before.end(), position))
    return spans


def members(raw: bytes) -> dict[str, bytes]:
    return {key: raw[start:end] for key, (start, end) in member_spans(raw).items()}


def elements(raw: bytes) -> list[bytes]:
    return [raw[start:end] for start, end in element_spans(raw)]


def object_of(values: Mapping[str, bytes]) -> bytes:
    pieces = [piece for key, value in values.items() for piece in (b",", dumps(key), b":", value)]
    return b"".join([b"{", *pieces[1:], b"}"])


def array_of(values: Iterable[bytes | memoryview]) -> bytes:
    return b"[%b]" % b",".join(values)


def with_members(raw: bytes, changes: Mapping[str, bytes]) -> bytes:
    return object_of({**members(raw), **changes})


def without_member(raw: bytes, path: Sequence[str]) -> bytes:
    """Removes the member at `path` from nested objects. If there is none, the very same bytes are returned."""
    values, (key, *inner) = members(raw), path
    if key not in values:
        return raw
    if not inner:
        return object_of({name: value for name, value in values.items() if name != key})
    left = without_member(values[key], inner) if values[key].startswith(b"{") else values[key]
    return raw if left is values[key] else object_of(values | {key: left})


def concatenated(first: bytes, second: bytes) -> bytes:
    """Joins two JSON strings, with an empty line between them."""
    return first[:-1] + rb"\n\n" + second[1:]


def edited(raw: bytes, path: JsonPath, change: Callable[[bytes], bytes]) -> bytes:
    """Applies `change` to the value at `path`. If the last key is missing, it is added and `change` gets null."""
    if not path:
        return change(raw)
    step = path[0]
    if isinstance(step, str) and len(path) == 1 and step not in member_spans(raw):
        return with_members(raw, {step: change(b"null")})
    start, end = element_spans(raw)[step] if isinstance(step, int) else member_spans(raw)[step]
    return raw[:start] + edited(raw[start:end], path[1:], change) + raw[end:]


def _split(decoder: "msgspec.json.Decoder[Any]", raw: bytes) -> tuple[Any, bytes]:
    spend(len(raw) // PARSES_PER_COUNT)
    try:
        try:
            return decoder.decode(raw), raw
        except msgspec.DecodeError:  # perhaps only at a lone surrogate
            return decoder.decode(repaired := _without_lone_surrogates(raw)), repaired
    except RecursionError:
        raise TooDeep from None
    except msgspec.ValidationError:
        raise Unreadable("it does not have the shape that this API expects") from None
    except ValueError:
        raise Unreadable("it is not valid JSON in UTF-8") from None


def _without_lone_surrogates(raw: bytes) -> bytes:
    """Replaces lone surrogates, which JavaScript clients send, with U+FFFD. The length stays the same."""
    return _LONE_SURROGATE.sub(lambda found: found[1] or rb"\ufffd", raw) if _SURROGATE.search(raw) else raw


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = (node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list))
        if not (level := [child for children in nested for child in children]):
            return
    raise TooDeep

"""Splits a request into its fields and history items. A known prefix is cut out, and only the rest is parsed."""

import re
import secrets
from array import array

from msgspec import Struct
from msgspec.structs import replace

from prefold.apis.common.format import Fields, PromptFormat
from prefold.apis.common.rawjson import Unreadable, element_spans, member_spans, members
from prefold.apis.parsing.prefix_index import STRIDE, KnownBody, PrefixIndex
from prefold.errors import Refusal
from prefold_policies.effort import spend

MAX_ITEMS = 200_000
MAX_COMMAS = 5_000_000  # bounds the number of JSON values, and so the memory that parsing takes
SEARCHES_PER_COUNT = 64  # how many bytes are searched in the time that counting one takes


class Split(Struct, frozen=True):
    body: bytes
    fields: Fields  # with a match, the history field lacks its prefix
    history: memoryview  # the whole array
    starts: "array[int]"  # of each item in it
    stops: "array[int]"
    match: KnownBody | None = None
    envelope: tuple[Fields, str] | None = None  # the outer request, and its field that holds `body`
    outer_body: bytes = b""

    @property
    def known_bytes(self) -> int:
        """How much of the body an earlier request has brought."""
        return self.match.length if self.match else 0

    @property
    def whole_body(self) -> bytes:
        return self.outer_body or self.body


class Splitter:
    def __init__(self, format: PromptFormat, prefixes: PrefixIndex) -> None:
        self._format, self._prefixes = format, prefixes
        self._array = re.compile(rb'"%b"\s*:\s*\[' % format.history_field.encode())
        # Stands in for a prefix. No client can guess it, so finding it in the history proves where the cut was.
        self._placeholder = b'["%b"' % secrets.token_hex(16).encode()
        self._names = {name.lower(): name for name in ("model", "tools", "stream", "store", format.history_field)}
        self._names |= {name.lower(): name for name in format.system_fields}

    def split(self, body: bytes) -> Split:
        spend(len(body) // SEARCHES_PER_COUNT)
        array_start = self._array.search(body) if len(body) > STRIDE else None
        match = self._prefixes.find(body, array_start.end() - 1) if array_start else None
        return (match and self._after(match, body)) or self._whole(body)

    def _after(self, match: KnownBody, body: bytes) -> Split | None:
        """Splits the body around a known prefix.

        Returns None if the match lay in a nested object and not in the history.
        """
        known, start = match.prefix, match.start
        rest = b"".join([body[:start], self._placeholder, body[start + known.stops[-1] :]])
        fields = self._fields(rest)
        if not (shortened := fields.get(self._format.history_field, b"")).startswith(self._placeholder):
            return None
        shift = known.stops[-1] - len(self._placeholder)
        starts, stops = _places(shortened, len(known.starts), skip=1, shift=shift)
        history = memoryview(body)[start : start + len(shortened) + shift]
        return Split(body, fields, history, known.starts + starts, known.stops + stops, match)

    def _whole(self, body: bytes) -> Split:
        fields = self._fields(body)
        for name in self._format.envelope:
            if name in fields:
                return replace(self._whole(fields[name]), envelope=(Fields(members(body)), name), outer_body=body)
        history = self._format.as_array(fields.get(self._format.history_field, b"[]"))
        return Split(body, fields, memoryview(history), *_places(history))

    def _fields(self, body: bytes) -> Fields:
        if len(body) > 2 * MAX_COMMAS and body.count(b",") > MAX_COMMAS:
            raise Refusal(413, "too_many_values", f"A request may hold at most {MAX_COMMAS:,} JSON values.")
        fields = Fields({name: body[first:last] for name, (first, last) in member_spans(body).items()})
        self._check_spelling(fields)
        return fields

    def _check_spelling(self, fields: Fields) -> None:
        """Refuses a field in another letter case, which some servers would read although we had not."""
        for name in fields:
            if self._names.get(name.casefold(), name) != name:
                raise Unreadable(f"the field `{self._names[name.casefold()]}` is spelled in another letter case")
        format = self._format
        if format.envelope:  # this API also takes each field in two spellings
            prompts = [name for name in (*format.envelope, format.history_field) if name in fields]
            systems = [name for name in (*format.envelope, *format.system_fields) if name in fields]
            if len(prompts) > 1 or len(systems) > 1:
                raise Unreadable("it holds the prompt or the system text twice")


def _places(history: bytes, known: int = 0, skip: int = 0, shift: int = 0) -> "tuple[array[int], array[int]]":
    spans = element_spans(history)[skip:]
    if known + len(spans) > MAX_ITEMS:
        raise Refusal(413, "too_many_items", f"A request may hold at most {MAX_ITEMS:,} messages or items.")
    return array("I", [start + shift for start, _ in spans]), array("I", [stop + shift for _, stop in spans])

"""Splits a request into its fields and history items, skipping the history that an earlier request already brought.

A client resends its whole history each turn. Comparing those bytes is some fifty times cheaper than parsing them, so a
known beginning is cut out of the body, and only the rest is parsed.
"""

import re
import secrets
from collections.abc import Hashable

from msgspec import Struct

from prefold.apis.format import Fields, PromptFormat
from prefold.apis.rawjson import Unreadable, element_spans, member_spans, members
from prefold.errors import Refusal
from prefold_policies.memo import Memo
from prefold_policies.prompt.conversation import History, Item

MAX_ITEMS = 200_000
MAX_COMMAS = 5_000_000  # bounds the number of JSON values, and so the memory that parsing takes

STRIDE = 4096  # a known beginning is filed under its last whole block of this size
MAX_PROBES = 256
UNSETTLED_ITEMS = 4  # clients move their cache marks, and edit or retry the newest messages


class Beginning(Struct, frozen=True):
    """The start of a history array, up to the end of an item, with what was read from it."""

    key: Hashable
    raw: memoryview
    vocabulary: str
    leading: tuple[Item, ...]  # system messages
    history: History


class Split(Struct, frozen=True):
    body: bytes
    fields: Fields  # with a beginning, the history field lacks it
    items: list[bytes]  # those after the beginning
    beginning: Beginning | None = None
    settled: memoryview | None = None  # the array up to its last few items, if that is worth remembering
    envelope: tuple[Fields, str] | None = None  # the outer request, and its field that holds `body`
    outer_body: bytes = b""

    @property
    def whole_body(self) -> bytes:
        return self.outer_body or self.body


class Splitter:
    def __init__(self, format: PromptFormat, memo: Memo) -> None:
        self._format, self._memo = format, memo
        self._array = re.compile(rb'"%b"\s*:\s*\[' % format.history_field.encode())
        # Stands in for a beginning. No client can guess it, so finding it in the history proves where the cut was.
        self._placeholder = b'"%b"' % secrets.token_hex(16).encode()
        self._names = {name.lower(): name for name in ("model", "tools", "stream", "store", format.history_field)}
        self._names |= {name.lower(): name for name in format.system_fields}

    def find_beginning(self, body: bytes) -> tuple[Beginning, int] | None:
        """The longest known beginning of this body's history, and where it starts."""
        if len(body) < 2 * STRIDE or not (opening := self._array.search(body)):
            return None
        start = opening.end() - 1
        for length in range((len(body) - start) // STRIDE * STRIDE, 0, -STRIDE)[:MAX_PROBES]:
            beginning = self._memo.get(self._key(body[start + length - STRIDE : start + length], length))
            if beginning and body.startswith(beginning.raw, start):
                return beginning, start
        return None

    def split(self, body: bytes, found: tuple[Beginning, int] | None) -> Split:
        beginning, start = found or (None, 0)
        rest = (
            b"".join([body[:start], b"[", self._placeholder, body[start + len(beginning.raw) :]]) if beginning else body
        )
        if len(rest) > 2 * MAX_COMMAS and rest.count(b",") > MAX_COMMAS:
            raise Refusal(413, "too_many_values", f"A request may hold at most {MAX_COMMAS:,} JSON values.")
        spans = member_spans(rest)
        fields = Fields({name: rest[first:last] for name, (first, last) in spans.items()})
        self._check_spelling(fields)
        for name in self._format.envelope:
            if name in fields:
                inner = self.split(members(body)[name], None)
                return Split(
                    inner.body, inner.fields, inner.items, envelope=(Fields(members(body)), name), outer_body=body
                )

        field = self._format.history_field
        array = self._format.as_array(fields.get(field, b"[]"))
        places = element_spans(array)
        if len(places) + (len(beginning.history.items) if beginning else 0) > MAX_ITEMS:
            raise Refusal(413, "too_many_items", f"A request may hold at most {MAX_ITEMS:,} messages or items.")
        items = [array[first:last] for first, last in places]
        if beginning and items[:1] != [self._placeholder]:  # the match was in some nested object
            return self.split(body, None)

        settled = None
        if len(items) > UNSETTLED_ITEMS + bool(beginning) and array is fields[field]:
            first, length = spans[field][0], places[-UNSETTLED_ITEMS - 1][1] + len(body) - len(rest)
            settled = memoryview(body)[first : first + length] if length >= STRIDE else None
        return Split(body, fields, items[1:] if beginning else items, beginning, settled)

    def remember(self, split: Split, vocabulary: str, leading: tuple[Item, ...], history: History) -> None:
        """Takes the place of the beginning that this one extends."""
        assert split.settled
        length = len(split.settled) // STRIDE * STRIDE
        key = self._key(bytes(split.settled[length - STRIDE : length]), length)
        if split.beginning:
            self._memo.discard(split.beginning.key)
        size = 3 * len(split.body) + 500 * len(history.items)  # the body, each item's bytes, and its text
        self._memo.put(key, Beginning(key, split.settled, vocabulary, leading, history), size)

    def _key(self, sample: bytes, length: int) -> Hashable:
        return self._format.api, length, sample

    def _check_spelling(self, fields: Fields) -> None:
        """Some servers match keys in any letter case. None may read a field that we had not."""
        for name in fields:
            if self._names.get(name.casefold(), name) != name:
                raise Unreadable(f"the field `{self._names[name.casefold()]}` is spelled in another letter case")
        format = self._format
        if format.envelope:  # this API also takes each field in two spellings
            prompts = [name for name in (*format.envelope, format.history_field) if name in fields]
            systems = [name for name in (*format.envelope, *format.system_fields) if name in fields]
            if len(prompts) > 1 or len(systems) > 1:
                raise Unreadable("it holds the prompt or the system text twice")

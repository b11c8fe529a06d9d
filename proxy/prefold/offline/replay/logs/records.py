"""Hands each value in a file to the reader that knows it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from prefold.apis.common.format import Fields
from prefold.apis.common.rawjson import Unreadable, element_spans, loads, member_spans, members
from prefold.offline.replay.formats.bodies import holds_request, is_message, recording_of
from prefold.offline.replay.formats.claude_code import ClaudeCode
from prefold.offline.replay.formats.codex import Codex
from prefold.offline.replay.formats.langfuse import Langfuse
from prefold.offline.replay.formats.litellm import LiteLlm
from prefold.offline.replay.formats.opencode import Opencode
from prefold.offline.replay.logs.values import JsonValue
from prefold.offline.replay.recording import Entry, Json, NotALog, Reader, Skipped, Unrelated


def entries_in(
    values: Iterable[JsonValue | Skipped], lines_of: Callable[[str], Iterable[Json]] = lambda _: ()
) -> Iterator[Entry]:
    """`lines_of` reads another log, by the id that ends its name."""
    readers = (Langfuse(), LiteLlm(), Opencode(), Codex(lines_of), ClaudeCode())
    for value in values:
        yield from [value] if isinstance(value, Skipped) else _read(value, readers, may_list=True)
    for reader in readers:
        yield from reader.finish()


def entries_in_table(rows: Iterable[JsonValue | Skipped]) -> Iterator[Entry]:
    readers = (Langfuse(), LiteLlm())
    for row in rows:
        if isinstance(row, Skipped):
            yield row
        elif _reader_of(_fields(row.raw), readers):
            yield from _read(row, readers, may_list=False)
        else:
            yield Unrelated(
                1, "a table must be CSV from LiteLLM or Langfuse, whose first line is the header that it came with"
            )
            return


def _read(value: JsonValue, readers: Sequence[Reader], *, may_list: bool) -> Iterator[Entry]:
    try:
        fields = _fields(value.raw)
        if reader := _reader_of(fields, readers):
            yield from reader.read(value.line, loads(value.raw))
        elif may_list and (entries := _entries(value, fields, readers)):
            for entry in entries:
                yield from _read(entry, readers, may_list=False)
        else:
            yield recording_of(value.line, value.raw)
    except NotALog as error:
        yield Unrelated(value.line, str(error))
    except Unreadable as error:
        yield Skipped(value.line, str(error))


def _fields(raw: bytes) -> Fields:
    return Fields(members(raw) if raw.startswith(b"{") else {})


def _reader_of(fields: Fields, readers: Sequence[Reader]) -> Reader | None:
    return next((reader for reader in readers if reader.knows(fields)), None)


def _entries(value: JsonValue, fields: Fields, readers: Sequence[Reader]) -> list[JsonValue]:
    """The records in an array, or in the `data` of a page from an API. A list of messages is one record."""
    raw, line, position, entries = value.raw, value.line, 0, []
    if fields.get("data", b"").startswith(b"[") and not holds_request(fields):
        raw, line = fields["data"], line + raw.count(b"\n", 0, member_spans(raw)["data"][0])
    for start, end in element_spans(raw) if raw.startswith(b"[") else ():
        line, position = line + raw.count(b"\n", position, start), start
        entries.append(JsonValue(line, raw[start:end]))
    is_history = entries and is_message(entries[0].raw) and not _reader_of(_fields(entries[0].raw), readers)
    return [] if is_history else entries

"""Finds the JSON values in a file: one on each line, one or more that spread over lines, or the rows of a table."""

import csv
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain

import msgspec
from msgspec import Struct

from prefold.apis.common.parts import as_text
from prefold.apis.common.rawjson import MAX_DEPTH, dumps
from prefold.config.options import MIB
from prefold.offline.replay.recording import Skipped

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_VALUE_MIB = 512
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # Codex compresses its older sessions.

_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError)
_DAMAGED = "the compressed data is damaged or cut short, so reading stops"
_STRING_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')


class JsonValue(Struct, frozen=True):
    line: int
    raw: bytes


def values_in(file: io.BufferedReader) -> Iterator[JsonValue | Skipped]:
    pending: list[bytes] = []  # The lines of a value that has not ended yet.
    start = number = size = 0
    ending = None
    try:
        for number, line in enumerate(_lines(file), 1):
            if pending and line.startswith((b"{", b"[")) and not pending[-1].rstrip().endswith((b",", b"[")):
                yield from _spread(start, pending)
                pending = []
            if not pending:
                start, size = number, 0
            if (size := size + len(line)) > MAX_VALUE_MIB * MIB:
                yield Skipped(start, f"a value is over {MAX_VALUE_MIB} MiB, so reading stops; use one record a line")
                return
            if not pending and (raw := _as_json(line)):
                yield JsonValue(number, raw)
            elif pending or line.strip():
                pending.append(line)
    except _DAMAGE:
        ending = Skipped(number + 1, _DAMAGED)
    except UnicodeError:
        ending = Skipped(number + 1, "the text's encoding is damaged, so reading stops")
    yield from _spread(start, pending) if pending else ()
    yield from [ending] if ending else ()


def rows_in(file: io.BufferedReader) -> Iterator[JsonValue | Skipped]:
    """Gives each row of a CSV file as an object of strings."""
    csv.field_size_limit(MAX_VALUE_MIB * MIB)
    lines, number = (line.decode() for line in _lines(file)), 0
    try:
        header = next(lines, "")
        delimiter = max(",;\t", key=header.count)
        rows = csv.DictReader(
            chain([header], lines), restkey="", delimiter=delimiter, skipinitialspace=True, strict=True
        )
        for row in rows:
            number = rows.line_num
            if any(as_text(cell).strip() for cell in row.values()):
                yield JsonValue(number, dumps({name.strip(): cell for name, cell in row.items()}))
    except _DAMAGE:
        yield Skipped(number + 1, _DAMAGED)
    except (csv.Error, UnicodeError):
        yield Skipped(number + 1, "not valid CSV in UTF-8, so reading stops")


def _lines(file: io.BufferedReader) -> Iterator[bytes]:
    stream: gzip.GzipFile | zstd.ZstdFile | io.BufferedReader = file
    if file.peek(2).startswith(GZIP_MAGIC):
        stream = gzip.GzipFile(fileobj=file)
    elif file.peek(4).startswith(ZSTD_MAGIC):
        stream = zstd.ZstdFile(file)
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors="surrogateescape")
    try:
        for line in iter(partial(text.readline, MAX_VALUE_MIB * MIB + 1), ""):
            yield line.encode(errors="surrogateescape")
    finally:
        text.detach()  # The caller closes the file.


def _as_json(raw: bytes) -> bytes | None:
    """Returns None unless it is JSON. A lone surrogate passes, as in the proxy. NaN and Infinity become null."""
    try:
        msgspec.json.decode(raw, type=msgspec.Raw)
    except (ValueError, RecursionError):
        if _fault(raw):
            return None
        raw = _STRING_OR_NOT_FINITE.sub(lambda found: found[1] or b"null", raw)
    return raw.strip()


def _spread(start: int, lines: list[bytes]) -> Iterator[JsonValue | Skipped]:
    whole = b"".join(lines)
    if raw := _as_json(whole):
        yield JsonValue(start, raw)
        return
    # Either a document with a fault in it, or a bad line of JSONL that took its neighbours along.
    alone = [(number, line.rstrip().removesuffix(b",")) for number, line in enumerate(lines, start) if line.strip()]
    is_document = alone[0][1].endswith((b"{", b"[")) or any(line[:1].isspace() for _, line in alone[1:])
    if is_document and not any(line.startswith(b"{") and _as_json(line) for _, line in alone):
        yield _problem(start, whole)
        return
    for number, line in alone:
        if line not in (b"[", b"]"):
            yield JsonValue(number, raw) if (raw := _as_json(line)) else _problem(number, line)


def _problem(start: int, raw: bytes) -> Skipped:
    fault = _fault(raw.rstrip())
    if isinstance(fault, json.JSONDecodeError):
        cause = fault.msg.removesuffix(" at").removesuffix(" starting")
        return Skipped(start + fault.lineno - 1, f"not valid JSON at column {fault.colno}: {cause}")
    if isinstance(fault, RecursionError):
        return Skipped(start, f"nested more than {MAX_DEPTH} levels deep")
    return Skipped(start, "not valid JSON in UTF-8")


def _fault(raw: bytes) -> Exception | None:
    try:
        json.loads(raw.decode())
    except (ValueError, RecursionError) as error:
        return error
    return None

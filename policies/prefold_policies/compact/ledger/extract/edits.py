"""Reads a call that changes files: which files, and the gist of their new text."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from zlib import crc32

from prefold_policies.compact.ledger.entries import Heading, Place, Priority
from prefold_policies.compact.ledger.extract.outline import definitions
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.text.spans import Span, blocks, trimmed
from prefold_policies.compact.tools.fields import Field
from prefold_policies.compact.tools.kinds import arguments

# Worths: how likely each kind is to be needed.
PATH = 0.9
NEW_TEXT = 0.6
DEFINITION = 0.5
NEW_CODE = 0.3  # of a new file or a script
OLD_TEXT = 0.2

MAX_BLOCKS = 4  # of one change
MAX_CODE_BLOCKS, CODE_BLOCK_CHARS = 16, 160
MAX_LINES = 400  # looked at in one change
MAX_PATH_CHARS = 400
TELLING_LINE_CHARS = 12  # a shorter line, such as a closing brace, is found all over a file

_LINE = re.compile(r"[^\n]+")
_PLAN_FILE = re.compile(r"(?:\b|_)(?:plan|todos?|tasks|plans/[^/]+)\.(?:md|txt)$", re.IGNORECASE)
_PATCHED_FILE = re.compile(
    r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): |\+\+\+ (?:b/)?(?!/dev/null))([^\t\n]+)", re.M
)
_MARGIN = re.compile(r"\s*\d+(?:[→\t]|: )|[+-]")

Removed = dict[str, set[int]]  # by file: the fingerprints of the lines that a call took out


def fingerprints(text: str) -> set[int]:
    """Of its lines, whatever their indent and their margin."""
    lines = (line[margin.end() :] if (margin := _MARGIN.match(line)) else line for line in text.split("\n", MAX_LINES))
    return {crc32(line.encode()) for line in map(str.strip, lines) if len(line) >= TELLING_LINE_CHARS}


def is_plan_file(file: str) -> bool:
    return file.endswith((".md", ".txt")) and bool(_PLAN_FILE.search(file))


def add_path(source: Source, span: Span, place: Place, worth: float = PATH) -> str:
    """Returns the file's name within the ledger."""
    if not 0 < span[1] - span[0] <= MAX_PATH_CHARS:
        return ""
    file = source.text[slice(*span)].removeprefix("./")
    changed = place is Place.CHANGED
    priority, heading = (Priority.STATE, Heading.PROGRESS) if changed else (Priority.SCORED, Heading.FACT)
    source.under(file, place).add(span, worth, priority, heading)
    return file


def add_code(source: Source, start: int, end: int, *, edits: bool) -> int:
    """Returns how far it got. A script that `edits` files is the only record of that change; most others are trials."""
    for span in islice(blocks(source.text, start, end, CODE_BLOCK_CHARS), MAX_CODE_BLOCKS):
        source.add(span, NEW_TEXT if edits else NEW_CODE)
        start = span[1]
    return start


def add_new_file(source: Source, start: int, end: int, *, edits: bool = False) -> None:
    """Its beginning, and what it defines after that."""
    if is_plan_file(source.file):  # all of it, and by the line, so that ticking one off leaves the rest
        for line in islice(_LINE.finditer(source.text, start, end), MAX_LINES):
            source.add_blocks(blocks(source.text, *line.span()), NEW_CODE, MAX_BLOCKS)
        return
    reached = add_code(source, start, end, edits=edits)
    for span in definitions(source.text, reached, end):
        source.add(span, DEFINITION)


def read_edit(call: Source, fields: Sequence[Field]) -> tuple[Removed, bool]:
    """Returns what the call removed, and whether it wrote whole files."""
    removed: Removed = {}
    file = ""
    for path in arguments(fields, "path")[:1]:
        source = call.of_field(path)
        file = add_path(source, (source.start, source.end), Place.CHANGED)
    olds, news = arguments(fields, "old"), arguments(fields, "new")
    if not (file and news):
        for field in arguments(fields, "patch") or ([] if file else fields):
            _read_patch(call.of_field(field), file, removed)
        return removed, False
    for new, old in zip_longest(news, olds[: len(news)]):
        source = call.of_field(new).under(file, Place.WROTE)
        if old is None:
            add_new_file(source, source.start, source.end)
            continue
        removed.setdefault(file, set()).update(fingerprints(old.text) - fingerprints(new.text))
        if not _add_changed_lines(source, old.text, NEW_TEXT):
            _add_changed_lines(call.of_field(old).under(file, Place.REMOVED), new.text, OLD_TEXT)
    return removed, not olds and all(field.key in ("content", "contents", "file_text") for field in news)


def _add_changed_lines(source: Source, other: str, worth: float) -> bool:
    known = set(map(str.strip, other.split("\n", MAX_LINES)))
    lines = islice(_LINE.finditer(source.text), MAX_LINES)
    changed = [line.span() for line in lines if (bare := line[0].strip()) and bare not in known]
    return bool(source.add_blocks(_runs(source.text, changed), worth, MAX_BLOCKS))


def _runs(text: str, lines: list[Span]) -> Iterator[Span]:
    """Blocks of the lines that follow one another, or have only a brace or the like between them."""
    runs: list[Span] = []
    for start, end in lines:
        near = runs and start - runs[-1][1] < 80 and len(text[runs[-1][1] : start].strip()) < TELLING_LINE_CHARS
        runs.append((runs.pop()[0] if near else start, end))
    for start, end in runs:
        yield from blocks(text, start, end)


def _read_patch(source: Source, file: str, removed: Removed) -> None:
    """A patch names its files itself, unless `file` does."""
    text = source.text
    headers = [] if file else list(islice(_PATCHED_FILE.finditer(text), MAX_LINES))
    starts = [header.start() for header in headers] or [0]
    for header, start, end in zip_longest(headers, starts, [*starts[1:], len(text)]):
        if header:
            file, start = add_path(source, trimmed(text, *header.span(1)), Place.CHANGED), header.end()
        if not file:
            continue
        lines = list(islice(_LINE.finditer(text, start, end), MAX_LINES))
        added, taken = ([line for line in lines if line[0][0] == sign and line[0][1:3] != sign * 2] for sign in "+-")
        old, new = (fingerprints("\n".join([line[0] for line in side])) for side in (taken, added))
        removed.setdefault(file, set()).update(old - new)
        if header and header[0].startswith("*** Delete"):
            source.under(file, Place.REMOVED).add(header.span(), PATH, Priority.STATE)
        elif added and len(added) == len(lines):
            add_new_file(source.under(file, Place.WROTE), added[0].start(), added[-1].end())
        else:
            source.under(file, Place.WROTE if added else Place.REMOVED)
            spans = _runs(text, [line.span() for line in added or taken])
            source.add_blocks(spans, NEW_TEXT if added else OLD_TEXT, MAX_BLOCKS)

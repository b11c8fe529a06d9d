"""Reads a call that changes files: which files, and the gist of their new text."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from zlib import crc32

from msgspec import Struct

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Heading, Place, Priority
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.text.code import definitions, is_boilerplate, past_boilerplate
from prefold_policies.compact.text.spans import Span, blocks, trimmed
from prefold_policies.compact.tools.fields import Field
from prefold_policies.compact.tools.kinds import arguments

MAX_BLOCKS = 4  # No more of one change is read.
MAX_CODE_BLOCKS, CODE_BLOCK_CHARS = 16, 160
MAX_LINES = 400
MAX_PATH_CHARS = 400
TELLING_LINE_CHARS = 12  # A shorter line, such as a closing brace, is found all over a file.

_LINE = re.compile(r"[^\n]+")
_PLAN_FILE = re.compile(r"(?:\b|_)(?:plan|todos?|tasks|plans/[^/]+)\.(?:md|txt)$", re.IGNORECASE)
_PATCHED_FILE = re.compile(
    r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): |\+\+\+ (?:b/)?(?!/dev/null))([^\t\n]+)", re.M
)
_SEARCH_AND_REPLACE = re.compile(r"^[-<]{5,} SEARCH\n(.*?)(?:^={5,}\n(.*?)^[+>]{5,} REPLACE|\Z)", re.M | re.S)
_MARGIN = re.compile(r"\s*\d+(?:[→\t]|: )|[+-]")


class Edit(Struct):
    """What a call does to files, beside the paths and the texts that are its clauses."""

    removed: dict[str, set[int]] = {}  # For each file, these are the fingerprints of the lines that it takes out.
    touched: dict[str, set[int]] = {}  # These are those of all the lines that it changes or names as their place.
    rewrites: bool = False  # It replaces whole files.
    is_blind: bool = False  # It does not show which lines it changes.
    deleted: list[str] = []
    deletions: list[int] = []  # These clauses say so.
    reverted: list[str] = []
    written_first: range = range(0)  # These clauses name files that are written before anything else runs.
    script: str = ""  # It saves a script in this file.
    scripted: range = range(0)  # These clauses name the files that its script changes, once that has run.

    def note(self, file: str, old: str, new: str) -> None:
        self.touched.setdefault(file, set()).update(lines := fingerprints(old))
        self.removed.setdefault(file, set()).update(lines - fingerprints(new))


def fingerprints(text: str) -> set[int]:
    """Returns one for each line, whatever its indent and its margin."""
    lines = (line[margin.end() :] if (margin := _MARGIN.match(line)) else line for line in text.split("\n", MAX_LINES))
    return {crc32(line.encode()) for line in map(str.strip, lines) if len(line) >= TELLING_LINE_CHARS}


def is_plan_file(file: str) -> bool:
    return file.endswith((".md", ".txt")) and bool(_PLAN_FILE.search(file))


def add_path(source: Source, span: Span, place: Place, folder: str = "") -> str:
    """Returns the name by which the ledger knows the file."""
    if not 0 < span[1] - span[0] <= MAX_PATH_CHARS:
        return ""
    file = posixpath.normpath(posixpath.join(folder, source.text[slice(*span)]))
    if place is Place.CHANGED:
        source.under(file, place).add(span, weights.STATE, Priority.STATE, Heading.PROGRESS)
    else:
        source.under(file, place).add(span, weights.RUN)
    return file


def add_code(source: Source, start: int, end: int, *, edits: bool) -> int:
    """Returns how far it got. A script that `edits` files is the only record of that change; most others are trials."""
    start = past_boilerplate(source.text, start, end)
    for span in islice(blocks(source.text, start, end, CODE_BLOCK_CHARS), MAX_CODE_BLOCKS):
        source.add(span, weights.RUN if edits else weights.CODE)
        start = span[1]
    return start


def add_new_file(source: Source, start: int, end: int) -> None:
    """Adds its beginning, and what it defines after that."""
    if is_plan_file(source.file):  # A plan is read by the line, so that ticking one off leaves the rest.
        for line in islice(_LINE.finditer(source.text, start, end), MAX_LINES):
            source.add_blocks(blocks(source.text, *line.span()), weights.CODE, MAX_BLOCKS)
        return
    reached = add_code(source, start, end, edits=False)
    for span in definitions(source.text, reached, end):
        source.add(span, weights.RUN)


def read_edit(call: Source, fields: Sequence[Field], *, deletes: bool) -> Edit:
    edit, file = Edit(), ""
    for path in arguments(fields, "path")[:1]:
        if deletes or any(field.text == "delete_file" for field in fields):
            source = call.of_field(path, "deletes")
            return Edit(deleted=[path.text], deletions=source.add_blocks(source.blocks(), weights.EFFECT, 1))
        source = call.of_field(path)
        file = add_path(source, (source.start, source.end), Place.CHANGED)
    olds, news = arguments(fields, "old"), arguments(fields, "new")
    if not (file and news):
        for field in arguments(fields, "patch") or ([] if file else fields):
            _read_patch(call.of_field(field), file, edit)
        return edit
    for new, old in zip_longest(news, olds[: len(news)]):
        source = call.of_field(new).under(file, Place.WROTE)
        if old is None:
            add_new_file(source, source.start, source.end)
            continue
        edit.note(file, old.text, new.text)
        if not _add_changed_lines(source, (0, len(new.text)), old.text, weights.RUN):
            removed = call.of_field(old).under(file, Place.REMOVED)
            _add_changed_lines(removed, (0, len(old.text)), new.text, weights.DETAIL)
    edit.rewrites = not olds and all(field.key in ("content", "contents", "file_text") for field in news)
    return edit


def _add_changed_lines(source: Source, span: Span, other: str, weight: float) -> bool:
    """Returns whether any line differs from those of `other`."""
    known = set(map(str.strip, other.split("\n", MAX_LINES)))
    lines = islice(_LINE.finditer(source.text, *span), MAX_LINES)
    changed = [line for line in lines if (bare := line[0].strip()) and bare not in known]
    source.add_blocks(_runs(source.text, changed), weight, MAX_BLOCKS)
    return bool(changed)


def _runs(text: str, lines: list[re.Match[str]]) -> Iterator[Span]:
    """Yields blocks of the lines that follow one another, or have only a brace or the like between them."""
    runs: list[Span] = []
    for start, end in (line.span() for line in lines if not is_boilerplate(line[0])):
        near = runs and start - runs[-1][1] < 80 and len(text[runs[-1][1] : start].strip()) < TELLING_LINE_CHARS
        runs.append((runs.pop()[0] if near else start, end))
    for start, end in runs:
        yield from blocks(text, start, end)


def _read_patch(source: Source, file: str, edit: Edit) -> None:
    """A patch names its files itself, unless `file` does."""
    text = source.text
    if file and (pairs := [pair for pair in islice(_SEARCH_AND_REPLACE.finditer(text), MAX_LINES) if pair[2]]):
        for pair in pairs:
            edit.note(file, pair[1], pair[2])
            _add_changed_lines(source.under(file, Place.WROTE), pair.span(2), pair[1], weights.RUN)
        return
    headers = [] if file else list(islice(_PATCHED_FILE.finditer(text), MAX_LINES))
    starts = [header.start() for header in headers] or [0]
    for header, start, end in zip_longest(headers, starts, [*starts[1:], len(text)]):
        if header and (header[0].startswith("*** Delete") or text.startswith("*** Move to", end)):
            edit.deleted.append(header[1].strip())
            last = end + len(text[end : end + MAX_PATH_CHARS].partition("\n")[0]) * text.startswith("*** Move to", end)
            edit.deletions.append(source.under("", Place.TURN).add(trimmed(text, start, last), weights.EFFECT))
            continue
        if header:
            file, start = add_path(source, trimmed(text, *header.span(1)), Place.CHANGED), header.end()
        if file:
            _read_hunks(source, file, list(islice(_LINE.finditer(text, start, end), MAX_LINES)), edit)


def _read_hunks(source: Source, file: str, lines: list[re.Match[str]], edit: Edit) -> None:
    added, taken = ([line for line in lines if line[0][0] == sign and line[0][1:3] != sign * 2] for sign in "+-")
    edit.note(file, *("\n".join([line[0] for line in lines if line[0][0] != sign]) for sign in "+-"))
    source.under(file, Place.WROTE if added else Place.REMOVED)
    if added and len(added) >= len(lines) - 1:
        add_new_file(source, added[0].start(), added[-1].end())
    else:
        source.add_blocks(_runs(source.text, added or taken), weights.RUN if added else weights.DETAIL, MAX_BLOCKS)

"""Finds the logs among files and folders, and reads them."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from prefold.apis.common.parts import as_dict
from prefold.apis.common.rawjson import Unreadable, loads
from prefold.errors import StartupError
from prefold.offline.replay.logs.records import entries_in, entries_in_table
from prefold.offline.replay.logs.values import JsonValue, rows_in, values_in
from prefold.offline.replay.recording import Entry, Json, Skipped, Unrelated

STANDARD_INPUT = Path("-")
MAX_UNRELATED_VALUES = 1000  # A file in a folder that begins with more of these is taken not to be a log.
SQLITE_MAGIC = b"SQLite format 3"
SAVED_RESULTS = "tool-results"  # Claude Code keeps long results here, and they may look like requests.

_LAST_ID = re.compile(r"[0-9a-f-]{36}(?=\.jsonl)")
_LOG_NAME = re.compile(r"\.(json|jsonl|ndjson|csv)(\.\d+)?(\.gz|\.zst)?$", re.IGNORECASE)


class LogFile(Struct, frozen=True):
    path: Path
    size: int
    is_named: bool  # The user named it, so it is meant to be a log. A folder holds other files too.


def files_under(paths: Iterable[Path]) -> list[LogFile]:
    """Lists each file once, however many of the paths lead to it."""
    files: dict[Path, LogFile] = {}
    try:
        for path in paths:
            if path == STANDARD_INPUT:
                files[path] = LogFile(path, 0, is_named=True)
            elif not path.is_dir():
                size = path.stat().st_size
                files[path.resolve()] = LogFile(path, size, is_named=True)
            else:
                for inner in filter(os.path.isfile, _walk(path)):
                    files.setdefault(inner.resolve(), LogFile(inner, inner.stat().st_size, is_named=False))
    except OSError as error:
        raise StartupError(f"cannot read {error.filename}: {error.strerror}") from None
    return list(files.values())


class Logs:
    def __init__(self, files: Sequence[LogFile]) -> None:
        self._by_id = {found[0]: file for file in files if (found := _LAST_ID.search(file.path.name))}

    def read(self, file: LogFile, on_position: Callable[[int], None]) -> Iterator[Entry]:
        """Gives nothing for a file in a folder that is not a log."""
        suffix, is_piped = _LOG_NAME.search(file.path.name), file.path == STANDARD_INPUT
        if not (file.is_named or suffix):
            return
        try:
            with open(sys.stdin.fileno() if is_piped else file.path, "rb", closefd=not is_piped) as opened:
                if opened.peek(len(SQLITE_MAGIC)).startswith(SQLITE_MAGIC):
                    yield Skipped(1, "this is a database; for opencode's sessions, run `opencode export`")
                    return
                is_table = suffix and suffix[1].lower() == "csv"
                found = entries_in_table(rows_in(opened)) if is_table else entries_in(values_in(opened), self._lines_of)
                for each in found if file.is_named else _unless_unrelated(found):
                    yield each
                    on_position(opened.tell() if opened.seekable() else 0)
        except OSError as error:
            if file.is_named:
                raise StartupError(f"cannot read {file.path}: {error.strerror}") from None
            yield Skipped(1, f"cannot be read: {error.strerror}")

    def _lines_of(self, log_id: str) -> Iterator[Json]:
        """Reads another log by the id in its name. Its faults are reported when it is read for itself."""
        if file := self._by_id.get(log_id):
            with suppress(OSError, Unreadable), file.path.open("rb") as opened:
                yield from (as_dict(loads(value.raw)) for value in values_in(opened) if isinstance(value, JsonValue))


def _walk(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = sorted(set(folders) - {SAVED_RESULTS})
        yield from (Path(parent, name) for name in sorted(names))


def _unless_unrelated(found: Iterator[Entry]) -> Iterator[Entry]:
    held: list[Entry] = []
    for each in found:
        held.append(each)
        if not isinstance(each, Unrelated):
            yield from held
            yield from found
        elif len(held) > MAX_UNRELATED_VALUES:
            return

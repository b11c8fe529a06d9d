"""The second file of versions. They are policy, which nothing could compute again, so they are kept twice.

SQLite drops the damaged end of a write-ahead log without a word. Only a comparison of the two files shows that.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from sqlite3 import Connection

import msgspec
import structlog
from msgspec.structs import replace

from prefold_cache_keys.epochs import new_generation
from prefold_cache_keys.sqlite.database import File, FileSchema, is_damage, transaction
from prefold_cache_keys.sqlite.states import COLUMNS, SCHEMA, Row, listed, put_rows, spelled, writes_of

_SHARDS = "0123456789abcdef"  # a key's first digit; one shard at a time is held in memory
_SHARD = f"""
SELECT CAST(json_group_array(json_array({COLUMNS})) AS BLOB)
FROM (SELECT * FROM states WHERE key BETWEEN :digit AND :digit || 'g' AND expires IS NULL ORDER BY key)
"""

log = structlog.get_logger()


class Copy:
    """Each method takes a connection to the main file. Both files are written under that one's lock, the copy first."""

    def __init__(self, path: Path, main: Path) -> None:
        self._path = path
        self._layout = FileSchema(SCHEMA, partial(seed_from, main))
        self._stamp: tuple[int, ...] | None = None

    def compare(self, db: Connection) -> None:
        """Compares the two files row by row, since an older release kept no count of writes in the copy."""
        with closing(self._file()) as copy:
            alike = all(_shard(digit, db) == copy.run(partial(_shard, digit)) for digit in _SHARDS)
            if not alike or writes_of(db) != copy.run(writes_of):
                with transaction(db):
                    _mend(db, copy)

    def is_touched(self) -> bool:
        """True if the file has changed or gone since the last call."""
        before, self._stamp = self._stamp, None
        with suppress(OSError):
            status = self._path.stat()
            self._stamp = status.st_ino, status.st_size, status.st_mtime_ns
        return self._stamp is None or self._stamp != before

    def catch_up(self, db: Connection) -> None:
        """Brings both files up to date, in a transaction of `db`. It is quick unless their counts of writes differ."""
        with closing(self._file()) as copy:
            if writes_of(db) != copy.run(writes_of):
                _mend(db, copy)

    def write(self, db: Connection, rows: Sequence[Row]) -> None:
        """Writes to both files, in a transaction of `db`."""
        with closing(self._file()) as copy:
            writes = writes_of(db) + 1
            _put(rows, writes, db)
            copy.run(partial(_commit, rows, writes))

    def _file(self) -> File:
        """Opens the copy for one use. Closing it moves what was written out of its write-ahead log."""
        return File(self._path, self._layout, durable=True)


def seed_from(twin: Path, db: Connection) -> None:
    db.execute("INSERT INTO store VALUES (?, 0)", (new_generation(),))
    if not twin.exists():
        return
    try:
        with closing(sqlite3.connect(twin)) as source:
            source.execute("BEGIN")  # so that the count goes with the rows
            if source.execute("PRAGMA user_version").fetchone()[0]:
                _put([row for digit in _SHARDS for row in _rows(digit, source)], writes_of(source), db)
    except sqlite3.DatabaseError as error:
        if not is_damage(error):  # with both files damaged, the store starts empty, like one that was wiped
            raise


def _mend(db: Connection, copy: File) -> None:
    main_writes, copy_writes = writes_of(db), copy.run(writes_of)
    mended: list[Row] = []
    for digit in _SHARDS:
        in_main, in_copy = set(_rows(digit, db)), set(copy.run(partial(_rows, digit)))
        ours, theirs = ({row.key: row for row in rows} for rows in (in_main - in_copy, in_copy - in_main))
        if copy_writes > main_writes:
            mended += (ours | theirs).values()
        else:  # the copy is behind, or was written by the last release
            mended += _strictest(ours, theirs) if 0 < copy_writes < main_writes else _strictest(theirs, ours)
    writes = max(main_writes, copy_writes)
    _put(mended, writes, db)
    copy.run(partial(_commit, mended, writes))
    if mended:
        log.error("store_mended", records=len(mended), main_writes=main_writes, copy_writes=copy_writes)


def _strictest(likely: dict[str, Row], other: dict[str, Row]) -> list[Row]:
    """Merges two files' states when either may be out of date. What one of them bars stays barred."""
    rows = other | likely
    for key in likely.keys() & other.keys():
        newer, older = likely[key], other[key]
        rows[key] = replace(
            newer,
            generation=new_generation(),
            version=newer.version or older.version,
            revoked=newer.revoked or older.revoked or 0,
            denied=spelled(listed(newer.denied) | listed(older.denied)),
        )
    return list(rows.values())


def _shard(digit: str, db: Connection) -> bytes:
    return bytes(db.execute(_SHARD, {"digit": digit}).fetchall()[0][0])


def _rows(digit: str, db: Connection) -> list[Row]:
    try:
        return msgspec.json.decode(_shard(digit, db), type=list[Row])
    except (msgspec.DecodeError, UnicodeDecodeError):  # SQLite checks its pages' structure, but not their content
        damage = sqlite3.DatabaseError("a row is unreadable")
        damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise damage from None


def _put(rows: Sequence[Row], writes: int, db: Connection) -> None:
    put_rows(db, rows)
    db.execute("UPDATE store SET writes = ?", (writes,))


def _commit(rows: Sequence[Row], writes: int, copy: Connection) -> None:
    with transaction(copy):
        _put(rows, writes, copy)

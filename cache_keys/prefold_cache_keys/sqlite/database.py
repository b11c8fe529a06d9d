"""One SQLite file that several processes share, and that is begun anew if it is damaged or deleted."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from sqlite3 import Connection
from typing import Self, TypeVar

import structlog

from prefold_cache_keys.breaker import Breaker
from prefold_cache_keys.protocols import FORMAT, StoreUnavailable

T = TypeVar("T")

LOCK_SECONDS = 3.0
SWEEP_ROWS = 2000  # in one transaction, so that a sweep holds up no writer
_ROWS_A_STATEMENT = 500

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class FileSchema:
    """What a file holds. Additions must leave it usable by a release that knows only `schema`."""

    schema: str
    seed: Callable[[Connection], None] | None = None  # fills a new file, in the transaction that makes its tables
    additions: Mapping[str, str] = field(default_factory=dict)  # a table or index, and the script that makes it


class File:
    """One thread's connection to a file."""

    def __init__(self, path: Path, layout: FileSchema, durable: bool) -> None:
        self.path = path
        self._layout = layout
        self._durable = durable
        self._connection: Connection | None = None
        self._inode: int | None = None

    def run(self, work: Callable[[Connection], T]) -> T:
        try:
            return work(self._connected())
        except sqlite3.DatabaseError as error:
            self.close()
            if not is_damage(error):
                raise
            self._set_aside()
        return work(self._connected())

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connected(self) -> Connection:
        # A connection goes on using a deleted file, where it would miss what other workers write to the new one.
        if self._connection is None or self._inode != _inode_of(self.path):
            self.close()
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._alone():
                self._connection = self._open()
        return self._connection

    def _open(self) -> Connection:
        if not self.path.exists():
            for leftover in ("-wal", "-shm"):
                Path(f"{self.path}{leftover}").unlink(missing_ok=True)
            self.path.touch(mode=0o600)
        self._inode = _inode_of(self.path)
        db = sqlite3.connect(self.path, timeout=LOCK_SECONDS, isolation_level=None)
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        return db

    def _prepare(self, db: Connection) -> None:
        found = db.execute("PRAGMA user_version").fetchone()[0]
        if found > FORMAT:
            raise StoreUnavailable(
                f"{self.path.name} has format {found}, from a later prefold; this one reads {FORMAT}"
            )
        db.executescript(
            f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = {"FULL" if self._durable else "NORMAL"};
            PRAGMA secure_delete = ON; PRAGMA journal_size_limit = {2**24};"""
        )
        if not found:
            db.executescript(f"BEGIN IMMEDIATE; {self._layout.schema}; PRAGMA user_version = {FORMAT};")
            if self._layout.seed:
                self._layout.seed(db)
            db.commit()
        for name, script in self._layout.additions.items():
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall():
                db.executescript(f"BEGIN IMMEDIATE; {script}; COMMIT")

    def _set_aside(self) -> None:
        with self._alone():
            if self._inode == _inode_of(self.path):  # else another worker has done it
                kept = self.path.replace(self.path.with_suffix(".corrupt"))
                log.error("store_file_corrupt", moved_to=str(kept))

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keeps other threads and processes from making or moving the file. An empty database is a portable lock."""
        with closing(sqlite3.connect(self.path.with_suffix(".lock"), timeout=LOCK_SECONDS)) as lock:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            yield


class Database:
    """Each breaker's calls get a thread and a connection, so that a read never queues behind a write."""

    def __init__(self, path: Path, layout: FileSchema) -> None:
        self._path = path
        self._layout = layout
        self._lanes: dict[Breaker, tuple[ThreadPoolExecutor, File]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for thread, file in list(self._lanes.values()):  # in turn, so that the last one empties the write-ahead log
            await asyncio.wrap_future(thread.submit(file.close))
            thread.shutdown()

    async def _call(self, breaker: Breaker, work: Callable[[Connection], T]) -> T:
        return await breaker.call(lambda: self._in_thread(breaker, work))

    async def _attempt(self, breaker: Breaker, work: Callable[[Connection], T]) -> T:
        """Runs an operator's call. It is never skipped, and its writes are on the disk before it returns."""
        return await breaker.attempt(lambda: self._in_thread(breaker, work, durable=True))

    async def _sweep(self, breaker: Breaker, delete_some: Callable[[Connection], int]) -> None:
        while self._path.exists() and await self._call(breaker, delete_some) > 0:
            pass

    async def _in_thread(self, breaker: Breaker, work: Callable[[Connection], T], durable: bool = False) -> T:
        if breaker not in self._lanes:
            file = File(self._path, self._layout, durable)
            self._lanes[breaker] = ThreadPoolExecutor(1, self._path.stem), file
        thread, file = self._lanes[breaker]
        return await asyncio.get_running_loop().run_in_executor(thread, file.run, work)


@contextmanager
def transaction(db: Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def insert(db: Connection, statement: str, rows: Sequence[Sequence[object]]) -> None:
    """Puts many rows where `statement` has `{}`. `executemany` would fight the event loop for the GIL at each row."""
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[start : start + _ROWS_A_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        db.execute(statement.format(marks), list(chain.from_iterable(some)))


def scrub(db: Connection) -> None:
    """Empties the write-ahead log, where deleted rows would otherwise stay readable."""
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None

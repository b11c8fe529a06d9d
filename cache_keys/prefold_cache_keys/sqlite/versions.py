"""Versions, revocations and denials in SQLite.

They are policy, which nothing could compute again, so they are kept twice. Either file is rebuilt from the other.
"""

import json
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from sqlite3 import Connection

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.epochs import EpochWatch, new_generation
from prefold_cache_keys.protocols import MINTED_SECONDS, Change, Snapshot, State, StoreUnavailable
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.sqlite.database import SWEEP_ROWS, Database, File, Layout, insert, is_damage, transaction

_SCHEMA = """
CREATE TABLE store (epoch TEXT NOT NULL, writes INTEGER NOT NULL);
CREATE TABLE states (
    key TEXT PRIMARY KEY, generation TEXT NOT NULL, version TEXT, revoked INTEGER, denied TEXT,
    facet TEXT, id TEXT, expires REAL
);
CREATE INDEX minted ON states (expires) WHERE expires IS NOT NULL
"""
_READ = """
SELECT epoch, writes, key, generation, version, revoked, denied
FROM store LEFT JOIN states ON key IN (SELECT value FROM json_each(?))
"""
_WRITE = """
INSERT INTO states (key, generation, version, revoked, denied, facet, id) VALUES {} ON CONFLICT DO UPDATE SET
    generation = excluded.generation, facet = excluded.facet, id = excluded.id, expires = NULL,
    version = coalesce(excluded.version, version),
    revoked = coalesce(excluded.revoked, revoked),
    denied = coalesce(excluded.denied, denied)
"""
_WRITTEN = "SELECT key, generation, version, revoked, denied, facet, id FROM states WHERE expires IS NULL"


class SqliteVersions(Database):
    def __init__(self, folder: Path, breakers: Breakers, watch: EpochWatch) -> None:
        path, copy = folder / "versions.sqlite3", folder / "versions-copy.sqlite3"
        super().__init__(path, Layout(_SCHEMA, partial(_seed_from, copy)))
        self._copy = File(copy, Layout(_SCHEMA, partial(_seed_from, path)), durable=True)
        self._breakers = breakers
        self._watch = watch

    async def read(self, labels: Sequence[Label], *, mint: bool = False) -> Snapshot:
        snapshot = await self._breakers.version_reads.call(lambda: self._snapshot(labels))
        unknown = [label for label, state in snapshot.states.items() if not state.generation]
        if not (mint and unknown):
            return snapshot
        try:
            await self._call(self._breakers.version_mints, partial(_mint, unknown))
        except StoreUnavailable:
            return snapshot  # a full disk stops caching, but revocations can still be read
        return await self.read(labels)

    async def probe(self) -> None:
        await self._snapshot(())

    async def write(self, changes: Sequence[Change]) -> None:
        expected = self._watch.epoch
        self._watch.saw(expected, *await self._attempt(self._breakers.admin, partial(self._write, changes)))

    async def export(self) -> dict[Label, State]:
        def written(db: Connection) -> dict[Label, State]:
            return {Label(Facet(facet), name): _state(*state) for _, *state, facet, name in db.execute(_WRITTEN)}

        return await self._attempt(self._breakers.admin, written)

    async def sweep(self) -> None:
        expired = "DELETE FROM states WHERE key IN (SELECT key FROM states WHERE expires < ? LIMIT ?)"
        await self._sweep(self._breakers.sweeps, lambda db: db.execute(expired, (time.time(), SWEEP_ROWS)).rowcount)

    async def _snapshot(self, labels: Sequence[Label]) -> Snapshot:
        expected, keys = self._watch.epoch, [label.digest for label in labels]

        def read(db: Connection) -> tuple[str, int, dict[str, State]]:
            self._end_epoch_if_behind(db)
            rows = db.execute(_READ, (json.dumps(keys),)).fetchall()
            return rows[0][0], rows[0][1], {key: _state(*state) for _, _, key, *state in rows if key}

        epoch, writes, found = await self._in_thread(self._breakers.version_reads, read)
        self._watch.saw(expected, epoch, writes)
        return Snapshot(epoch, {label: found.get(key, State()) for label, key in zip(labels, keys, strict=True)})

    def _end_epoch_if_behind(self, db: Connection) -> None:
        seen = self._watch.epoch, self._watch.writes
        if db.execute("SELECT 1 FROM store WHERE epoch = ? AND writes < ?", seen).fetchall():
            db.execute("UPDATE store SET epoch = ? WHERE epoch = ?", (new_generation(), seen[0]))

    def _write(self, changes: Sequence[Change], db: Connection) -> tuple[str, int]:
        rows = [_row(change) for change in changes]

        def write_copy(copy: Connection) -> None:
            with transaction(copy):
                insert(copy, _WRITE, rows)

        # The copy is written under the main file's lock, so both see writes in one order.
        with transaction(db), closing(self._copy):
            self._end_epoch_if_behind(db)
            insert(db, _WRITE, rows)
            self._copy.run(write_copy)
            [(epoch, writes)] = db.execute("UPDATE store SET writes = writes + 1 RETURNING epoch, writes")
        return epoch, writes


def _seed_from(twin: Path, db: Connection) -> None:
    db.execute("INSERT INTO store VALUES (?, 0)", (new_generation(),))
    if not twin.exists():
        return
    try:
        with closing(sqlite3.connect(twin)) as source:
            if source.execute("PRAGMA user_version").fetchone()[0]:
                insert(db, _WRITE, source.execute(_WRITTEN).fetchall())
    except sqlite3.DatabaseError as error:
        if not is_damage(error):  # with both files damaged, the store starts empty, like one that was wiped
            raise


def _mint(labels: Sequence[Label], db: Connection) -> None:
    rows = [(label.digest, new_generation(), time.time() + MINTED_SECONDS) for label in labels]
    insert(db, "INSERT OR IGNORE INTO states (key, generation, expires) VALUES {}", rows)


def _row(change: Change) -> tuple[object, ...]:
    label = change.label
    denied = None if change.denied is None else json.dumps(sorted(change.denied))
    return label.digest, new_generation(), change.version, change.revoked, denied, label.facet.value, label.id


def _state(generation: str, version: str | None, revoked: int | None, denied: str | None) -> State:
    return State(generation, version, bool(revoked), frozenset(json.loads(denied) if denied else ()))

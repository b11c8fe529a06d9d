"""Versions, revocations and denials in SQLite."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Self

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.changes import lifted_by, merged
from prefold_cache_keys.epochs import EpochWatch, new_generation
from prefold_cache_keys.pages import Query, read_in_pages
from prefold_cache_keys.protocols import MINTED_SECONDS, Change, Snapshot, State, StoreUnavailable, TooManyDenials
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.sqlite.copy import Copy, seed_from
from prefold_cache_keys.sqlite.database import SWEEP_ROWS, Database, FileSchema, insert, transaction
from prefold_cache_keys.sqlite.states import DENIALS, SCHEMA, Row, listed, spelled

# One statement, and so one moment. `denied` stays unread: a long list lies on pages of its own.
_READ = """
SELECT epoch, writes, states.key, generation, version, revoked, denials.document
FROM store
LEFT JOIN states ON states.key IN (SELECT value FROM json_each(:keys))
LEFT JOIN denials ON denials.key = states.key AND denials.document IN (SELECT value FROM json_each(:documents))
"""
_WRITTEN = "SELECT facet, id, generation, version, revoked, denied FROM states WHERE expires IS NULL"


class SqliteVersions(Database):
    def __init__(self, folder: Path, breakers: Breakers, watch: EpochWatch) -> None:
        path, copy = folder / "versions.sqlite3", folder / "versions-copy.sqlite3"
        super().__init__(path, FileSchema(SCHEMA, partial(seed_from, copy), {"denials": DENIALS}))
        self._copy = Copy(copy, path)
        self._compared = False
        self._breakers = breakers
        self._watch = watch

    async def __aenter__(self) -> Self:
        """Comparing large files takes seconds, and a request would not wait that long."""
        with suppress(StoreUnavailable, OSError):
            if self._path.exists():
                await self._attempt(self._breakers.bulk, self._make_whole)
        return self

    async def read(self, labels: Sequence[Label], *, mint: bool = False) -> Snapshot:
        snapshot = await read_in_pages(labels, self._breakers, self._snapshot)
        unknown = [label for label, state in snapshot.states.items() if not state.generation]
        if not (mint and unknown):
            return snapshot
        try:
            await self._call(self._breakers.version_mints, partial(_mint, unknown))
        except StoreUnavailable:
            return snapshot  # a full disk stops caching, but revocations can still be read
        return await self.read(labels)

    async def probe(self) -> None:
        await self._snapshot(Query(()))

    async def write(self, changes: Sequence[Change], max_denied: int | None = None) -> dict[Label, frozenset[str]]:
        expected, limit = self._watch.epoch, max_denied or math.inf
        outcome = await self._attempt(self._breakers.bulk, partial(self._write, merged(changes, limit), limit))
        if isinstance(outcome, TooManyDenials):
            raise outcome
        epoch, writes, lifted = outcome
        self._watch.saw(expected, epoch, writes)
        return lifted

    async def export(self, labels: Sequence[Label] | None = None) -> dict[Label, State]:
        def export(db: Connection) -> dict[Label, State]:
            self._make_whole(db)
            return _written(db, labels)

        return await self._attempt(self._breakers.bulk, export)

    async def tend_copy(self) -> None:
        def tend(db: Connection) -> None:
            with transaction(db):
                self._copy.catch_up(db)

        if self._compared and self._copy.is_touched():
            await self._call(self._breakers.sweeps, tend)

    async def sweep(self) -> None:
        expired = "DELETE FROM states WHERE key IN (SELECT key FROM states WHERE expires < ? LIMIT ?)"
        await self._sweep(self._breakers.sweeps, lambda db: db.execute(expired, (time.time(), SWEEP_ROWS)).rowcount)

    async def _snapshot(self, query: Query) -> Snapshot:
        def read(db: Connection) -> tuple[int, Snapshot]:
            self._make_whole(db)
            return _read(db, query)

        expected = self._watch.epoch
        lane = self._breakers.large_reads if query.large else self._breakers.version_reads
        writes, snapshot = await self._in_thread(lane, read)
        self._watch.saw(expected, snapshot.epoch, writes)
        return snapshot

    def _make_whole(self, db: Connection) -> None:
        """Restores from the copy what the main file lacks.

        This runs at start-up, and whenever that file has been rolled back.
        """
        seen = self._watch.epoch, self._watch.writes
        if db.execute("SELECT 1 FROM store WHERE epoch = ? AND writes < ?", seen).fetchall():
            self._copy.compare(db)
            db.execute("UPDATE store SET epoch = ? WHERE epoch = ?", (new_generation(), seen[0]))
        elif not self._compared:
            self._copy.compare(db)
        self._compared = True

    def _write(
        self, changes: Sequence[Change], max_denied: float, db: Connection
    ) -> tuple[str, int, dict[Label, frozenset[str]]] | TooManyDenials:
        """Returns the refusal: raised here, it would count as a failure of the store."""
        self._make_whole(db)
        with transaction(db):
            self._copy.catch_up(db)
            listing = [change.label for change in changes if change.changes_denials]
            before = {label: state.denied for label, state in _written(db, listing).items()}
            rows = []
            for change in changes:
                label, held = change.label, before.get(change.label, frozenset())
                denied = change.applied_to(held)
                if len(denied) > max(max_denied, len(held)):
                    return TooManyDenials(label.id)
                fields = change.version, change.revoked, spelled(denied) if change.changes_denials else None
                rows.append(Row(label.digest, new_generation(), *fields, label.facet.value, label.id))
            self._copy.write(db, rows)
            [(epoch, writes)] = db.execute("SELECT epoch, writes FROM store")
        return epoch, writes, lifted_by(changes, before)


def _read(db: Connection, query: Query) -> tuple[int, Snapshot]:
    keys = [label.digest for label in query.labels]
    rows = db.execute(_READ, {"keys": json.dumps(keys), "documents": query.documents}).fetchall()
    fields, denied = {}, defaultdict[str, list[str]](list)
    for _, _, key, generation, version, revoked, document in rows:
        fields[key] = generation, version, bool(revoked)
        if document:
            denied[key].append(document)
    states = {
        label: State(*fields[key], frozenset(denied.get(key, ()))) if key in fields else State()
        for label, key in zip(query.labels, keys, strict=True)
    }
    epoch, writes, *_ = rows[0]
    return writes, Snapshot(epoch, states)


def _written(db: Connection, labels: Sequence[Label] | None) -> dict[Label, State]:
    if labels is None:
        rows = db.execute(_WRITTEN)
    else:
        keys = json.dumps([label.digest for label in labels])
        rows = db.execute(f"{_WRITTEN} AND key IN (SELECT value FROM json_each(?))", (keys,))
    return {
        Label(Facet(facet), name): State(generation, version, bool(revoked), listed(denied))
        for facet, name, generation, version, revoked, denied in rows
    }


def _mint(labels: Sequence[Label], db: Connection) -> None:
    rows = [(label.digest, new_generation(), time.time() + MINTED_SECONDS) for label in labels]
    insert(db, "INSERT OR IGNORE INTO states (key, generation, expires) VALUES {}", rows)

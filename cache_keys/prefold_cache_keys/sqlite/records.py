"""Audit records, their text and the dashboard's counters in SQLite."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import msgspec

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.epochs import new_generation
from prefold_cache_keys.protocols import (
    DAYS_SECONDS,
    MAX_TRIAL_CONVERSATIONS,
    TEXT_LOW_WATER,
    TOTALS_SECONDS,
    ConversationSums,
    Page,
    Record,
    Totals,
    TotalsKey,
    cursor_of,
    microseconds,
)
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.sqlite.database import SWEEP_ROWS, Database, FileSchema, insert, scrub, transaction

_TEXT_BATCH = 200

_SCHEMA = """
CREATE TABLE records (
    id TEXT NOT NULL UNIQUE, time INTEGER, expires REAL, tenant TEXT, principal TEXT, documents TEXT, payload BLOB,
    has_text INTEGER
);
CREATE INDEX records_by_time ON records (time);
CREATE INDEX records_by_expiry ON records (expires);
CREATE INDEX records_by_text ON records (has_text);
CREATE INDEX records_by_tenant ON records (tenant, time);
CREATE INDEX records_by_principal ON records (principal, time) WHERE principal IS NOT NULL;
CREATE TABLE uses (document TEXT, time INTEGER, id TEXT, PRIMARY KEY (document, time, id)) WITHOUT ROWID;
CREATE TRIGGER unuse AFTER DELETE ON records WHEN old.documents IS NOT NULL BEGIN
    DELETE FROM uses WHERE document IN (SELECT value FROM json_each(old.documents)) AND time = old.time AND id = old.id;
END;

CREATE TABLE totals (hour INTEGER, labels TEXT, name TEXT, value REAL, PRIMARY KEY (hour, labels, name)) WITHOUT ROWID;

CREATE TABLE tenants (tenant TEXT PRIMARY KEY, epoch TEXT NOT NULL, bytes INTEGER NOT NULL);
CREATE TABLE texts (tenant TEXT, key TEXT, written REAL, expires REAL, body BLOB, PRIMARY KEY (tenant, key));
CREATE INDEX texts_by_age ON texts (tenant, written);
CREATE INDEX texts_by_expiry ON texts (expires);
CREATE TRIGGER grow AFTER INSERT ON texts BEGIN
    UPDATE tenants SET bytes = bytes + length(new.body) WHERE tenant = new.tenant;
END;
CREATE TRIGGER shrink AFTER DELETE ON texts BEGIN
    UPDATE tenants SET bytes = bytes - length(old.body) WHERE tenant = old.tenant;
END
"""
_ADDITIONS = {
    # One narrow row for each record, in order of time. That is cheap to write, and quick enough to scan.
    "tags": """
        CREATE TABLE tags (time INTEGER, id TEXT, lines TEXT, PRIMARY KEY (time, id)) WITHOUT ROWID;
        CREATE TRIGGER untag AFTER DELETE ON records BEGIN DELETE FROM tags WHERE time = old.time AND id = old.id; END
    """,
    "days": "CREATE TABLE days (day INTEGER PRIMARY KEY, sums BLOB)",
    "trials": """
        CREATE TABLE trials (trial TEXT, key TEXT, began REAL, sums BLOB, PRIMARY KEY (trial, key));
        CREATE INDEX trials_by_time ON trials (trial, began)
    """,
    "seen": "CREATE TABLE seen (name TEXT PRIMARY KEY, time REAL)",
}
_SOURCES = {
    None: "records WHERE true",
    Facet.TENANT: "records WHERE tenant = :label",
    Facet.PRINCIPAL: "records WHERE principal = :label",
    Facet.DOCUMENT: "uses CROSS JOIN records USING (id, time) WHERE document = :label",
}
_TAGGED_SOURCES = {
    None: "tags CROSS JOIN records USING (id, time) WHERE true",
    Facet.TENANT: "tags CROSS JOIN records USING (id, time) WHERE instr(lines, :tenant) AND +tenant = :label",
    Facet.PRINCIPAL: "records CROSS JOIN tags USING (id, time) WHERE principal = :label",
    Facet.DOCUMENT: "uses CROSS JOIN tags USING (id, time) CROSS JOIN records USING (id, time) WHERE document = :label",
}
_COLUMNS = "id, time, expires, tenant, principal, documents, payload, has_text"
_PUT_TEXTS = """
INSERT INTO texts VALUES {}
ON CONFLICT DO UPDATE SET written = excluded.written, expires = max(expires, excluded.expires)
"""
_PUT_TRIALS = "INSERT INTO trials VALUES {} ON CONFLICT DO UPDATE SET sums = excluded.sums"
_TRIM_TRIALS = """
DELETE FROM trials WHERE rowid IN (
    SELECT rowid FROM (SELECT rowid, began, row_number() OVER (PARTITION BY trial ORDER BY began DESC) AS n FROM trials)
    WHERE began < ? OR n > ?
)"""
_LISTED = "(SELECT value FROM json_each(?))"


class SqliteRecords(Database):
    def __init__(self, folder: Path, breakers: Breakers, max_records: int) -> None:
        super().__init__(folder / "records.sqlite3", FileSchema(_SCHEMA, additions=_ADDITIONS))
        self._max_records = max_records
        self._writes, self._admin, self._sweeps = breakers.record_writes, breakers.admin, breakers.sweeps

    async def add(self, records: Sequence[Record]) -> None:
        await self._call(self._writes, partial(_add, records))

    async def get(self, request_id: str) -> Record | None:
        query = f"SELECT {_COLUMNS} FROM records WHERE id = ? AND expires > ?"
        rows = await self._attempt(self._admin, lambda db: db.execute(query, (request_id, time.time())).fetchall())
        return _record(*rows[0]) if rows else None

    async def find(
        self, label: Label | None, limit: int, cursor: str | None = None, tags: Sequence[str] = (), since: float = 0
    ) -> Page:
        before, _, last = (cursor or f"{2**62}:").partition(":")
        lines = {f"tag{number}": _lines(tag) for number, tag in enumerate(tags)}
        query = f"""
            SELECT {_COLUMNS} FROM {(_TAGGED_SOURCES if tags else _SOURCES)[label.facet if label else None]}
            {" ".join(f"AND instr(lines, :{name})" for name in lines)} AND time >= :since
            AND (time, id) < (:before, :last) AND +expires > :now ORDER BY time DESC, id DESC LIMIT {limit + 1:d}"""
        values = {"label": label and label.id, "before": int(before), "last": last, "now": time.time()}
        values |= {"since": microseconds(since), "tenant": label and _lines(label.id), **lines}
        found = await self._attempt(self._admin, lambda db: [_record(*row) for row in db.execute(query, values)])
        return Page(found[:limit], cursor_of(found[limit - 1]) if len(found) > limit else None)

    async def delete(self, records: Sequence[Record]) -> int:
        def delete(db: Connection) -> int:
            ids = json.dumps([record.id for record in records])
            count = db.execute(f"DELETE FROM records WHERE id IN {_LISTED}", (ids,)).rowcount
            scrub(db)
            return count

        return await self._attempt(self._admin, delete)

    async def add_totals(self, totals: Totals) -> None:
        def add(db: Connection) -> None:
            rows = [
                (hour, json.dumps(labels), *pair) for (hour, *labels), sums in totals.items() for pair in sums.items()
            ]
            with transaction(db):
                insert(
                    db, "INSERT INTO totals VALUES {} ON CONFLICT DO UPDATE SET value = value + excluded.value", rows
                )

        await self._call(self._writes, add)

    async def totals(self, since: float, until: float) -> dict[TotalsKey, dict[str, float]]:
        def read(db: Connection) -> dict[TotalsKey, dict[str, float]]:
            query = "SELECT * FROM totals WHERE hour >= ? AND hour < ?"
            found: dict[tuple[int, str], dict[str, float]] = {}
            for hour, labels, name, value in db.execute(query, (since, until)):
                found.setdefault((hour, labels), {})[name] = value
            keyed = ((hour, json.loads(labels), sums) for (hour, labels), sums in found.items())
            return {(hour, tenant, model): sums for hour, (tenant, model), sums in keyed}

        return await self._attempt(self._admin, read)

    async def put_day(self, day: int, sums: bytes) -> None:
        await self._call(self._writes, lambda db: db.execute("REPLACE INTO days VALUES (?, ?)", (day, sums)).rowcount)

    async def days(self, days: Sequence[int]) -> list[bytes | None]:
        query, listed = f"SELECT * FROM days WHERE day IN {_LISTED}", json.dumps(list(days))
        found = await self._attempt(self._admin, lambda db: dict(db.execute(query, (listed,))))
        return [found.get(day) for day in days]

    async def add_to_trials(self, trials: Mapping[str, Sequence[ConversationSums]]) -> None:
        await self._call(self._writes, partial(_add_to_trials, trials))

    async def trial(self, trial: str, since: float, until: float) -> list[ConversationSums]:
        def read(db: Connection) -> list[ConversationSums]:
            query = "SELECT key, began, sums FROM trials WHERE trial = ? AND began >= ? AND began < ?"
            rows = db.execute(query, (trial, since, until)).fetchall()
            return [ConversationSums(key, began, msgspec.json.decode(sums)) for key, began, sums in rows]

        return await self._attempt(self._admin, read)

    async def note_seen(self, times: Mapping[str, float]) -> None:
        statement = "INSERT INTO seen VALUES {} ON CONFLICT DO UPDATE SET time = max(time, excluded.time)"
        await self._call(self._writes, lambda db: insert(db, statement, list(times.items())))

    async def last_seen(self) -> dict[str, float]:
        return await self._attempt(self._admin, lambda db: dict(db.execute("SELECT * FROM seen")))

    async def put_texts(self, tenant: str, texts: Mapping[str, bytes], expires: float, max_bytes: int) -> None:
        def put(db: Connection) -> None:
            now = time.time()
            with transaction(db):
                _text_epoch(tenant, db)
                insert(db, _PUT_TEXTS, [(tenant, key, now, expires, body) for key, body in texts.items()])
                _fit_texts(db, tenant, max_bytes)

        await self._call(self._writes, put)

    async def get_texts(self, tenant: str, keys: Sequence[str]) -> list[bytes | None]:
        query = f"SELECT key, body FROM texts WHERE tenant = ? AND key IN {_LISTED} AND expires > ?"
        values = tenant, json.dumps(list(keys)), time.time()
        found = await self._attempt(self._admin, lambda db: dict(db.execute(query, values)))
        return [found.get(key) for key in keys]

    async def delete_texts(self, tenant: str, keys: Sequence[str] | None) -> int:
        total = 0
        if keys is None:
            while some := await self._attempt(self._admin, partial(_some_keys, tenant)):
                total += await self._attempt(self._admin, partial(_delete_texts, tenant, some))
        else:
            for start in range(0, len(keys), _TEXT_BATCH):
                total += await self._attempt(
                    self._admin, partial(_delete_texts, tenant, keys[start : start + _TEXT_BATCH])
                )
        await self._attempt(self._admin, scrub)
        return total

    async def text_epoch(self, tenant: str) -> str:
        return await self._call(self._writes, partial(_text_epoch, tenant))

    async def sweep(self) -> None:
        await self._sweep(self._sweeps, partial(_delete_surplus, self._max_records))


def _add(records: Sequence[Record], db: Connection) -> None:
    rows, uses, tags = [], [], []
    for record in records:
        at, documents = microseconds(record.time), None
        if record.documents:
            documents = json.dumps(record.documents)
            uses += [(document, at, record.id) for document in record.documents]
        owners = record.tenant, record.principal, documents
        rows.append((record.id, at, record.expires, *owners, record.payload, record.has_text))
        tags.append((at, record.id, _lines(record.tenant, *record.tags)))
    with transaction(db):
        insert(db, "INSERT OR IGNORE INTO records VALUES {}", rows)
        insert(db, "INSERT OR IGNORE INTO uses VALUES {}", uses)
        insert(db, "INSERT OR IGNORE INTO tags VALUES {}", tags)


def _add_to_trials(trials: Mapping[str, Sequence[ConversationSums]], db: Connection) -> None:
    query = f"SELECT key, sums FROM trials WHERE trial = ? AND key IN {_LISTED}"
    with transaction(db):
        for trial, conversations in trials.items():
            stored, rows = dict(db.execute(query, (trial, json.dumps([each.key for each in conversations])))), []
            for each in conversations:
                sums: Counter[str] = Counter(msgspec.json.decode(stored.get(each.key, b"{}")))
                sums.update(each.sums)
                rows.append((trial, each.key, each.began, msgspec.json.encode(sums)))
            insert(db, _PUT_TRIALS, rows)


def _lines(*tags: str) -> str:
    return "\n" + "\n".join(tags) + "\n"


def _record(*row: Any) -> Record:
    request_id, at, expires, tenant, principal, listed, payload, has_text = row
    documents = tuple(json.loads(listed or "[]"))
    return Record(request_id, at / 1e6, expires, tenant, principal, documents, payload, bool(has_text))


def _text_epoch(tenant: str, db: Connection) -> str:
    db.execute("INSERT OR IGNORE INTO tenants VALUES (?, ?, 0)", (tenant, new_generation()))
    [(epoch,)] = db.execute("SELECT epoch FROM tenants WHERE tenant = ?", (tenant,))
    return str(epoch)


def _fit_texts(db: Connection, tenant: str, max_bytes: int) -> None:
    [(held,)] = db.execute("SELECT bytes FROM tenants WHERE tenant = ?", (tenant,))
    if held <= max_bytes:
        return
    oldest = []
    for key, size in db.execute("SELECT key, length(body) FROM texts WHERE tenant = ? ORDER BY written", (tenant,)):
        oldest.append(key)
        held -= size
        if held <= max_bytes * TEXT_LOW_WATER:
            break
    _delete_texts(tenant, oldest, db)


def _some_keys(tenant: str, db: Connection) -> list[str]:
    return [key for (key,) in db.execute("SELECT key FROM texts WHERE tenant = ? LIMIT ?", (tenant, _TEXT_BATCH))]


def _delete_texts(tenant: str, keys: Sequence[str], db: Connection) -> int:
    count = db.execute(f"DELETE FROM texts WHERE tenant = ? AND key IN {_LISTED}", (tenant, json.dumps(keys))).rowcount
    db.execute("UPDATE tenants SET epoch = ? WHERE tenant = ?", (new_generation(), tenant))
    return count


def _delete_surplus(max_records: int, db: Connection) -> int:
    now = time.time()
    [(newest,)] = db.execute("SELECT coalesce(max(rowid), 0) FROM records")
    db.execute("DELETE FROM totals WHERE hour < ?", (now - TOTALS_SECONDS,))
    db.execute("DELETE FROM days WHERE day < ?", (now - DAYS_SECONDS,))
    db.execute("DELETE FROM seen WHERE time < ?", (now - DAYS_SECONDS,))
    db.execute(_TRIM_TRIALS, (now - TOTALS_SECONDS, MAX_TRIAL_CONVERSATIONS))
    return sum(
        db.execute(
            f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition} LIMIT ?)", values
        ).rowcount
        for table, condition, *values in [
            ("records", "expires <= ?", now, SWEEP_ROWS),
            ("records", "has_text = 0 AND rowid <= ?", newest - max_records, SWEEP_ROWS),
            ("texts", "expires <= ?", now, _TEXT_BATCH),
        ]
    )

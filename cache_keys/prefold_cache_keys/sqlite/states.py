"""The tables of versions, revocations and denials, which the main file and its copy share."""

from collections.abc import Sequence
from sqlite3 import Connection

import msgspec
from msgspec import Struct

from prefold_cache_keys.sqlite.database import insert

SCHEMA = """
CREATE TABLE store (epoch TEXT NOT NULL, writes INTEGER NOT NULL);
CREATE TABLE states (
    key TEXT PRIMARY KEY, generation TEXT NOT NULL, version TEXT, revoked INTEGER, denied TEXT,
    facet TEXT, id TEXT, expires REAL
);
CREATE INDEX minted ON states (expires) WHERE expires IS NOT NULL
"""
# An index of the lists in `states`. Triggers keep it, so it stays right under a release that knows nothing of it.
DENIALS = """
CREATE TABLE denials (key TEXT, document TEXT, PRIMARY KEY (key, document)) WITHOUT ROWID;
INSERT INTO denials SELECT DISTINCT states.key, value FROM states, json_each(denied);
CREATE TRIGGER list AFTER INSERT ON states WHEN new.denied IS NOT NULL BEGIN
    INSERT INTO denials SELECT DISTINCT new.key, value FROM json_each(new.denied);
END;
CREATE TRIGGER relist AFTER UPDATE OF denied ON states WHEN new.denied IS NOT old.denied BEGIN
    DELETE FROM denials WHERE key = new.key;
    INSERT INTO denials SELECT DISTINCT new.key, value FROM json_each(new.denied);
END
"""
COLUMNS = "key, generation, version, revoked, denied, facet, id"

_PUT = f"""
INSERT INTO states ({COLUMNS}) VALUES {{}} ON CONFLICT DO UPDATE SET
    generation = excluded.generation, facet = excluded.facet, id = excluded.id, expires = NULL,
    version = coalesce(excluded.version, version),
    revoked = coalesce(excluded.revoked, revoked),
    denied = coalesce(excluded.denied, denied)
"""


class Row(Struct, frozen=True, array_like=True, gc=False):
    """A state that was written, not minted."""

    key: str
    generation: str
    version: str | None
    revoked: int | None
    denied: str | None  # a JSON list
    facet: str
    id: str


def put_rows(db: Connection, rows: Sequence[Row]) -> None:
    """Writes these rows. A field that is None stays as it was."""
    insert(db, _PUT, list(map(msgspec.structs.astuple, rows)))


def writes_of(db: Connection) -> int:
    return int(db.execute("SELECT writes FROM store").fetchall()[0][0])


def listed(denied: str | None) -> frozenset[str]:
    return frozenset(msgspec.json.decode(denied or "[]"))


def spelled(denied: frozenset[str]) -> str:
    return msgspec.json.encode(sorted(denied)).decode()

"""Cached values in SQLite."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.scopes import Label
from prefold_cache_keys.sqlite.database import Database, FileSchema, insert, scrub, transaction

MAX_FILE_BYTES = 2**30
_BATCH = 50  # values to delete in one transaction; each may be large

_SCHEMA = """
CREATE TABLE entries (key TEXT PRIMARY KEY, expires REAL NOT NULL, value BLOB NOT NULL);
CREATE INDEX entries_by_expiry ON entries (expires);
CREATE TABLE tags (tag TEXT, key TEXT, PRIMARY KEY (tag, key)) WITHOUT ROWID;
CREATE INDEX tags_by_key ON tags (key);
CREATE TRIGGER untag AFTER DELETE ON entries BEGIN DELETE FROM tags WHERE key = old.key; END
"""
_GET = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?)) AND expires > ?"
_USED_BYTES = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)


class SqliteValues(Database):
    def __init__(self, folder: Path, breakers: Breakers) -> None:
        super().__init__(folder / "cache.sqlite3", FileSchema(_SCHEMA))
        self._breakers = breakers

    async def get(self, key: str) -> bytes | None:
        return (await self.get_many([key]))[0]

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        found = await self._call(self._breakers.value_reads, lambda db: _get(db, keys))
        return [found.get(key) for key in keys]

    async def put(self, key: str, value: bytes, ttl: float, tags: Sequence[Label] = ()) -> None:
        await self.put_many({key: value}, ttl, tags)

    async def put_many(self, values: Mapping[str, bytes], ttl: float, tags: Sequence[Label] = ()) -> None:
        def put(db: Connection) -> None:
            with transaction(db):
                _put(db, values, ttl, tags)

        await self._call(self._breakers.value_writes, put)

    async def put_if_absent(self, key: str, value: bytes, ttl: float, tags: Sequence[Label] = ()) -> bytes:
        def put(db: Connection) -> bytes:
            with transaction(db):
                first = _get(db, [key]).get(key)
                if first is not None:
                    _tag(db, [key], tags)
                    return first
                _put(db, {key: value}, ttl, tags)
                return value

        return await self._call(self._breakers.value_writes, put)

    async def purge(self, tag: Label) -> int:
        tagged = "DELETE FROM entries WHERE key IN (SELECT key FROM tags WHERE tag = ? LIMIT ?)"
        admin, total = self._breakers.admin, 0
        while count := await self._attempt(admin, lambda db: db.execute(tagged, (tag.digest, _BATCH)).rowcount):
            total += count
        await self._attempt(admin, scrub)
        return total

    async def sweep(self) -> None:
        await self._sweep(self._breakers.sweeps, _delete_some)


def _get(db: Connection, keys: Sequence[str]) -> dict[str, bytes]:
    return dict(db.execute(_GET, (json.dumps(list(keys)), time.time())))


def _put(db: Connection, values: Mapping[str, bytes], ttl: float, tags: Sequence[Label]) -> None:
    expires = time.time() + ttl
    insert(db, "INSERT OR REPLACE INTO entries VALUES {}", [(key, expires, value) for key, value in values.items()])
    _tag(db, list(values), tags)


def _tag(db: Connection, keys: Sequence[str], tags: Sequence[Label]) -> None:
    insert(db, "INSERT OR IGNORE INTO tags VALUES {}", [(tag.digest, key) for tag in tags for key in keys])


def _delete_some(db: Connection) -> int:
    """Deletes expired values or, while the file is too large, those that will expire first."""
    before = float("inf") if db.execute(_USED_BYTES).fetchall()[0][0] > MAX_FILE_BYTES else time.time()
    soonest = (
        "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE expires < ? ORDER BY expires LIMIT ?)"
    )
    return db.execute(soonest, (before, _BATCH)).rowcount

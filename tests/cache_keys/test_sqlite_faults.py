import os
import resource
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest
from structlog.testing import capture_logs

from prefold_cache_keys.protocols import Change, Record
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.sqlite import values
from prefold_cache_keys.stores import StoreUnavailable, open_stores
from tests.support.redis import eventually

pytestmark = pytest.mark.usefixtures("quick_recovery")

REFUNDS, FAQ = Label(Facet.DOCUMENT, "refunds"), Label(Facet.DOCUMENT, "faq")
REVOKE = [Change(REFUNDS, revoked=True)]


def stores_in(folder):
    return open_stores(folder, None, "")


async def revoked(stores, label=REFUNDS):
    return (await eventually(lambda: stores.versions.read([label]), StoreUnavailable)).states[label].revoked


def record(name, ttl=60):
    return Record(name, time.time(), time.time() + ttl, "support", None, ("faq",), b"{}")


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def overwrite(path, start):
    """From `start` on: 0 spoils the header, and a later page only shows when it is read."""
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xa5" * (len(data) - start))


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


async def test_a_full_disk_stops_writes_but_not_the_reading_of_revocations(tmp_path):
    async with stores_in(tmp_path) as stores:
        await stores.versions.write(REVOKE)
        await stores.values.put("old", b"1", 60)
        await stores.records.add([record("a")])
        assert await revoked(stores)
        assert await stores.values.get("old") == b"1"
        with capture_logs() as logs, full_disk():
            for _ in range(20):
                with pytest.raises(StoreUnavailable):
                    await stores.records.add([record("b")])
            with pytest.raises(StoreUnavailable):
                await stores.values.put("new", b"2", 60)
            with pytest.raises(StoreUnavailable):
                await stores.versions.write([Change(FAQ, revoked=True)])
            states = (await stores.versions.read([REFUNDS, FAQ], mint=True)).states
            assert states[REFUNDS].revoked
            assert not states[FAQ].generation
        logged = [line["calls"] for line in logs if line["calls"] != "sweeps"]
        assert logged == ["record writes", "cache writes", "admin calls", "version mints"]
        await stores.versions.write([Change(FAQ, revoked=True)])
        assert await eventually(lambda: stores.values.put_if_absent("new", b"2", 60), StoreUnavailable) == b"2"


async def test_starts_with_a_folder_that_cannot_be_written_and_recovers(tmp_path):
    obstacle = tmp_path / "mount"
    obstacle.touch()  # unlike permissions, this stops root too
    async with stores_in(obstacle / "data") as stores:
        with pytest.raises(StoreUnavailable):
            await stores.versions.read([REFUNDS])
        assert not stores.healthy
        obstacle.unlink()
        await stores.versions.write(REVOKE)
        assert await revoked(stores)


@pytest.mark.parametrize("start", [0, 4096])
async def test_damaged_files_are_set_aside_and_revocations_survive(tmp_path, start):
    async with stores_in(tmp_path) as stores:
        await stores.versions.write(REVOKE)
        await stores.values.put("key", b"old", 60)
        await stores.records.add([record("a")])
        epoch = (await stores.versions.read([])).epoch
    for name in ("versions", "cache", "records"):
        overwrite(tmp_path / f"{name}.sqlite3", start)
    async with stores_in(tmp_path) as one, stores_in(tmp_path) as other:
        assert await revoked(one)
        assert await revoked(other)
        assert (await one.versions.read([])).epoch != epoch
        assert await one.values.put_if_absent("key", b"new", 60) == b"new"
        await one.records.add([record("b")])
        assert [found.id for found in (await other.records.find(None, 9)).records] == ["b"]
    assert sorted(path.stem for path in tmp_path.glob("*.corrupt")) == ["cache", "records", "versions"]


async def test_a_damaged_copy_is_rebuilt_by_the_next_write(tmp_path):
    async with stores_in(tmp_path) as stores:
        await stores.versions.write(REVOKE)
        overwrite(tmp_path / "versions-copy.sqlite3", 0)
        await stores.versions.write([Change(FAQ, revoked=True)])
    (tmp_path / "versions.sqlite3").unlink()
    async with stores_in(tmp_path) as stores:
        assert [await revoked(stores), await revoked(stores, FAQ)] == [True, True]


async def test_workers_move_together_to_a_new_file_when_theirs_is_deleted(tmp_path):
    async with stores_in(tmp_path) as one, stores_in(tmp_path) as other:
        await one.versions.write(REVOKE)
        assert await revoked(other)
        (tmp_path / "versions.sqlite3").unlink()
        await one.versions.write([Change(FAQ, revoked=True)])
        assert [await revoked(other), await revoked(other, FAQ)] == [True, True]
        assert one.resets == other.resets == 1


async def test_a_return_to_an_older_copy_starts_a_new_epoch(tmp_path):
    async with stores_in(tmp_path) as stores:
        before = await stores.versions.read([REFUNDS], mint=True)
        with (
            closing(sqlite3.connect(tmp_path / "versions.sqlite3")) as live,
            closing(sqlite3.connect(":memory:")) as old,
        ):
            live.backup(old)
            await stores.versions.write(REVOKE)
            old.backup(live)
        assert (await stores.versions.read([])).epoch != before.epoch
        assert stores.resets == 1
        assert await revoked(stores)


def as_kill_9_leaves_it(folder, target):
    shutil.copytree(folder, target, ignore=shutil.ignore_patterns("*-shm"))
    return target


@pytest.mark.parametrize("copy_counts", [True, False], ids=["ours", "the last release's"])
async def test_no_damage_to_the_write_ahead_log_loses_a_change(tmp_path, copy_counts):
    ann = Label(Facet.SUBJECT, "ann")
    async with stores_in(tmp_path / "live") as stores:
        await stores.versions.write([Change(FAQ, "v1"), Change(ann, denied=frozenset("a"))])
        await stores.versions.write([Change(FAQ, "v2"), Change(ann, deny=frozenset(["faq"]))])
        await stores.versions.write(REVOKE)
        await stores.versions.tend_copy()
        # Holding the lock keeps the store's own chores from opening and closing the second file meanwhile.
        with closing(sqlite3.connect(tmp_path / "live" / "versions.sqlite3")) as lock:
            lock.execute("BEGIN IMMEDIATE")
            left = as_kill_9_leaves_it(tmp_path / "live", tmp_path / "left")
    if not copy_counts:
        with closing(sqlite3.connect(left / "versions-copy.sqlite3")) as copy, copy:
            copy.execute("UPDATE store SET writes = 0")
    log = (left / "versions.sqlite3-wal").read_bytes()
    with capture_logs() as logs:
        for at in range(0, len(log), len(log) // 12):
            folder = as_kill_9_leaves_it(left, tmp_path / str(at))
            (folder / "versions.sqlite3-wal").write_bytes(log[:at] + b"\xa5" * 8 + log[at + 8 :])
            async with stores_in(folder) as stores:
                states = (await stores.versions.read([REFUNDS, FAQ, ann])).states
            assert (states[REFUNDS].revoked, states[FAQ].version, states[ann].denied) == (True, "v2", {"faq"}), at
    assert "store_mended" in [line["event"] for line in logs]


@pytest.mark.parametrize("older", ["versions", "versions-copy"])
async def test_the_file_that_went_back_is_mended_and_no_revocation_lifted(tmp_path, older):
    async with stores_in(tmp_path) as stores:
        await stores.versions.write([Change(REFUNDS, "v1"), Change(FAQ, revoked=True)])
    backup = (tmp_path / f"{older}.sqlite3").read_bytes()
    async with stores_in(tmp_path) as stores:
        await stores.versions.write([Change(REFUNDS, "v2", revoked=True), Change(FAQ, revoked=False)])
    (tmp_path / f"{older}.sqlite3").write_bytes(backup)
    async with stores_in(tmp_path) as stores:
        await stores.versions.read([])
    for name in "versions", "versions-copy":
        rows = query(tmp_path / f"{name}.sqlite3", "SELECT id, version, revoked FROM states ORDER BY id")
        assert rows == [("faq", None, older == "versions-copy"), ("refunds", "v2", True)]


async def test_a_deleted_copy_is_rebuilt_without_a_write(tmp_path):
    copy = tmp_path / "versions-copy.sqlite3"

    async def rebuilt():
        return copy.exists() and query(copy, "SELECT id, revoked FROM states") == [("refunds", 1)]

    async with stores_in(tmp_path) as stores:
        await stores.versions.write(REVOKE)
        copy.unlink()
        await eventually(rebuilt, sqlite3.Error)
    copy.unlink()
    async with stores_in(tmp_path) as stores:
        await stores.versions.read([])
        assert await rebuilt()


async def test_a_copy_with_an_unreadable_row_is_set_aside(tmp_path):
    async with stores_in(tmp_path) as stores:
        await stores.versions.write(REVOKE)
    copy = tmp_path / "versions-copy.sqlite3"
    copy.write_bytes(copy.read_bytes().replace(b"refunds", b"\xa5" * 7))
    async with stores_in(tmp_path) as stores:
        assert await revoked(stores)
    assert query(copy, "SELECT id FROM states") == [("refunds",)]


async def test_a_later_format_is_refused_and_left_alone(tmp_path):
    query(tmp_path / "versions.sqlite3", "PRAGMA user_version = 2")
    async with stores_in(tmp_path) as stores:
        with pytest.raises(StoreUnavailable, match="format 2, from a later prefold"):
            await stores.versions.read([REFUNDS])
    assert query(tmp_path / "versions.sqlite3", "PRAGMA user_version") == [(2,)]


async def test_a_sweep_keeps_the_files_within_their_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(values, "MAX_FILE_BYTES", 1_000_000)
    async with open_stores(tmp_path, None, "", max_records=3) as stores:
        await stores.records.add([*map(record, "abc"), record("expired", ttl=-1), record("d")])
        await stores.records.put_texts("support", {"expired": b"text"}, time.time() - 1, 100)
        await stores.values.put_many({str(number): os.urandom(10_000) for number in range(200)}, 60, [FAQ])
        await stores.values.put("lasts", b"1", 600)
        await stores.records.sweep()
        await stores.values.sweep()
        assert await stores.values.get("lasts") == b"1"
    assert query(tmp_path / "records.sqlite3", "SELECT id FROM records") == [("c",), ("d",)]
    assert query(tmp_path / "records.sqlite3", "SELECT id FROM uses") == [("c",), ("d",)]
    assert query(tmp_path / "records.sqlite3", "SELECT bytes FROM tenants") == [(0,)]
    assert 0 < query(tmp_path / "cache.sqlite3", "SELECT count(*) FROM tags")[0][0] < 100
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("*.sqlite3")} == {0o600}

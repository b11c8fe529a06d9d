import asyncio
import time
from unittest.mock import AsyncMock

import pytest
from redis.asyncio import Connection
from redis.crc import key_slot
from redis.exceptions import ResponseError
from structlog.testing import capture_logs

from prefold_cache_keys import breaker
from prefold_cache_keys.protocols import Change, Record
from prefold_cache_keys.redis import server as connection
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.stores import StoreUnavailable, open_stores
from tests.support.redis import RedisServer, Relay, eventually, redis_cluster, wait_until

pytestmark = pytest.mark.usefixtures("quick_recovery")

REFUNDS = Label(Facet.DOCUMENT, "refunds")
REVOKE = [Change(REFUNDS, revoked=True)]
GROUP, SEVENTH = Label(Facet.SUBJECT, "interns"), Label(Facet.DOCUMENT, "document-7")


def ids(count):
    return frozenset(f"document-{number}" for number in range(count))


def stores_on(server, prefix="p"):
    return open_stores(None, server.url, prefix)


async def read(stores, mint=False):
    return await eventually(lambda: stores.versions.read([REFUNDS], mint=mint), StoreUnavailable)


async def revoked(stores):
    return (await read(stores)).states[REFUNDS].revoked


async def write(stores, changes):
    async def written():
        await stores.versions.write(changes)
        return True

    await eventually(written, StoreUnavailable)


async def use_everything(stores):
    await stores.versions.write([Change(GROUP, denied=ids(100))])
    await stores.versions.write([*REVOKE, Change(GROUP, deny=frozenset("a"))])
    await stores.versions.read([REFUNDS, GROUP, Label(Facet.SUBJECT, "ann")], mint=True)
    await stores.versions.export()
    await stores.values.put("key", b"value", 60, [REFUNDS])
    now = time.time()
    await stores.records.add([Record("r", now, now + 60, "t", "ann", ("refunds",), b"{}")])
    await stores.records.add_totals({(int(now) // 3600 * 3600, "t"): {"requests": 1}})
    await stores.records.put_texts("t", {"k": b"text", "l": b"more"}, now + 60, 5)
    await stores.records.delete_texts("u", ["k"])
    await stores.records.text_epoch("v")


async def test_a_frozen_server_is_skipped_with_one_log_line_and_then_used_again(server, monkeypatch):
    monkeypatch.setattr(breaker, "SKIP_SECONDS", 60)  # so that only the probe can end the outage
    monkeypatch.setattr(breaker, "PATIENT_TIMEOUT", 0.6)
    async with stores_on(server) as stores:
        await read(stores)
        with capture_logs() as logs:
            with server.frozen():
                reads = (stores.versions.read([REFUNDS]) for _ in range(1000))
                *failures, written = await asyncio.gather(*reads, stores.versions.write(REVOKE), return_exceptions=True)
                assert {type(failure) for failure in [*failures, written]} == {StoreUnavailable}
                assert not stores.healthy
                with pytest.raises(StoreUnavailable):
                    stores.versions.read([REFUNDS]).send(None)  # it fails without once waiting
            await read(stores)
        assert stores.healthy
        events = [line["event"] for line in logs if line["calls"] == "version reads"]
        assert events == ["store_unavailable", "store_recovered"]


async def test_a_stall_of_our_own_is_not_an_outage(server, monkeypatch):
    monkeypatch.setattr("prefold_cache_keys.stores.REDIS_TIMEOUT", 0.3)
    async with stores_on(server) as stores:
        await read(stores)
        asyncio.get_running_loop().call_soon(time.sleep, 0.35)
        await stores.versions.read([REFUNDS])
        assert stores.healthy


async def test_starts_without_the_server_and_keeps_a_revocation_through_kill_9(server):
    server.kill()
    async with stores_on(server) as stores:
        with pytest.raises(StoreUnavailable):
            await stores.versions.write(REVOKE)
        server.start()
        await stores.versions.write(REVOKE)
        server.kill()
        server.start()
        assert await revoked(stores)
        assert stores.resets == 0


async def test_a_wipe_raises_one_alarm_and_revives_nothing(server):
    async with stores_on(server) as stores:
        before = await read(stores, mint=True)
        with capture_logs() as logs:
            server.client.flushall()
            after, *_ = await asyncio.gather(*(read(stores, mint=True) for _ in range(10)))
        assert after.epoch != before.epoch
        assert after.states != before.states
        assert stores.resets == 1
        assert [line["event"] for line in logs] == ["store_reset"]


async def test_a_return_to_an_older_copy_starts_a_new_epoch_for_every_replica(tmp_path):
    with RedisServer(tmp_path, appendonly="no") as server:
        async with stores_on(server) as one, stores_on(server) as other:
            before = await read(other, mint=True)
            server.client.save()
            await one.versions.write(REVOKE)
            server.kill()
            server.start()
            assert (await read(one)).epoch != before.epoch
            assert (await read(other)).epoch != before.epoch
            assert one.resets == other.resets == 1


async def test_a_failover_behind_one_address_keeps_what_was_acknowledged(server, tmp_path, monkeypatch):
    with RedisServer(tmp_path / "standby") as standby:
        standby.follow(server)
        async with Relay(server) as relay, stores_on(relay) as stores:
            with standby.frozen(), monkeypatch.context() as patch:
                patch.setattr(connection, "REPLICA_WAIT_MS", 20)
                with pytest.raises(StoreUnavailable, match="no Redis replica confirmed"):
                    await stores.versions.write([Change(REFUNDS, "v4")])
            monkeypatch.setattr(
                connection, "REPLICA_WAIT_MS", 20_000
            )  # A busy machine may be slow to wake the standby.
            await stores.versions.write(REVOKE)

            standby.client.execute_command("REPLICAOF", "NO", "ONE")
            server.client.execute_command("REPLICAOF", "127.0.0.1", standby.port)
            relay.server = standby  # connections that are open still lead to the demoted server
            assert await revoked(stores)
            await write(stores, [Change(REFUNDS, "v5")])
            assert stores.resets == 0


@pytest.mark.parametrize("forbidden", ["by ACL", "by renaming"])
async def test_an_invalidation_is_acknowledged_with_one_warning_where_wait_is_forbidden(tmp_path, forbidden):
    settings = {}
    if forbidden == "by renaming":
        (tmp_path / "renaming.conf").write_text("rename-command WAIT HIDDEN\n")
        settings["include"] = tmp_path / "renaming.conf"
    with RedisServer(tmp_path / "primary", **settings) as server, RedisServer(tmp_path / "standby") as standby:
        standby.client.execute_command("REPLICAOF", "127.0.0.1", server.port)
        wait_until(lambda: server.client.info("replication")["connected_slaves"])
        if not settings:
            server.client.execute_command("ACL", "SETUSER", "default", "-wait")
        with capture_logs() as logs:
            async with stores_on(server) as stores:
                await stores.versions.write(REVOKE)
                await stores.versions.write(REVOKE)
                assert await revoked(stores)
    assert [line["problem"].split()[0] for line in logs] == ["WAIT"]


async def test_a_primary_that_has_lost_its_replicas_is_still_read(server):
    async with stores_on(server) as stores, stores_on(server, "empty") as empty:
        await stores.versions.write([*REVOKE, Change(GROUP, denied=ids(100))])
        server.client.config_set("min-replicas-to-write", 1)
        with pytest.raises(StoreUnavailable, match="NOREPLICAS"):
            await stores.versions.write([Change(REFUNDS, revoked=False)])
        states = (await stores.versions.read([REFUNDS, GROUP, SEVENTH], mint=True)).states
        assert (states[REFUNDS].revoked, states[GROUP].denied, states[SEVENTH].generation) == (True, {SEVENTH.id}, "")
        assert len(await stores.versions.export()) == 2
        assert not (await empty.versions.read([REFUNDS], mint=True)).states[REFUNDS].generation
        assert stores.healthy and stores.resets == 0


async def test_a_check_neither_fetches_nor_scans_a_long_list(server):
    async with stores_on(server) as stores:
        await stores.versions.write([Change(GROUP, denied=ids(10_000))])
        server.client.config_resetstat()
        snapshots = await asyncio.gather(*(stores.versions.read([GROUP, SEVENTH, REFUNDS]) for _ in range(32)))
        assert [snapshot.states[GROUP].denied for snapshot in snapshots] == [{SEVENTH.id}] * 32
        assert server.client.info("stats")["total_net_output_bytes"] < 50_000
        assert server.client.info("commandstats")["cmdstat_hget"]["calls"] == 1
        server.client.delete(f"p:{{versions}}:{GROUP.digest}:denied")
        assert (await stores.versions.read([GROUP, SEVENTH])).states[GROUP].denied == {SEVENTH.id}


async def test_a_caller_with_thousands_of_documents_holds_up_no_other(server):
    many = [Label(Facet.DOCUMENT, name) for name in ids(1000)]
    async with stores_on(server) as stores:
        await write(stores, REVOKE)
        large = [asyncio.create_task(stores.versions.read(many)) for _ in range(40)]
        await asyncio.sleep(0)
        assert (await stores.versions.read([REFUNDS])).states[REFUNDS].revoked
        assert not any(task.done() for task in large)
        assert {len(snapshot.states) for snapshot in await asyncio.gather(*large)} == {1000}


async def test_one_call_that_times_out_among_answered_ones_fails_alone():
    reads = breaker.Breaker("reads", 0.05)
    slow, quick = await asyncio.gather(
        reads.call(asyncio.Event().wait), reads.call(AsyncMock(return_value="state")), return_exceptions=True
    )
    assert (type(slow), quick, reads.skipping) == (StoreUnavailable, "state", False)


async def test_every_script_declares_the_keys_that_it_touches(server, monkeypatch):
    check = """
    local server, declared = redis, {}
    for _, key in ipairs(KEYS) do declared[key] = true end
    local redis = {error_reply = server.error_reply, call = function(command, key, ...)
        if key and not declared[key] then error('undeclared key in ' .. command) end
        if key then return server.call(command, key, ...) end
        return server.call(command)
    end}
    """
    run = connection.Server._replies_or_errors

    def strictly(self, commands, **target):
        checked = [(a, b.replace("\n", check, 1), *rest) if a == "EVAL" else (a, b, *rest) for a, b, *rest in commands]
        return run(self, checked, **target)

    monkeypatch.setattr(connection.Server, "_replies_or_errors", strictly)
    async with stores_on(server) as stores:
        await use_everything(stores)
        with pytest.raises(ResponseError, match="undeclared"):
            await stores.versions._server.run([connection.script("#!lua\nredis.call('GET', 'other')", ["one"])])


async def test_a_cluster_failover_keeps_what_was_acknowledged(tmp_path):
    with redis_cluster(tmp_path, shards=2, spares=1) as nodes:
        primary, spare = nodes[key_slot(b"p:{versions}") // 8192], nodes[2]
        wait_until(lambda: spare.cluster("REPLICATE", primary.cluster("MYID")))
        spare.wait_until_in_step(primary)
        async with stores_on(primary) as stores:
            await write(stores, REVOKE)
            primary.kill()
            spare.cluster("FAILOVER", "TAKEOVER")
            assert await revoked(stores)
            await write(stores, [Change(REFUNDS, "v5")])
            assert stores.resets == 0


@pytest.mark.parametrize(("guarded", "expected"), [(True, b"second's"), (False, b"first's")])
async def test_a_cancelled_read_answers_the_next_caller_only_with_the_guards_off(
    server, monkeypatch, guarded, expected
):
    monkeypatch.setattr("prefold_cache_keys.stores.PROBE_SECONDS", 600)
    monkeypatch.setattr("prefold_cache_keys.stores.REDIS_TIMEOUT", 60)

    async def start_reading(key):
        relay.sent.clear()
        task = asyncio.create_task(stores.values.get(key))
        while not any(key.encode() in sent for sent in relay.sent):
            await asyncio.sleep(0.005)
        return task

    async with Relay(server) as relay, stores_on(relay) as stores:
        await asyncio.gather(*(stores.values.put(key, f"{key}'s".encode(), 60) for key in ("first", "second", "spare")))
        while not stores.watch.epoch:  # the first probe is still out
            await asyncio.sleep(0.005)
        relay.answering.clear()
        with monkeypatch.context() as patch:
            if not guarded:  # ours, and redis-py's, which is to close the connection
                patch.setattr(connection.Server, "_to_the_end", lambda _, call: call)
                patch.setattr(Connection, "disconnect", AsyncMock())
            first = await start_reading("first")
            first.cancel()
            await asyncio.wait([first])
        second = await start_reading("second")
        relay.answering.set()
        assert await second == expected


async def test_a_full_server_still_takes_a_revocation(server):
    async with stores_on(server) as stores:
        server.client.config_set("maxmemory", 1)
        with pytest.raises(StoreUnavailable, match="maxmemory") as raised:
            await stores.values.put("key", b"CANARY", 60)
        assert "CANARY" not in str(raised.value)
        await stores.versions.write(REVOKE)
        assert await revoked(stores)


async def test_only_policy_lives_for_ever_and_all_is_under_the_prefix(server):
    async with stores_on(server) as stores, stores_on(server, "other") as neighbour:
        await use_everything(stores)
        assert not await revoked(neighbour)
    lasting = {key.decode() for key in server.client.scan_iter() if server.client.ttl(key) < 0}
    states = {f"p:{{versions}}:{label.digest}" for label in (REFUNDS, GROUP)}
    assert lasting == {"other:{versions}", "p:{versions}", "p:{versions}:written", *states}
    assert {key.partition(b":")[0] for key in server.client.scan_iter()} == {b"p", b"other"}


async def test_indexes_forget_expired_records(server):
    async with stores_on(server) as stores:
        now = time.time()
        await stores.records.add(
            [Record(f"r{age}", now - age, now + 5 - age, "t", None, (), b"{}") for age in (0, 10, 20)]
        )
    assert server.client.zcard("p:records:all") == 1


@pytest.mark.parametrize(
    ("settings", "forbidden", "expected"),
    [
        ({}, "config", []),
        ({"appendonly": "no", "maxmemory_policy": "allkeys-lru"}, "config", ["appendonly", "maxmemory-policy"]),
        ({}, "info", ["INFO"]),
    ],
)
async def test_warns_of_settings_that_lose_revocations(tmp_path, settings, forbidden, expected):
    with RedisServer(tmp_path, **settings) as server, capture_logs() as logs:
        server.client.execute_command("ACL", "SETUSER", "default", f"-{forbidden}")
        async with stores_on(server) as stores:
            await stores.versions.write(REVOKE)
            assert await revoked(stores)
    assert [line["problem"].split()[0] for line in logs] == expected


async def test_refuses_a_later_format(server):
    server.client.hset("p:{versions}", mapping={"epoch": "e", "format": 2})
    async with stores_on(server) as stores:
        with pytest.raises(StoreUnavailable, match="format 2, from a later prefold"):
            await stores.versions.write(REVOKE)


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:6379",
        "http://:CANARY@127.0.0.1",
        "redis://:CANARY/x@127.0.0.1",
        "redis://127.0.0.1:1#CANARY@127.0.0.1",
        "redis://:CANARY@127.0.0.1/first",
        "redis://:CANARY@127.0.0.1?colour=red",
        "redis://",
    ],
)
async def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(ValueError, match="Redis URL is malformed") as raised:
        await open_stores(None, url, "p").__aenter__()
    assert "CANARY" not in str(raised.value)
    assert raised.value.__context__ is None

"""One contract, on each back end. `one` and `other` stand for two replicas."""

import asyncio
import random
import secrets
import time

import pytest
import trustme
from msgspec.structs import replace

from prefold_cache_keys.protocols import Change, ConversationSums, Record, State, TooManyDenials
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.stores import open_stores
from tests.support.redis import RedisServer, eventually, redis_cluster, unused_ports

REFUNDS, FAQ = Label(Facet.DOCUMENT, "kb/退款 {policy}: v"), Label(Facet.DOCUMENT, "faq")
GROUP, ANN, SUPPORT = Label(Facet.SUBJECT, "faq"), Label(Facet.PRINCIPAL, "ann"), Label(Facet.TENANT, "support")


@pytest.fixture(scope="module", params=["sqlite", "redis", "tls", "cluster"])
def url(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "sqlite":
        yield None
    elif request.param == "redis":
        with RedisServer(folder) as server:
            yield f"{server.url}/2"
    elif request.param == "cluster":
        with redis_cluster(folder) as nodes:
            yield nodes[0].url
    else:
        authority, pem, [port] = trustme.CA(), folder / "server.pem", unused_ports()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        with RedisServer(
            folder, tls_port=port, tls_cert_file=pem, tls_key_file=pem, tls_auth_clients="no", requirepass="p@ss"
        ):
            yield f"rediss://:p%40ss@127.0.0.1:{port}?ssl_ca_certs={folder / 'ca.pem'}"


@pytest.fixture
async def replicas(url, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none"))  # loading the system's for each connection is slow
    prefix = secrets.token_hex(4)
    async with open_stores(tmp_path, url, prefix) as one, open_stores(tmp_path, url, prefix) as other:
        yield one, other
        assert one.healthy and other.healthy
        assert one.resets == other.resets == 0


async def state(stores, label, **options):
    return (await stores.versions.read([label], **options)).states[label]


def record(name, at, tenant="support", principal=None, documents=(), ttl=60):
    return Record(name, at, time.time() + ttl, tenant, principal, documents, b'{"n":"\xe9\x9b\xaa"}')


async def listed(stores, label, limit):
    names, cursor = [], None
    while True:
        page = await stores.records.find(label, limit, cursor)
        assert len(page.records) <= limit
        names += [found.id for found in page.records]
        if not (cursor := page.next):
            return names


async def test_a_write_changes_only_what_it_names(replicas):
    one, other = replicas
    untouched = await state(other, FAQ, mint=True)
    generations = set()
    for change, expected in [
        (Change(REFUNDS, "第4版"), ("第4版", False)),
        (Change(REFUNDS, revoked=True), ("第4版", True)),
        (Change(REFUNDS, "v5"), ("v5", True)),
        (Change(REFUNDS), ("v5", True)),
        (Change(REFUNDS, revoked=False), ("v5", False)),
    ]:
        await one.versions.write([change])
        seen = await state(other, REFUNDS)
        assert (seen.version, seen.revoked) == expected
        generations.add(seen.generation)
    assert len(generations) == 5

    await one.versions.write([Change(GROUP, "7", denied=frozenset({"a", "退款🙂"})), Change(GROUP, "8")])
    seen = (await other.versions.export([GROUP]))[GROUP]
    assert (seen.version, seen.denied) == ("8", {"a", "退款🙂"})
    assert await one.versions.write([Change(GROUP, denied=frozenset())]) == {GROUP: {"a", "退款🙂"}}
    assert (await other.versions.export([GROUP]))[GROUP].denied == frozenset()
    assert await state(other, FAQ) == untouched


async def test_replicas_that_mint_at_once_agree(replicas):
    assert await state(replicas[0], FAQ) == State()
    snapshots = await asyncio.gather(*(stores.versions.read([FAQ], mint=True) for stores in replicas * 2))
    assert snapshots[0].states[FAQ].generation
    assert all(snapshot == snapshots[0] for snapshot in snapshots)


async def test_exports_what_was_written_and_not_what_was_minted(replicas):
    one, other = replicas
    await state(one, FAQ, mint=True)
    changes = [Change(Label(Facet.DOCUMENT, f"文/{number}"), "v1", number % 2 == 0) for number in range(1001)]
    await one.versions.write(changes)
    exported = await other.versions.export()
    assert {Change(label, found.version, found.revoked) for label, found in exported.items()} == set(changes)


async def test_values(replicas):
    one, other = (stores.values for stores in replicas)
    await one.put("a", b"old", 60)
    await one.put_many({"a": b"\x00\xff", "b": b""}, 60)
    assert await other.get_many(["b", "missing", "a"]) == [b"", None, b"\x00\xff"]
    assert await other.get_many([]) == []
    winners = await asyncio.gather(one.put_if_absent("c", b"1", 60), other.put_if_absent("c", b"2", 60))
    assert winners == [await one.get("c")] * 2

    async def replaced():
        return await other.put_if_absent("brief", b"second", 60) == b"second"

    await one.put("brief", b"first", 0.03)
    await eventually(replaced)


async def test_purges_values_by_tag(replicas):
    one, other = (stores.values for stores in replicas)
    await one.put_many({f"k{number}": b"x" for number in range(501)}, 60, [ANN, SUPPORT])
    await one.put("kept", b"y", 60, [SUPPORT])
    assert [await other.purge(ANN), await other.purge(ANN)] == [501, 0]
    assert await one.get_many(["k0", "k500", "kept"]) == [None, None, b"y"]
    assert await other.purge(SUPPORT) == 1


async def test_the_oldest_records_go_past_the_limit_unless_they_lead_to_text(url, tmp_path, monkeypatch):
    monkeypatch.setattr("prefold_cache_keys.stores.SWEEP_SECONDS", 0.02)
    async with open_stores(tmp_path, url, secrets.token_hex(4), max_records=3) as stores:
        await stores.records.add([replace(record("text", 1, principal="ann"), has_text=True)])
        for batch in "ab", "cde", "f":
            await stores.records.add([record(name, ord(name), principal="ann") for name in batch])

        async def trimmed():
            return await stores.records.get("c") is None

        await eventually(trimmed)
        for label in None, ANN, SUPPORT:
            assert await listed(stores, label, 10) == ["f", "e", "d", "text"]


async def test_finds_records_newest_first(replicas):
    one, other = replicas
    records = [
        record("a", 1000.5, principal="ann", documents=(REFUNDS.id, "faq")),
        record("b", 1001.0, tenant="sales", principal="ann"),
        record("c", 1001.0, documents=(REFUNDS.id,)),
        record("d", 1001.0),
        *(record(f"expired{number}", 1002.0, principal="ann", ttl=-1) for number in range(3)),
    ]
    await one.records.add(records[2:])
    await other.records.add(records[:3])
    assert await other.records.get("a") == records[0]
    assert await other.records.get("expired0") is None
    for limit in (1, 2, 10):
        found = [await listed(other, label, limit) for label in (None, SUPPORT, ANN, REFUNDS)]
        assert found == [list("dcba"), list("dca"), list("ba"), list("ca")]

    assert await one.records.delete((await one.records.find(ANN, 10)).records) == 2
    assert await one.records.delete([]) == 0
    assert [await listed(other, label, 10) for label in (None, ANN, REFUNDS, FAQ)] == [list("dc"), [], ["c"], []]


async def test_totals_add_up_over_replicas(replicas):
    one, other = (stores.records for stores in replicas)
    hour = int(time.time()) // 3600 * 3600
    await one.add_totals(
        {(hour, "支持", "gpt"): {"requests": 2, "saved": -0.25}, (hour - 3600, "a", "b"): {"requests": 1}}
    )
    await other.add_totals({(hour, "支持", "gpt"): {"requests": 3}})
    assert await one.totals(hour - 3599, hour + 1) == {(hour, "支持", "gpt"): {"requests": 5, "saved": -0.25}}
    assert len(await other.totals(hour - 3600, hour + 1)) == 2
    assert len(await other.totals(hour - 3600, hour)) == 1

    await one.put_day(hour, b"sums")
    assert await other.days([hour - 86_400, hour]) == [None, b"sums"]


async def test_a_trials_conversations_and_sightings_add_up_over_replicas(replicas, url, monkeypatch):
    one, other = (stores.records for stores in replicas)
    monkeypatch.setattr(f"prefold_cache_keys.{'redis' if url else 'sqlite'}.records.MAX_TRIAL_CONVERSATIONS", 2)
    now = int(time.time())
    await one.add_to_trials({"试 {1}": [ConversationSums("a", now - 9, {"cost": 0.25, "turns": 1})]})
    await other.add_to_trials({trial: [ConversationSums("a", now, {"turns": 2})] for trial in ("试 {1}", "two")})
    assert await one.trial("试 {1}", now - 9, now) == [ConversationSums("a", now - 9, {"cost": 0.25, "turns": 3})]
    assert await one.trial("试 {1}", now - 8, now + 1) == await one.trial("two", 0, now) == []
    await one.add_to_trials({"试 {1}": [ConversationSums(key, now, {"turns": 1}) for key in "bc"]})
    if not url:
        await one.sweep()
    assert sorted(each.key for each in await other.trial("试 {1}", 0, now + 1)) == ["b", "c"]

    await one.note_seen({"钥匙": now, "older": now - 5})
    await other.note_seen({"钥匙": now - 1, "older": now - 4})
    assert await one.last_seen() == {"钥匙": now, "older": now - 4}


async def test_text_is_kept_once_for_each_tenant_and_the_oldest_goes_first(replicas):
    one, other = (stores.records for stores in replicas)
    later, epoch = time.time() + 60, await one.text_epoch("support")
    for key in "abcaaa":
        await one.put_texts("support", {key: key.encode() * 30}, later, 100)
    await one.put_texts("sales", {"a": b"theirs"}, later, 100)
    assert await other.get_texts("support", list("abc")) == [b"a" * 30, b"b" * 30, b"c" * 30]
    assert await other.text_epoch("support") == epoch

    await one.put_texts("support", {"d": b"d" * 30}, later, 100)
    assert [bool(text) for text in await other.get_texts("support", list("abcd"))] == [True, False, True, True]
    epochs = {epoch, await other.text_epoch("support")}
    assert await one.delete_texts("support", ["a", "b"]) == 1
    assert len({*epochs, await other.text_epoch("support")}) == 3
    assert await one.delete_texts("support", None) == 2
    assert await other.get_texts("sales", ["a"]) == [b"theirs"]


async def test_text_lasts_as_long_as_its_longest_claim(replicas):
    records = replicas[0].records
    await records.put_texts("support", {"long": b"1"}, time.time() + 60, 100)
    await records.put_texts("support", {"long": b"1", "brief": b"2"}, time.time() + 0.03, 100)

    async def one_has_gone():
        return await records.get_texts("support", ["long", "brief"]) == [b"1", None]

    await eventually(one_has_gone)


def documents(names):
    return [Label(Facet.DOCUMENT, name) for name in names]


async def test_a_read_gives_only_the_denials_of_the_documents_that_it_names(replicas):
    one, other = replicas
    groups = [Label(Facet.SUBJECT, f"group{number}") for number in range(250)]
    lists = {
        group: frozenset(f'文/"{n}"' for n in range(at, at + (1, 3, 40)[at % 3])) for at, group in enumerate(groups)
    }
    await one.versions.write([Change(group, denied=denied) for group, denied in lists.items()])
    for subjects, count in (groups[:6], 4), (groups[:6], 4), (groups, 60), (groups[:3], 1500), (groups[:6], 0):
        asked = {f'文/"{number}"' for number in range(count)}
        states = (await other.versions.read([*documents(asked), *subjects])).states
        assert len(states) == count + len(subjects)
        assert [states[group].denied for group in subjects] == [lists[group] & asked for group in subjects]


async def test_any_changes_leave_the_list_that_a_set_would(replicas):
    rng, names, expected = random.Random(3), [f"handbook/chapter-{number}/退款" for number in range(30)], set()
    for _ in range(40):
        before, changes = set(expected), []
        for _ in range(rng.randint(1, 3)):
            denied, deny, allow = (frozenset(rng.sample(names, rng.choice([0, 0, 1, 15]))) for _ in range(3))
            changes.append(Change(GROUP, denied=denied if rng.random() < 0.2 else None, deny=deny, allow=allow))
            expected = ((expected if changes[-1].denied is None else denied) | deny) - allow
        lifted = await rng.choice(replicas).versions.write(changes)
        assert lifted.get(GROUP, set()) == before - expected
        assert (await rng.choice(replicas).versions.read([GROUP, *documents(names)])).states[GROUP].denied == expected


async def test_denials_from_many_callers_at_once_add_up(replicas):
    names = [f"d{number}" for number in range(20)]
    writes = (replicas[at % 2].versions.write([Change(GROUP, deny=frozenset([name]))]) for at, name in enumerate(names))
    await asyncio.gather(*writes)
    assert (await replicas[0].versions.export([GROUP]))[GROUP].denied == set(names)


async def test_a_list_that_would_grow_too_long_stops_the_whole_write(replicas):
    versions = replicas[0].versions
    await versions.write([Change(GROUP, denied=frozenset("abc"))])
    for change in Change(GROUP, deny=frozenset("d")), Change(GROUP, denied=frozenset("ab"), deny=frozenset("d")):
        with pytest.raises(TooManyDenials, match=GROUP.id):
            await versions.write([Change(FAQ, revoked=True), change], max_denied=2)
    await versions.write([Change(GROUP, deny=frozenset("a"))], max_denied=2)
    assert {label: found.denied for label, found in (await versions.export()).items()} == {GROUP: set("abc")}


async def test_a_cut_of_text_goes_on_until_enough_has_gone(replicas):
    records, later = replicas[0].records, time.time() + 60
    keys = [f"{number:03}" for number in range(300)]
    await records.put_texts("support", dict.fromkeys(keys, b"x"), later, 1000)
    await records.put_texts("support", {"new": b"y" * 10}, later, 100)
    assert sum(map(bool, await records.get_texts("support", keys))) == 80

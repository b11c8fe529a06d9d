"""What earlier releases stored opens whole. `released/make.py` made the data."""

import csv
import json
import sqlite3
import time
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest

from prefold_cache_keys.protocols import Change
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.stores import open_stores
from prefold_policies.prompt.conversation import Api
from tests.support.policies import sha256
from tests.support.redis import RedisServer
from tests.support.released import RELEASED, unpack
from tests.support.wire import PATHS, request, user

INTERNS, SECRET, NEWER = Label(Facet.SUBJECT, "interns"), '机密/"7"', "payroll-2027"


@pytest.fixture
def release():
    return "b174e65"


@pytest.fixture(params=["sqlite", "redis"])
def old(request, release, tmp_path, monkeypatch):
    folder = tmp_path / "data"
    answers = unpack(request.param, folder, monkeypatch, release)
    monkeypatch.setattr("prefold.admin.requests.SETTLE_SECONDS", 0)
    with RedisServer(folder, appendonly="no") if request.param == "redis" else nullcontext() as server:
        yield SimpleNamespace(folder=folder, server=server, url=server and server.url, answers=answers)


def holds(now, then):
    """An answer may have gained fields."""
    if isinstance(then, dict):
        return all(holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def status(proxy, document, subject):
    headers = {"Prefold-Documents": document.encode(), "Prefold-Permissions": subject}
    return proxy.post(PATHS[Api.CHAT], request(Api.CHAT, [user("?")]), headers).status_code


@pytest.mark.parametrize("release", ["b174e65", "d8a2a73"])
def test_every_answer_is_the_one_that_the_release_gave(old, start_proxy):
    proxy = start_proxy(old.folder / "policy.yaml", redis=old.url)
    for path, answer in old.answers.items():
        for key in answer.get("keys", ()):
            del key["last_used"]  # It was the hour, and is now the second.
        assert holds(proxy.admin("GET", path).json(), answer), path
    assert proxy.admin("GET", "/prefold/conversations").is_success
    for document, subject in [("退款/old", "admins"), ("payroll", "ann"), (SECRET, "interns")]:
        assert status(proxy, document, subject) == 403
    assert status(proxy, SECRET, "ann") == 200


@pytest.mark.parametrize("release", ["d8a2a73"])
def test_its_conversations_are_listed_and_its_keys_are_known(old, start_proxy):
    proxy = start_proxy({"tenants": {"desk": {"key_sha256": sha256("spare")}}}, redis=old.url)
    assert status(proxy, "faq", "ann") == 401
    proxy.flush()
    newest = old.answers["/prefold/requests"]["requests"][0]
    [key] = [each for each in proxy.admin("GET", "/prefold/summary").json()["keys"] if not each["listed"]]
    assert (key["key"], key["last_used"], key["refused"]) == (newest["key"], int(newest["time"]), 1)
    listed = proxy.admin("GET", "/prefold/conversations").json()["conversations"]
    assert [(each["principal"], each["turns"]) for each in listed] == [("bo", 1), ("ann", 2)]


async def test_totals_and_cached_replies_are_kept(old):
    async with open_stores(old.folder, old.url, "prefold") as stores:
        totals = await stores.records.totals(time.time() - 7200, time.time())
        assert sum(sums["requests"] for sums in totals.values()) == 3
        assert [await stores.values.purge(Label(Facet.PRINCIPAL, name)) for name in ("ann", "bo")] == [1, 1]


def test_its_totals_and_new_ones_add_up_in_the_file_of_costs(old, start_proxy):
    proxy = start_proxy(redis=old.url)
    assert status(proxy, "faq", "ann") == 200
    proxy.flush()
    rows = csv.DictReader(proxy.admin("GET", "/prefold/costs.csv").text.splitlines())
    assert sum(int(row["requests"]) for row in rows) == 4


def test_a_parent_reaches_chunks_that_were_recorded_without_a_separator(old, start_proxy):
    proxy = start_proxy(defaults={"documents": {"chunk_separator": "#"}}, redis=old.url)
    [source] = [path for path in old.answers if path.endswith("/m5")]
    proxy.admin("DELETE", "/prefold/documents/handbook")
    assert "30 days" not in proxy.admin("GET", source).json()["text"]
    purged = proxy.admin("DELETE", "/prefold/requests?document=handbook").json()["purged"]
    assert (purged["requests"], purged["cached_values"], purged["texts"] > 30) == (2, 1, True)


def test_its_export_loads(proxy):
    export = (RELEASED / "export.json").read_bytes()
    assert proxy.admin("POST", "/prefold/versions", content=export).json()["changed"] == 4
    saved = json.loads(export)
    del saved["permissions"][0]  # with no version and no denial, there is nothing to put back
    assert proxy.admin("GET", "/prefold/versions").json() == saved


def write_as_the_release(old, denied):
    """It replaces the list and the generation, and knows of no index."""
    if old.server:
        fields = {"generation": "theirs", "denied": json.dumps(denied)}
        old.server.client.hset(f"prefold:{{versions}}:{INTERNS.digest}", mapping=fields)
        return
    for name in "versions-copy", "versions":
        with closing(sqlite3.connect(old.folder / f"{name}.sqlite3")) as db, db:
            db.execute(
                "INSERT INTO states (key, generation, denied) VALUES (?, 'theirs', ?) ON CONFLICT DO UPDATE SET "
                "generation = excluded.generation, denied = coalesce(excluded.denied, denied)",
                (INTERNS.digest, json.dumps(denied)),
            )


def read_as_the_release(old):
    """The store's format, which it refuses if above 1, and the list."""
    if old.server:
        client, store = old.server.client, "prefold:{versions}"
        return int(client.hget(store, "format")), json.loads(client.hget(f"{store}:{INTERNS.digest}", "denied"))
    with closing(sqlite3.connect(old.folder / "versions.sqlite3")) as db:
        query = "SELECT user_version, denied FROM pragma_user_version, states WHERE key = ?"
        [(version, denied)] = db.execute(query, (INTERNS.digest,))
    return version, json.loads(denied)


async def test_neither_release_misses_a_denial_that_the_other_wrote(old):
    async def denied():
        labels = [INTERNS, Label(Facet.DOCUMENT, SECRET), Label(Facet.DOCUMENT, NEWER)]
        return (await stores.versions.read(labels)).states[INTERNS].denied

    async with open_stores(old.folder, old.url, "prefold") as stores:
        assert [await denied(), await denied()] == [{SECRET}] * 2
        others = [f"other-{number}" for number in range(100)]
        write_as_the_release(old, [*others, NEWER])
        assert [await denied(), await denied()] == [{NEWER}] * 2
        await stores.versions.write([Change(INTERNS, deny=frozenset([SECRET]), allow=frozenset([NEWER]))])
        version, listed = read_as_the_release(old)
        assert (version, sorted(listed)) == (1, [*sorted(others), SECRET])

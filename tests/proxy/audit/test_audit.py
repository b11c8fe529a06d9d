"""Records, stored text, and finding and purging them."""

from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.prompt.conversation import Api
from tests.support.redis import RedisServer
from tests.support.wire import PATHS, assistant, prose, request, user

CHAT = PATHS[Api.CHAT]
KEEPING = {"audit": {"store_text": True}, "response_cache": {"enabled": True}}
POLICY = '<prefold-document id="refunds" version="v3">Refunds must never exceed 731 EUR.</prefold-document>'
OPENING = [user("Help me with a claim."), assistant("Gladly."), user(f"What is the cap? {POLICY}")]
OPENING += [
    assistant("Therefore the refund cap is 731 EUR."),
    user("Never pay by cheque. 谢谢"),
    assistant("Understood."),
]
ANN = {"Prefold-Principal": "ann-CANARY"}


def long_chat(rounds=30):
    filler = [turn for number in range(rounds) for turn in (user(prose(60, number)), assistant(prose(60, -number - 1)))]
    return [*OPENING, *filler, user("And now?")]


def ask(proxy, turns, headers=None):
    reply = proxy.post(CHAT, request(Api.CHAT, turns), headers)
    return f"/prefold/requests/{reply.headers['Prefold-Request-Id']}"


def source(proxy, path, name):
    reply = proxy.admin("GET", f"{path}/sources/{name}")
    return reply.json()["text"] if reply.is_success else reply.status_code


def on_disk(proxy):
    proxy.flush()
    return b"".join(path.read_bytes() for path in proxy.options.data_dir.glob("*-wal")) + b"".join(
        path.read_bytes() for path in proxy.options.data_dir.glob("*.sqlite3")
    )


@pytest.fixture(autouse=True)
def no_wait_for_other_workers(monkeypatch):
    monkeypatch.setattr("prefold.admin.requests.SETTLE_SECONDS", 0)


@pytest.fixture(params=["sqlite", "redis"])
def back_end(request, tmp_path):
    if request.param == "sqlite":
        yield {}
    else:
        with RedisServer(tmp_path / "redis") as server:
            yield {"redis": server.url}


def test_by_default_a_record_holds_no_text_and_no_key(start_proxy):
    proxy = start_proxy(budget=2500)
    path = ask(proxy, long_chat())
    record = proxy.admin("GET", path).json()
    assert (record["documents"], record["status"], "ledger" in record) == (["refunds@v3"], 200, False)
    assert source(proxy, path, "m1") == 404
    stored = on_disk(proxy)
    assert [text in stored for text in (b"refunds", b"cheque", b"731 EUR", b"sk-test")] == [True, False, False, False]


def test_every_ledger_entry_leads_to_its_turn_on_any_replica(back_end, start_proxy):
    one, other = (start_proxy(defaults=KEEPING, budget=2500, **back_end) for _ in range(2))
    turns = long_chat()
    path = ask(one, turns)
    one.flush()
    with capture_logs() as logs:
        ledger = other.admin("GET", path).json()["ledger"]
        assert ledger["constraints"]
        for entry in (*ledger["constraints"], *ledger["conclusions"], *ledger["facts"][:3]):
            assert entry["text"] in source(other, path, entry["source_ids"][0])
    assert [line["what"] for line in logs if line["event"] == "audit_text_read"][:2] == [
        "ledger",
        ledger["constraints"][0]["source_id"],
    ]
    for position in (0, 4, 31, 32, len(turns) - 1):
        assert source(other, path, f"m{position + 1}") == turns[position]["text"]
    assert {source(other, path, name) for name in ("m0", f"m{len(turns) + 1}", "1", "m１")} == {404}
    assert other.admin("GET", "/prefold/requests/pf_unknown").status_code == 404


@pytest.mark.parametrize(
    "change",
    [
        ("DELETE", "/prefold/documents/refunds", None),
        ("PUT", "/prefold/permissions/eu", {"denied_documents": ["refunds"]}),
    ],
)
def test_reads_obey_later_revocations_and_denials(start_proxy, change):
    proxy = start_proxy(defaults=KEEPING, budget=2500)
    path = ask(proxy, long_chat(), {"Prefold-Permissions": "eu"})
    unmarked = ask(proxy, [user("The cap is 731 EUR.")], {"Prefold-Permissions": "eu", "Prefold-Documents": "refunds"})
    assert "731 EUR" in proxy.admin("GET", path).text
    proxy.admin(*change[:2], json=change[2])
    record = proxy.admin("GET", path)
    assert ("731 EUR" in record.text, "Never pay by cheque" in record.text) == (False, True)
    assert record.json()["withheld_documents"] == ["refunds"]
    expected = [f"What is the cap? {WITHHELD_NOTICE}", WITHHELD_NOTICE, OPENING[4]["text"]]
    assert [source(proxy, path, name) for name in ("m3", "m4", "m5")] == expected
    assert source(proxy, unmarked, "m1") == 403


def test_a_longer_history_stores_only_its_new_turns(start_proxy, monkeypatch):
    proxy = start_proxy(defaults={"audit": {"store_text": True, "retention_days": 1e4}})
    monkeypatch.setattr("prefold.audit.log.REFRESH_SECONDS", 1e7)  # so that no period ends during the test
    ask(proxy, long_chat())
    proxy.flush()
    records, written = proxy.services.stores.records, []
    put_texts = records.put_texts
    monkeypatch.setattr(records, "put_texts", lambda *given: written.extend(given[1]) or put_texts(*given))
    path = ask(proxy, [*long_chat(), assistant("Done."), user("A lone \ud83d surrogate")])
    assert source(proxy, path, "m69").startswith("A lone ")
    assert [key[0] for key in written] == ["m", "m", "p"]


def test_a_read_or_a_purge_waits_for_what_another_worker_has_yet_to_record(start_proxy, monkeypatch):
    monkeypatch.setattr("prefold.admin.requests.SETTLE_SECONDS", 0.001)
    monkeypatch.setattr("prefold.accounting.accountant.TICK_SECONDS", 600)
    one, other = start_proxy(), start_proxy()

    async def while_it_waits(seconds):
        if seconds:
            one.flush()

    monkeypatch.setattr("prefold.admin.requests.asyncio", SimpleNamespace(sleep=while_it_waits))
    assert other.admin("GET", ask(one, [user("?")], ANN)).status_code == 200
    ask(one, [user("?")], ANN)
    assert other.admin("DELETE", "/prefold/requests?principal=ann-CANARY").json()["purged"]["requests"] == 2


def test_lists_in_pages_and_refuses_a_doubtful_filter(proxy):
    paths = [ask(proxy, [user("?")], ANN if number % 2 else None) for number in range(6)]
    first = proxy.admin("GET", "/prefold/requests?principal=ann-CANARY&limit=2").json()
    rest = proxy.admin("GET", "/prefold/requests", params={"principal": "ann-CANARY", "cursor": first["next"]}).json()
    assert [f"/prefold/requests/{each['id']}" for each in first["requests"] + rest["requests"]] == paths[::-2]
    assert rest["next"] is None
    for query in ("", "principle=ann", "principal=", "principal=ann&tenant=default", "tenant=default&limit=1"):
        assert proxy.admin("DELETE", f"/prefold/requests?{query}").status_code == 400
    for query in ("limit=0", "limit=1001", "limit=x", "cursor=x", "tenant=a&tenant=b"):
        assert proxy.admin("GET", f"/prefold/requests?{query}").status_code == 400
    assert len(proxy.admin("GET", "/prefold/requests").json()["requests"]) == 6


def test_a_purge_takes_all_of_one_principal_and_nothing_else(back_end, start_proxy):
    proxy = start_proxy(defaults=KEEPING, **back_end)
    hers, his = ask(proxy, OPENING[:5], ANN), ask(proxy, [user("Hello")], {"Prefold-Principal": "bo"})
    purges = [proxy.admin("DELETE", "/prefold/requests?principal=ann-CANARY").json()["purged"] for _ in range(2)]
    assert purges == [{"requests": 1, "texts": 5, "cached_values": 1}, {"requests": 0, "texts": 0, "cached_values": 0}]
    assert [proxy.admin("GET", hers).status_code, source(proxy, his, "m1")] == [404, "Hello"]

    again = ask(proxy, OPENING[:5], ANN)
    assert [proxy.admin("GET", again).json()["response_cache"], source(proxy, again, "m2")] == ["miss", "Gladly."]
    purged = proxy.admin("DELETE", "/prefold/requests?tenant=default").json()["purged"]
    assert purged == {"requests": 2, "texts": 6, "cached_values": 2}


def test_purged_text_leaves_the_disk_and_a_client_that_resends_it_does_not_bring_it_back(start_proxy, upstream):
    proxy = start_proxy(defaults=KEEPING, budget=2500)
    upstream.reply = {"text": "Still 731 EUR."}
    ask(proxy, long_chat(), ANN)
    assert b"731 EUR" in on_disk(proxy)
    proxy.admin("DELETE", "/prefold/documents/refunds")
    proxy.admin("DELETE", "/prefold/requests?document=refunds")
    assert b"ann-CANARY" not in on_disk(proxy)
    ask(proxy, long_chat(), ANN)
    ask(proxy, [user("731 EUR")], {"Prefold-Documents": "refunds"})
    stored = on_disk(proxy)
    assert (b"731 EUR" in stored, b"cheque" in stored) == (False, True)

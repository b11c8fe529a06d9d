"""The dashboard's data: periods, the file of costs, keys, and the filters on the list of requests."""

import csv
import io
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from prefold.accounting.totals.archive import Archive
from prefold.accounting.totals.tally import DAY, HOUR
from prefold.dashboard.costs import date_of
from tests.support.accounts import ask, growing
from tests.support.policies import sha256
from tests.support.redis import RedisServer
from tests.support.wire import PATHS, agent_run, request, user

HELLO = [user("Hello.")]
KEYS = {"tenants": {"desk": {"key_sha256": [sha256(key) for key in ("old", "new", "spare")]}}}


@pytest.fixture(params=["sqlite", "redis"])
def start(request, start_proxy, tmp_path):
    """`start_proxy`, on each store."""
    if request.param == "sqlite":
        yield start_proxy
    else:
        with RedisServer(tmp_path / "redis") as server:
            yield lambda *policy: start_proxy(*policy, redis=server.url)


def days_ago(count):
    return (int(time.time()) // DAY - count) * DAY


def listed(proxy, **query):
    return [each["id"] for each in proxy.admin("GET", "/prefold/requests", params=query).json()["requests"]]


def costs(proxy, **query):
    text = proxy.admin("GET", "/prefold/costs.csv", params=query).content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_any_days_add_up_the_same_before_and_after_they_are_closed(start):
    proxy = start()
    records, sums = proxy.services.stores.records, {"requests": 1, "cost_usd": 0.00001, "direct_cost_usd": 0.5}
    hours = [days_ago(count) + hour * HOUR for count in (1, 40, 41, 42, 80) for hour in (0, 23)]
    proxy.background.run(records.add_totals({(hour, tenant, "m"): sums for hour in hours for tenant in "ab"}))
    period = {"from": date_of(days_ago(41)), "to": date_of(days_ago(1)), "tenant": "a"}
    for _ in range(2):
        rows = costs(proxy, **period)
        assert [row["day"] for row in rows] == [date_of(days_ago(count)) for count in (41, 40, 1)]
        assert {(row["requests"], row["cost_usd"], row["saved_usd"]) for row in rows} == {("2", "0.000020", "0.999980")}
        steps = proxy.admin("GET", "/prefold/summary", params=period).json()["steps"]
        assert [step.get("requests", 0) for step in steps] == [2, 2, *[0] * 38, 2]
        proxy.background.run(Archive(records).close_days())

    # A day outlasts its hours.
    proxy.background.run(records.put_day(days_ago(400), proxy.background.run(records.days([days_ago(80)]))[0]))
    everything = {"from": "0001-01-01", "to": "9999-12-31"}
    assert costs(proxy, **everything)[0]["day"] == date_of(days_ago(400))
    assert proxy.admin("GET", "/prefold/summary", params=everything).json()["totals"]["requests"] == 24
    assert costs(proxy, **{"from": "2001-01-01", "to": "2001-01-31"}) == listed(proxy, to="2001-01-31") == []


def test_text_stays_text_in_the_file_of_costs(start_proxy):
    names = {'=HYPERLINK("x")': True, " +1": True, "007": True, '客服, "東京"': False, "2nd-line": False}
    names |= {"may-2026": True, "SEPT2": True, "True": True, "may": False, "marketing-2": False}
    proxy = start_proxy({"tenants": {name: {"key_sha256": sha256(str(n))} for n, name in enumerate(names)}})
    for number in range(len(names)):
        ask(proxy, HELLO, model="@SUM", headers={"Authorization": f"Bearer {number}"})
    rows = costs(proxy)
    assert {row["tenant"] for row in rows} == {"'" * is_marked + name for name, is_marked in names.items()}
    assert {(row["model"], row["cost_usd"], row["unpriced_requests"]) for row in rows} == {("'@SUM", "", "1")}
    assert proxy.http.get("/prefold/costs.csv").status_code == 401


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("summary?from=31/01/2026", "`from` must be a date"),
        ("costs.csv?from=2026-02-01&to=2026-01-01", "before `from`"),
        ("costs.csv?form=2026-02-01", "'form' is not one of"),
        ("summary?span=7d&to=2026-01-01", "either `span`"),
        ("conversations?person=ann", "'person' is not one of"),
        ("conversations?sort=price", "one of time, cost"),
        ("conversations?cursor=-1", "`cursor` must be"),
        ("conversations?from=noon", "or a time such as"),
        ("conversations?principal=", "The principal"),
        ("requests?cause=system", "one of system_changed"),
        ("requests?model=a&model=b", "each filter once"),
        ("requests?conversation=a%0Ab", "on one line"),
    ],
)
def test_a_bad_query_is_refused(proxy, query, complaint):
    assert complaint in proxy.admin("GET", f"/prefold/{query}").json()["error"]["message"]


def test_a_purge_takes_no_filter_that_it_would_ignore(proxy):
    assert proxy.admin("DELETE", "/prefold/requests?tenant=default&model=m").status_code == 400


def test_the_key_that_was_used_is_recorded_and_counted(start_proxy, tmp_path):
    proxy = start_proxy(KEYS)
    records = [ask(proxy, HELLO, headers={"Authorization": f"Bearer {key}"}) for key in ("old", "new", "new")]
    assert records[0]["key"] == sha256("old")[:8]
    keys = {each["key"]: each["requests"] for each in proxy.admin("GET", "/prefold/summary").json()["keys"]}
    assert keys == {sha256("old")[:8]: 1, sha256("new")[:8]: 2, sha256("spare")[:8]: 0}
    assert not any(sha256("old").encode() in file.read_bytes() for file in (tmp_path / "data").iterdir())


def test_requests_are_listed_by_each_filter(start):
    proxy, old, new = start(KEYS), {"Authorization": "Bearer old"}, {"Authorization": "Bearer new"}
    talk = [ask(proxy, turns, headers=old, system=f"Mood {len(turns) > 3}") for turns in growing(agent_run(2))]
    named = ask(proxy, HELLO, model="other model", headers=new | {"X-Session-Id": "s 1", "Prefold-Principal": "ann"})
    refused = proxy.post(PATHS["chat"], request("chat", HELLO)).headers["Prefold-Request-Id"]

    ids = [record["id"] for record in reversed(talk)]
    assert listed(proxy, conversation=talk[0]["conversation"], tenant="desk") == ids
    assert listed(proxy, key=sha256("old")[:8], model="gpt-5.4", span="24h") == ids
    assert listed(proxy, cause="system_changed") == ids[:1]
    assert listed(proxy, conversation="s 1", principal="ann") == listed(proxy, model="other model") == [named["id"]]
    assert listed(proxy, event="failed") == listed(proxy, event="unidentified") == [refused]
    assert listed(proxy, conversation="s") == listed(proxy, conversation="s 1", tenant="else") == []
    page = proxy.admin("GET", "/prefold/requests?model=gpt-5.4&limit=2").json()
    assert listed(proxy, model="gpt-5.4", cursor=page["next"]) == ids[2:]

    proxy.admin("DELETE", "/prefold/requests?principal=ann")
    assert listed(proxy, conversation="s 1") == []


@pytest.mark.parametrize("given", ["x" * 5000, "a\nb", "\ud83d"])
def test_an_unfit_conversation_id_goes_by_its_digest(proxy, given):
    name = ask(proxy, HELLO, session_id=given)["conversation"]
    assert len(name) < 40
    assert len(listed(proxy, conversation=name)) == 1


def test_conversations_are_listed_by_person_tenant_time_and_cost(start, monkeypatch):
    def listing(**query):
        return proxy.admin("GET", "/prefold/conversations", params=query).raise_for_status().json()

    def ids(**query):
        return [(each["principal"], each["id"]) for each in listing(**query)["conversations"]]

    def talk(person, name, turns):
        headers = {"Prefold-Principal": person, "X-Session-Id": name}
        return [ask(proxy, history, headers=headers) for history in growing(agent_run(turns - 1))]

    proxy = start()
    long, _, last = talk("ann", "long", 3), talk("bo", "long", 2), talk("ann", "short", 1)
    assert ids() == [("ann", "short"), ("bo", "long"), ("ann", "long")]
    assert ids(sort="cost", principal="ann", tenant="default") == [("ann", "long"), ("ann", "short")]
    assert ids(principal="ann", tenant="else") == ids(to="2001-01-01") == ids(**{"from": "9999-01-01"}) == []
    assert ids(sort="cost", cursor=listing(sort="cost", limit=2)["next"]) == [("ann", "short")]
    in_delhi = datetime.fromtimestamp(last[0]["time"] - 1e-4, timezone(timedelta(hours=5.5)))
    assert ids(**{"from": in_delhi.isoformat()}) == [("ann", "short")]
    assert len(ids(to=in_delhi.astimezone(UTC).replace(tzinfo=None).isoformat())) == 2
    found = listing(sort="turns")["conversations"][0]
    assert [found[name] for name in ("first", "last", "turns", "folds", "cost_usd")] == pytest.approx(
        [long[0]["time"], long[-1]["time"], 3, 0, sum(each["cost"]["usd"] for each in long)], abs=1e-6
    )

    monkeypatch.setattr("prefold.admin.requests.SETTLE_SECONDS", 0)
    proxy.admin("DELETE", "/prefold/requests?principal=bo")
    assert (listing()["total"], listing()["truncated_at"]) == (2, None)
    for limit in "PAGE", "MAX_REQUESTS":
        monkeypatch.setattr(f"prefold.admin.conversations.{limit}", 1)
    assert (listing()["total"], listing()["truncated_at"]) == (1, pytest.approx(last[0]["time"], abs=1e-6))

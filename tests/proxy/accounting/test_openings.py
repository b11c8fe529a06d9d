"""A low hit rate among requests that belong to no conversation."""

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support.accounts import CachingProvider, ask, metric
from tests.support.wire import assistant, prose, user

FIXED, QUESTION = prose(4200), [user("Where is my parcel?")]


@pytest.fixture(autouse=True)
def caching(upstream):
    upstream.reply = CachingProvider()


def places(records):
    return [record["prefix_break"] and record["prefix_break"]["at"] for record in records]


@pytest.mark.parametrize("api", list(Api))
@pytest.mark.parametrize("between", [" ", "\n"])
def test_a_line_that_varies_ahead_of_fixed_text_is_found(proxy, api, between):
    records = [
        ask(proxy, QUESTION, api, system=f"You are answering customer number {n}.{between}{FIXED}") for n in range(4)
    ]
    assert places(records) == [None, *["line 1 of the system text, at character 35"] * 3]
    found = records[-1]["prefix_break"]
    assert found["previous_request"] == records[-2]["id"]
    assert 0.85 < found["tokens"] / records[-1]["tokens_received"] <= 1
    assert metric(proxy, "prefix_breaks_total", cause="opening_varies") == 3


def test_the_place_is_in_the_clients_own_text(start_proxy):
    proxy = start_proxy(defaults={"instructions": "Be brief.\nBe kind."})
    systems = [f"Request id: a{n}b2c3d4\nYou help.\nPlan: {n}\n{FIXED}\nOrder: {prose(200, n)}" for n in range(2)]
    assert (
        places(ask(proxy, QUESTION, system=each) for each in systems)[1] == "line 3 of the system text, at character 7"
    )


def test_it_is_found_in_a_message_in_the_tools_and_behind_examples(proxy):
    in_message = [ask(proxy, [user(f"Answer this.\nQuestion {n}?\n{FIXED}")]) for n in range(2)]
    assert places(in_message)[1] == "line 2 of the first message, at character 10"
    in_tools = [ask(proxy, QUESTION, system=prose(3000, 1), tools=[f"tool_{n}"]) for n in range(2)]
    assert places(in_tools)[1] == "the tool list"
    examples = [user("Hi."), assistant("Hello.")]
    few_shot = [ask(proxy, [*examples, user(f"And {n}?")], system=f"{n}\n{prose(3000, 2)}") for n in range(2)]
    assert places(few_shot)[1] == "line 1 of the system text, at character 1"


def test_applications_that_share_a_key_are_told_apart(proxy):
    records = [ask(proxy, QUESTION, system=f"{app} for {n}\n{prose(2000, app)}") for n in range(2) for app in "ABC"]
    assert [bool(place) for place in places(records)] == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    "request_for",
    [
        lambda n: {"turns": [user(f"Question {n}?")], "system": FIXED},
        lambda n: {"turns": QUESTION, "system": f"{FIXED}\nCustomer {n}."},
        lambda n: {"turns": QUESTION, "system": prose(3000, n)},
        lambda n: {"turns": QUESTION, "system": f"Customer {n}.\n{prose(300)}"},
        lambda n: {"turns": QUESTION, "system": f"<prefold-volatile>Customer {n}.</prefold-volatile>\n{FIXED}"},
        lambda n: {
            "turns": QUESTION,
            "system": f"Customer {n}.\n{FIXED}",
            "headers": {"Authorization": f"Bearer k{n}"},
        },
    ],
    ids=["question", "last line", "nothing fixed", "too short", "moved", "other accounts"],
)
def test_nothing_is_blamed_where_moving_a_line_would_not_help(proxy, upstream, request_for):
    upstream.reply = {}  # reports next to no cache read
    assert places(ask(proxy, **request_for(n)) for n in range(3)) == [None] * 3


@pytest.mark.parametrize("store_text", [False, True])
def test_the_line_itself_is_stored_only_with_other_text(start_proxy, tmp_path, store_text):
    proxy = start_proxy(defaults={"audit": {"store_text": store_text}})
    records = [ask(proxy, QUESTION, system=f"Serve Zanzibar {n}.\n{FIXED}") for n in range(2)]
    assert records[1].get("varying_line") == ("Serve Zanzibar 1." if store_text else None)
    assert "Zanzibar" not in proxy.admin("GET", "/prefold/requests").text
    proxy.admin("DELETE", "/prefold/requests?tenant=default") if store_text else proxy.stop()
    assert not any(b"Zanzibar" in file.read_bytes() for file in (tmp_path / "data").iterdir())

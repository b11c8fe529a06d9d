"""Seeded property tests: the audit routes withhold what a request would, whenever the document was revoked."""

import re

from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.documents import marked, revoking
from tests.support.leaks import DOCUMENT, SENTENCES, TOOLS, Story
from tests.support.notes import note_round
from tests.support.wire import assistant, results, user

KEEPING = {"audit": {"store_text": True}}


def ask(proxy, api, turns, system=None, headers=None):
    reply = proxy.post(wire.PATHS[api], wire.request(api, turns, system=system, tools=TOOLS), headers)
    return f"/prefold/requests/{reply.raise_for_status().headers['Prefold-Request-Id']}"


def shown(proxy, path, count):
    """The record with its ledger, and its first turns."""
    paths = [path, *(f"{path}/sources/m{number + 1}" for number in range(count))]
    return " ".join(proxy.admin("GET", each).raise_for_status().text for each in paths)


def words(kind, text):
    return set(re.findall(rf"{kind}\d+", str(text)))


def test_the_routes_show_no_copy_and_no_echo_and_a_resent_history_stores_none(start_proxy):
    proxy = start_proxy(defaults=KEEPING, budget=4000)
    stories = [(api, Story(f"audit {api}{seed}")) for api in wire.PATHS for seed in range(2)]
    assert {story.place for _, story in stories} == {"system", "user", "result"}

    def all_recorded():
        return [ask(proxy, api, [*story.folded(), user("And?")], story.system) for api, story in stories]

    def check(paths):
        for path, (api, story) in zip(paths, stories, strict=True):
            text = shown(proxy, path, len(wire.request(api, story.turns)[wire.HISTORY[api]]))
            assert not words("(?:SECRET|ECHO)", text)
            assert words("KEEP", text) == words("KEEP", story.turns)

    before = all_recorded()
    assert words("ECHO", proxy.admin("GET", before[0]).json()["ledger"])
    revoking(proxy)
    check(before)

    proxy.admin("DELETE", "/prefold/requests?document=pay").raise_for_status()
    after = all_recorded()
    proxy.flush()
    stored = b"".join(path.read_bytes() for path in proxy.options.data_dir.glob("*.sqlite3*"))
    assert not re.findall(rb"(?:SECRET|ECHO)\d", stored)
    stories = stories[::3]
    check(after[::3])


def test_a_withheld_call_shows_its_name_and_outcome_and_a_note_shows_nothing(start_proxy):
    proxy = start_proxy(defaults=KEEPING)
    note = ("2", "bash", {"command": "echo prefold-note", "note": "ECHO1"})
    turns = [user(marked(DOCUMENT)), assistant(calls=[("1", "send_mail", {})]), results(("1", "", "Error: ECHO2"))]
    turns += [assistant("No."), user("Go on."), assistant(calls=[note]), results(("2", "bash", "Saved ECHO1"))]
    path = ask(proxy, Api.CHAT, turns)
    call, result = (revoking(proxy).admin("GET", f"{path}/sources/{name}").json() for name in ("m2", "m3"))
    assert (call["text"], call["parts"][0]["tool"], call["withheld_documents"]) == (
        WITHHELD_NOTICE,
        "send_mail",
        ["pay"],
    )
    assert (result["text"], result["parts"][0]["failed"]) == (WITHHELD_NOTICE, True)
    assert not words("ECHO", shown(proxy, path, len(turns)))


def test_a_stored_ledger_loses_a_note_that_came_after_the_document(start_proxy):
    proxy = start_proxy(defaults=KEEPING, budget=4000)
    turns = [user(marked(DOCUMENT)), assistant("Read."), user("Go on."), *note_round("ECHO1 is the cap.")]
    path = ask(proxy, Api.CHAT, [*turns, *wire.agent_run(30)[1:]])
    assert "ECHO1" in proxy.admin("GET", path).text
    assert "ECHO1" not in revoking(proxy).admin("GET", path).text


def test_without_the_documents_own_turn_all_that_follows_is_withheld(start_proxy, monkeypatch):
    monkeypatch.setattr("prefold.admin.requests.SETTLE_SECONDS", 0)
    proxy = start_proxy(defaults=KEEPING)
    path = ask(proxy, Api.CHAT, [user(marked(DOCUMENT)), assistant("Read."), user(SENTENCES[0])])
    ask(proxy, Api.CHAT, [user(marked(DOCUMENT))], headers={"Prefold-Principal": "bo"})
    proxy.admin("DELETE", "/prefold/requests?principal=bo")  # this takes the turn that both requests share
    assert revoking(proxy).admin("GET", f"{path}/sources/m3").json()["text"] == WITHHELD_NOTICE

"""Seeded property tests: once a document is revoked, its text comes back by no route, in any API."""

import json
import re

import pytest

from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.enforce.withhold import DocumentStatus
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.item import DocumentRef, Kind
from tests.support import wire
from tests.support.documents import marked, text_block
from tests.support.leaks import DOCUMENT, QUESTION, SENTENCES, TOOLS, Story
from tests.support.reading_back import by_tool, rest_of, results_in, spelled
from tests.support.shaping import ALL_FIT, Shaping
from tests.support.wire import assistant, results, user

APIS = list(wire.PATHS)
REVOKED = DocumentStatus(frozenset([DocumentRef("pay")]))
LIMIT = SENTENCES[0]


def words(kind, value):
    return set(re.findall(rf"{kind}\d+", spelled(value)))


def send(shaping, api, turns, status=REVOKED, system=None):
    sent = shaping.send(api, wire.request(api, turns, system=system, tools=TOOLS), status)
    wire.check_structure(api, sent)
    return sent


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("api", APIS)
def test_live_turns_lose_every_copy_and_nothing_else(api, seed):
    story, warm, before = Story(f"{api}{seed}"), Shaping(), []
    assert words("SECRET", send(warm, api, story.turns, ALL_FIT, story.system))
    for length in range(1, len(story.turns) + 1, 2):
        turns = story.turns[:length]
        sent = send(warm, api, turns, system=story.system)
        assert not words("SECRET", sent)
        assert words("(?:ECHO|KEEP)", sent) == words("(?:ECHO|KEEP)", turns)
        history = wire.without_marks(sent)[wire.HISTORY[api]]
        if not any(turn.get("signature") for turn in turns):  # reasoning about the document leaves with its turn
            assert history[: len(before)] == before
        before = history

    cold = Shaping(memo_bytes=1)
    send(cold, api, story.turns, system=story.system)
    assert cold.outgoing == warm.outgoing
    calls = [part for item in cold.shaped.items for part in item.parts if part.kind is Kind.CALL]
    assert all(json.loads(call.text)["copies"] == 2 for call in calls if call.tool == "send_mail")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("api", APIS)
def test_the_ledger_recall_and_reading_back_quote_nothing_that_depends_on_it(api, seed):
    story, shaping = Story(f"folded {api}{seed}"), Shaping(4000)
    turns = [*story.folded(), user(QUESTION)]
    assert words("(?:SECRET|ECHO)", send(shaping, api, turns, ALL_FIT, story.system))

    sent = send(shaping, api, turns, system=story.system)
    assert shaping.shaped.cut >= len(wire.request(api, story.turns)[wire.HISTORY[api]])
    assert not words("(?:SECRET|ECHO)", sent)
    assert words("KEEP", story.turns[-1]) <= words("KEEP", shaping.shaped.ledger.text)

    read, asks = [], ["salary Falcon pay policy", "SECRET", "ECHO", f"m1-m{shaping.shaped.cut}"]
    while asks:
        sent = send(shaping, api, [*turns, *by_tool(asks.pop())], system=story.system)
        assert not words("(?:SECRET|ECHO)", sent)
        read.append(results_in(api, sent)[-1])
        asks += [rest] if (rest := rest_of(read[-1])) and words("KEEP", read) != words("KEEP", story.turns) else []
    assert words("KEEP", read) == words("KEEP", story.turns)


@pytest.mark.parametrize("api", APIS)
def test_a_note_is_withheld_with_any_document_before_it(api):
    def note(id, text):
        calls = [(id, "bash", {"command": "echo prefold-note", "note": text}), (f"{id}_ls", "bash", {"command": "ls"})]
        return [assistant(calls=calls), results((id, "bash", f"Saved {text}"), (f"{id}_ls", "bash", f"KEEP{id}"))]

    turns = [user("Go."), *note("1", "KEEP9"), assistant("And?"), user(marked(DOCUMENT)), assistant("Read.")]
    turns += [user("Next."), *note("2", "ECHO1"), assistant("Done."), user("More."), *note("3", "ECHO2")]
    sent = send(Shaping(), api, [*turns, *by_tool("m1-m99")])
    assert words("(?:ECHO|KEEP)", sent) == {"KEEP1", "KEEP2", "KEEP3", "KEEP9"}


def forwarded(turns, *withheld, api=Api.CHAT, **defaults):
    return spelled(send(Shaping(**defaults), api, turns, DocumentStatus(frozenset(withheld))))


def test_a_document_that_may_still_be_used_keeps_the_sentences_that_it_shares():
    turns = [user(marked(DOCUMENT)), assistant("Read."), user(marked(LIMIT, "faq")), assistant(" ".join(SENTENCES))]
    sent = forwarded([*turns, user("?")], DocumentRef("pay"))
    assert re.findall(r"SECRET\d", sent) == ["SECRET1", "SECRET1"]


def test_the_models_own_copy_is_withheld_under_any_id_but_a_new_version_is_not():
    def versioned(version):
        return f'<prefold-document id="pay" version="{version}">{LIMIT}</prefold-document>'

    def after_writing(read):
        write = [assistant(calls=[("1", "bash", {"command": f"echo {LIMIT} > a"})]), results(("1", "bash", read))]
        return forwarded([user(versioned(3)), *write], DocumentRef("pay", "3")).count("SECRET1")

    assert (after_writing(marked(LIMIT, "a")), after_writing(versioned(4))) == (0, 1)


def test_copies_of_a_document_that_the_api_names_go_too():
    def found(source, text):
        return {"type": "search_result", "source": source, "title": "A", "content": [text_block(text)]}

    turns = [{"role": "user", "content": [found("pay", LIMIT), found("faq", SENTENCES[2])]}, assistant("Read.")]
    turns += [user("Again?"), assistant(DOCUMENT), user("Thanks.")]
    sent = forwarded(turns, DocumentRef("pay"), api=Api.MESSAGES, documents={"native_ids": True})
    assert (sent.count("SECRET1"), sent.count("SECRET3")) == (0, 2)


def test_signed_reasoning_with_a_copy_leaves_once_its_turn_is_over():
    thinking = {"type": "thinking", "thinking": f"It said: {LIMIT}", "signature": "s"}
    turns = [user(marked(DOCUMENT)), assistant("Read."), user("Again?")]
    turns += [{"role": "assistant", "content": [thinking, text_block("KEEP1")]}, user("Thanks.")]
    assert words("(?:SECRET|KEEP)", forwarded(turns, DocumentRef("pay"), api=Api.MESSAGES)) == {"KEEP1"}


def test_a_long_result_that_follows_the_document_is_still_trimmed_to_the_budget():
    log = "\n".join(f"ECHO{number} {wire.prose(8, number)}" for number in range(600))
    turns = [user(marked(DOCUMENT)), assistant(calls=[("1", "bash", {"command": "make"})]), results(("1", "bash", log))]
    shaping = Shaping(2500)
    sent = spelled(send(shaping, Api.CHAT, turns))
    assert (shaping.shaped.overflows, "ECHO599" in sent, WITHHELD_NOTICE in sent) == (False, True, True)

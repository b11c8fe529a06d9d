"""Which turns depend on a document, and what may still be quoted from them."""

import pytest

from prefold_policies.enforce.dependants import SYSTEM_TEXT, Speaker, dependants
from prefold_policies.enforce.withhold import DocumentStatus
from prefold_policies.policy.compaction import ToolKinds
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import DocumentRef, Item, Kind, Role
from tests.support import wire
from tests.support.documents import marked, text_block
from tests.support.shaping import Shaping
from tests.support.wire import assistant, results, user

# A person, the assistant, a tool, and a client that writes in the user's role.
ROLES = {"p": Role.USER, "a": Role.ASSISTANT, "t": Role.TOOL, "c": Role.USER}


def found(initials, holders, read_back=None):
    history = History().extended([Item(b"", ROLES[initial], ()) for initial in initials])
    speakers = {at: Speaker.PERSON if initial == "p" else Speaker.PROGRAM for at, initial in enumerate(initials)}
    return set(dependants(history, speakers, holders, read_back or {}))


def test_all_that_follows_a_document_depends_on_it_until_a_person_speaks_after_a_reply():
    assert found("patatacapat", {2}) == {2, 3, 4, 5, 6, 7}
    assert found("patpapa", {2}) == {2, 4}
    assert found("patapa", {SYSTEM_TEXT}) == {1, 2, 3, 5}


def test_reading_back_brings_an_earlier_document_into_view_again():
    assert found("papatapa", {0}, {4: [(0, 2)]}) == {0, 1, 4, 5}
    assert found("papatapa", {0}, {4: [(1, 1)]}) == {0, 1, 4, 5}
    assert found("papatapa", {0}, {4: [(2, 2)]}) == {0, 1}
    assert found("papatapa", {6}, {4: [(0, 2)]}) == {6, 7}


def quotable(api, turns):
    shaping = Shaping()
    shaping.send(api, wire.request(api, turns), DocumentStatus(frozenset([DocumentRef("pay")])))
    withholding = shaping.shaped.withholding
    return [part for item in withholding.quotable(withholding.history, ToolKinds()).items for part in item.parts]


@pytest.mark.parametrize("api", wire.PATHS)
def test_a_call_with_effects_keeps_its_name_and_whether_it_succeeded(api):
    calls = [("1", "bash", {"command": "cat a"}), ("2", "bash", {"command": "rm a"}), ("3", "send_mail", {})]
    answers = [("1", "bash", "a"), ("2", "bash", "Exit code 1\nrm: busy"), ("3", "send_mail", "Sent")]
    parts = quotable(api, [user(marked()), assistant(calls=calls), results(*answers)])[1:]
    assert all(part.withheld and not part.text for part in parts)
    assert [part.tool for part in parts if part.kind is Kind.CALL] == ["", "bash", "send_mail"]
    assert [part.failed for part in parts if part.kind is Kind.RESULT] == [False, True, False]


def test_so_does_a_call_that_was_made_in_text():
    turns = [user(marked()), assistant("Action: send_mail\nAction Input: Ann"), user("Observation: Error: no server")]
    *_, call, result = quotable(Api.CHAT, turns)
    assert (call.tool, call.text, result.failed, result.text) == ("send_mail", "", True, "")


def test_a_persons_words_stay_beside_a_result_or_a_reminder_that_goes():
    result = {"type": "tool_result", "tool_use_id": "1", "content": "ECHO"}
    said = text_block("<system-reminder>ECHO</system-reminder>\nStop that.")
    turns = [user(marked()), assistant(calls=[("1", "edit", {})]), {"role": "user", "content": [result, said]}]
    text = " ".join(part.text for part in quotable(Api.MESSAGES, [*turns, assistant("I will.")]))
    assert ("ECHO" in text, "Stop that." in text, "I will." in text) == (False, True, True)


@pytest.mark.parametrize("api", wire.PATHS)
def test_of_parallel_results_those_after_the_document_go(api):
    calls = [(id, "read", {"path": id}) for id in "123"]
    answers = [("1", "read", "before"), ("2", "read", marked()), ("3", "read", "after")]
    text = " ".join(part.text for part in quotable(api, [user("Go."), assistant(calls=calls), results(*answers)]))
    assert ("before" in text, "after" in text) == (True, False)

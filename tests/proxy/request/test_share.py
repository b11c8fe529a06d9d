"""A rule for a share of conversations, and the names that conversations go by."""

import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from prefold import Engine
from prefold.cli import policy as policy_commands
from prefold.errors import PolicyError
from prefold_policies.policy.share import is_in_share
from prefold_policies.prompt.conversation import Api
from tests.support.accounts import growing
from tests.support.policies import loaded
from tests.support.wire import PATHS, assistant, request, tool_round, user

TRIAL = {"rules": [{"name": "trial", "match": {"share": 0.5}, "set": {"instructions": "ON TRIAL"}}]}
IDS = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))) for number in range(12)]
EXPECTED = [is_in_share("trial", 0.5, each) for each in IDS]


@pytest.fixture
def on_trial(policy_path):
    engine = Engine(policy_path(TRIAL))
    return lambda body, api="chat", **given: b"ON TRIAL" in engine.shape(body, api, **given).body


def test_a_share_takes_its_part_and_each_rule_draws_its_own():
    one, other = ({n for n in range(5000) if is_in_share(rule, 0.1, f"c-{n}")} for rule in ("one", "other"))
    assert 440 < len(one) < 560
    assert 25 < len(one & other) < 75


@given(st.text(), st.floats(0, 1), st.floats(0, 1))
def test_raising_a_share_keeps_those_that_are_in(name, one, other):
    sides = [is_in_share("trial", share, name) for share in sorted([0, one, other, 1])]
    assert sides == sorted(sides)
    assert (sides[0], sides[-1]) == (False, True)


def test_an_upgrade_moves_no_conversation(on_trial):
    assert "".join(str(int(side)) for side in EXPECTED) == "101110101110"
    assert "".join(str(int(on_trial(request("chat", [user(f"Task {n}.")])))) for n in range(12)) == "011100001101"


@pytest.mark.parametrize("api", list(Api))
@pytest.mark.parametrize("greeting", [[], [assistant("How can I help?")]])
def test_a_conversation_with_no_id_keeps_its_side(start_proxy, upstream, on_trial, api, greeting):
    proxy, sides = start_proxy(TRIAL), []
    for number in range(10):
        seen = set()
        for turn, turns in enumerate(growing([user(f"Task {number} é"), *tool_round(1), assistant("Ok."), user("On")])):
            body = request(api, greeting + turns, system=f"You are serving customer {turn}.")
            spelled = json.dumps(body, indent=turn, sort_keys=turn == 1, ensure_ascii=turn == 2).encode()
            proxy.post(PATHS[api], spelled, {"Authorization": f"Bearer key-{turn}"})
            seen |= {"ON TRIAL" in upstream.last.text, on_trial(body, api)}
        sides.append(seen)
    assert {frozenset(seen) for seen in sides} == {frozenset([True]), frozenset([False])}


def test_cache_marks_and_passing_system_messages_do_not_move_an_opening(on_trial):
    for number in range(12):
        marked = [{"type": "text", "text": f"Task {number}.", "cache_control": {"type": "ephemeral"}}]
        first = [{"role": "user", "content": marked}, {"role": "system", "content": "It is noon."}]
        later = [user(f"Task {number}."), assistant("Done."), user("More.")]
        assert on_trial(request("messages", first), "messages") == on_trial(request("messages", later), "messages")


@pytest.mark.parametrize("header", ["X-Claude-Code-Session-Id", "session-id", "thread-id", "X-Session-Id"])
def test_an_id_in_a_header_decides(start_proxy, upstream, header):
    proxy = start_proxy(TRIAL)
    for each in IDS:
        proxy.post(PATHS["chat"], request("chat", [user("Hello.")]), {header: each})
    assert ["ON TRIAL" in received.text for received in upstream.requests] == EXPECTED
    assert upstream.last.headers[header] == IDS[-1]


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("messages", lambda id: {"metadata": {"user_id": json.dumps({"device_id": "d", "session_id": id})}}),
        ("messages", lambda id: {"metadata": {"user_id": f"user_ab12_account__session_{id}"}}),
        ("responses", lambda id: {"prompt_cache_key": id}),
        ("responses", lambda id: {"conversation": {"id": id}}),
        ("chat", lambda id: {"session_id": id}),
    ],
)
def test_the_same_id_in_the_body_decides_alike(on_trial, api, fields):
    assert [on_trial(request(api, [user("Hello.")], **fields(each)), api) for each in IDS] == EXPECTED


def test_the_engine_and_explain_take_an_id(on_trial, policy_path):
    def explained(*flags):
        return CliRunner().invoke(policy_commands.app, ["explain", str(policy_path(TRIAL)), *flags]).stdout

    assert [on_trial(request("chat", [user("Hello.")]), conversation=each) for each in IDS] == EXPECTED
    assert ["Share of trial: in" in explained("--conversation", each) for each in IDS] == EXPECTED
    assert "give --conversation" in explained()


def test_one_cache_key_for_a_whole_application_is_no_id(on_trial):
    assert {on_trial(request("chat", [user(f"Task {n}.")], prompt_cache_key="desk-4")) for n in range(12)} == {0, 1}


def test_history_that_the_vendor_holds_is_outside_the_trial(on_trial):
    bodies = [request("responses", [user(f"Turn {n}.")], previous_response_id=f"resp_{n}") for n in range(12)]
    assert not any(on_trial(body, "responses") for body in bodies)


def test_a_share_can_enforce_what_the_rest_only_observe(start_proxy):
    rule = {"name": "trial", "match": {"share": 0.5}, "set": {"mode": "enforce"}}
    proxy = start_proxy({"defaults": {"mode": "observe", "allowed_models": ["other"]}, "rules": [rule]})
    replies = [proxy.post(PATHS["chat"], request("chat", [user("Hi.")]), {"X-Session-Id": each}) for each in IDS]
    assert [reply.status_code == 403 for reply in replies] == EXPECTED


def test_a_trial_closes_no_route(start_proxy):
    assert start_proxy(TRIAL).post("/v1/batches", {}).status_code == 200


@pytest.mark.parametrize(
    ("share", "settings", "complaint"),
    [
        ("0.1", "guards: [{tool: rm, arguments: false}]", "set.guards: a rule with a `share` cannot"),
        ("0.1", "allowed_models: null", "set.allowed_models: a rule with a `share` cannot"),
        ("0.1", "mode: observe", "would lift guards and model limits"),
        ("10%", "mode: enforce", "from 0 to 1"),
        ("", "mode: enforce", "match.share"),
        ("10", "mode: enforce", "match.share"),
    ],
)
def test_a_bad_share_is_refused(tmp_path, share, settings, complaint):
    rule = f"{{name: t, match: {{share: {share} }}, set: {{{settings}}}}}"
    with pytest.raises(PolicyError, match=complaint):
        loaded(tmp_path, f"version: 1\ndefaults: {{allowed_models: [a]}}\nrules: [{rule}]")

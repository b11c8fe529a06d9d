"""JSON of a shape that no API takes is the client's mistake, whichever edit meets it."""

import copy
import json

import pytest

from prefold import Engine, Refusal
from prefold_policies.prompt.conversation import Api
from tests.support.wire import HISTORY, PATHS, assistant, request, tool_round, user

INSTRUCTED = {"instructions": "Be brief."}


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        (Api.CHAT, {"messages": ["hello"]}),
        (Api.CHAT, {"messages": [None]}),
        (Api.GEMINI, {"systemInstruction": ["theirs"]}),
    ],
)
def test_what_the_policy_must_edit_and_cannot_gets_a_400(start_proxy, upstream, api, fields):
    body = request(api, [user("Hello")]) | fields
    reply = start_proxy(defaults=INSTRUCTED).post(PATHS[api], body)
    assert (reply.status_code, "policy cannot be applied" in reply.text, upstream.requests) == (400, True, [])
    assert start_proxy(defaults=INSTRUCTED | {"mode": "observe"}).post(PATHS[api], body).is_success
    assert upstream.last.json == body


def test_a_system_instruction_that_is_a_string_keeps_its_text(start_proxy, upstream):
    body = request(Api.GEMINI, [user("Hello")], systemInstruction="Theirs.")
    start_proxy(defaults=INSTRUCTED).post(PATHS[Api.GEMINI], body)
    assert upstream.last.json["systemInstruction"] == {"parts": [{"text": "Be brief."}, {"text": "Theirs."}]}


@pytest.mark.parametrize("api", Api)
def test_what_the_policy_need_not_edit_is_forwarded_as_it_came(start_proxy, upstream, api):
    body = request(api, []) | {HISTORY[api]: ["hello", None]}
    reply = start_proxy(defaults={"allowed_models": ["*"]}).post(PATHS[api], body)
    assert (reply.status_code, upstream.last.json) == (200, body)
    assert "failed_open" not in reply.headers.get("Prefold-Warnings", "")


def with_one_value_wrong(value):
    yield from (None, "text", [None], {"text": 1})
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for wrong in with_one_value_wrong(value[key]):
            changed = copy.copy(value)
            changed[key] = wrong
            yield changed


@pytest.mark.parametrize("api", Api)
def test_no_wrong_value_is_taken_for_a_fault_of_ours(policy_path, api):
    engine = Engine(policy_path({"defaults": INSTRUCTED | {"provider_storage": {"store": "forbid"}}}), budget=700)
    turns = [user("Fix it."), *tool_round(0, words=500, signature="s"), assistant("Done."), user("And file_0.py?")]
    for body in with_one_value_wrong(request(api, turns, system="Help.", tools=["read"])):
        try:
            shaped = engine.shape(json.dumps(body).encode(), api, model="gemini-3.1-pro" if api is Api.GEMINI else None)
        except Refusal as refusal:
            assert refusal.status == 400, body
        else:
            assert "failed_open" not in shaped.warnings and b"Be brief." in shaped.body, body

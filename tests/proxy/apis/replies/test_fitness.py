import json

import pytest

from prefold.errors import Refusal
from prefold_policies.prompt.conversation import Api
from tests.support.replies import chat_chunk, messages_event, reply_body, reply_events, responses_events
from tests.support.watching import LOOKUP, REFUND_LIMIT, TOO_MUCH, relay, relay_reply, replies_of, watcher


def unfit(api, reply):
    watching = watcher(api, judge=True)
    watching.whole(json.dumps(reply).encode()) if isinstance(reply, dict) else relay(watching, reply)
    return watching.unfit


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("calls", "expected"), [([], None), ([LOOKUP], None), ([TOO_MUCH], "blocked")])
def test_a_finished_reply_is_fit_unless_a_call_was_blocked(api, stream, calls, expected):
    watching = watcher(api, REFUND_LIMIT, judge=True)
    relay_reply(watching, api, stream, calls=calls, signature="c2ln")
    assert watching.unfit == expected


@pytest.mark.parametrize("api", Api)
def test_every_cut_of_a_stream_is_incomplete(api):
    events = reply_events(api, text="a b c")
    assert {unfit(api, events[:count]) for count in range(len(events))} == {"incomplete"}
    assert api is Api.CONVERSE or unfit(api, [*events[:-1], events[-1][:-8]]) == "incomplete"  # half a frame raises


@pytest.mark.parametrize("api", Api)
def test_an_error_inside_a_stream(api):
    *begun, last = reply_events(api, text="a b")
    assert unfit(api, [*begun, replies_of(api).error_event(Refusal(502, "busy", "Busy.")), last]) == "error"


@pytest.mark.parametrize(
    ("api", "good", "bad"),
    [
        (Api.CHAT, b'"stop"', b'"length"'),
        (Api.CHAT, b'"stop"', b'"content_filter"'),
        (Api.RESPONSES, b'completed"', b'incomplete"'),
        (Api.MESSAGES, b'"end_turn"', b'"max_tokens"'),
        (Api.MESSAGES, b'"end_turn"', b'"pause_turn"'),
        (Api.GEMINI, b'"STOP"', b'"MAX_TOKENS"'),
        (Api.GEMINI, b'"STOP"', b'"CONTINUATION"'),
    ],
)
def test_a_reply_that_stopped_early(api, good, bad):
    assert unfit(api, [event.replace(good, bad) for event in reply_events(api)]) == "incomplete"
    assert unfit(api, json.loads(json.dumps(reply_body(api)).encode().replace(good, bad))) == "incomplete"


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text", ["", "\n"])
@pytest.mark.parametrize(("calls", "expected"), [([], "empty"), ([LOOKUP], None)])
def test_reasoning_and_blank_text_are_no_answer(api, stream, text, calls, expected):
    watching = watcher(api, judge=True)
    relay_reply(watching, api, stream, text=text, calls=calls, signature="c2ln")
    assert watching.unfit == expected


def test_every_choice_must_finish():
    assert unfit(Api.CHAT, [chat_chunk({"content": "b"}, index=1), *reply_events(Api.CHAT)]) == "incomplete"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"store": True}, None),
        ({"background": True}, "server_state"),
        ({"conversation": {"id": "conv_1"}}, "server_state"),
        ({"previous_response_id": "resp_0"}, "server_state"),
        ({"output": [{"id": "rs_1", "type": "reasoning", "summary": []}]}, "server_state"),
        ({"output": [{"id": "1", "type": "mcp_approval_request", "name": "f"}]}, "server_state"),
        ({"output": [{"id": "1", "type": "web_search_call"}]}, "server_tool"),
        ({"output": [{"id": "1", "type": "not_invented_yet"}]}, "server_tool"),
        (
            {"output": [{"id": "1", "type": "shell_call", "environment": {"type": "container_reference"}}]},
            "server_tool",
        ),
        ({"output": [{"id": "1", "type": "shell_call", "environment": {"type": "local"}}]}, None),
        ({"status": "failed"}, "error"),
    ],
)
def test_responses(fields, expected):
    body = reply_body(Api.RESPONSES) | fields
    assert unfit(Api.RESPONSES, body) == unfit(Api.RESPONSES, responses_events(body)) == expected


def test_containers_and_server_tools_elsewhere():
    message, events = reply_body(Api.MESSAGES), reply_events(Api.MESSAGES)
    search = {"type": "server_tool_use", "name": "web_search"}
    assert unfit(Api.MESSAGES, message | {"container": {"id": "c"}}) == "server_state"
    assert (
        unfit(Api.MESSAGES, [*events, messages_event("message_delta", delta={"container": {"id": "c"}})])
        == "server_state"
    )
    assert unfit(Api.MESSAGES, message | {"content": [search]}) == "server_tool"
    assert unfit(Api.MESSAGES, [*events, messages_event("content_block_start", content_block=search)]) == "server_tool"
    grounded = reply_body(Api.GEMINI)
    grounded["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["x"]}
    assert unfit(Api.GEMINI, grounded) == "server_tool"
    assert unfit(Api.CHAT, [chat_chunk({"annotations": [{}]}), *reply_events(Api.CHAT)]) == "server_tool"
    assert unfit(Api.CHAT, [chat_chunk({"audio": {"id": "a"}}), *reply_events(Api.CHAT)]) == "server_state"

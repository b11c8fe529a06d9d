"""The ways in which one API, or a server that imitates it, can spell a call."""

import json

import pytest

from prefold.errors import Refusal
from prefold_policies.prompt.conversation import Api
from tests.support.replies import (
    chat_chunk,
    gemini_chunk,
    messages_event,
    reply_body,
    reply_events,
    responses_events,
    sse,
)
from tests.support.turns import read
from tests.support.watching import (
    LOOKUP,
    NOTICE,
    REFUND_LIMIT,
    SMALL,
    TOO_MUCH,
    assert_no_trace,
    bodies_in,
    parsed,
    relay,
    watcher,
)

BIG = TOO_MUCH[2]


def screened(api, events, guard=REFUND_LIMIT):
    wire = relay(watcher(api, guard), events)
    assert_no_trace(wire)
    return wire


def screened_body(api, body, guard=REFUND_LIMIT):
    wire = watcher(api, guard).whole(json.dumps(body).encode())
    assert_no_trace(wire)
    return json.loads(wire)


# Chat Completions


def piece(index=0, id=None, **function):
    return {"index": index, **({"id": id, "type": "function"} if id else {}), "function": function}


def chat_stream(*pieces, reason="tool_calls"):
    chunks = [chat_chunk({"tool_calls": [each]}) for each in pieces]
    return [chat_chunk({"role": "assistant"}), *chunks, *[chat_chunk({}, reason)] * bool(reason), b"data: [DONE]\n\n"]


def chat_turn(*pieces, **ending):
    return read(Api.CHAT, screened(Api.CHAT, chat_stream(*pieces, **ending)), stream=True)


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(id="call_big", name="iss"), piece(name="ue_refund"), piece(arguments=BIG)],
        [piece(id="call_big", arguments=BIG), piece(name="issue_refund")],
        [piece(id="call_big", name="issue_refund"), piece(name="issue_refund", arguments=BIG)],
        [piece(id="call_big", name="issue_refund", arguments=json.loads(BIG))],
        [piece(id="call_big", name="issue_refund", arguments='{"amount":1}'), piece(arguments=BIG)],
    ],
    ids=["name in pieces", "name last", "name repeated", "an object", "two objects"],
)
@pytest.mark.parametrize("reason", ["tool_calls", None])
def test_chat_calls_are_assembled_before_they_are_checked(pieces, reason):
    turn = chat_turn(*pieces, reason=reason)
    assert (turn.calls, turn.stop, turn.text.startswith(NOTICE)) == ([], "stop", True)


def test_chat_name_that_only_begins_like_a_guarded_one():
    turn = chat_turn(piece(id="1", name="issue_refund"), piece(name="_status"), piece(arguments='{"amount":9000}'))
    assert turn.calls == [("1", "issue_refund_status", {"amount": 9000})]


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(id="1", name="issue", arguments="{"), piece(name="_refund")],
        [piece(0, "1", name="issue_refund", arguments="{}"), piece(1, "2", name="f"), piece(0, arguments=BIG)],
    ],
)
def test_chat_call_that_changes_after_it_was_sent_is_refused(pieces):
    with pytest.raises(Refusal, match="could not be checked"):
        chat_turn(*pieces)


def test_chat_interleaved_calls():
    turn = chat_turn(
        piece(0, "call_big", name="issue_refund", arguments=BIG[:9]),
        piece(1, "call_lookup", name="find_order", arguments=LOOKUP[2][:5]),
        piece(0, arguments=BIG[9:]),
        piece(1, arguments=LOOKUP[2][5:]),
    )
    assert turn.calls == parsed(LOOKUP)


@pytest.mark.parametrize("index", [0, None])
def test_chat_calls_that_share_an_index(index):
    turn = chat_turn(*(piece(index, id, name=name, arguments=text) for id, name, text in (LOOKUP, TOO_MUCH, SMALL)))
    assert turn.calls == parsed(LOOKUP, SMALL)


def test_chat_call_without_arguments_passes_unless_the_reply_was_cut_off():
    bare = piece(id="call_bare", name="issue_refund", arguments="")
    assert b"call_bare" in screened(Api.CHAT, chat_stream(bare))
    turn = chat_turn(bare, reason="length")
    assert (turn.calls, turn.stop) == ([], "length")


def test_chat_choices_are_screened_apart():
    opening = [piece(id=id, name=name, arguments=text) for id, name, text in (TOO_MUCH, SMALL)]
    events = [chat_chunk({"role": "assistant", "tool_calls": [call]}, index=n) for n, call in enumerate(opening)]
    events += [chat_chunk({}, "tool_calls", index=n) for n in (1, 0)]
    choices = [body["choices"][0] for body in bodies_in(screened(Api.CHAT, events))]
    assert [(each["index"], each["finish_reason"], list(each["delta"])) for each in choices] == [
        (0, None, ["role"]),
        (1, None, ["role"]),
        (1, "tool_calls", ["tool_calls"]),
        (0, "stop", ["content"]),
    ]


def test_chat_text_in_a_held_chunk_flows_but_its_logprobs_do_not():
    delta = {"content": "hi", "tool_calls": [piece(id="call_big", name="issue_refund", arguments=BIG)]}
    chunk = sse({"choices": [{"index": 0, "delta": delta, "logprobs": {"content": [{"token": "98765"}]}}]})
    [body] = bodies_in(watcher(Api.CHAT, REFUND_LIMIT).feed(chunk))
    assert body["choices"] == [{"index": 0, "delta": {"content": "hi"}, "logprobs": None}]


@pytest.mark.parametrize(
    "fields",
    [
        {"function_call": {"name": "issue_refund", "arguments": BIG}},
        {
            "tool_calls": [
                {"index": 0, "id": "call_big", "type": "custom", "custom": {"name": "issue_refund", "input": BIG}}
            ]
        },
    ],
)
def test_chat_legacy_and_custom_calls(fields):
    [reason] = fields
    [whole] = screened_body(Api.CHAT, {"choices": [{"message": fields, "finish_reason": reason}]})["choices"]
    [streamed] = bodies_in(screened(Api.CHAT, [chat_chunk(fields), chat_chunk({}, reason)]))[0]["choices"]
    assert list(whole["message"]) == list(streamed["delta"]) == ["content"]
    assert whole["finish_reason"] == streamed["finish_reason"] == "stop"


def test_chat_legacy_call_that_is_allowed():
    parts = [{"name": "issue_refund", "arguments": ""}, {"arguments": SMALL[2]}]
    events = [*(chat_chunk({"function_call": part}) for part in parts), chat_chunk({}, "function_call")]
    [choice] = bodies_in(screened(Api.CHAT, events))[0]["choices"]
    assert choice["delta"] == {"function_call": {"name": "issue_refund", "arguments": SMALL[2]}}


# Responses


def response_with(*items, **fields):
    body = reply_body(Api.RESPONSES, text="", signature="c2ln")
    return (
        body
        | {"output": [*body["output"], *({"id": "it_1", "call_id": "call_big", **item} for item in items)]}
        | fields
    )


@pytest.mark.parametrize(
    ("tool", "item"),
    [
        (
            "billing.issue_refund",
            {"type": "function_call", "name": "issue_refund", "namespace": "billing", "arguments": BIG},
        ),
        ("issue_refund", {"type": "custom_tool_call", "name": "issue_refund", "input": BIG}),
        ("shop.*", {"type": "mcp_approval_request", "name": "issue_refund", "server_label": "shop", "arguments": BIG}),
        ("shell", {"type": "shell_call", "action": json.loads(BIG)}),
        ("apply_patch", {"type": "apply_patch_call", "operation": json.loads(BIG)}),
    ],
)
def test_responses_reasoning_keeps_a_follower_whatever_the_kind_of_call(tool, item):
    body, guard = response_with(item), REFUND_LIMIT | {"tool": tool}
    turn = read(Api.RESPONSES, screened(Api.RESPONSES, responses_events(body), guard), stream=True)
    whole = screened_body(Api.RESPONSES, body, guard)["output"]
    assert [each["type"] for each in turn.items] == [each["type"] for each in whole] == ["reasoning", "message"]


def test_responses_call_that_the_output_limit_cut_off():
    body = reply_body(Api.RESPONSES, calls=[TOO_MUCH]) | {"status": "incomplete"}
    events = responses_events(body)
    turn = read(Api.RESPONSES, screened(Api.RESPONSES, [*events[:-4], events[-1]]), stream=True)
    assert (turn.calls, turn.stop, NOTICE in turn.text) == ([], "incomplete", True)


def test_responses_deltas_are_checked_as_well_as_the_finished_item():
    harmless = reply_events(Api.RESPONSES, calls=[("call_big", "issue_refund", "{}")])
    events = [*reply_events(Api.RESPONSES, calls=[TOO_MUCH])[:-3], *harmless[-3:]]
    assert read(Api.RESPONSES, screened(Api.RESPONSES, events), stream=True).calls == []


def test_responses_snapshots_show_no_unchecked_call():
    body = reply_body(Api.RESPONSES, calls=[TOO_MUCH])
    events = [sse({"type": f"response.{kind}", "response": body}) for kind in ("in_progress", "completed")]
    assert [len(each["response"]["output"]) for each in bodies_in(screened(Api.RESPONSES, events))] == [1, 2]


def test_responses_interleaved_calls():
    bodies = bodies_in(b"".join(reply_events(Api.RESPONSES, text="", calls=[TOO_MUCH, LOOKUP, SMALL])))
    middle = sorted(bodies[2:-1], key=lambda body: ["added", "delta", "done"].index(body["type"].split(".")[-1]))
    events = [sse(body | {"sequence_number": n}) for n, body in enumerate([*bodies[:2], *middle, bodies[-1]])]
    assert read(Api.RESPONSES, screened(Api.RESPONSES, events), stream=True).calls == parsed(LOOKUP, SMALL)


def test_responses_events_without_indexes():
    bodies = bodies_in(b"".join(reply_events(Api.RESPONSES, calls=[TOO_MUCH, LOOKUP])))
    events = [
        sse({key: body[key] for key in body if key not in ("output_index", "sequence_number")}) for body in bodies
    ]
    assert b"A-17" in screened(Api.RESPONSES, events)


def test_responses_compaction_holds_history_and_is_left_alone():
    body = json.dumps(reply_body(Api.RESPONSES, calls=[TOO_MUCH]) | {"object": "response.compaction"}).encode()
    assert watcher(Api.RESPONSES, REFUND_LIMIT).whole(body) is body


# Anthropic Messages


def test_messages_blocks_that_all_close_at_the_end():
    events = reply_events(Api.MESSAGES, calls=[TOO_MUCH, LOOKUP])
    events[:-2] = sorted(events[:-2], key=lambda event: b"content_block_stop" in event)
    assert read(Api.MESSAGES, screened(Api.MESSAGES, events), stream=True).calls == parsed(LOOKUP)


def test_messages_pings_pass_a_held_call():
    watching = watcher(Api.MESSAGES, REFUND_LIMIT)
    assert watching.feed(reply_events(Api.MESSAGES, text="", calls=[TOO_MUCH])[2]) == b""
    assert watching.feed(messages_event("ping")) == messages_event("ping")


def test_messages_arguments_in_an_opening_event():
    message = reply_body(Api.MESSAGES, text="", calls=[TOO_MUCH])
    start, *_, delta, stop = reply_events(Api.MESSAGES, calls=[TOO_MUCH])
    block = messages_event("content_block_start", index=0, content_block=message["content"][0])
    for opening in (
        [start, block, messages_event("content_block_stop", index=0)],
        [messages_event("message_start", message=message)],
    ):
        turn = read(Api.MESSAGES, screened(Api.MESSAGES, [*opening, delta, stop]), stream=True)
        assert (turn.calls, turn.stop) == ([], "end_turn")


@pytest.mark.parametrize(("reason", "calls"), [("tool_use", 1), ("max_tokens", 0)])
def test_messages_call_without_arguments_passes_unless_the_reply_was_cut_off(reason, calls):
    events = reply_events(Api.MESSAGES, calls=[("1", "issue_refund", "")])
    events[-2] = events[-2].replace(b"tool_use", reason.encode())
    turn = read(Api.MESSAGES, screened(Api.MESSAGES, events), stream=True)
    body = reply_body(Api.MESSAGES, calls=[("1", "issue_refund", "{}")]) | {"stop_reason": reason}
    whole = [block for block in screened_body(Api.MESSAGES, body)["content"] if block["type"] == "tool_use"]
    assert (len(turn.calls), len(whole), turn.stop) == (calls, calls, reason)


def test_messages_incomplete_content_is_screened():
    partial = {"type": "incomplete_tool_use", "name": "issue_refund", "partial_json": BIG[:-3]}
    body = reply_body(Api.MESSAGES, calls=[SMALL]) | {"incomplete_content": [partial], "stop_reason": "max_tokens"}
    assert [block["type"] for block in screened_body(Api.MESSAGES, body)["content"]] == ["text", "text", "tool_use"]


# Gemini


def streamed_call(*pieces, name="issue_refund", closed=True):
    calls = [{"name": name, "willContinue": True}, *({"partialArgs": [each], "willContinue": True} for each in pieces)]
    parts = [{"functionCall": call} for call in [*calls, *[{}] * closed]]
    return [*(gemini_chunk([part]) for part in parts), gemini_chunk([{"text": ""}], "STOP")]


def parts_in(chunks):
    return [part for chunk in chunks for candidate in chunk["candidates"] for part in candidate["content"]["parts"]]


def amount(value, path="$.amount"):
    return {"jsonPath": path, "numberValue": value}


@pytest.mark.parametrize(
    "chunks",
    [
        streamed_call(amount(98765)),
        streamed_call(amount(98765, "$['amount']")),
        streamed_call(amount(98765), amount(1)),
        streamed_call(amount(1), amount(98765, '$["amount"]')),
        streamed_call(amount(98765, "$..amount")),
        streamed_call(amount(98765, "$.list[999999]")),
        streamed_call(amount(1), closed=False),
    ],
)
def test_gemini_streamed_arguments_are_assembled_and_checked(chunks):
    for result in bodies_in(screened(Api.GEMINI, map(sse, chunks))), screened_body(Api.GEMINI, chunks):
        assert "".join(part["text"] for part in parts_in(result)).startswith(NOTICE)


def test_gemini_streamed_arguments_that_pass_arrive_as_they_were():
    chunks = streamed_call(
        {"jsonPath": "$.to[0].name", "stringValue": "A", "willContinue": True},
        {"jsonPath": "$.to[0].name", "stringValue": "da"},
        {"jsonPath": "$.to[1]", "nullValue": "NULL_VALUE"},
        {"jsonPath": "$.urgent", "boolValue": False},
    )
    guard = {"tool": "issue_refund", "arguments": {"const": {"to": [{"name": "Ada"}, None], "urgent": False}}}
    assert parts_in(bodies_in(screened(Api.GEMINI, map(sse, chunks), guard))) == parts_in(chunks)


def test_gemini_streamed_arguments_of_an_unguarded_call_flow():
    events = [sse(chunk) for chunk in streamed_call(amount(9000), name="quote")]
    assert list(map(watcher(Api.GEMINI, REFUND_LIMIT).feed, events)) == events

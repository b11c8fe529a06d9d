"""Replies that a client could read otherwise than a guard does. None of a forbidden call may get through."""

import json
from contextlib import suppress
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefold.errors import Refusal
from prefold_policies.prompt.conversation import Api
from tests.support.replies import chat_chunk, event_of, gemini_chunk, messages_event, reply_body, reply_events, sse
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
    relay_reply,
    watcher,
)

BIG = TOO_MUCH[2]
REFUND = {"name": "issue_refund", "args": json.loads(BIG)}


def sent_before_the_stop(api, events):
    watching, sent = watcher(api, REFUND_LIMIT), []
    with pytest.raises(Refusal, match="could not be checked"):
        sent.extend(map(watching.feed, events))
    return b"".join(sent)


@pytest.mark.parametrize(("api", "other"), [*permutations(Api, 2)])
def test_a_reply_in_another_apis_shape_is_stopped(api, other):
    events = reply_events(other, text="", calls=[TOO_MUCH])
    if Api.CONVERSE in (api, other):  # in this API's framing, or nothing would be read at all
        events = [
            event_of(api, {"event": body} if api is Api.CONVERSE else body) for body in bodies_in(b"".join(events))
        ]
    assert_no_trace(sent_before_the_stop(api, events))
    with pytest.raises(Refusal, match="could not be checked"):
        watcher(api, REFUND_LIMIT).whole(json.dumps(reply_body(other, calls=[TOO_MUCH])).encode())


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "name", ["functions.{}", "functions.{}:0", "default_api:{}", "tools/{}", "{}<|channel|>commentary", "{}()"]
)
def test_a_name_that_clients_tidy_up_is_guarded(api, stream, name):
    call = (TOO_MUCH[0], name.format("issue_refund"), BIG)
    wire = relay_reply(watcher(api, REFUND_LIMIT), api, stream, calls=[call])
    assert_no_trace(wire)
    assert b"was blocked by policy" in wire


@pytest.mark.parametrize("name", ["reissue_refund", "issue_refund_status", "issue_refund.preview"])
def test_a_similar_name_is_another_tool(name):
    watching = watcher(Api.CHAT, REFUND_LIMIT)
    assert b"CANARY" in relay_reply(watching, Api.CHAT, False, calls=[("call_1", name, BIG)])


def start(index, name="issue_refund"):
    block = {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}}
    return messages_event("content_block_start", index=index, content_block=block)


def delta(index, text=BIG, kind="input_json_delta"):
    return messages_event("content_block_delta", index=index, delta={"type": kind, "partial_json": text})


def stop(index):
    return messages_event("content_block_stop", index=index)


def fragment(index=0, id=None, **function):
    return chat_chunk({"tool_calls": [{"index": index, "id": id, "function": function}]})


def item_event(step, index, id, name, **more):
    item = {"type": "function_call", "id": id, "call_id": id, "name": name, "arguments": ""} | more
    return sse({"type": f"response.output_item.{step}", "output_index": index, "item": item})


def arguments_event(step, **fields):
    return sse({"type": f"response.function_call_arguments.{step}", "output_index": 0, **fields})


def part(**call):
    return sse(gemini_chunk([{"functionCall": call}]))


OPENING, ENDED = reply_events(Api.MESSAGES)[0], chat_chunk({}, "tool_calls")
FIND = item_event("added", 0, "fc_1", "find_order")
PIECE = [{"jsonPath": "$.amount", "numberValue": 98765}]

UNCERTAIN = {
    Api.MESSAGES: {
        "a delta before its start": [OPENING, delta(0), start(0), stop(0)],
        "a block placed by arrival": [OPENING, start(1), stop(1), start(0, "find_order"), delta(0)],
        "an index from the end": [OPENING, start(0), stop(0), delta(-1)],
        "an index as text": [OPENING, start(0), delta("0")],
        "a delta that the SDK skips": [OPENING, start(0), delta(0, BIG).partition(b"\n")[2]],
        "a delta of another type": [OPENING, start(0), delta(0, kind="text_delta")],
        "a name against the type": [OPENING, start(0), delta(0).replace(b'"content_block_delta"', b'"ping"')],
        "a block in another event": [OPENING, start(0).replace(b"content_block_start", b"block_start")],
        "a second message": [OPENING, start(0), stop(0), OPENING, start(0, "find_order"), delta(0)],
    },
    Api.CHAT: {
        "two names on one index": [fragment(name="issue_refund", arguments=BIG), fragment(name="find_order"), ENDED],
        "a guarded name second": [fragment(name="find_order"), fragment(name="issue_refund", arguments=BIG)],
        "arguments with no name": [fragment(name="issue_refund"), fragment(1, arguments=BIG), ENDED],
        "a call beside the delta": [sse({"choices": [{"tool_calls": [{"function": {"arguments": BIG}}]}]})],
        "a choice's index as text": [fragment(name="issue_refund", arguments=BIG).replace(b":0", b':"0"', 1)],
    },
    Api.RESPONSES: {
        "another item's id": [
            FIND,
            item_event("added", 1, "fc_2", "issue_refund"),
            arguments_event("delta", item_id="fc_2", delta=BIG),
        ],
        "a name in the last event": [FIND, arguments_event("done", name="issue_refund", arguments=BIG)],
        "an unknown kind of call": [item_event("done", 0, "fc_1", "issue_refund", type="tool_call", arguments=BIG)],
        "an item beside a response": [sse({"response": {"output": []}, "item": {"arguments": BIG}})],
    },
    Api.GEMINI: {
        "both spellings": [sse(gemini_chunk([{"functionCall": {"name": "find_order"}, "function_call": REFUND}]))],
        "pieces in the other spelling": [part(name="issue_refund", partial_args=PIECE)],
        "pieces of an earlier call": [
            part(id="1", name="issue_refund"),
            part(id="2", name="find_order", willContinue=True),
            part(id="1", partialArgs=PIECE),
        ],
    },
}


@pytest.mark.parametrize(("api", "case"), [(api, case) for api, cases in UNCERTAIN.items() for case in cases])
def test_an_uncertain_stream_is_stopped(api, case):
    assert_no_trace(sent_before_the_stop(api, UNCERTAIN[api][case]))


def test_a_null_beside_a_gemini_call_hides_nothing():
    chunk = sse(gemini_chunk([{"functionCall": None, "function_call": REFUND}], "STOP"))
    wire = relay(watcher(Api.GEMINI, REFUND_LIMIT), [chunk])
    assert_no_trace(wire)
    assert NOTICE.encode() in wire


@pytest.mark.parametrize("calls", [*permutations([TOO_MUCH, SMALL, LOOKUP])])
def test_calls_on_one_index_are_told_apart_by_their_ids(calls):
    events = [chat_chunk({"role": "assistant"})]
    for id, name, arguments in calls:
        events += [fragment(id=id, name=name), fragment(arguments=arguments)]
    wire = relay(watcher(Api.CHAT, REFUND_LIMIT), [*events, ENDED])
    assert_no_trace(wire)
    assert read(Api.CHAT, wire, stream=True).calls == parsed(*(call for call in calls if call is not TOO_MUCH))


def test_odd_numbering_stops_nothing_while_no_guarded_tool_is_called():
    events = [OPENING, start(3, "find_order"), delta(3, LOOKUP[2]), stop(3)]
    assert relay(watcher(Api.MESSAGES, REFUND_LIMIT), events) == b"".join(events)


INDEXES = st.integers(0, 2)
BLOCK_EVENTS = st.one_of(
    st.builds(start, INDEXES, st.sampled_from(["issue_refund", "find_order"])),
    st.builds(delta, INDEXES, st.sampled_from([BIG, SMALL[2]])),
    st.builds(stop, INDEXES),
)


@given(st.lists(BLOCK_EVENTS, max_size=7))
def test_no_order_of_events_gives_a_refund_the_forbidden_arguments(events):
    """Whether the client places blocks by index or by arrival."""
    watching, sent = watcher(Api.MESSAGES, REFUND_LIMIT), []
    with suppress(Refusal):
        sent.extend(map(watching.feed, [OPENING, *events, messages_event("message_stop")]))
    bodies = bodies_in(b"".join(sent))
    starts = [body for body in bodies if "content_block" in body]
    refunds = [(at, body["index"]) for at, body in enumerate(starts) if body["content_block"].get("name") == SMALL[1]]
    forbidden = {body["index"] for body in bodies if body.get("delta", {}).get("partial_json") == BIG}
    assert forbidden.isdisjoint(place for places in refunds for place in places)

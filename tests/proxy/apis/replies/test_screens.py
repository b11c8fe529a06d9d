"""Guards in every API, as the real SDKs read the result."""

import json

import pytest

from prefold.errors import Refusal
from prefold_policies.prompt.conversation import Api
from tests.support.replies import frame, reply_body, reply_events
from tests.support.turns import SDK_ERRORS, read
from tests.support.watching import (
    LOOKUP,
    NOTICE,
    REFUND_LIMIT,
    SMALL,
    TOO_MUCH,
    assert_no_trace,
    parsed,
    relay,
    relay_reply,
    watcher,
)

pytestmark = pytest.mark.parametrize("api", Api)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])

TURN_ENDS = {
    Api.CHAT: "stop",
    Api.RESPONSES: "completed",
    Api.MESSAGES: "end_turn",
    Api.GEMINI: "STOP",
    Api.CONVERSE: "end_turn",
}
CALL_ENDS = TURN_ENDS | {Api.CHAT: "tool_calls", Api.MESSAGES: "tool_use", Api.CONVERSE: "tool_use"}


@streamed_or_not
@pytest.mark.parametrize("text", ["", "On it."])
def test_a_blocked_call_becomes_a_reason_and_ends_the_turn(api, stream, text):
    watching = watcher(api, REFUND_LIMIT)
    wire = relay_reply(watching, api, stream, text=text, calls=[TOO_MUCH], signature="c2ln")
    turn = read(api, wire, stream=stream)
    assert turn.text.startswith(text)
    assert turn.text.removeprefix(text).lstrip().startswith(NOTICE)
    assert (turn.calls, turn.stop, watching.blocked) == ([], TURN_ENDS[api], ["issue_refund"])
    assert_no_trace(wire)


@streamed_or_not
@pytest.mark.parametrize("calls", [[TOO_MUCH, SMALL, LOOKUP], [LOOKUP, TOO_MUCH, SMALL], [SMALL, LOOKUP, TOO_MUCH]])
def test_the_other_calls_go_on_in_order_with_the_signed_reasoning(api, stream, calls):
    wire = relay_reply(watcher(api, REFUND_LIMIT), api, stream, calls=calls, signature="c2ln")
    turn = read(api, wire, stream=stream)
    assert (turn.calls, turn.stop) == (parsed(*(call for call in calls if call != TOO_MUCH)), CALL_ENDS[api])
    assert turn.text.count(NOTICE) == json.dumps(turn.items).count("c2ln") == 1
    if api == Api.CHAT:
        assert "extra_content" in turn.items[0]["tool_calls"][0]
    if api == Api.GEMINI:
        assert "thought_signature" in next(part for part in turn.items[0]["parts"] if "function_call" in part)
    assert_no_trace(wire)


def test_an_allowed_call_is_unchanged(api):
    reply = {"calls": [SMALL, LOOKUP], "signature": "c2ln"}
    body, events = json.dumps(reply_body(api, **reply)).encode(), reply_events(api, **reply)
    assert watcher(api, REFUND_LIMIT).whole(body) is body
    wire = relay(watcher(api, REFUND_LIMIT), events)
    assert read(api, wire, stream=True) == read(api, b"".join(events), stream=True)
    assert wire == b"".join(events) or api == Api.CHAT  # which gets the call in one piece


def test_text_and_unguarded_calls_are_not_delayed(api):
    events = reply_events(api, text="a b c", calls=[LOOKUP])
    assert list(map(watcher(api, REFUND_LIMIT).feed, events)) == events


def test_an_unguarded_call_flows_again_after_a_guarded_one(api):
    watching = watcher(api, REFUND_LIMIT)
    events = reply_events(api, calls=[TOO_MUCH, LOOKUP])
    first = next(at for at, event in enumerate(events) if b"find_order" in event)
    assert b"find_order" in b"".join(map(watching.feed, events[: first + 1]))


def test_observing_changes_and_delays_nothing(api):
    events, body = reply_events(api, calls=[TOO_MUCH]), json.dumps(reply_body(api, calls=[TOO_MUCH])).encode()
    streamed, whole = (watcher(api, REFUND_LIMIT, enforce=False) for _ in range(2))
    assert list(map(streamed.feed, events)) == events
    assert whole.whole(body) is body
    assert streamed.blocked == whole.blocked == ["issue_refund"]


@streamed_or_not
@pytest.mark.parametrize("odd", ["NaN", '1,"amount":2', "[" * 70 + "]" * 70])
def test_arguments_that_do_not_parse_are_blocked(api, stream, odd):
    as_text = api in (Api.CHAT, Api.RESPONSES) or (api != Api.GEMINI and stream)
    calls = [("call_1", "issue_refund", f'{{"amount":{odd if as_text else 4321}}}')]
    wire = b"".join(reply_events(api, calls=calls)) if stream else json.dumps(reply_body(api, calls=calls)).encode()
    wire, watching = wire.replace(b"4321", odd.encode()), watcher(api, REFUND_LIMIT)
    turn = read(api, relay(watching, [wire]) if stream else watching.whole(wire), stream=stream)
    assert (turn.calls, "unambiguous JSON object" in turn.text) == ([], True)


def test_no_cut_of_a_stream_shows_part_of_a_blocked_call(api):
    events = reply_events(api, calls=[TOO_MUCH])
    for count in range(len(events)):
        assert_no_trace(relay(watcher(api, REFUND_LIMIT), events[:count]))


def test_a_stream_that_ends_inside_a_guarded_call_ends_in_an_error(api):
    events = reply_events(api, calls=[SMALL])
    begun = events[: next(at for at, event in enumerate(events) if b"issue_refund" in event) + 1]
    begun[-1] = begun[-1].replace(b'"args"', b'"willContinue":true,"args"').replace(b',"finishReason":"STOP"', b"")
    with pytest.raises(SDK_ERRORS, match="ended inside a guarded tool call"):
        read(api, relay(watcher(api, REFUND_LIMIT), begun), stream=True)


@pytest.mark.parametrize("wire", [b"<html>", b"7", b'{"a":1,"a":2}', b'{"a":"\xff"}', b"[" * 5000], ids=range(5))
def test_a_reply_that_cannot_be_read_is_refused(api, wire):
    with pytest.raises(Refusal, match="could not be checked"):
        watcher(api, REFUND_LIMIT).whole(wire)
    with pytest.raises(Refusal, match="could not be checked"):
        watcher(api, REFUND_LIMIT).feed(
            frame(wire, event_type="contentBlockDelta") if api == Api.CONVERSE else b"data: " + wire + b"\n\n"
        )


@pytest.mark.parametrize("wrapping", [b"%s", b"data:%s", b"\xef\xbb\xbfdata: %s\n\n"])
def test_a_whole_reply_labelled_as_a_stream_is_checked_too(api, wrapping):
    wire = json.dumps(reply_body(api, calls=[TOO_MUCH])).encode().replace(b"issue_refund", b"issue\\u005frefund")
    if api == Api.CONVERSE:
        with pytest.raises(Refusal, match="damaged"):
            relay(watcher(api, REFUND_LIMIT), [wrapping % wire])
        return
    screened = relay(watcher(api, REFUND_LIMIT), [wrapping % wire])
    assert NOTICE.encode() in screened
    assert_no_trace(screened)


def test_a_lone_surrogate_survives_a_block(api):
    body = json.dumps(reply_body(api, text="\ud83d", calls=[TOO_MUCH])).encode()
    assert b"\\ud83d" in watcher(api, REFUND_LIMIT).whole(body)

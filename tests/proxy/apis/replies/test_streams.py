"""What holds for a stream however it is cut into chunks."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefold.apis.replies import events as events_module
from prefold.apis.replies import watcher as watcher_module
from prefold.apis.replies.events import EventSplitter, events_in
from prefold.apis.replies.usage import Usage
from prefold.errors import Refusal
from prefold_policies.prompt.conversation import Api
from tests.support.replies import SSE_APIS, USAGE, chat_chunk, event_of, reply_body, reply_events, sse
from tests.support.watching import (
    LOOKUP,
    REFUND_LIMIT,
    SMALL,
    TOO_MUCH,
    assert_no_trace,
    bodies_in,
    bytewise,
    relay,
    watcher,
)

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
every_api = pytest.mark.parametrize("api", Api)
LINE_ENDS = [b"\n", b"\r\n", b"\r"]
cuts = st.lists(st.integers(0, 6000), max_size=12)
noise = st.lists(st.sampled_from([b"\n", b"\r", b":", b"data:", b"{", b"}", b'"usage"', b'"prompt_', b"\xff", b"x"]))


def cut(wire, points):
    edges = sorted({0, len(wire), *(point % (len(wire) + 1) for point in points)})
    return [wire[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


def with_line_end(events, line_end):
    if events[0].startswith(b"\0"):  # AWS's frames have no lines
        return events
    return [event.replace(b"\r\n", b"\n").replace(b"\n", line_end) for event in events]


@every_api
@pytest.mark.parametrize("line_end", LINE_ENDS)
def test_byte_by_byte_each_event_leaves_whole_with_its_last_byte(api, line_end):
    events = with_line_end(reply_events(api, text="雪 🙂", calls=[LOOKUP]), line_end)
    watching = watcher(api, judge=True)
    assert [run for run in map(watching.feed, bytewise(events)) if run] == events
    assert (watching.finish(), watching.usage, watching.unfit) == (b"", USAGE, None)


@pytest.mark.parametrize("guards", [[], [REFUND_LIMIT]])
def test_a_comment_leaves_at_once_unless_it_is_inside_an_event(guards):
    watching = watcher(Api.CHAT, *guards)
    assert watching.feed(b"data: {}\n\n: ping\n: po") == b"data: {}\n\n: ping\n"
    assert watching.feed(b"ng\ndata: {}\n: inside\n") == b": pong\n"
    assert watching.feed(b"\n") == b"data: {}\n: inside\n\n"


def test_a_long_line_in_tiny_chunks_is_relayed_whole():
    event = chat_chunk({"content": "x" * 3_000_000})
    assert relay(watcher(Api.CHAT), (event[at : at + 32] for at in range(0, len(event), 32))) == event


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(events_module, "MAX_EVENT_BYTES", 1000)
    with pytest.raises(Refusal) as refused:
        relay(watcher(Api.CHAT), [b"data: ", b"x" * 1000])
    assert (refused.value.status, refused.value.code) == (502, "reply_too_large")


def test_an_endless_guarded_call_is_refused(monkeypatch):
    monkeypatch.setattr(watcher_module, "MAX_HELD_BYTES", 2000)
    long = json.dumps({"note": "x" * 200})
    assert relay(watcher(Api.CHAT, REFUND_LIMIT), reply_events(Api.CHAT, calls=[("1", "other", long)]))
    with pytest.raises(Refusal, match="guarded tool call is over"):
        relay(watcher(Api.CHAT, REFUND_LIMIT), reply_events(Api.CHAT, calls=[("1", "issue_refund", long)]))


@pytest.mark.parametrize("guards", [[], [REFUND_LIMIT]])
def test_a_bare_json_error_is_flushed_at_the_end(guards):
    error = json.dumps({"error": {"code": 503, "message": "busy"}}, indent=2).encode() + b"\n"
    chunks = [reply_events(Api.GEMINI, text="a b")[0], error]
    watching = watcher(Api.GEMINI, *guards, judge=True)
    assert (relay(watching, chunks), watching.unfit) == (b"".join(chunks), "error")


@seeded
@given(noise, cuts)
def test_the_splitter_never_cuts_inside_an_event(pieces, points):
    wire, splitter = b"".join(pieces), EventSplitter()
    runs = [*map(splitter.feed, cut(wire, points)), splitter.rest()]
    assert b"".join(event.raw for run in runs for event in events_in(run)) == wire
    in_runs = [event.data for run in runs for event in events_in(run) if event.data]
    assert in_runs == [event.data for event in events_in(wire) if event.data]


@seeded
@given(st.sampled_from(SSE_APIS), noise, cuts, st.booleans())
def test_nonsense_passes_unchanged_unless_guards_are_enforced(api, pieces, points, observe):
    wire = b"".join(pieces)
    watching = watcher(api, *[REFUND_LIMIT] * observe, enforce=not observe, judge=True)
    assert relay(watching, cut(wire, points)) == wire
    assert (watching.usage, watching.unfit) == (None, "incomplete")
    assert watching.whole(wire) is wire


@seeded
@given(st.sampled_from(Api), st.permutations([TOO_MUCH, SMALL, LOOKUP]), st.sampled_from(LINE_ENDS), cuts)
def test_chunking_does_not_change_what_guards_let_through(api, calls, line_end, points):
    events = with_line_end(reply_events(api, calls=calls), line_end)
    by_event, by_chunk = (watcher(api, REFUND_LIMIT, hide_usage=True) for _ in range(2))
    wire = relay(by_chunk, cut(b"".join(events), points))
    assert wire == relay(by_event, events)
    assert (by_chunk.blocked, by_chunk.usage) == (["issue_refund"], USAGE)
    assert_no_trace(wire)


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places_in(value[key])


@settings(seeded, max_examples=300)
@given(st.sampled_from(Api), st.booleans(), st.data())
def test_one_misshapen_field_fails_only_a_guarded_reply_and_only_with_a_refusal(api, stream, data):
    reply = {"calls": [LOOKUP, TOO_MUCH], "signature": "c2ln"}
    bodies = bodies_in(b"".join(reply_events(api, **reply))) if stream else [reply_body(api, **reply)]
    places = [place for body in bodies for place in places_in(body)]
    parent, key = places[data.draw(st.integers(0, len(places) - 1))]
    parent[key] = data.draw(st.sampled_from([None, -1, 1e308, 10**30, True, "", "?", [], [1], {}, {"a": None}]))
    wire = b"".join(event_of(api, body) for body in bodies) if stream else json.dumps(bodies[0]).encode()

    def run(watching):
        return relay(watching, [wire]) if stream else watching.whole(wire)

    observing = watcher(api, REFUND_LIMIT, enforce=False, judge=True)
    assert run(observing) == wire
    assert observing.usage is None or 0 <= observing.usage.input < 2**42
    try:
        assert b"98765" not in run(watcher(api, {"tool": "*", "arguments": False})) or key in ("type", "functionCall")
    except Refusal as refusal:
        assert refusal.status == 502


@pytest.mark.parametrize("chunking", [list, bytewise, lambda events: [b"".join(events)]])
@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_hidden_usage_leaves_the_stream_as_it_would_have_been(chunking, separators):
    def stream(include_usage):
        text = 'usage ,"usage":null "prompt_tokens"'
        bodies = bodies_in(b"".join(reply_events(Api.CHAT, text=text, calls=[LOOKUP], include_usage=include_usage)))
        return [f"data: {json.dumps(body, separators=separators)}\n\n".encode() for body in bodies]

    watching = watcher(Api.CHAT, hide_usage=True)
    assert relay(watching, chunking(stream(True))) == b"".join(stream(False))
    assert watching.usage == USAGE


def test_hidden_usage_drops_no_chunk_that_says_anything_else():
    counts = {"prompt_tokens": 7, "completion_tokens": 1}
    kept = [
        sse({"choices": [], "prompt_filter_results": []}),
        chat_chunk({"content": "hi"}, "stop", usage=counts),
        sse({"error": {"message": "late"}, "usage": counts}),
    ]
    watching = watcher(Api.CHAT, hide_usage=True)
    assert relay(watching, [sse({"usage": None, "choices": [], "prompt_filter_results": []}), *kept[1:]]) == b"".join(
        kept
    )
    assert watching.usage == Usage(input=7, output=1)

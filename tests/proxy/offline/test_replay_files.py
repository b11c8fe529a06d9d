import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefold.offline.replay.logs import records, values
from prefold.offline.replay.recording import Recording
from prefold_policies.prompt.conversation import Api
from tests.support.logs import results_of
from tests.support.wire import HISTORY, agent_run, request

BODIES = [{"model": "m", "messages": [{"role": "user", "content": text}]} for text in ("one", "雪\u2028", "three")]
LINES = [json.dumps(body, ensure_ascii=False) for body in BODIES]
JSONL = "\n".join(LINES) + "\n"


def entries_in(data):
    file = io.BufferedReader(io.BytesIO(data if isinstance(data, bytes) else data.encode()))
    return list(records.entries_in(values.values_in(file)))


def outline(data):
    return [(found.line, "ok" if isinstance(found, Recording) else found.reason) for found in entries_in(data)]


@pytest.mark.parametrize(
    "data",
    [
        JSONL,
        JSONL.rstrip(),
        JSONL.replace("\n", "\r\n"),
        JSONL.replace("\n", "\r"),
        "\n" + JSONL.replace("\n", "  \n\n  "),
        JSONL.replace("\n", ",\n"),
        JSONL.encode("utf-8-sig"),
        JSONL.encode("utf-16"),
        gzip.compress(JSONL.encode("utf-8-sig"), mtime=0),
        b"".join(gzip.compress(f"{line}\n".encode(), mtime=0) for line in LINES),
        values.zstd.compress(JSONL.encode()),
        json.dumps(BODIES),
        json.dumps({"data": BODIES, "page": 1}),
        json.dumps(BODIES, indent=2),
        json.dumps(BODIES, indent=0),
        "[\n" + ",\n".join(LINES) + "\n]",
        "\n".join(json.dumps(body, indent=2) for body in BODIES),
    ],
    ids=lambda _: "form",
)
def test_every_way_of_saving_a_log_gives_the_same_records(data):
    assert [json.loads(record.body) for record in entries_in(data)] == BODIES


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize(
    "logged",
    [
        lambda body, _: body,
        lambda body, _: {"custom_id": "1", "body": body},
        lambda body, _: {"request": {"body": json.dumps(body)}, "response": {"body": {}}, "input": 812},
        lambda body, history: history,
    ],
    ids=["bare", "wrapped", "wrapped twice, as a string", "list of messages"],
)
def test_the_api_is_told_from_the_body(api, logged):
    body = request(api, agent_run(2))
    [record] = entries_in(json.dumps(logged(body, body[HISTORY[api]])))
    assert record.api is api
    assert json.loads(record.body)[HISTORY[api]] == body[HISTORY[api]]


def test_a_logged_url_names_the_api_and_the_model():
    gemini = {"url": "http://upstream/v1beta/models/gemini-9:generateContent?key=k", "body": {"contents": []}}
    found = entries_in(json.dumps([gemini, {"path": "/v1/messages", "body": BODIES[0]}]))
    assert [(record.api, record.model) for record in found] == [(Api.GEMINI, "gemini-9"), (Api.MESSAGES, "m")]


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b'{"messages": [{"role": "user", "content": "cut', "Unterminated string"),
        (b'{"messages": [', "not valid JSON"),
        (b'{"model": "m",', "not valid JSON"),
        (b"INFO started", "not valid JSON at column 1"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "UTF-8"),
        (b"[" * 100_000, "nested"),
        (b"42", "no `messages`"),
        (b'{"role": "user", "content": "Hello"}', "single message"),
        (b'{"model": "text-embedding-3-small", "input": "Hello"}', "not one for a reply"),
        (b'[{"role": "user", "content": "Hello"}, {"role": "Assistant", "content": "Hi"}]', "`role`"),
        (b'{"url": "/v1/messages/count_tokens", "body": %b}' % LINES[0].encode(), "only counts tokens"),
        (b'{"messages": []}', "no user message"),
        (b'{"messages": "Hello"}', "shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "line",
)
def test_a_bad_line_is_reported_with_its_number_and_the_rest_runs(bad, reason, position):
    lines = [line.encode() for line in LINES[:2]]
    lines.insert(position, bad)
    results = results_of(b"\n".join(lines))
    [problem] = results.problems
    assert (problem.line, results.requests) == (position + 1, 2)
    assert reason in problem.reason


def test_a_fault_in_an_indented_document_is_reported_once_where_it_is():
    [(line, reason)] = outline(json.dumps(BODIES, indent=2).replace('"one"', "one"))
    assert (line, reason) == (7, "not valid JSON at column 20: Expecting value")


def test_a_bad_entry_in_an_array_is_reported_with_its_line():
    assert [line for line, what in outline(json.dumps([BODIES[0], 7, BODIES[1]], indent=1)) if what != "ok"] == [11]


def test_half_an_emoji_is_no_fault():
    assert outline(r'{"messages": [{"role": "user", "content": "\ud83d"}]}') == [(1, "ok")]


@pytest.mark.parametrize("indent", [None, 2])
def test_numbers_that_only_python_writes_do_not_cost_a_record(indent):
    body = {"messages": [{"role": "user", "content": 'Why "NaN" or \\ Infinity?'}]}
    limits = {"max_budget": float("inf"), "floor": float("-inf"), "cost": float("nan")}
    [record] = entries_in(json.dumps(body | limits, indent=indent))
    assert json.loads(record.body) == body | dict.fromkeys(limits)


def test_what_precedes_the_damage_in_a_gzip_file_is_kept():
    *kept, (_, reason) = outline(gzip.compress(JSONL.encode()) + gzip.compress(JSONL.encode())[:30])
    assert kept == [(1, "ok"), (2, "ok"), (3, "ok")]
    assert "cut short" in reason


def test_reading_stops_at_a_value_over_the_limit(monkeypatch):
    monkeypatch.setattr(values, "MAX_VALUE_MIB", 1)
    first, (line, reason) = outline(gzip.compress(f"{LINES[0]}\n{' ' * 2**21}".encode()))
    assert (first, line) == ((1, "ok"), 2)
    assert "over 1 MiB" in reason


_KEYS = st.sampled_from(["messages", "input", "contents", "body", "role", "content", "parts", "model", "url", "tools"])
_LEAVES = st.none() | st.integers() | st.sampled_from(["user", "assistant", "tool", "{", "[]", "/v1/responses"])


@given(st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4)))
def test_any_json_is_either_played_or_reported(value):
    results = results_of(json.dumps(value).encode(), budget=20)
    assert results.requests or results.skipped

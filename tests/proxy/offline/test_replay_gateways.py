import csv
import json

import pytest

from prefold.apis.replies.usage import Usage
from prefold.errors import StartupError
from prefold_policies.prompt.conversation import Api
from tests.support.logs import START, invoke, recordings, replay, results_of, save, stamp
from tests.support.wire import HISTORY, agent_run, request

USAGE = {"prompt_tokens_details": {"cached_tokens": 2000, "cache_write_tokens": 300}}
RECORDED = Usage(input=2310, cache_read=2000, cache_write=300)


def payload(body, number=0, **fields):
    """LiteLLM's standard logging payload."""
    history = body.get("messages") or body["input"]
    parameters = {name: value for name, value in body.items() if value is not history}
    return {
        "id": f"r{number}",
        "call_type": "acompletion",
        "startTime": START + number,
        "status": "success",
        "model": body["model"],
        "messages": history,
        "model_parameters": parameters,
        "prompt_tokens": 2310,
        "metadata": {"usage_object": USAGE},
        **fields,
    }


def spend_row(body, number=0, **fields):
    return {
        "request_id": f"r{number}",
        "call_type": "acompletion",
        "startTime": stamp(number),
        "cache_hit": "None",
        "model": body["model"],
        "messages": "{}",
        "proxy_server_request": json.dumps(body),
        "prompt_tokens": 2310,
        "metadata": json.dumps({"usage_object": USAGE}),
        **fields,
    }


def generation(body, number=0, **fields):
    """As Langfuse's API and tables have it."""
    details = {"input": 10, "input_cached_tokens": 2000, "input_cache_creation": 300, "output": 5, "total": 2315}
    return {
        "id": f"o{number}",
        "traceId": "t",
        "type": "GENERATION",
        "startTime": stamp(number),
        "model": body["model"],
        "input": body,
        "usageDetails": details,
        **fields,
    }


def blob_row(body, number=0):
    details = {"input": 310, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 300, "total": 2310}
    return {
        "id": f"o{number}",
        "trace_id": "t",
        "type": "GENERATION",
        "provided_model_name": body["model"],
        "start_time": stamp(number).replace("T", " ")[:-1],
        "input": json.dumps(body),
        "usage_details": details,
    }


def as_csv(path, rows, delimiter=","):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        for row in rows:
            writer.writerow({name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in row.items()})
    return path


@pytest.mark.parametrize("record", [payload, spend_row, generation, blob_row])
def test_an_export_is_played_in_time_order_and_once_however_it_was_saved(record, tmp_path):
    bodies = [request(Api.CHAT, agent_run(rounds, words=600), system="Hi.", tools=["read"]) for rounds in range(2, 6)]
    rows = [record(body, number) for number, body in enumerate(bodies)]
    [first] = recordings(rows[:1])
    assert (json.loads(first.body), first.requests[0].usage, first.requests[0].time) == (bodies[0], RECORDED, START)
    report = replay(save(tmp_path / "a.jsonl", rows))
    assert report["strategies"] == replay(save(tmp_path / "bodies.jsonl", bodies))["strategies"]
    assert (report["conversations"], report["recorded"]["requests"]) == (1, 4)
    pages = save(tmp_path / "b.json", [{"data": rows[:0:-1]}]), save(tmp_path / "c.json", [rows[1::-1]])
    assert replay(*pages) == replay(as_csv(tmp_path / "d.csv", rows[::-1])) == report


@pytest.mark.parametrize(("call_type", "api"), [("aresponses", Api.RESPONSES), ("anthropic_messages", Api.MESSAGES)])
def test_litellms_call_type_names_the_api(call_type, api):
    [recording] = recordings([payload(request(api, agent_run(0), system="Hi."), call_type=call_type)])
    assert recording.api is api and HISTORY[api] in json.loads(recording.body) and b"Hi." in recording.body


BODY = request(Api.CHAT, agent_run(1))


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (payload(BODY, status="failure"), "Failed requests"),
        (payload(BODY, call_type="aembedding"), "something other"),
        (spend_row(BODY, cache_hit="True"), "own cache"),
        (spend_row(BODY, proxy_server_request="{}"), "store_prompts_in_spend_logs"),
        (payload(BODY, messages=[{"role": "user", "content": "redacted-by-litellm"}]), "turn_off_message_logging"),
        (payload(BODY, messages="[{'role'...truncated by litellm, this logger"), "cut short"),
        (generation(BODY, level="ERROR"), "Failed requests"),
        (generation(BODY, type="SPAN"), "something other"),
        (generation(BODY, input=json.dumps(BODY)[:60]), "cut short"),
        (generation(BODY, input=None), "no `input`"),
        ({"id": "t", "timestamp": stamp(0), "bookmarked": False, "input": BODY["messages"]}, "export the observations"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_record_that_is_not_a_whole_answered_prompt_is_left_out_with_its_reason(record, words):
    results = results_of(json.dumps(record).encode())
    [said] = [*results.all_notes, *(problem.reason for problem in results.problems)]
    assert words in said and not results.requests


def test_a_folder_with_nothing_to_play_says_why(tmp_path):
    save(tmp_path / "failures.jsonl", [payload(BODY, status="failure")])
    as_csv(tmp_path / "other.csv", [{"input": "Hello"}])
    with pytest.raises(StartupError, match=r"Failed requests, left out: 1\.\n.*give its own path"):
        invoke(tmp_path)


def test_a_table_with_other_columns_is_refused_and_not_read_as_questions(tmp_path):
    result = invoke(as_csv(tmp_path / "a.csv", [{"input": "Hello"}] * 2), save(tmp_path / "b.json", [BODY]), "--json")
    assert result.stderr.count("must be CSV from") == json.loads(result.stdout)["requests"] == 1


def test_text_that_litellm_cut_keeps_its_size():
    cut = "Start... (litellm_truncated skipped 8000 chars. Set `MAX_STRING_LENGTH_PROMPT_IN_DB`.) ...end."
    row = spend_row({"model": "gpt-5.4", "messages": [{"role": "user", "content": cut}]})
    results = results_of(json.dumps(row).encode())
    assert results.simulated.input_tokens == pytest.approx(2000, abs=20)
    assert "filler" in results.all_notes[0]


def test_langchains_tools_and_calls_are_read_from_a_trace():
    tool, call = {"type": "function", "function": {"name": "read"}}, {"id": "c", "name": "read", "args": {"path": "a"}}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c"}], "tool_calls": [call]},
        {"role": "tool", "content": "Text.", "tool_call_id": "c"},
        {"role": "tool", "content": tool},
    ]
    [recording] = recordings([{"id": "t", "timestamp": stamp(0), "observations": [generation(BODY, input=messages)]}])
    body = json.loads(recording.body)
    assert (recording.api, body["tools"], len(body["messages"])) == (Api.CHAT, [tool], 3)
    assert body["messages"][1]["tool_calls"][0]["function"] == {"name": "read", "arguments": '{"path":"a"}'}


def test_a_client_that_set_no_marks_is_billed_uncached_and_gains_from_ours(tmp_path):
    bodies = [request(Api.MESSAGES, agent_run(rounds, words=600), system="Hi.", tools=["a"]) for rounds in range(2, 9)]
    fields = {"call_type": "anthropic_messages", "metadata": {"usage_object": {"cache_read_input_tokens": 0}}}
    rows = [payload(body, number, **fields) for number, body in enumerate(bodies)]
    strategies = replay(save(tmp_path / "a.jsonl", rows))["strategies"]
    assert strategies["direct"]["cached"] == 0
    assert strategies["prefold"]["cost_vs_direct"] < 0.5


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        (spend_row, {"metadata": ""}),
        (spend_row, {"metadata": '{"usage_obj'}),
        (payload, {"prompt_tokens": 100}),
        (generation, {"usageDetails": None, "usage": {"input": 2310, "output": 5, "total": 2315}}),
    ],
)
def test_a_total_with_no_details_is_not_taken_for_a_client_that_caches_nothing(record, fields, tmp_path):
    bodies = [request(Api.MESSAGES, agent_run(rounds, words=600), system="Hi.", tools=["a"]) for rounds in range(2, 9)]
    report = replay(save(tmp_path / "a.jsonl", [record(body, number, **fields) for number, body in enumerate(bodies)]))
    assert (report["recorded"], report["strategies"]["prefold"]["cost_vs_direct"]) == (None, 1)
    [note] = report["notes"]
    assert "played with an ideal cache: 7." in note


@pytest.mark.parametrize("record", [payload, spend_row, generation])
@pytest.mark.parametrize("time", [True, False, -1, 10**30, [START], {}])
def test_a_record_whose_time_is_no_time_is_named_and_the_rest_is_played(record, time, tmp_path):
    report = replay(save(tmp_path / "a.jsonl", [record(BODY, 1), record(BODY, 2, startTime=time), record(BODY, 3)]))
    [problem] = report["problems"]
    assert (problem["line"], report["requests"]) == (2, 2) and "`startTime`" in problem["reason"]


@pytest.mark.parametrize("undivided", [{}, {"input_cache_creation": 0}, {"input_cache_creation": 300}])
@pytest.mark.parametrize("total", [{}, {"total": 2315}])
@pytest.mark.parametrize(
    "name", ["input_ephemeral_{}_input_tokens", "ephemeral_{}_input_tokens", "input_cache_creation_{}"]
)
def test_cache_writes_that_langfuse_lists_by_lifetime_are_counted_once(undivided, total, name):
    details = {"input": 10, "input_cache_read": 2000, name.format("5m"): 100, name.format("1h"): 200, "output": 5}
    [recording] = recordings([generation(BODY, usageDetails=details | undivided | total)])
    assert recording.requests[0].usage == Usage(input=2310, cache_read=2000, cache_write=300, long_cache_write=200)


@pytest.mark.parametrize(
    "placeholder",
    [
        "@@@langfuseMedia:type=application/pdf|id=x1|source=base64_data_uri@@@",
        "data:application/pdf;base64,[base64_data truncated: 1.75MB]",
        f"data:application/pdf;base64,{'JVBE' * 100}... (litellm_truncated skipped 900000 chars) ...AAAA",
    ],
    ids=["Langfuse", "LiteLLM", "LiteLLM's spend log"],
)
def test_a_file_that_an_export_left_out_is_sized_from_the_usage_and_remarked(placeholder, tmp_path):
    file = {"role": "user", "content": [{"type": "file", "file": {"file_data": placeholder}}]}
    body = request(Api.CHAT, agent_run(1), system="Hi.", tools=["read"])
    body["messages"].append(file)
    longer = body | {"messages": [*body["messages"], {"role": "assistant", "content": "Read."}, body["messages"][1]]}
    rows = [generation(each, number, usageDetails={"input": 50_000}) for number, each in enumerate((body, longer))]
    report = replay(save(tmp_path / "a.jsonl", rows))
    assert report["strategies"]["direct"]["input_tokens"] == pytest.approx(100_000, abs=100)
    assert report["conversations"] == 1 and "left out a file" in report["notes"][0]
    unmetered = replay(save(tmp_path / "b.jsonl", [generation(body, usageDetails=None)]))
    assert "cost is too low" in unmetered["notes"][-1]


@pytest.mark.parametrize("delimiter", ";\t")
def test_a_table_that_a_spreadsheet_saved_gives_the_same_figures(delimiter, tmp_path):
    saved = as_csv(tmp_path / "a.csv", [spend_row(BODY, prompt_tokens="2,310", call_type="ACompletion ")], delimiter)
    assert replay(saved) == replay(as_csv(tmp_path / "b.csv", [spend_row(BODY)]))

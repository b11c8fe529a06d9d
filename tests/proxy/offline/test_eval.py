import json
import re

import pytest
from aiohttp import web
from typer.testing import CliRunner

from prefold.cli import app
from prefold.errors import StartupError
from prefold.offline.evaluation.cases import ReaderQuestion
from prefold.offline.evaluation.scoring import Mark, Measure, is_right, score_of
from prefold.offline.evaluation.suite import generate
from tests.support.extraction import IMPLIED, NO_PLAIN_FACTS, RULE, conversation, finds_the_need, is_extraction
from tests.support.wire import request

SMALL = ("--count", 3, "--history", 2500, "--budget", 900)
CASE = {
    "messages": request("chat", conversation(20))["messages"],
    "labels": [{"type": "constraint", "terms": ["$450"]}, {"type": "implied", "terms": ["stairs"], "note": IMPLIED}],
    "questions": [
        {"text": "What is my cap?", "answers": ["450"]},
        {"text": "Climb or ride?", "answers": ["lift"], "ruled_out": ["climb"]},
    ],
}


def printed(*arguments):
    return CliRunner().invoke(app, ["eval", *map(str, arguments)], catch_exceptions=False).stdout


def report(*arguments):
    return json.loads(printed(*arguments, "--json"))


def passed(report, measure):
    return {name: results[measure]["all"]["passed"] for name, results in report["strategies"].items()}


@pytest.fixture
def cases(tmp_path):
    def write(*lines, end="\n", start=""):
        path = tmp_path / "cases.jsonl"
        text = start + end.join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        path.write_bytes(text.encode())
        return path

    return write


def models(received):
    """An extractor, a summariser that writes too much, and a reader that knows only what its prompt says."""
    if is_extraction(received):
        return finds_the_need(received)
    if "Summarize the conversation" in received.text:
        return {"text": RULE + " Much else was said." * 500}
    if "What is my cap?" in received.text:
        return {"text": "It is $450." if RULE in received.text else "Perhaps $4500."}
    return {"text": "Take the lift, do not climb." if IMPLIED in received.text else "Climb, or take the lift."}


def test_the_ledger_retains_more_of_the_suite_than_either_baseline():
    result = report(*SMALL)
    kept = passed(result, "retention")
    assert (kept["full"], kept["none"]) == (30, 0)
    assert kept["ledger"] > max(kept["window"], kept["drop-half"])
    assert set(kept) == {"full", "none", "window", "drop-half", "ledger"}
    for name, results in result["strategies"].items():
        assert not results["over_budget"] and len(results["failures"]) == 30 - kept[name]
        assert set(results["retention"]["by_type"]) == {"constraint", "conclusion", "counter_example"}
        assert set(results["retention"]["by_language"]) == {"en", "zh"}
    assert 2.5 < result["strategies"]["window"]["compression"] < 3.2


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_suite_is_seeded_and_each_value_stands_in_one_turn(language):
    suite = generate(language, 30, 600, seed=1)
    assert suite == generate(language, 30, 600, seed=1) != generate(language, 30, 600, seed=2)
    for case in suite:
        texts = [message["content"] or "" for message in case.messages]
        for label in case.labels:
            assert [text for text in texts if label.terms[-1] in text] == [label.note.partition(": ")[2]]
    styles = [label.note.partition(":")[0] for case in suite for label in case.labels]
    assert {styles.count(style) for style in ("explicit", "casual", "implicit")} == {50}


def test_all_strategies_are_scored_on_three_measures(upstream, cases, policy_path, monkeypatch):
    monkeypatch.setenv("PREFOLD_READER_KEY", "sk-reader")
    upstream.reply = models
    reader, extractor = ("--reader", upstream.url, "--reader-model", "r"), ("--extractor", f"{upstream.url}/v1")
    flags = ("--budget", 1200, "--parallel", 2, "--policy", policy_path({"defaults": NO_PLAIN_FACTS}))
    result = report(cases(CASE, CASE), *flags, *reader, *extractor, "--extractor-model", "x")
    order = ["full", "none", "window", "drop-half", "summary", "ledger", "ledger-model"]
    assert passed(result, "retention") == dict(zip(order, [4, 0, 0, 0, 2, 2, 4], strict=True))
    assert passed(result, "accuracy") == dict(zip(order, [2, 0, 0, 0, 2, 2, 2], strict=True))
    assert passed(result, "recovery") == dict(zip(order, [2, 0, 0, 0, 0, 0, 2], strict=True))
    assert not any(results["over_budget"] for results in result["strategies"].values())
    assert result["extraction"]["entries"] == {"accepted": 2}
    keys = {(call.json["model"], call.headers.get("authorization")) for call in upstream.requests}
    assert keys == {("r", "Bearer sk-reader"), ("x", None)}


def test_the_table_lists_failures_as_plain_text_and_a_policy_changes_them(cases, policy_path):
    case = CASE | {"labels": [{"type": "constraint", "terms": ["stairs"], "note": "[red]\x1b[2Jstairs"}]}
    table = printed(cases(case), "--budget", 1200, "--policy", policy_path({"defaults": NO_PLAIN_FACTS}))
    assert re.search(r"ledger +[\d,]+ +\d\.\dx +0/1 \[0-79%\]", table)
    assert "(see ledger.weights.constraints):\n  line 1  [red] [2Jstairs" in table
    cued = NO_PLAIN_FACTS["ledger"] | {"constraint_cues": ["enemy"]}
    policy = policy_path({"defaults": {"budget": {"max_input_tokens": 1200}, "ledger": cued}})
    assert passed(report(cases(case), "--policy", policy, "--strategy", "ledger"), "retention") == {"ledger": 1}


def test_printed_cases_read_back_however_the_file_is_saved(cases):
    flags = ("--count", 1, "--history", 1200, "--budget", 600)
    saved = cases(*printed(*flags, "--print-cases").splitlines(), "", end="\r\n \r\n", start="\ufeff")
    assert report(saved, *flags) == report(*flags)


def test_a_failed_call_is_counted_apart_but_a_dead_reader_ends_the_run(upstream, cases):
    async def fails_later(request, received):
        return await upstream.answer(request, received) if len(upstream.requests) == 1 else web.Response(status=429)

    upstream.handler = fails_later
    flags = (cases(CASE), "--strategy", "full", "--reader", upstream.url, "--reader-model", "r")
    result = report(*flags)
    assert result["models"]["reader"]["calls"] == {"answered": 1, "status_429": 1}
    assert "recovery" not in result["strategies"]["full"]
    with pytest.raises(StartupError, match=r"the reader at .* did not answer: status_429"):
        report(*flags)


@pytest.mark.parametrize(
    ("lines", "flags", "message"),
    [
        ([""], [], "holds no case"),
        ([CASE, "{"], [], "line 2: .* one case"),
        ([CASE | {"version": 2, "novel": 1}], [], "reads cases of version 1"),
        ([CASE | {"label": []}], [], "unknown field `label`"),
        ([{"messages": CASE["messages"]}], [], "neither `labels` nor `questions`"),
        ([CASE | {"labels": [{"type": "x", "terms": ["45"]}]}], [], "do not hold the label"),
        ([CASE], ["--reader", "http://127.0.0.1"], "go together"),
        ([CASE], ["--reader", "127.0.0.1", "--reader-model", "r"], "must be a URL"),
        ([CASE], ["--strategy", "ledger-model"], "needs --extractor"),
        ([CASE], ["--tenant", "nobody"], "--tenant must be"),
    ],
)
def test_bad_input_is_named(cases, lines, flags, message):
    with pytest.raises(StartupError, match=message):
        printed(cases(*lines), *flags)


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("$1,200.", True),
        ("1200.00", True),
        ("最多１２００元", True),
        ("1200, not 900", True),
        ("900, not 1200", False),
        ("12000", False),
        ("1200.5", False),
        ("0.1200", False),
        ("", False),
    ],
)
def test_the_first_value_that_a_reply_names_is_its_answer(reply, right):
    assert is_right(ReaderQuestion("How much?", ["1200"], wrong=["900"]), reply) is right


def test_intervals_are_wilsons():
    score = score_of([Mark(Measure.ACCURACY, "", "", "", number < 81, "") for number in range(263)])
    assert (score.low, score.high) == (0.2553, 0.3662)

import copy
import gzip
import json

import pytest

from prefold.errors import StartupError
from prefold.offline.replay.recording import Compaction
from prefold_policies.prompt.conversation import Api
from tests.support.logs import START, ClaudeLog, CodexLog, invoke, recordings, replay, results_of, save, tool_use
from tests.support.wire import HISTORY, prose


def history(recording):
    return json.loads(recording.body)[HISTORY[recording.api]]


def outline(recording):
    """What each message says, or the id of the call that it makes or answers."""

    def gist(block):
        return block.get("text") or block.get("tool_use_id") or block.get("call_id") or block.get("id")

    def said(message):
        content = message.get("content", [message])
        return content if isinstance(content, str) else " ".join(map(gist, content))

    return list(map(said, history(recording)))


def chat(log, *words):
    for word in words:
        log.user(f"{word}?")
        log.reply(f"{word}.")
    return log


def test_claude_codes_lines_are_gathered_into_replies_and_parallel_results():
    log = ClaudeLog()
    log.user("Go.")
    log.line("attachment", attachment={"type": "date"}, rendered=[{"content": "Today."}])
    log.reply("Reading.", tool_use("a"), tool_use("b"))
    first_call = log.lines[-2]["uuid"]
    log.result("b", "two")
    log.parent = first_call
    log.result("a", "one")
    log.line("progress", data={})
    log.lines += [{"type": "api-request", "params": {"model": "m"}}, {"type": "mode", "sessionId": "s1"}]
    log.reply("API Error", model="<synthetic>")
    log.line("attachment", attachment={"type": "queued_command", "prompt": "Hurry."})
    log.reply("Done.", read=20_000, written=50)
    [recording] = recordings(log.lines)
    assert outline(recording) == ["Go. Today.", "Reading. a b", "b a Hurry.", "Done."]
    assert [(sent.end, sent.usage.input) for sent in recording.requests] == [(1, 20_000), (3, 20_050)]
    assert (recording.api, recording.requests[0].time) == (Api.MESSAGES, START + 2)


def test_a_folder_of_claude_codes_sessions_counts_each_request_once(tmp_path):
    log = chat(ClaudeLog(), "one", "two")
    rewind, fork = log.parent, copy.deepcopy(log)
    chat(log, "three").parent = rewind
    chat(log, "again")
    fork.fields["sessionId"] = "s2"
    for line in fork.lines:
        line["sessionId"] = "s2"
    save(tmp_path / "project/s1.jsonl", log.lines)
    save(tmp_path / "project/s2.jsonl", chat(fork, "fork").lines)
    save(tmp_path / "project/s1/subagents/agent-a.jsonl", chat(ClaudeLog(isSidechain=True, agentId="a"), "sub").lines)
    save(tmp_path / "project/s1/subagents/agent-a.meta.json", [{"agentType": "Explore"}])
    save(tmp_path / "project/s1/tool-results/x.json", [{"input": "Not a prompt."}])
    (tmp_path / "project/notes.md").write_text("# Notes")
    (tmp_path / "copy.JSONL.gz").write_bytes(gzip.compress((tmp_path / "project/s1.jsonl").read_bytes()))
    report = replay(tmp_path, tmp_path / "project")
    assert (report["requests"], report["conversations"], report["skipped"]) == (6, 3, 0)
    assert (report["sources"], len(report["ignored_files"])) == ({"Claude Code": 6}, 2)
    assert report["recorded"]["input_tokens"] == 6 * 20_000


@pytest.mark.parametrize("kept", [False, True])
def test_claude_codes_compaction_begins_a_shorter_history_in_the_same_conversation(kept, tmp_path):
    log = chat(ClaudeLog(), "one", "two")
    segment = {"headUuid": log.lines[-2]["uuid"], "tailUuid": log.parent, "anchorUuid": f"s1-{len(log.lines) + 1}"}
    log.parent = None
    log.line("system", subtype="compact_boundary", compactMetadata={"preservedSegment": segment} if kept else {})
    log.user("Summary.", isCompactSummary=True)
    _, after = recordings(chat(log, "three").lines)
    assert outline(after) == (["Summary. two?", "two.", "three?", "three."] if kept else ["Summary. three?", "three."])
    report = replay(save(tmp_path / "s.jsonl", log.lines))
    assert (report["requests"], report["conversations"]) == (3, 1)


def test_damaged_lines_are_named_and_the_history_around_them_holds(tmp_path):
    lines = [json.dumps(line) for line in chat(ClaudeLog(), "one", "two", "three").lines]
    lines[3] = lines[3][:40]
    (path := tmp_path / "s.jsonl").write_text("\r\n".join([*lines, lines[1][:60]]))
    report = replay(tmp_path)
    assert [(problem["file"], problem["line"]) for problem in report["problems"]] == [(str(path), 4), (str(path), 8)]
    assert (report["requests"], report["conversations"]) == (3, 1)
    assert "parent is missing" in report["notes"][0]


@pytest.mark.parametrize(("pause", "hour", "is_cached"), [(200, False, True), (400, False, False), (400, True, True)])
def test_the_head_the_clock_and_the_marks_give_the_recorded_bill(pause, hour, is_cached, tmp_path):
    log = ClaudeLog()
    log.user("Go.")
    log.reply("Yes.", read=12_000, written=8000, hour=hour)
    log.time += pause
    log.user("More.")
    read = 20_000 if is_cached else 12_000  # other sessions keep so much of the head warm
    log.reply("No.", read=read, written=20_012 - read, hour=hour)
    recorded = replay(path := save(tmp_path / "s.jsonl", log.lines))["recorded"]
    assert recorded["requests"] == 2
    assert recorded["error"] == pytest.approx(0, abs=0.002)
    assert "recorded" in invoke(path).stdout
    assert replay(path, "--model", "gpt-5.6")["recorded"] is None


def test_hidden_reasoning_is_billed_again_at_its_recorded_length(tmp_path):
    log = ClaudeLog()
    log.user("Go.")
    log.reply({"type": "thinking", "thinking": "", "signature": "c2ln"}, "Yes.", output=5000)
    log.user("More.")
    log.reply("No.", read=20_000, written=5005)
    assert replay(save(tmp_path / "s.jsonl", log.lines))["recorded"]["error"] == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize("order", ["call usage output", "call output usage", "usage call output"])
def test_codexs_usage_finds_its_request_wherever_a_version_logs_it(order):
    log = CodexLog()
    log.say("developer", "Rules.")
    log.say("user", "Go.")
    for number in range(3):
        for step in order.split():
            getattr(log, step)(1000 + number if step == "usage" else f"c{number}")
        log.usage(1000 + number)
    [recording] = recordings(log.lines)
    assert [(sent.end, sent.usage.input) for sent in recording.requests] == [(2, 1000), (4, 1001), (6, 1002)]
    assert (recording.api, recording.model) == (Api.RESPONSES, "gpt-5.4")


def test_codexs_rollbacks_and_compactions_rewrite_the_history():
    log = CodexLog()
    log.exchange("one?", "one.", 1000)
    log.exchange("two?", "two.", 1001)
    log.say("user", "<turn_aborted>")
    log.line("event_msg", type="thread_rolled_back", num_turns=1)
    log.exchange("three?", "three.", 1002)
    log.line("compacted", message="Summary.")
    log.exchange("four?", "four.", 1003)
    log.line("compacted", message="", replacement_history=[{"role": "user", "content": "Kept."}])
    log.exchange("five?", "five.", 1004)
    _, after = recordings(log.lines)
    assert " ".join(outline(after)) == "one? one. three? three. one? three? Summary. four? four. Kept. five? five."
    assert after.compactions == (Compaction(4, 7), Compaction(9, 10))


def test_instructions_that_codex_sends_as_items_are_not_sent_twice():
    log = CodexLog()
    log.line("response_item", type="additional_tools", role="developer", tools=[])
    log.say("developer", "You are a coding agent.")
    log.exchange("one?", "one.", 1000)
    assert recordings(log.lines)[0].body.count(b"You are a coding agent.") == 1


def test_a_codex_result_is_cut_as_codex_cuts_it():
    log = CodexLog()
    log.say("user", "Go.")
    log.call("c")
    log.output("c", "x" * 100_000)
    assert len(history(recordings(log.lines)[0])[-1]["output"]) == 48_001


def test_a_codex_fork_adds_only_its_own_requests_and_one_by_reference_is_noted(tmp_path):
    first, fork, later = CodexLog(), CodexLog("c2", start=100), CodexLog("c3", history_base={"thread_id": "c1"})
    fork.line("session_meta", id="c1")
    for log in first, fork:
        log.exchange("one?", "one.", 1000)
    fork.exchange("two?", "two.", 1010)
    later.exchange("three?", "three.", 1020)
    for name, log in ("a", fork), ("b", first), ("c", later):
        save(tmp_path / f"2026/rollout-{name}.jsonl", log.lines)
    report = replay(tmp_path)
    assert (report["requests"], report["conversations"], report["recorded"]["input_tokens"]) == (3, 3, 3030)
    assert "was not given" in report["notes"][0]


def test_a_codex_fork_by_reference_is_played_as_a_copy_would_be(tmp_path):
    parent_id = "019d0000-0000-7000-8000-000000000001"
    first, copied = CodexLog(parent_id), CodexLog("c2")
    for log in first, copied:
        log.exchange("one?", prose(2000), 5000)
    fork = CodexLog("c2", history_base={"thread_id": parent_id, "end_ordinal_exclusive": len(first.lines)})
    first.exchange("later?", "later.", 7000)
    for log in fork, copied:
        log.time = 50
        log.exchange("two?", "two.", 7010)
    parent = save(tmp_path / f"rollout-2026-{parent_id}.jsonl", first.lines)
    by_reference, by_copy = save(tmp_path / "a.jsonl", fork.lines), save(tmp_path / "b.jsonl", copied.lines)
    assert replay(parent, by_reference) == replay(parent, by_copy)


def test_a_new_turn_drops_older_models_reasoning_and_the_cache_behind_it(tmp_path):
    log = CodexLog()
    log.say("user", "Go.")
    log.line("response_item", type="reasoning", summary=[])
    log.call("c")
    log.usage(5000)
    log.output("c", prose(3000))
    log.say("assistant", "Done.")
    log.usage(8000)
    log.exchange("More.", "No.", 8001)
    direct = replay(save(tmp_path / "s.jsonl", log.lines))["strategies"]["direct"]
    assert direct["cached"] * direct["input_tokens"] == pytest.approx(2 * 5000, abs=5)


def opencode_session(provider, model):
    def message(number, role, *parts, **info):
        tokens = {"input": 100 * number, "output": 9, "cache": {"read": 2000, "write": 0}}
        reply = {"providerID": provider, "modelID": model, "tokens": tokens} if role == "assistant" else {}
        time = {"created": (START + number) * 1000}
        return {"info": {"id": f"m{number}", "role": role, "time": time, **reply, **info}, "parts": list(parts)}

    def text(words):
        return {"type": "text", "text": words}

    state = {"status": "completed", "input": {"a": 1}, "output": "Long.", "time": {"compacted": (START + 4) * 1000}}
    messages = [
        message(1, "user", text("Go.")),
        message(2, "assistant", {"type": "reasoning"}, {"type": "tool", "tool": "ls", "callID": "c", "state": state}),
        message(3, "assistant", text("Done.")),
        message(4, "user", text("More.")),
        message(5, "assistant", text("Half"), error={"name": "APIError"}),
        message(6, "assistant", text("No.")),
        message(7, "user", {"type": "compaction", "auto": False}),
        message(8, "assistant", text("Summary."), summary=True),
        message(9, "user", text("Again.")),
        message(10, "assistant", text("Yes.")),
    ]
    return {"info": {"id": "ses_1"}, "messages": messages}


@pytest.mark.parametrize(
    ("provider", "model", "api"),
    [
        ("anthropic", "claude-sonnet-4-6", Api.MESSAGES),
        ("github-copilot", "gpt-5.4", Api.RESPONSES),
        ("google", "gemini-3.5-flash", Api.GEMINI),
        ("openrouter", "anthropic/claude-sonnet-4.6", Api.CHAT),
    ],
)
def test_opencode_is_played_in_its_providers_api_with_its_pruning_and_compaction(provider, model, api, tmp_path):
    session = opencode_session(provider, model)
    whole, pruned, compacted = found = recordings([session])
    assert [[sent.id for sent in each.requests] for each in found] == [["m2", "m3"], ["m6"], ["m10"]]
    assert {each.api for each in found} == {api}
    assert b"Long." in whole.body and b"Long." not in pruned.body and b"Half" not in pruned.body
    assert b"Summary." in compacted.body and b"Go." not in compacted.body
    (path := tmp_path / "s.json").write_text(json.dumps(session, indent=2))
    report = replay(path)
    assert (report["requests"], report["conversations"], report["recorded"]["input_tokens"]) == (4, 1, 10_100)


def test_opencodes_database_is_answered_with_the_command_that_exports_it(tmp_path):
    [problem] = results_of(b"SQLite format 3\0\n\xff\n").problems
    assert "opencode export" in problem.reason
    with pytest.raises(StartupError, match="no conversation"):
        invoke(tmp_path)


def test_a_claude_code_message_of_an_unknown_type_is_named(tmp_path):
    lines = chat(ClaudeLog(), "one", "two").lines
    lines[2]["type"] = "Assistant"
    [problem] = replay(save(tmp_path / "s.jsonl", lines))["problems"]
    assert problem["line"] == 3 and "`type`" in problem["reason"]

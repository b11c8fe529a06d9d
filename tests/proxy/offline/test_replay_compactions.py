"""A replay compares with what the client really did, and with what it could do alone."""

import pytest

from benchmarks.savings import CLIENTS, recording_of
from prefold.config.policy_file import load_policy
from prefold.offline.replay.play.parsing import LogParser
from prefold.offline.replay.play.player import Player
from prefold.offline.replay.report.results import DIRECT, Results
from tests.support.logs import START, ClaudeLog, CodexLog, invoke, replay, save, stamp
from tests.support.wire import prose

HEAD, TURN = 3000, 1000
RULE = "Never touch the billing tables."


def turns():
    """Eight questions, each with its prompt's recorded size. The client compacts before the seventh."""
    for number in range(8):
        yield number == 6, f"{RULE * (number == 1)} Step {number}?", prose(TURN, number), HEAD + number % 6 * TURN


def claude_code(*, compacts=True, manual=False):
    log = ClaudeLog()
    for is_compacted, question, answer, tokens in turns():
        if is_compacted and compacts:
            before, log.parent = log.parent, None
            metadata = {"trigger": "manual" if manual else "auto"}
            log.line("system", subtype="compact_boundary", logicalParentUuid=before, compactMetadata=metadata)
            log.user("Summary.", isCompactSummary=True)
            log.line("attachment", attachment={"type": "file"}, rendered=[{"content": "A file, read again."}])
        log.user(question)
        log.reply(answer, written=tokens)
    return log.lines


def codex(*, compacts=True):
    log = CodexLog()
    for is_compacted, question, answer, tokens in turns():
        if is_compacted and compacts:
            log.line("compacted", message="", replacement_history=[{"role": "user", "content": "Summary."}])
        log.exchange(question, answer, tokens)
    return log.lines


def opencode(*, compacts=True, manual=False):
    messages = []

    def add(role, part, **info):
        info |= {"id": f"m{len(messages)}", "role": role, "time": {"created": (START + len(messages)) * 1000}}
        messages.append({"info": info | {"providerID": "openai", "modelID": "gpt-5.4"}, "parts": [part]})

    for is_compacted, question, answer, tokens in turns():
        if is_compacted and compacts:
            add("user", {"type": "compaction", "auto": not manual})
            add("assistant", {"type": "text", "text": "Summary."}, summary=True)
        add("user", {"type": "text", "text": question})
        add("assistant", {"type": "text", "text": answer}, tokens={"input": tokens})
    return [{"info": {"id": "ses_1"}, "messages": messages}]


@pytest.mark.parametrize("agent", [claude_code, codex, opencode])
def test_a_client_behind_a_lower_budget_does_not_compact(agent, tmp_path):
    real, unbroken = save(tmp_path / "a.jsonl", agent()), save(tmp_path / "b.jsonl", agent(compacts=False))
    report, expected = (replay(path, "--budget", 6500) for path in (real, unbroken))
    assert (report["requests"], report["conversations"]) == (8, 1)
    for strategy in "prefold", "drop_half", "summarise":
        for figure in "input_tokens", "input_cost_usd", "folds", "needs_kept":
            assert report["strategies"][strategy][figure] == expected["strategies"][strategy][figure]
    direct, simulated = report["strategies"]["direct"], report["recorded"]["simulated"]
    assert simulated["input_tokens"] < expected["strategies"]["direct"]["input_tokens"] - 10 * TURN
    assert direct["extra_calls"] == 1 and direct["input_cost_usd"] > simulated["input_cost_usd"]
    assert "1 compaction of the clients' own" in invoke(real).stdout


@pytest.mark.parametrize("agent", [claude_code, codex, opencode])
@pytest.mark.parametrize("flags", [(), ("--budget", 50_000)])
def test_a_budget_that_is_never_reached_changes_nothing(agent, flags, tmp_path):
    strategies = replay(save(tmp_path / "a.jsonl", agent()), *flags)["strategies"]
    assert len({row["input_tokens"] for row in strategies.values()}) == 1


@pytest.mark.parametrize("agent", [claude_code, opencode])
def test_a_compaction_that_the_user_asked_for_happens_under_any_budget(agent, tmp_path):
    automatic, manual = (
        replay(save(tmp_path / "a.jsonl", agent(manual=manual)), "--budget", 6500) for manual in (False, True)
    )
    assert manual["requests"] == 8 and manual["strategies"]["direct"]["extra_calls"] == 0
    assert manual["strategies"]["prefold"]["input_tokens"] < automatic["strategies"]["prefold"]["input_tokens"]


def test_a_client_that_summarises_pays_for_each_summary_and_is_not_judged(tmp_path, policy_path):
    path = save(tmp_path / "a.jsonl", codex(compacts=False))

    def row(output):
        policy = policy_path({"models": {"gpt-5.4": {"price": {"input": 1, "output": output}}}})
        return replay(path, "--budget", 7000, "--policy", policy)["strategies"]["summarise"]

    free, dear = row(0), row(1000)
    assert dear["extra_calls"] == dear["folds"] > 0 == dear["over_budget"]
    assert dear["input_cost_usd"] - free["input_cost_usd"] == pytest.approx(dear["folds"], rel=0.01)
    assert dear["needs_kept"] is dear["stated_values_kept"] is dear["weakest"] is None


def test_the_benchmark_finds_a_sessions_head_and_compactions_from_its_usage():
    messages, usage = [], []
    for _, question, answer, tokens in turns():
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        usage.append({"message": len(messages) - 1, "input": tokens, "cache_read": 0, "cache_write": 0, "output": 9})
    session = {"id": "codex/1", "messages": messages, "usage": usage, "times": list(map(stamp, range(16)))}
    Player(LogParser(load_policy(CLIENTS), "default"), results := Results(), {}).play(recording_of(1, session))
    assert (results.requests, results.scores[DIRECT].extra_calls) == (8, 1)
    assert results.simulated.input_tokens == pytest.approx(results.recorded.input_tokens, rel=0.1)

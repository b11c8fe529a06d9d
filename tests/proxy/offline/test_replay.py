import gzip
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from prefold import Engine
from prefold.errors import StartupError
from prefold.offline import samples
from prefold.offline.samples import Transcript
from prefold_policies.prompt.conversation import Api
from tests.support.logs import invoke, replay
from tests.support.wire import PATHS, agent_run, assistant, prose, request, user


@pytest.fixture
def log(tmp_path):
    def write(*records):
        path = tmp_path / "log.jsonl.gz"
        lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
        path.write_bytes(gzip.compress("\n".join(lines).encode(), 1))
        return path

    return write


def test_prefold_costs_less_than_a_window_and_keeps_more_than_dropping_half(log):
    report = replay(log(samples.agent_run(3, files=16).body()), "--budget", 7000)
    direct, window, half, ours, _ = report["strategies"].values()
    assert report["folds"] > 0
    assert ours["cost_vs_direct"] < direct["cost_vs_direct"] == 1 < window["cost_vs_direct"]
    assert direct["stated_values_kept"] == direct["reused_names_kept"] == 1
    assert ours["stated_values_kept"] > half["stated_values_kept"]
    assert direct["needs_kept"] == 1 >= ours["needs_kept"] > window["needs_kept"] > half["needs_kept"]
    assert ours["over_budget"] == half["over_budget"] == window["over_budget"] == 0 < direct["over_budget"]


def test_a_conversation_its_logged_requests_and_its_logged_exchanges_give_the_same_figures(log):
    chats = [samples.support_chat(seed, orders=8) for seed in (1, 2)]
    turns = [
        turn for _, turn in sorted((pair for chat in chats for pair in enumerate(chat.turns())), key=lambda p: p[0])
    ]
    flags = ("--budget", 2600, "--model", "gpt-5.6")
    whole = replay(log(*(chat.body() for chat in chats)), *flags)
    assert (whole["conversations"], whole["requests"]) == (2, len(turns))
    assert whole["folds"] and whole["reused_names"]
    assert replay(log(*({"model": "gpt-5.6", **body} for body, _ in turns)), *flags) == whole
    assert replay(log(*(body | {"messages": [*body["messages"], reply]} for body, reply in turns)), *flags) == whole


@pytest.mark.parametrize("other", [{"system": "Be thorough."}, {"model": "gpt-5.6"}, {"tools": ["read"]}])
def test_a_conversation_under_another_head_is_played_in_full(log, other):
    turns = [*agent_run(4), assistant("Done.")]
    for lengths in [10], [2, 4, 6, 8, 10]:
        report = replay(log(*(request(Api.CHAT, turns[:end], **head) for end in lengths for head in ({}, other))))
        assert (report["conversations"], report["requests"]) == (2, 10)


def test_a_head_that_changes_as_a_conversation_goes_on_does_not_split_it(log):
    turns = [*agent_run(4), assistant("Done.")]
    report = replay(log(*(request(Api.CHAT, turns[:end], system=f"Step {end}.") for end in (2, 4, 6, 8, 10))))
    assert (report["conversations"], report["requests"]) == (1, 5)


@pytest.mark.parametrize("api", Api)
def test_a_replay_counts_what_the_proxy_itself_forwards(api, log, start_proxy):
    turns, proxy = agent_run(14), start_proxy(budget=1800)
    bodies = [request(api, turns[:length], system="Be brief.", tools=["b", "a"]) for length in range(1, 30, 2)]
    answers = [proxy.post(PATHS[api], body).headers for body in bodies]
    proxy.flush()  # its log lines must not land in the command's output
    report = replay(log(*({"url": PATHS[api], "body": body} for body in bodies)), "--budget", 1800)
    assert report["folds"] > 0
    for strategy, header in ("prefold", "Prefold-Tokens-Sent"), ("direct", "Prefold-Tokens-Received"):
        counted = sum(int(headers[header]) for headers in answers)
        assert report["strategies"][strategy]["input_tokens"] == pytest.approx(counted, abs=len(bodies))


def test_retention_counts_the_values_and_names_that_it_says(log):
    chat = Transcript("Use tool_x9.")
    chat.user("Tidy task_7.")
    chat.call(None, "list", {}, "old_file.py")
    chat.assistant("Done.")
    chat.user("Spend under 412.50 in Ghent, on task_7.")
    for seed in range(12):
        chat.assistant(prose(150, seed))
        chat.user("Go on.")
    chat.call(None, "list", {}, "new_name")
    chat.call(None, "open", {"names": "src/old_file.py new_name task_7 tool_x9 never_seen"}, "ok")
    report = replay(log(chat.body()), "--budget", 1000)
    window = report["strategies"]["sliding_window"]
    assert (report["stated_values"], report["reused_names"]) == (2, 1)
    assert (window["stated_values_kept"], window["reused_names_kept"]) == (0, 0)


def test_a_logged_request_is_played_once_unless_told_otherwise(log):
    path = log(request(Api.CHAT, agent_run(4)))
    assert (replay(path)["requests"], replay(path, "--turns")["requests"]) == (1, 5)
    assert "--turns" in invoke(path).stdout
    assert replay(log(samples.support_chat(1, orders=2).body()), "--no-turns")["requests"] == 1


def test_a_tenants_rules_and_a_policys_price_apply(log, policy_path):
    policy = {
        "tenants": {"desk": {"key_sha256": ["0" * 64]}},
        "models": {"ours": {"price": {"input": 2, "output": 9}}},
        "rules": [{"match": {"tenant": "desk"}, "set": {"budget": {"max_input_tokens": 3000}}}],
    }
    path = log(samples.support_chat(1, orders=12).body())
    report = replay(path, "--policy", policy_path(policy), "--tenant", "desk", "--model", "ours")
    direct = report["strategies"]["direct"]
    assert report["folds"] > 0
    assert direct["input_cost_usd"] == pytest.approx(direct["input_tokens"] * 2e-6)
    with pytest.raises(StartupError, match=r"--tenant .*desk"):
        replay(path, "--policy", policy_path(policy), "--tenant", "dusk")


def test_a_share_picks_the_conversations_that_the_proxy_would(log, policy_path):
    policy = policy_path(
        {"rules": [{"name": "t", "match": {"share": 0.5}, "set": {"budget": {"max_input_tokens": 900}}}]}
    )
    bodies = [request(Api.CHAT, [user(f"Task {number}."), *agent_run(8)[1:]]) for number in range(12)]
    engine = Engine(policy=policy)
    sent = [engine.shape(body, api="chat").tokens_sent for body in bodies]
    assert min(sent) <= 900 < max(sent)
    assert replay(log(*bodies), "--policy", policy)["strategies"]["prefold"]["input_tokens"] == sum(sent)


def test_an_unknown_price_is_shown_as_unknown_and_a_models_name_stays_text(log):
    path = log({"model": "[bold]x\x1b[2J雪", "messages": [{"role": "user", "content": "Hello"}]})
    assert replay(path)["strategies"]["prefold"]["input_cost_usd"] is None
    shown = invoke(path).stdout
    assert "unknown" in shown and "[bold]x" in shown and "\x1b" not in shown
    assert shown.splitlines()[0].isascii(), "a redirected output may have a narrow encoding"


def test_a_narrow_terminal_cuts_no_figure(log, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    path = log(request(Api.CHAT, agent_run(40)))
    assert f"{replay(path)['strategies']['direct']['input_tokens']:,}" in invoke(path).stdout


def test_a_model_that_the_policy_forbids_is_named(log, policy_path):
    path = log(request(Api.CHAT, agent_run(1)), request(Api.MESSAGES, agent_run(1)))
    [note] = replay(path, "--policy", policy_path({"defaults": {"allowed_models": ["gpt-*"]}}))["notes"]
    assert "would refuse 'claude-sonnet-4-6'" in note


def test_a_client_that_goes_direct_is_not_charged_for_more_than_the_window(log, policy_path):
    policy = policy_path({"models": {"small": {"window": 2000}}})
    report = replay(log(request(Api.CHAT, agent_run(40), model="small")), "--policy", policy)
    assert report["strategies"]["direct"]["input_tokens"] <= 2000


def test_a_budget_that_cannot_be_met_is_not_passed_off_as_a_saving(log):
    report = replay(log(samples.support_chat(1, orders=1).body()), "--budget", 100)
    assert report["strategies"]["prefold"]["over_budget"] == report["requests"]
    assert any("would refuse" in note for note in report["notes"])


def test_a_bad_line_goes_to_standard_error_and_into_the_json(log):
    result = invoke(log("oops", request(Api.CHAT, agent_run(1))), "--json")
    assert result.exit_code == 0
    assert "log.jsonl.gz, line 1: not valid JSON" in result.stderr
    assert [problem["line"] for problem in json.loads(result.stdout)["problems"]] == [1]


def test_a_missing_or_empty_file_is_an_error(log, tmp_path):
    with pytest.raises(StartupError, match="No such file"):
        invoke(tmp_path / "absent.json")
    with pytest.raises(StartupError, match="no conversation or request"):
        invoke(log())


def test_standard_input_is_read_and_a_terminal_shows_progress(log):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "prefold", "replay", "-", "--json"]
    data, environment = log(request(Api.CHAT, agent_run(1))).read_bytes(), os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as child:
        os.close(theirs)
        child.stdin.write(data)
        child.stdin.close()
        shown = b""
        with suppress(OSError):  # how a terminal ends
            while piece := os.read(ours, 65536):
                shown += piece
        assert json.loads(child.stdout.read())["requests"] == 1
    os.close(ours)
    assert b"Replaying" in shown


@pytest.mark.parametrize("generate", [samples.agent_run, samples.support_chat])
def test_a_seed_gives_the_same_conversation_each_time(generate):
    assert generate(1).body() == generate(1).body() != generate(2).body()

"""What real coding agents log is replayed as the requests that they sent. The model is a script."""

import json
import subprocess

import pytest

from tests.integration.agents import (
    CODEX,
    OPENCODE,
    NoteReader,
    in_javascript,
    run_claude_code,
    run_codex,
    run_opencode,
    with_the_read_tool,
    write_notes,
)
from tests.support.logs import replay, save
from tests.support.packages import offline_environment

NOTES = 6


@pytest.fixture
def notes(tmp_path):
    return write_notes(tmp_path / "notes", NOTES)


def check(logs, upstream, tmp_path):
    """The scripted usage sizes the head, and is a guess. So the logs must match the requests in how they grow."""
    sent = [{"url": request.path, "body": request.json} for request in upstream.requests if request.method == "POST"]
    logged, real = replay(logs), replay(save(tmp_path / "sent.jsonl", sent))
    assert (logged["requests"], logged["conversations"], logged["skipped"]) == (NOTES + 1, 1, 0)
    assert logged["recorded"]["requests"] == real["requests"]

    def growth(path):
        reports = (replay(path, flag, "--model", *real["models"]) for flag in ("--turns", "--no-turns"))
        whole, last = (report["strategies"]["direct"]["input_tokens"] for report in reports)
        return last * (NOTES + 1) - whole

    assert growth(logs) == pytest.approx(growth(save(tmp_path / "last.jsonl", sent[-1:])), rel=0.05)


def test_claude_code(upstream, notes, tmp_path):
    upstream.handler = NoteReader(NOTES, lambda name: ("Read", {"file_path": str(notes / name)}))
    run_claude_code(upstream.url, notes, tmp_path / "home")
    check(tmp_path / "home/.claude/projects", upstream, tmp_path)


def test_codex(upstream, notes, tmp_path):
    upstream.handler = NoteReader(NOTES, in_javascript)
    provider = f'{{name = "mock", base_url = "{upstream.url}/v1", env_key = "OPENAI_API_KEY"}}'
    run_codex(f'model_provider = "mock"\nmodel_providers.mock = {provider}', notes, tmp_path / "home")
    check(tmp_path / "home/.codex/sessions", upstream, tmp_path)

    [log] = (tmp_path / "home/.codex/sessions").rglob("*.jsonl")
    command = [CODEX.program("codex"), "exec", "--skip-git-repo-check", "fork", log.stem[-36:], "Go on."]
    environment = offline_environment(tmp_path / "home", OPENAI_API_KEY="sk-test")
    subprocess.run(command, cwd=notes, env=environment, stdin=subprocess.DEVNULL, timeout=120, check=True)
    report = replay(tmp_path / "home/.codex/sessions")
    assert (report["requests"], report["conversations"]) == (NOTES + 2, 2)
    assert not any("not given" in note for note in report["notes"])


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-6", "openai/gpt-5.4"])
def test_opencode(model, upstream, notes, tmp_path):
    def opencode(*arguments):
        command, environment = [OPENCODE.program("opencode"), *arguments], offline_environment(tmp_path / "home")
        return subprocess.check_output(command, cwd=notes, env=environment, stdin=subprocess.DEVNULL, timeout=120)

    upstream.handler = NoteReader(NOTES, with_the_read_tool)
    run_opencode(model, {"options": {"baseURL": f"{upstream.url}/v1", "apiKey": "sk-test"}}, notes, tmp_path / "home")
    [session] = json.loads(opencode("session", "list", "--format", "json"))
    (path := tmp_path / "session.json").write_bytes(opencode("export", session["id"]))
    check(path, upstream, tmp_path)

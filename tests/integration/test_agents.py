"""Real coding agents finish a tool loop through the proxy, across a fold. The model is a script."""

from itertools import pairwise

import pytest

from prefold.apis.routing.paths import route_of
from tests.integration.agents import (
    DONE,
    TASK,
    NoteReader,
    in_a_shell,
    in_javascript,
    run_claude_code,
    run_codex,
    run_opencode,
    with_the_read_tool,
    write_notes,
)
from tests.support.wire import HISTORY, check_structure, without_marks

NOTES = 18
BUDGET = 24_000
CLAUDE_CODE_BUDGET = 40_000  # its tools and system text take half


@pytest.fixture
def notes(tmp_path):
    return write_notes(tmp_path / "notes", NOTES)


def check_the_loop(tap, upstream, budget=BUDGET):
    sent = [request for request in tap.requests if request.method == "POST"]
    api = route_of("POST", upstream.last.path.partition("?")[0]).api
    assert len(sent) == len(upstream.requests) == NOTES + 1
    assert not tap.reported("Prefold-Warnings")
    assert max(map(int, tap.reported("Prefold-Tokens-Received"))) > budget
    assert max(map(int, tap.reported("Prefold-Tokens-Sent"))) <= budget

    for number, request in enumerate(upstream.requests):
        check_structure(api, request.json)
        assert TASK in request.text
        assert number == 0 or f"case_{number - 1}_7731" in request.text, "the newest result must arrive"
    assert "<prefold-ledger>" in upstream.last.text
    assert "note_0.txt" in upstream.last.text
    assert "prefold-ledger" not in tap.last.text

    histories = [without_marks(request.json[HISTORY[api]]) for request in upstream.requests]
    breaks = [before for before, after in pairwise(histories) if after[: len(before)] != before]
    assert 1 <= len(breaks) <= 4, "only a fold may break the prefix"
    for field in ("system", "instructions", "tools"):
        assert all(request.json.get(field) == upstream.last.json.get(field) for request in upstream.requests)


def test_claude_code(tapped, upstream, notes, tmp_path):
    tap = tapped(budget=CLAUDE_CODE_BUDGET)
    upstream.handler = NoteReader(NOTES, lambda name: ("Read", {"file_path": str(notes / name)}))

    assert run_claude_code(tap.url, notes, tmp_path / "home") == DONE

    check_the_loop(tap, upstream, CLAUDE_CODE_BUDGET)


def test_codex_with_its_built_in_provider_falls_back_from_the_websocket(tapped, upstream, notes, tmp_path):
    tap = tapped(budget=BUDGET)
    upstream.handler = NoteReader(NOTES, in_javascript)

    assert run_codex(f'openai_base_url = "{tap.url}/v1"', notes, tmp_path / "home") == DONE

    assert [status for status, _ in tap.answers] == [426] + [200] * (NOTES + 1)
    assert upstream.last.json["input"][0] == tap.last.json["input"][0], "its tools are an item of the history"
    check_the_loop(tap, upstream)


def test_codex_with_a_provider_of_its_own(tapped, upstream, notes, tmp_path):
    tap = tapped(budget=BUDGET)
    upstream.handler = NoteReader(NOTES, in_a_shell)
    settings = f"""
        model = "gpt-5.5"
        model_provider = "prefold"

        [model_providers.prefold]
        name = "prefold"
        base_url = "{tap.url}/v1"
        env_key = "OPENAI_API_KEY"
    """

    assert run_codex(settings, notes, tmp_path / "home") == DONE

    check_the_loop(tap, upstream)


def test_codex_can_still_ask_the_vendor_to_compact_after_a_fold(tapped, upstream, notes, tmp_path):
    tap = tapped(budget=BUDGET)
    upstream.handler = NoteReader(NOTES, in_javascript, reported={14: 260_000})

    assert run_codex(f'openai_base_url = "{tap.url}/v1"', notes, tmp_path / "home") == DONE

    [asking] = [request for request in upstream.requests if "compaction_trigger" in request.text]
    assert asking.json["input"][-1]["type"] == "compaction_trigger"
    assert "<prefold-ledger>" in asking.text
    assert "sealed-summary" in upstream.last.text
    assert without_marks(upstream.last.json) == without_marks(tap.last.json)


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("anthropic/claude-sonnet-4-6", {}),
        ("anthropic/claude-opus-5-5", {}),
        ("openai/gpt-5.5", {}),
        ("local/coder", {"npm": "@ai-sdk/openai-compatible", "models": {"coder": {}}}),
    ],
    ids=["messages", "messages-with-bound-reasoning", "responses", "chat"],
)
def test_opencode(tapped, upstream, notes, tmp_path, model, provider):
    tap = tapped(budget=BUDGET)
    upstream.handler = NoteReader(NOTES, with_the_read_tool)
    options = {"baseURL": f"{tap.url}/v1", "apiKey": "sk-test"}

    assert run_opencode(model, provider | {"options": options}, notes, tmp_path / "home") == DONE

    check_the_loop(tap, upstream)


def test_opencode_outgrows_its_models_window_without_compacting(tapped, upstream, notes, tmp_path):
    tap = tapped(budget=12_000)
    upstream.handler = NoteReader(NOTES, with_the_read_tool)
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "models": {"coder": {"limit": {"context": 18_000, "output": 1000}}},
        "options": {"baseURL": f"{tap.url}/v1", "apiKey": "sk-test"},
    }

    assert run_opencode("local/coder", provider, notes, tmp_path / "home") == DONE

    assert all("tools" in request.json for request in tap.requests), "it asks for a summary without its tools"
    assert max(map(int, tap.reported("Prefold-Tokens-Received"))) > 25_000

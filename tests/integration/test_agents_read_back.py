"""Real coding agents read a folded turn back through their own shell, with default permissions. SDKs use a tool."""

from itertools import pairwise

import pytest

from prefold.apis.routing.paths import route_of
from tests.integration.agents import (
    DONE,
    NoteReader,
    run_claude_code,
    run_codex,
    run_opencode,
    run_sdk_loop,
    write_notes,
)
from tests.support.reading_back import quotations, results_in
from tests.support.wire import HISTORY, check_structure, without_marks

NOTES = 18
BY_ID, BY_WORDS = "m4-m5", "case_0_7731"  # the range holds one result, because long turns share an answer


@pytest.fixture
def notes(tmp_path):
    return write_notes(tmp_path / "notes", NOTES)


def reader(shell, by_id=BY_ID):
    """Reads each note in the shell, and then asks for the first ones again, by id and by words."""
    asks = [shell(f"echo prefold-read {what}") for what in (by_id, f"'{BY_WORDS}'")]
    return NoteReader(NOTES, lambda name: shell(f"cat {name}"), then=[*asks, shell("cat note_17.txt")])


def check_the_reads(tap, upstream, budget, hint="echo prefold-read m7-m9"):
    api = route_of("POST", upstream.last.path.partition("?")[0]).api
    before, by_id, by_words, after = upstream.requests[NOTES:]
    assert hint in before.text, "the ledger must say how to ask"

    read, found = ([text for _, _, text in quotations(results_in(api, each.body)[-1])] for each in (by_id, by_words))
    folded = set(results_in(api, tap.last.body)[:NOTES]).difference(results_in(api, before.body))
    assert any(len(text) > 3000 for text in folded.intersection(read)), "a folded note must come back whole"
    assert any("Note 0 is filed under case_0_7731." in text for text in found)

    assert "<prefold-turn" not in tap.last.text
    assert not tap.reported("Prefold-Warnings")
    assert max(map(int, tap.reported("Prefold-Tokens-Sent"))) <= budget
    check_structure(api, after.json)
    histories = [without_marks(each.json[HISTORY[api]]) for each in (by_id, by_words, after)]
    extends = [later[: len(earlier)] == earlier for earlier, later in pairwise(histories)]
    assert any(extends), "an answer must stay as it was given, and only one of these steps can be a fold"


def test_claude_code(tapped, upstream, notes, tmp_path):
    tap = tapped(budget=40_000)
    upstream.handler = reader(lambda command: ("Bash", {"command": command}))

    assert run_claude_code(tap.url, notes, tmp_path / "home") == DONE

    check_the_reads(tap, upstream, 40_000)


@pytest.mark.parametrize(
    ("settings", "shell"),
    [
        ("", lambda command: ("exec", f'text(await tools.exec_command({{cmd: "{command}", login: false}}))')),
        ('model = "gpt-5.5"', lambda command: ("exec_command", {"cmd": command, "login": False})),
    ],
    ids=["through its exec wrapper", "directly"],
)
def test_codex(tapped, upstream, notes, tmp_path, settings, shell):
    tap = tapped(budget=24_000)
    upstream.handler = reader(shell, by_id="m4-m8")  # a reply is several items here

    assert run_codex(f'openai_base_url = "{tap.url}/v1"\n{settings}', notes, tmp_path / "home") == DONE

    check_the_reads(tap, upstream, 24_000)


def test_opencode(tapped, upstream, notes, tmp_path):
    tap = tapped(budget=24_000)
    upstream.handler = reader(lambda command: ("bash", {"command": command, "description": "Read"}))
    options = {"baseURL": f"{tap.url}/v1", "apiKey": "sk-test"}
    provider = {"npm": "@ai-sdk/openai-compatible", "models": {"coder": {}}, "options": options}

    assert run_opencode("local/coder", provider, notes, tmp_path / "home") == DONE

    check_the_reads(tap, upstream, 24_000)


@pytest.mark.parametrize("sdk", ["anthropic", "google"])
def test_an_sdks_own_tool_loop(tapped, upstream, notes, tmp_path, sdk):
    """Anthropic's runner leaves its history with the vendor unless that is refused."""
    tap = tapped(budget=16_000, defaults={"provider_storage": {"server_history": "forbid"}})
    asks = [("prefold_read", {"what": what}) for what in (BY_ID, BY_WORDS, "m2")]
    upstream.handler = NoteReader(NOTES, lambda name: ("read_note", {"name": name}), then=asks)

    assert run_sdk_loop(sdk, tap.url, notes, tmp_path / "home") == DONE

    check_the_reads(tap, upstream, 16_000, hint="call prefold_read with ids")

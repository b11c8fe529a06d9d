"""Real coding agents carry hand-over notes through their own shell, with default permissions. The model is a script."""

import json

import pytest

from prefold.apis.routing.paths import route_of
from tests.integration.agents import DONE, NoteReader, run_claude_code, run_codex, run_opencode, write_notes
from tests.support.reading_back import results_in
from tests.support.wire import HISTORY, check_structure

FILES = 36
# If a shell or a JavaScript engine ran any of this, it would leave a file or print the word.
NOTE = """Hand-over {number}: it's read up to here (see #12), for $5 or "$HOME".
# Open: `touch ran`, $(touch ran); touch ran > ran
text("EXECUTED".toLowerCase());
Next: the rest of **/*.txt, and don't change notes/frozen.txt."""


class NoteWriter(NoteReader):
    """Reads each file in the shell, and answers each new reminder with the call that `write` makes from a note."""

    def __init__(self, shell, write):
        super().__init__(FILES, lambda name: shell(f"cat {name}"))
        self._write, self.notes = write, []

    async def __call__(self, request, received):
        history = received.json[HISTORY[route_of(request.method, request.path).api]]
        if "<prefold-reminder>" in json.dumps(history[-1]):
            self.notes.append(NOTE.format(number=len(self.notes)))
            self._calls.insert(self._replies, self._write(self.notes[-1]))
        return await super().__call__(request, received)


@pytest.fixture
def folder(tmp_path):
    return write_notes(tmp_path / "notes", FILES)


def check_the_notes(tap, upstream, folder, budget, instruction, output):
    api, notes = route_of("POST", upstream.last.path.partition("?")[0]).api, upstream.handler.notes
    reminded = [at for at, request in enumerate(upstream.requests) if "<prefold-reminder>" in request.text]
    assert len(notes) == len(reminded) >= 3
    for number, at in enumerate(reminded):
        asking, after = upstream.requests[at : at + 2]
        assert instruction in asking.text
        check_structure(api, after.json)
        assert len(after.body) < len(asking.body), "the note must trigger the fold"
        ledger = after.text.partition("<prefold-ledger>")[2].partition("</prefold-ledger>")[0]
        assert f"Hand-over {number}: it's read up to here (see #12), for $5" in ledger
        assert after.text.count("`touch ran`, $(touch ran)") == 1, "only the newest note stands, and only once"

    results = results_in(api, tap.last.body)
    assert sum(output in result for result in results) >= len(notes), "the client must run each call"
    assert not any("executed" in result or "Hand-over" in result for result in results)
    assert not (folder / "ran").exists()
    assert not tap.reported("Prefold-Warnings")
    assert max(map(int, tap.reported("Prefold-Tokens-Sent"))) <= budget


def test_claude_code(tapped, upstream, folder, tmp_path):
    tap = tapped(budget=40_000)
    upstream.handler = NoteWriter(
        lambda command: ("Bash", {"command": command}),
        lambda note: ("Bash", {"command": "echo prefold-note", "description": note}),
    )

    assert run_claude_code(tap.url, folder, tmp_path / "home") == DONE

    assert '"is_error": true' not in tap.last.text, "a call that needs permission is refused in this mode"
    check_the_notes(tap, upstream, folder, 40_000, "argument `description`", "prefold-note")


def test_codex(tapped, upstream, folder, tmp_path):
    tap = tapped(budget=24_000)
    upstream.handler = NoteWriter(
        lambda command: ("exec_command", {"cmd": command, "login": False}),
        lambda note: ("exec_command", {"cmd": "echo prefold-note", "note": note}),
    )

    assert run_codex(f'openai_base_url = "{tap.url}/v1"\nmodel = "gpt-5.5"', folder, tmp_path / "home") == DONE

    check_the_notes(tap, upstream, folder, 24_000, "argument `note`", "prefold-note")


@pytest.mark.parametrize("unmarked", ["", "text("], ids=["as asked", "with a line of code left bare"])
def test_codex_through_its_javascript_tool(tapped, upstream, folder, tmp_path, unmarked):
    def as_comments(note):
        lines = [line if unmarked and line.startswith(unmarked) else f"// {line}" for line in note.splitlines()]
        return "exec", "\n".join(["exit(); // prefold-note", *lines])

    tap = tapped(budget=26_000)
    upstream.handler = NoteWriter(
        lambda command: ("exec", f'text(await tools.exec_command({{cmd: "{command}", login: false}}))'), as_comments
    )

    assert run_codex(f'openai_base_url = "{tap.url}/v1"', folder, tmp_path / "home") == DONE

    assert "Script failed" not in tap.last.text
    check_the_notes(tap, upstream, folder, 26_000, "exit(); // prefold-note", "Script completed")


@pytest.mark.parametrize(
    ("model", "provider", "budget"),
    [
        ("anthropic/claude-opus-5-5", {}, 26_000),
        ("openai/gpt-5.5", {}, 17_000),
        ("local/coder", {"npm": "@ai-sdk/openai-compatible", "models": {"coder": {}}}, 17_000),
    ],
    ids=["messages", "responses", "chat"],
)
def test_opencode(tapped, upstream, folder, tmp_path, model, provider, budget):
    tap = tapped(budget=budget)
    upstream.handler = NoteWriter(
        lambda command: ("bash", {"command": command}),
        lambda note: ("bash", {"command": "echo prefold-note", "note": note}),
    )
    options = {"baseURL": f"{tap.url}/v1", "apiKey": "sk-test"}

    assert run_opencode(model, provider | {"options": options}, folder, tmp_path / "home") == DONE

    assert '"strict": true' not in upstream.last.text, "a strict schema would not let the model add an argument"
    check_the_notes(tap, upstream, folder, budget, "argument `note`", "prefold-note")

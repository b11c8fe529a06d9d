"""Claude Code finishes a tool loop across several folds, behind a provider that enforces Anthropic's rules."""

import re

import pytest

from tests.integration.agents import DONE, TASK, NoteReader, run_claude_code, write_notes
from tests.integration.strict_claude import StrictClaude

NOTES = 60
BUDGET = 48_000


@pytest.mark.parametrize(
    ("model", "provider", "refusals"),
    [
        ("claude-opus-5-6", {"binds": True}, 0),
        ("claude-opus-5-6", {"binds": True, "knows_block_binding": False}, 1),
        ("claude-sonnet-4-6", {"binds": False, "knows_block_binding": False}, 0),
    ],
    ids=["bound", "bound, behind a gateway that refuses block_binding", "not bound"],
)
def test_several_folds(tapped, upstream, tmp_path, model, provider, refusals):
    notes, tap = write_notes(tmp_path / "notes", NOTES), tapped(budget=BUDGET)
    script = NoteReader(NOTES, lambda name: ("Read", {"file_path": str(notes / name)}))
    upstream.handler = claude = StrictClaude(script, **provider)

    assert run_claude_code(tap.url, notes, tmp_path / "home", "--model", model) == DONE

    assert len(claude.refusals) == refusals, claude.refusals
    assert [status for status, _ in tap.answers] == [200] * (NOTES + 1)
    assert {request.json["model"] for request in upstream.requests} == {model}
    assert all(TASK in request.text for request in upstream.requests)
    assert max(map(int, tap.reported("Prefold-Tokens-Sent"))) <= BUDGET
    ledgers = {
        text
        for request in upstream.requests
        for text in re.findall("<prefold-ledger>.*</prefold-ledger>", request.text)
    }
    assert len(ledgers) >= 3
    assert claude.kept_last_thinking[1:].count(False) == len(ledgers), "thinking is lost only at a fold"

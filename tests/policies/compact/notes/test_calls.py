import json

import pytest

from prefold_policies.compact.notes.calls import Note, note_in
from prefold_policies.compact.notes.channels import SHELLS, Channel
from prefold_policies.compact.notes.reminder import ANNOUNCEMENT, ANNOUNCEMENT_TOKENS, REMINDER_TOKENS, reminder_text
from prefold_policies.prompt.item import Kind, Part
from prefold_policies.prompt.tokens import encoding

NOTE = 'Done: it\'s fixed in `a.py` (#12), for $5.\n# Open\n- the // in **/*.py, and "$HOME"'
CHANNELS = [Channel("prefold_note", "text"), Channel("mcp__desk__prefold_note", "text"), *SHELLS]


def call(tool, arguments):
    return Part(Kind.CALL, arguments if isinstance(arguments, str) else json.dumps(arguments), tool=tool)


@pytest.mark.parametrize("channel", CHANNELS, ids=lambda channel: channel.tool)
def test_a_call_made_as_the_reminder_asks_gives_the_note_back_unchanged(channel):
    made = channel.call(NOTE)
    assert note_in(call(made.tool, made.arguments)) == Note(NOTE)


@pytest.mark.parametrize("channel", CHANNELS, ids=lambda channel: channel.tool)
@pytest.mark.parametrize("vocabulary", ["o200k_base", "cl100k_base"])
def test_every_reminder_fits_the_room_set_aside_for_it(channel, vocabulary):
    encode = encoding(vocabulary).encode_ordinary
    assert len(encode(reminder_text(channel, 1500))) + 20 <= REMINDER_TOKENS
    assert len(encode(ANNOUNCEMENT)) + 10 <= ANNOUNCEMENT_TOKENS


@pytest.mark.parametrize(
    "part",
    [
        call("prefold_note", {"text": " \n"}),
        call("prefold_note", {"text": ["a list"]}),
        call("Bash", {"command": "echo prefold-note", "description": "Write a hand-over note"}),
        call("Bash", {"command": "git commit -m 'echo prefold-note'", "description": NOTE}),
        call("Bash", {"command": "echo prefold-notes", "description": NOTE}),
        call("write", {"path": "notes.md", "content": "echo prefold-note", "note": NOTE}),
        call("exec", f"text('x'); exit(); // prefold-note\n// {NOTE}"),
        Part(Kind.RESULT, json.dumps({"text": NOTE}), tool="prefold_note"),
        Part(Kind.TEXT, f"exit(); // prefold-note\n// {NOTE}"),
    ],
)
def test_what_only_looks_like_a_note_is_none(part):
    assert note_in(part) is None


def test_a_command_that_does_more_is_not_only_a_note():
    assert note_in(call("bash", {"command": "echo prefold-note && git push", "note": NOTE})) == Note(NOTE, alone=False)


def test_half_of_an_emoji_is_replaced():
    assert note_in(call("prefold_note", '{"text": "cut \\ud83d"}')) == Note("cut ?")

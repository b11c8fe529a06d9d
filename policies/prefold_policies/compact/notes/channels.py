"""The ways in which a model can be told to write its note, and which of them a request allows."""

import json
import re
from collections.abc import Collection, Sequence

from msgspec import Struct

from prefold_policies.compact.notes.calls import COMMAND, FIRST_LINE, is_note_tool
from prefold_policies.compact.speakers.quoting import as_label
from prefold_policies.policy.guards import GuardedCall


class Channel(Struct, frozen=True, gc=False):
    """A tool, and where in its call the note goes."""

    tool: str
    note_argument: str = ""  # empty for a tool that takes JavaScript in place of arguments
    command_argument: str = ""  # for a shell

    @property
    def instruction(self) -> str:
        tool = as_label(self.tool)
        if not self.note_argument:
            return f"call {tool} with the first line `{FIRST_LINE}` and then the note, each line starting with `// `"
        if not self.command_argument:
            return f"call {tool} with the note as `{self.note_argument}`"
        return (
            f"call {tool} with `{self.command_argument}` set to exactly `{COMMAND}`, and the whole note in the "
            f"argument `{self.note_argument}`, which this command accepts at any length. Never put it in the command"
        )

    def call(self, note: str) -> GuardedCall:
        """The call that a model makes if it follows the instruction."""
        if not self.note_argument:
            return GuardedCall(self.tool, "\n// ".join([FIRST_LINE, *note.splitlines()]), free_text=True)
        command = {self.command_argument: COMMAND} if self.command_argument else {}
        return GuardedCall(self.tool, json.dumps(command | {self.note_argument: note}))


_CODEX = (re.compile(rb"You are Codex|Codex CLI"), re.compile(rb"<shell>(?:bash|zsh)</shell>"))
# Each client's own shell, with the patterns that its prompt's head must match. These clients run the call with no
# permission prompt and resend it unchanged (tests/integration/test_agents_notes.py). Others might do neither.
SHELLS = {
    Channel("Bash", "description", "command"): (re.compile(rb"You are Claude Code|Anthropic's Claude Agent SDK"),),
    Channel("exec_command", "note", "cmd"): _CODEX,
    Channel("exec"): _CODEX,
    Channel("bash", "note", "command"): (re.compile(rb"[Oo]pen[Cc]ode"), re.compile(rb"OS: \w+, Shell: (?:bash|zsh)")),
}


def channels_in(tools: Collection[str], head: Sequence[bytes]) -> list[Channel]:
    """Lists the best first. `head` holds the JSON of the tools, the system text and the opening messages."""
    declared = [Channel(name, "text") for name in sorted(filter(is_note_tool, tools))]
    return declared + [
        shell
        for shell, signs in SHELLS.items()
        if shell.tool in tools and all(any(map(sign.search, head)) for sign in signs)
    ]

"""Request bodies. The agent reads Python's standard library, so that what is counted and folded is real code."""

import json
import sysconfig
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from prefold_policies.prompt.tokens import encoding

MODEL = "gpt-4.1"
LINES_READ = 30  # in one tool round: about 350 tokens

_RUN = "@RUN@"
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "line": {"type": "integer"}}}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Use {name} on a file.", "parameters": _SCHEMA}}
    for name in ("read", "edit", "search", "blame", "lint", "test")
]


def question(number: int, *, stream: bool = False) -> bytes:
    messages = [
        {"role": "system", "content": "You answer questions about orders, briefly and politely."},
        {"role": "user", "content": f"Where is my order {70_000 + number}? It should have come on Tuesday."},
    ]
    return json.dumps({"model": MODEL, "messages": messages, "stream": stream}).encode()


class AgentHistory:
    """An agent's request at `tokens`, and after each of `further` more tool rounds."""

    def __init__(self, tokens: int, further: int = 0) -> None:
        rounds, vocabulary = _rounds(), encoding("o200k_base")
        messages = [
            {"role": "system", "content": "You are a careful coding agent. Read before you edit."},
            {"role": "user", "content": f"Ticket {_RUN}: find every bare except. Never change a public signature."},
        ]
        while tokens > 0:
            messages += (pair := next(rounds))
            tokens -= sum(len(vocabulary.encode_ordinary(message["content"])) for message in pair)
        self._opening = json.dumps({"model": MODEL, "tools": _TOOLS, "messages": messages}).encode().removesuffix(b"]}")
        self._further = [b", " + json.dumps(next(rounds)).encode()[1:-1] for _ in range(further)]

    def requests(self, run: str) -> Iterator[bytes]:
        """Two runs share no message but the system text, so that nothing done for one can serve the other."""
        body = b""
        for piece in (self._opening, *self._further):
            body += piece.replace(_RUN.encode(), run.encode())
            yield body + b"]}"


def _rounds() -> Iterator[list[dict]]:
    for number, (name, line, text) in enumerate(_excerpts()):
        call_id = f"call_{_RUN}_{number}"
        function = {"name": "read", "arguments": json.dumps({"path": f"{_RUN}/{name}", "line": line})}
        calls = [{"id": call_id, "type": "function", "function": function}]
        yield [
            {"role": "assistant", "content": f"I will read {_RUN}/{name} from line {line}.", "tool_calls": calls},
            {"role": "tool", "tool_call_id": call_id, "content": f"{_RUN}/{name}, read {number}\n{text}"},
        ]


def _excerpts() -> Iterator[tuple[str, int, str]]:
    for path in cycle(sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))):
        lines = [f"{at}: {line}" for at, line in enumerate(path.read_text("utf-8").splitlines(), 1)]
        for start in range(0, len(lines), LINES_READ):
            yield path.name, start + 1, "\n".join(lines[start : start + LINES_READ])

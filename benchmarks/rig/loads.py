"""Request bodies. The agent reads Python's library and the chat its manual, so real text is counted and folded."""

import json
import re
import sysconfig
from bisect import bisect_left
from collections.abc import Iterator
from itertools import count, cycle, islice
from pathlib import Path
from pydoc_data.topics import topics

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


class Script:
    """What a conversation goes through, a round at a time."""

    def __init__(self, opening: dict, rounds: Iterator[list[dict]]) -> None:
        self._opening, self._rounds = json.dumps(opening).encode().removesuffix(b"]}"), rounds
        self._spelled: list[bytes] = []
        self._ends = [0]  # in tokens

    def requests(self, run: str, tokens: int) -> Iterator[bytes]:
        """The request at `tokens`, then one for each further round.

        Two runs share no message but the system text, so that nothing done for one can serve the other.
        """
        while self._ends[-1] < tokens:
            self._extend()
        for length in count(bisect_left(self._ends, tokens)):
            if length > len(self._spelled):
                self._extend()
            yield self._request(run, length)

    def _request(self, run: str, length: int) -> bytes:
        return b"".join([self._opening, *self._spelled[:length], b"]}"]).replace(_RUN.encode(), run.encode())

    def _extend(self) -> None:
        messages, encode = next(self._rounds), encoding("o200k_base").encode_ordinary
        self._spelled.append(b", " + json.dumps(messages).encode()[1:-1])
        self._ends.append(self._ends[-1] + sum(len(encode(message["content"])) for message in messages))


def agent_script() -> Script:
    messages = [
        {"role": "system", "content": "You are a careful coding agent. Read before you edit."},
        {"role": "user", "content": f"Ticket {_RUN}: find every bare except. Never change a public signature."},
    ]
    return Script({"model": MODEL, "tools": _TOOLS, "messages": messages}, _rounds())


def chat_script() -> Script:
    messages = [
        {"role": "system", "content": "You teach Python to one pupil, patiently."},
        {"role": "user", "content": f"I am {_RUN}. Take me through the language reference. Never use jargon."},
    ]
    return Script({"model": MODEL, "messages": messages}, _exchanges())


def _exchanges() -> Iterator[list[dict]]:
    """About 150 tokens each. Every second one ends in a question, which makes prefold search the folded turns."""
    manual = " ".join(" ".join(topics.values()).split())
    sentences = cycle([each for each in re.split(r"(?<=[a-z]\.) ", manual) if len(each) < 300 and "**" not in each])
    for number in count():
        told, said = " ".join(islice(sentences, 5)), next(sentences)
        reaction = f"Why is it that {said[:-1]}?" if number % 2 else f"I see. {said}"
        yield [
            {"role": "assistant", "content": f"{told} That was lesson {number}, {_RUN}."},
            {"role": "user", "content": f"{_RUN} here, note {number}. {reaction}"},
        ]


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

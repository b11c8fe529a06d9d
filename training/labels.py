"""Labelled sentences, from files of examples and from conversations."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from prefold_policies.compact.ledger.extract.prose import statements
from prefold_policies.compact.ledger.extract.scorer import Author
from prefold_policies.compact.speakers.clients import TextPurpose, stretches
from prefold_policies.compact.text.terms import subjects_in

MAY_HOLD_PASTE_CHARS = 1200
SUBSTANTIAL_TERMS = 3
RETOLD_SHARE = 0.6
# How much one sentence counts. The written examples are few and certain; labels inferred from a run are neither.
WRITTEN, MARKED, INFERRED = 4.0, 1.0, 0.15

Json = dict[str, Any]


class Example(NamedTuple):
    author: Author
    text: str
    is_needed: bool
    weight: float
    group: str  # its conversation


def written(path: Path) -> Iterator[Example]:
    """A file named after its author, with a line for each sentence: `+ needed` or `- not needed`."""
    for line in path.read_text("utf-8").splitlines():
        if line.startswith(("+ ", "- ")):
            yield Example(Author(path.stem), line[2:], line[0] == "+", WRITTEN, line)


def conversations(path: Path) -> Iterator[Json]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def from_marked_chat(chat: Json) -> Iterator[Example]:
    """A person's sentence is needed if it holds one of the values that `probes` marks in its message."""
    for at, message in enumerate(chat["messages"]):
        values = [probe["value"] for probe in chat["probes"] if probe["message"] == at]
        for text in _sentences(message["content"]) if message["role"] == "user" else ():
            yield Example(Author.PERSON, text, any(value in text for value in values), MARKED, chat["id"])


def from_agent_run(run: Json) -> Iterator[Example]:
    """What a person tells an agent is needed, and so is what the agent reports to them, wherever it first said it.

    What it says just before a call and does not report is not.
    """
    remarks: list[list[str]] = []
    for message in run["messages"]:
        content = message["content"] or ""
        if message["role"] == "user" and len(content) <= MAY_HOLD_PASTE_CHARS:
            typed = " ".join(text for purpose, text in stretches(content) if purpose is TextPurpose.TYPED)
            for text in filter(_is_substantial, _sentences(typed)):
                yield Example(Author.PERSON, text, True, INFERRED, run["id"])
        elif message["role"] == "assistant" and message.get("tool_calls"):
            remarks.append(_sentences(content))
        elif message["role"] == "assistant":
            for text, is_needed in _against_report(remarks, _sentences(content)):
                yield Example(Author.ASSISTANT, text, is_needed, INFERRED, run["id"])
            remarks = []


def _against_report(remarks: list[list[str]], report: list[str]) -> Iterator[tuple[str, bool]]:
    reported = [set(subjects_in(text)) for text in report]
    for remark in remarks:
        for text in remark:
            terms = set(subjects_in(text))
            if _is_substantial(text) and any(len(terms & told) >= RETOLD_SHARE * len(terms) for told in reported):
                if text is not remark[-1]:
                    yield text, True
            elif text is remark[-1]:
                yield text, False
    yield from ((text, True) for text in report if _is_substantial(text))


def _sentences(text: str) -> list[str]:
    return [each.text for each in statements(text, 0, len(text)) if not each.is_code]


def _is_substantial(text: str) -> bool:
    return len(subjects_in(text)) >= SUBSTANTIAL_TERMS

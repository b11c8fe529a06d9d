"""Reads tool calls, tool results and code by the line, keeping the lines that bring a new name or report a failure."""

import re
from collections.abc import Iterator

from prefold_policies.compact.failures import is_failure, may_hold_failure
from prefold_policies.compact.ledger.cues import UNSPACED
from prefold_policies.compact.ledger.entries import Claim, Clause, Form, Heading
from prefold_policies.compact.ledger.passages import Origin, Voice
from prefold_policies.compact.ledger.prose import read_prose
from prefold_policies.compact.ledger.sentences import MAX_LINE_CHARS, chunks, windows
from prefold_policies.compact.ledger.terms import identifiers_in, words_in
from prefold_policies.workspace import Workspace

SHORT_RESULT_CHARS = 200  # every line of one is worth quoting, with or without a name
BYTES_PER_TOKEN = 3.9  # most lines are never chosen, so they are not worth counting

_LINE_FORM = Form.LINE
_FAILURE, _FACT = (Heading.REJECTED, Claim.SECOND), (Heading.FACT, Claim.SCORED)
_LINE = re.compile(r"(\s*+(?:\d++(?:\t|[:-](?=\D))[ \t]*+)?)(.*\S|)([^\S\n]*+\n?)")  # margin and number, text, end
_PROSE = re.compile(rf"(?: [a-z]++,?){{4}} |[{UNSPACED}]{{6}}")
_SENTENCE_END = (".", "!", "?", "。", "！", "？", "；")
_ONE_ARGUMENT = re.compile(r'\{\s*"(?:command|cmd|code|script|input)"\s*:\s*"')


def read_output(clauses: list[Clause], text: str, origin: Origin, workspace: Workspace) -> None:
    """Append the clauses of a call's arguments or of a result."""
    is_json = text[:64].lstrip().startswith(("{", "[", '"'))
    start = 0
    if origin.voice is Voice.CALL and text.endswith('"}') and (wrapper := _ONE_ARGUMENT.match(text)):
        start, text = wrapper.end(), text[wrapper.end() : -2]
    lines = _Lines(clauses, origin, keep_all=len(text) <= SHORT_RESULT_CHARS)
    is_result = origin.voice is Voice.TOOL
    for offset, window in windows(text):
        lines.may_fail = is_result and may_hold_failure(window)
        # The stand-in for an escaped line break is as long, so offsets hold.
        for at, margin, line in _lines(window.replace("\\n", " \n") if is_json else window, start + offset):
            if is_result and (is_json or margin[-1:] in "\n") and _is_prose(line, is_json):
                read_prose(clauses, line, at, origin, len(text), workspace)
            else:
                lines.read(at, line)


def read_code(clauses: list[Clause], block: str, offset: int, origin: Origin) -> None:
    lines = _Lines(clauses, origin, keep_all=False)
    for at, _, line in _lines(block, offset):
        lines.read(at, line)


def _lines(text: str, at: int) -> Iterator[tuple[int, str, str]]:
    for margin, line, rest in _LINE.findall(text):
        if line:
            yield at + len(margin), margin, line
        at += len(margin) + len(line) + len(rest)


def _is_prose(line: str, is_json: bool) -> bool:
    ends_well = line.endswith(_SENTENCE_END) or (is_json and (". " in line or '."' in line or "。" in line))
    return ends_well and bool(_PROSE.search(line)) and not is_failure(line)


class _Lines:
    """Collects one passage's lines. Those of a call lean on its first, which is always kept."""

    def __init__(self, clauses: list[Clause], origin: Origin, *, keep_all: bool) -> None:
        self._clauses, self._origin, self._keep_all = clauses, origin, keep_all
        self._is_result, self._opens_call = origin.voice is Voice.TOOL, origin.voice is Voice.CALL
        self._lead_in = -1
        self.may_fail = False
        self._seen: set[str] = set()

    def read(self, at: int, line: str) -> None:
        if len(line) > MAX_LINE_CHARS:
            for start, chunk in chunks(at, line, MAX_LINE_CHARS):
                self.read(start, chunk)
            return
        names = identifiers_in(line)
        failed = self.may_fail and is_failure(line) and line not in self._seen
        if not (failed or self._keep_all or self._opens_call) and self._seen.issuperset(names):
            return
        self._seen.update((*names, line) if failed else names)
        tokens = int(len(line.encode()) / BYTES_PER_TOKEN) + 1
        words = words_in(line) if failed or (self._keep_all and self._is_result) else ()
        heading, claim = _FAILURE if failed else _FACT
        unique = tuple(dict.fromkeys(names))
        self._clauses.append(
            Clause(line, self._origin, at, tokens, unique, words, 0, heading, claim, (), self._lead_in, _LINE_FORM)
        )
        if self._opens_call:
            self._opens_call, self._lead_in = False, len(self._clauses) - 1

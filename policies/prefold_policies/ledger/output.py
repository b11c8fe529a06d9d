"""Reads tool calls, tool results and code by the line, keeping the lines that bring a new name or report a failure."""

import re

from prefold_policies.failures import is_failure
from prefold_policies.ledger.cues import UNSPACED
from prefold_policies.ledger.entries import Claim, Clause, Form, Heading
from prefold_policies.ledger.passages import Origin, Voice
from prefold_policies.ledger.prose import read_prose
from prefold_policies.ledger.sentences import MAX_LINE_CHARS, chunks, windows
from prefold_policies.ledger.terms import identifiers_in, words_in
from prefold_policies.workspace import Workspace

SHORT_RESULT_CHARS = 200  # every line of one is worth quoting, with or without a name
CHARS_PER_TOKEN = 3.9  # most lines are never chosen, so they are not worth counting

_LINE = re.compile(r"^[ \t]*+(?:\d++(?:\t|[:-](?=\D))[ \t]*+)?(\S.*)", re.MULTILINE)  # less any line number
_PROSE = re.compile(rf"(?: [a-z]++,?){{4}} |[{UNSPACED}]{{6}}")
_SENTENCE_END = (".", "!", "?", "。", "！", "？", "；")
_ONE_ARGUMENT = re.compile(r'\{\s*"(?:command|cmd|code|script|input)"\s*:\s*"')


def read_output(clauses: list[Clause], text: str, origin: Origin, workspace: Workspace) -> None:
    """Append the clauses of a call's arguments or of a result."""
    is_json = text[:64].lstrip().startswith(("{", "[", '"'))
    start, first = 0, len(clauses)
    if origin.voice is Voice.CALL and text.endswith('"}') and (wrapper := _ONE_ARGUMENT.match(text)):
        start, text = wrapper.end(), text[wrapper.end() : -2]
    seen: set[str] = set()
    for offset, window in windows(text):
        # The stand-in for an escaped line break is as long, so offsets hold.
        lines = window.replace("\\n", " \n") if is_json else window
        for found in _LINE.finditer(lines):
            line, at = found[1].rstrip(), start + offset + found.start(1)
            flush = is_json or found.start() == found.start(1)
            if origin.voice is Voice.TOOL and flush and _is_prose(line, is_json):
                read_prose(clauses, line, at, origin, len(text), workspace)
            else:
                wanted = len(text) <= SHORT_RESULT_CHARS or (origin.voice is Voice.CALL and len(clauses) == first)
                _read_line(clauses, line, at, origin, seen, wanted, first if origin.voice is Voice.CALL else -1)


def read_code(clauses: list[Clause], block: str, offset: int, origin: Origin) -> None:
    seen: set[str] = set()
    for found in _LINE.finditer(block):
        _read_line(clauses, found[1].rstrip(), offset + found.start(1), origin, seen, False, -1)


def _is_prose(line: str, is_json: bool) -> bool:
    ends_well = line.endswith(_SENTENCE_END) or (is_json and (". " in line or '."' in line or "。" in line))
    return ends_well and bool(_PROSE.search(line)) and not is_failure(line)


def _read_line(
    clauses: list[Clause], line: str, at: int, origin: Origin, seen: set[str], wanted: bool, lead_in: int
) -> None:
    for start, text in chunks(at, line, MAX_LINE_CHARS) if len(line) > MAX_LINE_CHARS else ((at, line),):
        names = identifiers_in(text)
        failed = origin.voice is Voice.TOOL and is_failure(text) and text not in seen
        if not (wanted or failed) and seen.issuperset(names):
            continue
        seen.update(names)
        tokens = int(len(text.encode()) / CHARS_PER_TOKEN) + 1
        words = words_in(text) if failed or (wanted and origin.voice is Voice.TOOL) else ()
        heading, claim = (Heading.REJECTED, Claim.SECOND) if failed else (Heading.FACT, Claim.SCORED)
        if failed:
            seen.add(text)
        leans_on = lead_in if lead_in < len(clauses) else -1
        clauses.append(
            Clause(
                text,
                origin,
                start,
                tokens,
                tuple(dict.fromkeys(names)),
                words,
                0,
                heading,
                claim,
                (),
                leans_on,
                Form.LINE,
            )
        )

"""Reads a tool's result, according to its call. Long output is searched, and never split into all its lines."""

import re
from itertools import islice
from math import sqrt

from msgspec import Struct

from prefold_policies.compact.ledger.entries import Heading, Place, Priority
from prefold_policies.compact.ledger.extract.calls import NEW_TODO, Invocation
from prefold_policies.compact.ledger.extract.outline import definitions
from prefold_policies.compact.ledger.extract.prose import is_prose, read_prose
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.text.spans import BLOCK_CHARS, Span, blocks, line_around, trimmed
from prefold_policies.compact.tools.failures import failures_in
from prefold_policies.compact.tools.fields import fields_of
from prefold_policies.compact.tools.kinds import ToolKind

# Worths: how likely each kind is to be needed.
ANSWER = 1.2  # a person's, relayed by a tool
HANDLE = REPORT = 0.8
PLAN = RECORD = 0.7
INSTRUCTIONS = OUTCOME = 0.6
FAILURE = 0.5
LINES = 0.3  # that the agent picked out of a file, or searched for
OUTPUT = 0.25

SHORT_CHARS = 1500  # all of such a result is worth reading
PICKED_CHARS = 6000  # a longer read was a look through the file
MAX_BLOCKS, MAX_SENTENCES, MAX_FAILURES = 8, 120, 4
EDGE_CHARS = 4000  # handles are looked for this far from either end

# What agents put around a command's output.
_PREAMBLE = re.compile(
    r"(?:Command: (?s:.{0,4000}?)\n(?=Chunk ID))?"
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines|Call id)\b[^\n]*\n|Script completed\n"
    r"|Command: [^\n]*\nDirectory: [^\n]*\n"
    r"|(?P<status>(?:Process exited with code|Exit code:?|<returncode>|exitcode:) ?(?P<code>-?\d+)[^\n]*"
    r"|Process running with session ID \d+)(?:\n|\Z)"
    r"|(?:Output:|<output>|Observation:|Execution logs:)(?:\s|\Z))*"
)
_CLOSING = "</output>"
_NAGGING = re.compile(  # of installers, and of a client that lists all that did not happen
    r"(?:(?:\A|(?<=\n))(?:WARNING: |npm warn |npm notice |\[notice\] |Exit Code: 0|Process Group PGID: "
    r"|(?:Error|Signal|Background PIDs): \(none\))[^\n]*\s*)+\Z"
)
_LATE_STATUS = re.compile(r"\n(?:Exit [Cc]ode: |\[Command (?:failed|finished) with exit code )-?[1-9]")
_PATCH_FAILED = re.compile(r"apply_patch verification failed|patch rejected")
_REFUSED = re.compile(
    r"[^\w#]{0,3}(?:tool_use_error|(?i:error|failed|failure|cannot|could not|unable to|permission denied|aborted)\b"
    r"|Script failed|File does not exist|File not found|ENOENT|String to replace not found|File has not been read yet"
    rf"|{_PATCH_FAILED.pattern}|The user (?:doesn't want|rejected))"
)
_FROM_THE_USER = re.compile(
    r"The user doesn't want to proceed[^\n]{0,300}?(?=the user said:)|The user rejected[^\n]{0,200}?(?=feedback)"
    r"|(?=(?i:(?:the )?(?:user|human) (?:has )?(?:answered|approved|replied|responded|said|selected|chose)"
    r"|(?:the |your )?plan (?:was |is |has been )?(?:approved|accepted)|approved\b))"
)
_STOCK_ANSWER = re.compile(r"User has approved your plan|The user doesn't want to proceed|<tool_use_error>")
_RUNNING = re.compile(r"(?:running with session ID|in (?:the )?background with ID:?|\"agent_id\": ?\") ?([\w-]+)")
_MADE = re.compile(
    r"\n(?:\[[^\s\]]+ (?:\(root-commit\) )?[0-9a-f]{7,40}\] |https?://\S+/(?:pull|issues|merge_requests)/\d+\s)"
)
_VERDICT = re.compile(
    r"\n(?:[^\n\d]{0,60}(?:\d+ \w+, ){0,3}\d+ (?:passed|passing|pass|issues|errors|problems)\b"
    r"|Successfully |OK\b|PASS\b|BUILD |test result: )[^\n]*"
)
_DIGEST = re.compile(r"[A-Za-z\d+]{40}")
_TODO_ID = re.compile(r"\d+")


class Outcome(Struct, gc=False):
    call: Invocation | None
    passage: int
    failed: bool = False
    lead: tuple[int, ...] = ()  # the clauses without which the call would mislead
    handle: str = ""  # of a job that goes on, or of a new to-do
    patch_failed: bool = False  # in a program that does more than patch


def read_result(source: Source, call: Invocation | None, *, failed: bool) -> Outcome:
    outcome = Outcome(call, source.origin.passage, failed)
    kind = call.kind if call else ToolKind.SHELL
    if kind is ToolKind.QUIET:
        return outcome
    outcome.patch_failed = bool(call and call.beside and _PATCH_FAILED.search(source.text))
    source, status = _unwrapped(source, outcome)
    text = source.text
    if relayed := _FROM_THE_USER.match(text, source.start):
        outcome.failed |= bool(relayed[0])
        _read_answer(source, outcome, relayed.end())
        return outcome
    outcome.failed |= bool(_REFUSED.match(text, source.start))
    match kind:
        case ToolKind.QUESTION | ToolKind.PLAN:
            _read_answer(source, outcome, source.start)
        case ToolKind.SHELL | ToolKind.POLL:
            _read_output(source, outcome, status)
        case ToolKind.OTHER if call and call.is_check:
            _read_output(source, outcome, status)
        case _ if outcome.failed:
            outcome.lead = tuple(
                source.add(span, OUTPUT, heading=Heading.REJECTED) for span in islice(source.blocks(), 1)
            )
        case ToolKind.INSTRUCTIONS:
            read_instructions(source.under(call.file, Place.READ) if call and call.file else source)
        case ToolKind.READ | ToolKind.SEARCH:
            _read_lines(source.under(call.file, Place.READ) if call and call.file else source, kind)
        case ToolKind.TODO:
            number = call and call.handle == NEW_TODO and _TODO_ID.search(text, 0, BLOCK_CHARS)
            outcome.handle = number[0] if number else ""
        case ToolKind.DELEGATE | ToolKind.OTHER:
            _read_record(source, outcome, kind)
    return outcome


def read_instructions(source: Source) -> None:
    source.add_whole(INSTRUCTIONS, Priority.STATE)


def read_report(source: Source) -> None:
    read_prose(source, REPORT, MAX_SENTENCES)


def read_document(source: Source) -> None:
    if is_prose(source.text[source.start : source.start + SHORT_CHARS]):
        read_report(source)
    else:
        _read_lines(source, ToolKind.READ)


def _unwrapped(source: Source, outcome: Outcome) -> tuple[Source, Span | None]:
    """The output itself, out of any JSON or preamble, and the line that tells how the command ended."""
    if source.text.startswith(("{", "Script completed"), source.start) and (
        "\\n" in source.text or '"output"' in source.text[:BLOCK_CHARS]
    ):
        fields = [field for field in fields_of(source.text) if not field.call]  # a program that is shown is only text
        texts = [
            field for field in fields if field.key in ("output", "stdout") or 2 * len(field.text) > len(source.text)
        ]
        outcome.failed |= any(field.key in ("exit_code", "returncode") and field.text != "0" for field in fields)
        if outcome.call and outcome.call.kind in (ToolKind.SHELL, ToolKind.POLL):
            for job in (field for field in fields if field.key == "session_id"):
                running, outcome.handle = source.of_field(job, job.key), job.text
                outcome.lead = tuple(running.add_blocks(running.blocks(), HANDLE, 1, Priority.STATE))
        if texts and texts[0].text.strip():
            source = source.of_field(texts[0])
    preamble = _PREAMBLE.match(source.text, source.start)
    if not (preamble and preamble[0]):
        return source, None
    outcome.failed |= preamble["code"] not in (None, "0")
    end = max(preamble.end(), source.end - len(_CLOSING) * source.text.endswith(_CLOSING, 0, source.end))
    nagging = not outcome.failed and _NAGGING.search(source.text, max(preamble.end(), end - 2 * BLOCK_CHARS), end)
    source.narrow(preamble.end(), nagging.start() if nagging else end)
    tells = preamble["status"] and (preamble["code"] != "0" or source.start == source.end)
    return source, preamble.span("status") if tells else None


def _read_answer(source: Source, outcome: Outcome, start: int) -> None:
    """What the user said through a tool has the claim of their words, and stays that tool's text."""
    call, spans = outcome.call, blocks(source.text, start, source.end, 2 * BLOCK_CHARS)
    is_to_plan = call is not None and call.kind is ToolKind.PLAN
    priority = Priority.STATE if is_to_plan and _STOCK_ANSWER.match(source.text, start) else Priority.TYPED
    if call and is_to_plan and not outcome.failed:  # an approval may repeat the plan
        first_line = blocks(source.text, *line_around(source.text, start, start, source.end))
        outcome.lead = tuple(source.add_blocks(first_line, ANSWER, 1, priority))
        if not call.head and outcome.lead:
            source.narrow(start + len(source.clauses[-1].text), source.end)
            source.add_whole(PLAN, Priority.STATE)
    else:
        outcome.lead = tuple(source.add_blocks(spans, ANSWER, MAX_BLOCKS, priority)[:1])


def _read_output(source: Source, outcome: Outcome, status: Span | None) -> None:
    """A command's status, its failures, what it made or started, and its last lines."""
    text, start, end = source.text, source.start, source.end
    failures = list(islice(failures_in(text, start, end), MAX_FAILURES))
    outcome.failed |= bool(failures or _LATE_STATUS.search(text, max(start, end - BLOCK_CHARS), end))
    leading = [status] if status else []
    if end - start <= BLOCK_CHARS * 5 // 4:
        leading += blocks(text, start, end)
    else:
        verdicts = [line.span() for line in _VERDICT.finditer(text, max(start, end - EDGE_CHARS), end)]
        told = [span for line in verdicts[-1:] for span in islice(blocks(text, *line), 1)]
        leading += [*failures[:1], *(told or _last_blocks(source, BLOCK_CHARS * 2 // 3))]
    handles = _handles(source, outcome)
    is_short = end - start <= SHORT_CHARS
    rest = [*islice(source.blocks(), MAX_BLOCKS if is_short else 2), *_last_blocks(source, 2 * BLOCK_CHARS)]
    has_passed = outcome.call and outcome.call.is_check and not outcome.failed  # then the verdict is all that counts
    rest = [] if has_passed else [span for span in rest if len(_DIGEST.findall(text, *span)) < 2]
    ranked = [(leading, OUTCOME), (handles, HANDLE), (failures, FAILURE), (rest, OUTPUT)]
    lead = []
    for span, worth in _apart(text, ranked):
        is_handle = any(span[0] <= handle[0] < span[1] for handle in handles)
        heading = Heading.REJECTED if any(span[0] <= line[0] < span[1] for line in failures) else Heading.FACT
        index = source.add(
            span, HANDLE if is_handle else worth, Priority.STATE if is_handle else Priority.SCORED, heading
        )
        lead += [index] if worth == OUTCOME else []
    outcome.lead += tuple(lead)


def _last_blocks(source: Source, chars: int) -> list[Span]:
    line_break = source.text.find("\n", max(source.start, source.end - chars), source.end)
    return list(blocks(source.text, line_break, source.end)) if line_break > 0 else []


def _handles(source: Source, outcome: Outcome) -> list[Span]:
    """The lines that name a commit, a pull request or a job that is still running."""
    text, found = source.text, []
    if running := _RUNNING.search(text, 0, source.start + BLOCK_CHARS):
        outcome.handle = running[1]
        found.append(running.start())
    offset = max(source.start, source.end - EDGE_CHARS)
    found += [
        offset + made.start() for made in islice(_MADE.finditer(f"\n{text[offset : source.end]}\n"), MAX_FAILURES)
    ]
    return [span for at in found for span in islice(blocks(text, *line_around(text, at, 0, source.end)), 1)]


def _apart(text: str, ranked: list[tuple[list[Span], float]]) -> list[tuple[Span, float]]:
    """In the order of the text. Where spans overlap, the later in `ranked` keeps only what is left of it."""
    taken: list[tuple[Span, float]] = []
    for spans, worth in ranked:
        for start, end in spans:
            for (other_start, other_end), _ in sorted(taken):
                if other_start < end and start < other_end:
                    taken += [(trimmed(text, start, other_start), worth)] if start < other_start else []
                    start = other_end
            taken += [(trimmed(text, start, end), worth)] if start < end else []
    return sorted((span, worth) for span, worth in taken if span[0] < span[1])


def _read_lines(source: Source, kind: ToolKind) -> None:
    """It can be had again. A short answer to a pointed question may be worth keeping, and of a file its outline."""
    size = source.end - source.start
    priority = Priority.EXCERPT if kind is ToolKind.READ or size > SHORT_CHARS else Priority.SCORED
    if size <= PICKED_CHARS:
        worth = LINES * sqrt(SHORT_CHARS / max(size, SHORT_CHARS))
        for span in source.blocks():
            source.add(span, worth, priority)
        return
    opening = list(islice(source.blocks(), MAX_BLOCKS // 2)) if kind is ToolKind.SEARCH else []
    source.add_blocks(opening, LINES / 2, MAX_BLOCKS, priority)
    for span in definitions(source.text, opening[-1][1] if opening else source.start, source.end):
        source.add(span, LINES, priority)


def _read_record(source: Source, outcome: Outcome, kind: ToolKind) -> None:
    """From another agent, or from a tool that we know nothing of, and that may not give the same answer twice."""
    size = source.end - source.start
    if size <= BLOCK_CHARS * 5 // 4:
        running = _RUNNING.search(source.text)
        outcome.handle = running[1] if running else ""
        may_be_an_answer = outcome.call and outcome.call.asks and is_prose(source.text[source.start : source.end])
        priority = Priority.STATE if may_be_an_answer else Priority.SCORED
        outcome.lead = tuple(source.add_blocks(source.blocks(), RECORD, 1, priority))
    elif kind is ToolKind.DELEGATE or is_prose(source.text[source.start : source.start + SHORT_CHARS]):
        first = len(source.clauses)
        read_report(source)
        outcome.lead = tuple(range(first, len(source.clauses))[:1])
    else:
        outcome.lead = tuple(source.add_blocks(source.blocks(), RECORD, 2 * MAX_BLOCKS)[:1])

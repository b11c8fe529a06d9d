"""Reads a tool's result, according to its call. Long output is searched, and never split into all its lines."""

import re
from itertools import islice
from math import sqrt

from msgspec import Struct

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Heading, Place, Priority
from prefold_policies.compact.ledger.extract.calls import Invocation
from prefold_policies.compact.ledger.extract.prose import read_prose
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.text.code import definitions, past_boilerplate
from prefold_policies.compact.text.pastes import is_prose
from prefold_policies.compact.text.spans import BLOCK_CHARS, Span, blocks, line_around, trimmed
from prefold_policies.compact.tools.commands import Effect
from prefold_policies.compact.tools.failures import failures_in, has_failed, is_refusal, was_declined
from prefold_policies.compact.tools.fields import fields_of
from prefold_policies.compact.tools.kinds import ToolKind

SHORT_CHARS = 1500  # All of such a result is worth reading.
PICKED_CHARS = 6000  # A longer read was a look through the file.
MAX_BLOCKS, MAX_SENTENCES, MAX_FAILURES = 8, 120, 4
EDGE_CHARS = 4000  # Verdicts and new ids are looked for this far from the end.

# This is what agents put before a command's output.
_PREAMBLE = re.compile(
    r"(?:Command: (?s:.{0,4000}?)\n(?=Chunk ID))?"
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines|Call id)\b[^\n]*\n|Script completed\n"
    r"|Command: [^\n]*\nDirectory: [^\n]*\n|Command executed\.\n"
    r"|(?P<status>(?:Process exited with code|Exit code:?|<returncode>|exitcode:) ?(?P<code>-?\d+)[^\n]*"
    r"|Process running with session ID \d+)(?:\n|\Z)"
    r"|(?:Output:|<output>|Observation:|Execution logs:)(?:\s|\Z))*"
)
_CLOSING = "</output>"
_NAGGING = re.compile(  # It comes from installers, and from a client that lists all that did not happen.
    r"(?:(?:\A|(?<=\n))(?:WARNING: |npm warn |npm notice |\[notice\] |Exit Code: 0|Process Group PGID: "
    r"|(?:Error|Signal|Background PIDs): \(none\))[^\n]*\s*)+\Z"
)
_PATCH_FAILED = re.compile(r"apply_patch verification failed|patch rejected")
_COULD_NOT_WRITE = re.compile(
    r"Permission denied|Read-only file system|Operation not permitted|Is a directory|No space left|No such file or dir"
)
_REASON_FOLLOWS = re.compile(r"[^\n]{0,400}?(?=the user said:|following feedback|with feedback)")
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
# The client itself writes the results of these, so no page or program can put words there.
_FROM_THE_CLIENT = (ToolKind.EDIT, ToolKind.TODO, ToolKind.PLAN, ToolKind.QUESTION)


class Outcome(Struct, gc=False):
    call: Invocation | None
    part: int  # It is below 0 for a result that has no text.
    failed: bool = False
    never_ran: bool = False  # Somebody refused the call, or it could not write.
    lead: tuple[int, ...] = ()  # Without these clauses the call would mislead.
    id: str = ""  # This names a job that goes on, or a new to-do.
    patch_failed: bool = False  # The call is a program that does more than patch.
    is_silent: bool = True
    is_withheld: bool = False


def read_result(source: Source, outcome: Outcome) -> None:
    call, is_flagged = outcome.call, outcome.failed
    kind = call.kind if call else ToolKind.SHELL
    if kind is ToolKind.QUIET:
        return
    outcome.patch_failed = bool(call and call.beside and _PATCH_FAILED.search(source.text))
    outcome.failed |= kind in (ToolKind.SHELL, ToolKind.POLL) and has_failed(source.text)
    source, status = _unwrapped(source, outcome)
    text, outcome.is_silent = source.text, source.start == source.end
    outcome.failed |= is_refusal(text, source.start)
    outcome.never_ran = was_declined(text, source.start)
    if outcome.never_ran:
        _read_refusal(source, outcome, is_the_users=is_flagged or kind in _FROM_THE_CLIENT)
        return
    match kind:
        case ToolKind.QUESTION | ToolKind.PLAN:
            _read_answer(source, outcome)
        case ToolKind.SHELL | ToolKind.POLL:
            _read_output(source, outcome, status)
        case ToolKind.OTHER if call and call.effect is Effect.CHECKS:
            _read_output(source, outcome, status)
        case _ if outcome.failed:
            spans = islice(source.blocks(), 1)
            outcome.lead = tuple(source.add(span, weights.CODE, heading=Heading.REJECTED) for span in spans)
        case ToolKind.INSTRUCTIONS:
            read_instructions(source.under(call.file, Place.READ) if call and call.file else source)
        case ToolKind.READ | ToolKind.SEARCH:
            added = _read_lines(source.under(call.file, Place.READ) if call and call.file else source, kind)
            outcome.lead = tuple(added[:1]) if call and call.effect is Effect.REPORTS else ()
        case ToolKind.TODO:
            outcome.id = number[0] if (number := _TODO_ID.search(text, 0, BLOCK_CHARS)) else ""
        case ToolKind.DELEGATE | ToolKind.OTHER:
            _read_record(source, outcome, kind)


def read_instructions(source: Source) -> None:
    """The first line stands apart, since it is all that points to instructions which do not fit."""
    for title in islice(blocks(source.text, *line_around(source.text, source.start, source.start, source.end)), 1):
        source.add(title, weights.STATE, Priority.INSTRUCTIONS)
        source.add_whole(weights.RUN, Priority.INSTRUCTIONS, title[1])


def read_report(source: Source) -> None:
    read_prose(source, weights.STATE, MAX_SENTENCES)


def read_document(source: Source) -> None:
    if is_prose(source.text[source.start : source.start + SHORT_CHARS]):
        read_report(source)
    else:
        _read_lines(source, ToolKind.READ)


def _unwrapped(source: Source, outcome: Outcome) -> tuple[Source, Span | None]:
    """Returns the output itself, out of any JSON or preamble, and the line that tells how the command ended."""
    if source.text.startswith(("{", "Script completed"), source.start) and (
        "\\n" in source.text or '"output"' in source.text[:BLOCK_CHARS]
    ):
        fields = [field for field in fields_of(source.text) if not field.call]  # A program that is shown is only text.
        texts = [
            field for field in fields if field.key in ("output", "stdout") or 2 * len(field.text) > len(source.text)
        ]
        codes = [field for field in fields if field.key in ("exit_code", "returncode") and field.text != "0"]
        errors = [field for field in fields if field.key in ("error", "stderr") and field.text not in ("", "false")]
        outcome.failed |= bool(codes)
        for field in codes + errors * bool(texts):  # They would be lost with the JSON around the text.
            if field not in texts[:1]:
                told = source.of_field(field, field.key)
                outcome.lead += tuple(told.add_blocks(told.blocks(), weights.RUN, 1))
        if outcome.call and outcome.call.kind in (ToolKind.SHELL, ToolKind.POLL):
            for job in (field for field in fields if field.key == "session_id"):
                running, outcome.id = source.of_field(job, job.key), job.text
                outcome.lead += tuple(running.add_blocks(running.blocks(), weights.STATE, 1, Priority.STATE))
        if texts:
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


def _read_refusal(source: Source, outcome: Outcome, *, is_the_users: bool) -> None:
    """Keeps the first sentence and the user's reason. A tool could print the same words, and then they rank lower."""
    text, start = source.text, source.start
    reason = _REASON_FOLLOWS.match(text, start)
    stock = trimmed(text, start, text.find(". ", start, reason.end() if reason else start + BLOCK_CHARS) + 1 or start)
    lead = [source.add(stock, weights.RUN, heading=Heading.REJECTED)] if stock[0] < stock[1] else []
    if reason or not lead:
        spans = blocks(text, reason.end() if reason and lead else start, source.end, 2 * BLOCK_CHARS)
        priority = Priority.TYPED if reason and is_the_users else Priority.SCORED
        lead += source.add_blocks(spans, weights.EFFECT, MAX_BLOCKS if is_the_users else 1, priority)
    outcome.lead = tuple(lead)


def _read_answer(source: Source, outcome: Outcome) -> None:
    """What the user said through a tool that asks them has the priority of their words, and stays that tool's text."""
    call, text = outcome.call, source.text
    if call and call.kind is ToolKind.PLAN and not outcome.failed:  # An approval may repeat the plan.
        first_line = list(islice(blocks(text, *line_around(text, source.start, source.start, source.end)), 1))
        is_stock = text.startswith("User has approved your plan", source.start)
        outcome.lead = tuple(
            source.add_blocks(first_line, weights.EFFECT, 1, Priority.STATE if is_stock else Priority.TYPED)
        )
        if first_line and not call.head:
            source.add_whole(weights.STATE, Priority.STATE, first_line[0][1])
    else:
        priority = Priority.SCORED if text.startswith("<tool_use_error>", source.start) else Priority.TYPED
        outcome.lead = tuple(source.add_blocks(source.blocks(2 * BLOCK_CHARS), weights.EFFECT, MAX_BLOCKS, priority))


def _read_output(source: Source, outcome: Outcome, status: Span | None) -> None:
    """Reads a command's status, its failures, what it made or started, and its last lines."""
    text, start, end, call = source.text, source.start, source.end, outcome.call
    failures = list(islice(failures_in(text, start, end), MAX_FAILURES))
    outcome.never_ran = bool(call and call.edit and _COULD_NOT_WRITE.search(text, start, start + BLOCK_CHARS))
    outcome.failed |= bool(failures) or outcome.never_ran
    leading = [status] if status else []
    if end - start <= BLOCK_CHARS * 5 // 4:
        leading += blocks(text, start, end)
    else:
        leading += [*failures[:1], *_verdict(source), *_last_blocks(source, BLOCK_CHARS * 2 // 3)]
    handles = _handles(source, outcome)
    is_short = end - start <= SHORT_CHARS
    rest = [*islice(source.blocks(), MAX_BLOCKS if is_short else 2), *_last_blocks(source, 2 * BLOCK_CHARS)]
    has_passed = call and call.effect is Effect.CHECKS and not outcome.failed  # Then the verdict is all that counts.
    rest = [] if has_passed else [span for span in rest if len(_DIGEST.findall(text, *span)) < 2]
    for span, rank in _apart(text, [leading or rest[:1], handles, failures, rest]):
        is_handle = any(span[0] <= handle[0] < span[1] for handle in handles)
        heading = Heading.REJECTED if any(span[0] <= line[0] < span[1] for line in failures) else Heading.FACT
        weight = weights.STATE if is_handle else weights.CODE if rank == 3 else weights.RUN
        index = source.add(span, weight, Priority.STATE if is_handle else Priority.SCORED, heading)
        outcome.lead += (index,) if rank == 0 or is_handle else ()


def _verdict(source: Source) -> list[Span]:
    """Returns the last line that sums up a check, and the line before it, which may say that nothing was run."""
    text, verdicts = source.text, _VERDICT.finditer(source.text, max(source.start, source.end - EDGE_CHARS), source.end)
    for verdict in list(verdicts)[-1:]:
        lines = (line_around(text, max(source.start, verdict.start() - 1), source.start, source.end), verdict.span())
        return [span for line in lines for span in islice(blocks(text, *line), 1)]
    return []


def _last_blocks(source: Source, chars: int) -> list[Span]:
    """Returns the whole lines in the last `chars` characters, or else the start of the last line."""
    text, end = source.text, source.end
    if (line_break := text.find("\n", max(source.start, end - chars), end)) > 0:
        return list(blocks(text, line_break, end))
    return list(islice(blocks(text, *line_around(text, end, source.start, end)), 1))


def _handles(source: Source, outcome: Outcome) -> list[Span]:
    """Returns the lines that name a commit, a pull request or a job that is still running."""
    text, found = source.text, []
    if running := _RUNNING.search(text, 0, source.start + BLOCK_CHARS):
        outcome.id = running[1]
        found.append(running.start())
    if not outcome.call or outcome.call.effect >= Effect.UNKNOWN:
        offset = max(source.start, source.end - EDGE_CHARS)
        made = _MADE.finditer(f"\n{text[offset : source.end]}\n")
        found += [offset + each.start() for each in islice(made, MAX_FAILURES)]
    return [span for at in found for span in islice(blocks(text, *line_around(text, at, 0, source.end)), 1)]


def _apart(text: str, ranked: list[list[Span]]) -> list[tuple[Span, int]]:
    """Returns the spans in the order of the text, with their ranks. Where two overlap, the lower rank has the text."""
    taken: list[tuple[Span, int]] = []
    for rank, spans in enumerate(ranked):
        for start, end in spans:
            for (other_start, other_end), _ in sorted(taken):
                if other_start < end and start < other_end:
                    taken += [(trimmed(text, start, other_start), rank)] if start < other_start else []
                    start = other_end
            taken += [(trimmed(text, start, end), rank)] if start < end else []
    return sorted((span, rank) for span, rank in taken if span[0] < span[1])


def _read_lines(source: Source, kind: ToolKind) -> list[int]:
    """It can be had again. A short answer to a pointed question may be worth keeping, and of a file its outline."""
    size = source.end - source.start
    priority = Priority.EXCERPT if kind is ToolKind.READ or size > SHORT_CHARS else Priority.SCORED
    if size <= PICKED_CHARS:
        weight = weights.CODE * sqrt(SHORT_CHARS / max(size, SHORT_CHARS))
        start = past_boilerplate(source.text, source.start, source.end) if kind is ToolKind.READ else source.start
        return [source.add(span, weight, priority) for span in blocks(source.text, start, source.end)]
    opening = list(islice(source.blocks(), MAX_BLOCKS // 2)) if kind is ToolKind.SEARCH else []
    added = source.add_blocks(opening, weights.DETAIL, MAX_BLOCKS, priority)
    outline = definitions(source.text, opening[-1][1] if opening else source.start, source.end)
    return added + [source.add(span, weights.CODE, priority) for span in outline]


def _read_record(source: Source, outcome: Outcome, kind: ToolKind) -> None:
    """Reads what came from another agent, or from a tool that we do not know and that may not say the same twice."""
    size, first = source.end - source.start, len(source.clauses)
    if size <= BLOCK_CHARS * 5 // 4:
        outcome.id = running[1] if (running := _RUNNING.search(source.text)) else ""
        may_be_an_answer = outcome.call and outcome.call.asks and is_prose(source.text[source.start : source.end])
        source.add_blocks(source.blocks(), weights.STATE, 1, Priority.STATE if may_be_an_answer else Priority.SCORED)
    elif kind is ToolKind.DELEGATE:
        read_prose(source, weights.DELEGATED, MAX_SENTENCES)
    elif is_prose(source.text[source.start : source.start + SHORT_CHARS]):
        read_report(source)
    else:
        source.add_blocks(source.blocks(), weights.STATE, 2 * MAX_BLOCKS)
    outcome.lead += tuple(range(first, len(source.clauses))[:1])

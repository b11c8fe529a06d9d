"""Reads each item once, and keeps the few kilobytes of it that the ledger may use."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Clause, Priority
from prefold_policies.compact.ledger.extract.calls import Invocation, read_call, unread_call
from prefold_policies.compact.ledger.extract.prose import read_prose, read_typed
from prefold_policies.compact.ledger.extract.results import (
    Outcome,
    read_document,
    read_instructions,
    read_report,
    read_result,
)
from prefold_policies.compact.ledger.extract.sizing import Demand, demand_of, estimated_demand
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.ledger.extract.verify import verify
from prefold_policies.compact.notes.calls import note_in
from prefold_policies.compact.speakers.clients import TextPurpose, result_header
from prefold_policies.compact.speakers.passages import (
    AUTHORITIES,
    QUOTED,
    TEXT_CALL,
    Origin,
    Voice,
    as_native,
    calls_answered,
    passages,
)
from prefold_policies.compact.tools.kinds import ToolKind
from prefold_policies.compact.tools.textual import TextCall
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Digest, Item, Kind, Part, Role
from prefold_policies.workspace import Workspace

MAX_NOTICE_BLOCKS = 4
SMALLEST_MEDIA_TOKENS = 80  # Less is a name, or some other detail of the message.
CLAUSE_BYTES, TERM_BYTES, EXTRACT_BYTES = 260, 8, 700

_RELAYS_A_MESSAGE = "The user sent a new message"


class _Cause(Struct, frozen=True, gc=False):
    """A call that waits for its result, with the position and the digest of the item that made it."""

    call: Invocation
    position: int
    digest: Digest


_Waiting = defaultdict[str, deque[_Cause]]  # The key is the call's id, which in Gemini is only the tool's name.


class Extract(Struct, frozen=True, gc=False):
    """What one item offers the ledger."""

    role: Role
    clauses: tuple[Clause, ...]
    calls: tuple[tuple[str, Invocation], ...]  # Each comes with its id.
    outcomes: tuple[Outcome, ...]
    demand: Demand
    has_attachment: bool
    called_at: dict[int, int] = {}  # For each outcome's part, this has the position of its call.

    @property
    def typed_tokens(self) -> int:
        return sum([clause.tokens for clause in self.clauses if clause.origin.voice is Voice.USER])

    @property
    def asks(self) -> bool:
        """True if a person says more in it than "go on"."""
        spoken = [clause for clause in self.clauses if clause.origin.voice is Voice.USER]
        return any(clause.terms for clause in spoken) or (self.role is Role.USER and self.has_attachment)


def extracts_of(history: History, start: int, end: int, workspace: Workspace) -> list[Extract]:
    """Returns those of the items from `start`, where no native call may be waiting, to `end`.

    An item is kept under its own content and that of the calls that it answers, not under its place. So it is not
    read again when a client drops or edits an earlier turn.
    """
    first, extracts, settings = start, list[Extract](), workspace.settings.ledger.fingerprint
    while first < end and calls_answered(history, first):  # A result in text is read after its call.
        first -= 1
    waiting: _Waiting = defaultdict(deque)
    in_text: list[TextCall] = []
    for position in range(first, end):
        if history.settled[position] and not in_text:
            waiting.clear()
        item, answered = as_native(history, position) if in_text else history.items[position], in_text
        in_text = calls_answered(history, position + 1) if position + 1 < end else []
        causes = _causes(item, waiting) if waiting else {}
        callers = [(part, cause.digest, cause.call.passage) for part, cause in causes.items()]
        key = ("extract", item.digest, settings, len(in_text), *callers, *[call.tool for call in answered])
        extract = workspace.memoised(
            key, partial(_read, history, position, item, causes, in_text, workspace), _bytes_held
        )
        for ref, call in extract.calls:
            waiting[ref].append(_Cause(call, position, item.digest))
        if causes:
            extract = replace(extract, called_at={part: cause.position for part, cause in causes.items()})
        extracts.append(extract)
    return extracts[start - first :]


def demands_of(history: History, start: int, end: int, workspace: Workspace) -> list[Demand]:
    """Returns what each item of a round asks of the ledger. Only a person's words are read for this."""
    demands = []
    for position in range(start, end):
        role = history.role(position)
        if role is Role.TOOL and any(part.kind is Kind.TEXT for part in history.items[position].parts):
            return [extract.demand for extract in extracts_of(history, start, end, workspace)]
        if role in (Role.USER, Role.SYSTEM):
            demands.append(extracts_of(history, position, position + 1, workspace)[0].demand)
        else:
            demands.append(estimated_demand(history.tokens(position, position + 1), is_result=role is Role.TOOL))
    return demands


def _read(
    history: History,
    position: int,
    item: Item,
    answers: dict[int, _Cause],
    in_text: Sequence[TextCall],
    workspace: Workspace,
) -> Extract:
    """`in_text` holds the calls in the item's text that the next item answers."""
    causes = {part: cause.call for part, cause in answers.items()}
    found, clauses = passages(history, position, is_answered=bool(in_text)), list[Clause]()
    found += [(Origin(Voice.CALL, len(found) + at, part=index), "") for at, index in enumerate(_withheld_calls(item))]
    made, outcomes, tools = [], [], iter([call.tool for call in in_text])
    for origin, text in found:
        source, part = Source(clauses, origin, text, workspace), item.parts[origin.part]
        cause = causes.get(origin.part)
        instructs = origin.purpose is TextPurpose.INSTRUCTIONS or (cause and cause.kind is ToolKind.INSTRUCTIONS)
        if instructs or (part.kind is Kind.TEXT and origin.voice not in QUOTED):
            source.tokens_per_char = part.tokens / len(part.text)
        if origin.voice is Voice.CALL and part.kind is not Kind.CALL:
            made.append((TEXT_CALL, read_call(source, next(tools, ""))))
        elif origin.voice is Voice.CALL:
            made.append((part.ref, _read_native_call(source, part)))
        elif origin.purpose:
            _read_notice(source)
        elif origin.voice is Voice.TOOL:
            outcomes.append(Outcome(cause, origin.part, part.failed))
            read_result(source, outcomes[-1])
        elif origin.voice in AUTHORITIES:
            read_typed(source)
        elif origin.voice is Voice.DOCUMENT:
            read_document(source)
        else:
            read_prose(source)
    verify(clauses, found)
    with_text = {outcome.part for outcome in outcomes}
    for index, part in enumerate(item.parts):
        if index in causes and index not in with_text:
            outcomes.append(Outcome(causes[index], index, part.failed, is_withheld=part.withheld))
    # A result may have no text at all, as a screenshot has none.
    outcomes += [Outcome(call, index, is_silent=False) for index, call in causes.items() if index < 0]
    attached = any(origin.voice is Voice.DOCUMENT for origin, _ in found) or any(map(_is_media, item.parts))
    return Extract(item.role, tuple(clauses), tuple(made), tuple(outcomes), demand_of(clauses), attached)


def _withheld_calls(item: Item) -> list[int]:
    return [index for index, part in enumerate(item.parts) if part.withheld and part.kind is Kind.CALL]


def _read_native_call(source: Source, part: Part) -> Invocation:
    """A hand-over note is not quoted as a call, since the newest one has its own place in the ledger."""
    if part.withheld:
        return unread_call(source, part.tool, has_effects=bool(part.tool))
    if note := note_in(part):
        return unread_call(source, part.tool, has_effects=not note.alone)
    return read_call(source, part.tool)


def _is_media(part: Part) -> bool:
    return part.kind is Kind.OPAQUE and part.tokens >= SMALLEST_MEDIA_TOKENS


def _causes(item: Item, waiting: _Waiting) -> dict[int, _Cause]:
    """Returns the call that each part answers. Calls that share an id are answered in their order.

    The keys below 0 are for the calls that the item closes without a part.
    """
    causes: dict[int, _Cause] = {}
    for index, part in enumerate(item.parts):
        if part.kind is Kind.RESULT and (queue := waiting.get(part.ref)):
            goes_on = part.ref == TEXT_CALL and index - 1 in causes and not result_header(part.text)
            causes[index] = causes[index - 1] if goes_on else queue.popleft() if len(queue) > 1 else queue[0]
    without_text = [ref for ref in item.closes if waiting.get(ref) and all(part.ref != ref for part in item.parts)]
    return causes | {-1 - at: waiting[ref][0] for at, ref in enumerate(without_text)}


def _read_notice(source: Source) -> None:
    """Reads what a client wrote. A notice within a result could be forged, so it gains no priority by what it says."""
    purpose, relays = source.origin.purpose, _RELAYS_A_MESSAGE in source.text[:100]
    if source.origin.voice is Voice.TOOL:
        if relays and purpose is TextPurpose.REMINDER:
            source.add_blocks(source.blocks(), weights.EFFECT, MAX_NOTICE_BLOCKS)
    elif purpose is TextPurpose.INSTRUCTIONS:
        read_instructions(source)
    elif purpose is TextPurpose.REPORT:
        read_report(source)
    elif purpose is TextPurpose.REMINDER and relays:
        source.add_whole(weights.EFFECT, Priority.TYPED)
    elif purpose is not TextPurpose.NOISE:
        source.add_blocks(source.blocks(), weights.RUN, MAX_NOTICE_BLOCKS)


def _bytes_held(extract: Extract) -> int:
    clauses = sum([CLAUSE_BYTES + len(clause.text) + TERM_BYTES * len(clause.terms) for clause in extract.clauses])
    return EXTRACT_BYTES * (1 + len(extract.calls)) + clauses

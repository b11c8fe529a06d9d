"""What each item offers the ledger. An item is read once, and only a few kilobytes of it are kept."""

import re
from collections import defaultdict, deque
from functools import partial

from msgspec import Struct

from prefold_policies.compact.ledger.entries import Clause, Priority
from prefold_policies.compact.ledger.extract.calls import Invocation, read_call
from prefold_policies.compact.ledger.extract.prose import read_prose, read_typed
from prefold_policies.compact.ledger.extract.results import (
    ANSWER,
    Outcome,
    read_document,
    read_instructions,
    read_report,
    read_result,
)
from prefold_policies.compact.ledger.extract.sizing import Demand, demand_of
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.ledger.extract.verify import verify
from prefold_policies.compact.speakers.clients import TextPurpose
from prefold_policies.compact.speakers.passages import AUTHORITIES, QUOTED, Voice, passages
from prefold_policies.compact.tools.kinds import ToolKind
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Kind, Part, Role
from prefold_policies.workspace import Workspace

REMINDER, ENVIRONMENT = 0.4, 0.4  # worths
MAX_NOTICE_BLOCKS = 4
SMALLEST_MEDIA_TOKENS = 80  # less is a name, or some other detail of the message
CLAUSE_BYTES, TERM_BYTES, READING_BYTES = 260, 8, 700

_RELAYS_THE_USER = re.compile(r"\s*The user (?:sent|has sent) (?:a new|the following) message")

_Waiting = defaultdict[str, deque[Invocation]]  # by call id, which in Gemini is only the tool's name


class Extract(Struct, frozen=True, gc=False):
    role: Role
    clauses: tuple[Clause, ...]
    calls: tuple[tuple[str, Invocation], ...]  # each with its id
    outcomes: tuple[Outcome, ...]
    demand: Demand
    has_attachment: bool

    @property
    def typed_tokens(self) -> int:
        return sum([clause.tokens for clause in self.clauses if clause.origin.voice is Voice.USER])

    @property
    def asks(self) -> bool:
        """A person says more in it than "go on"."""
        spoken = [clause for clause in self.clauses if clause.origin.voice is Voice.USER]
        return any(clause.terms for clause in spoken) or (self.role is Role.USER and self.has_attachment)


def extracts_of(history: History, start: int, end: int, workspace: Workspace) -> list[Extract]:
    """Of the items from `start`, where no call may be waiting, to `end`."""
    extracts, settings = [], workspace.settings.ledger.fingerprint
    waiting: _Waiting = defaultdict(deque)
    for position in range(start, end):
        if history.settled[position]:
            waiting.clear()
        item = history.items[position]
        read = partial(_read, history, position, _causes(item, waiting) if item.closes else {}, workspace)
        extract = workspace.memoised(("reading", history.chain[position + 1], settings), read, _bytes_held)
        for ref, call in extract.calls:
            waiting[ref].append(call)
        extracts.append(extract)
    return extracts


def _read(history: History, position: int, causes: dict[int, Invocation], workspace: Workspace) -> Extract:
    item = history.items[position]
    found, clauses, made, outcomes = passages(history, position), list[Clause](), [], []
    for origin, text in found:
        source, part = Source(clauses, origin, text, workspace), item.parts[origin.part]
        cause = causes.get(origin.part)
        instructs = origin.purpose is TextPurpose.INSTRUCTIONS or (cause and cause.kind is ToolKind.INSTRUCTIONS)
        if instructs or (part.kind is Kind.TEXT and origin.voice not in QUOTED):  # prose, which is kept whole
            source.tokens_per_char = part.tokens / len(part.text)
        if origin.voice is Voice.CALL:
            made.append((part.ref, read_call(source, position, part.tool)))
        elif origin.voice is Voice.TOOL:
            outcomes.append(read_result(source, cause, failed=part.failed))
        elif origin.voice in AUTHORITIES:
            read_typed(source)
        elif origin.voice is Voice.CLIENT:
            _read_from_client(source, in_result=part.kind is Kind.RESULT)
        elif origin.voice is Voice.DOCUMENT:
            read_document(source)
        else:
            read_prose(source)
    verify(clauses, found)
    attached = any(origin.voice is Voice.DOCUMENT for origin, _ in found) or any(map(_is_media, item.parts))
    return Extract(item.role, tuple(clauses), tuple(made), tuple(outcomes), demand_of(clauses), attached)


def _is_media(part: Part) -> bool:
    return part.kind is Kind.OPAQUE and part.tokens >= SMALLEST_MEDIA_TOKENS


def _causes(item: Item, waiting: _Waiting) -> dict[int, Invocation]:
    """The call that each part answers. Calls that share an id are answered in their order."""
    return {
        index: queue.popleft() if len(queue) > 1 else queue[0]
        for index, part in enumerate(item.parts)
        if part.kind is Kind.RESULT and (queue := waiting.get(part.ref))
    }


def _read_from_client(source: Source, *, in_result: bool) -> None:
    match source.origin.purpose:
        case TextPurpose.INSTRUCTIONS:
            read_instructions(source)
        case TextPurpose.REPORT:
            read_report(source)
        case TextPurpose.ENVIRONMENT:
            source.add_blocks(source.blocks(), ENVIRONMENT, MAX_NOTICE_BLOCKS)
        case TextPurpose.REMINDER if _RELAYS_THE_USER.match(source.text):
            source.add_whole(ANSWER, Priority.TYPED)
        case TextPurpose.REMINDER if not in_result:
            source.add_blocks(source.blocks(), REMINDER, MAX_NOTICE_BLOCKS)


def _bytes_held(extract: Extract) -> int:
    clauses = sum([CLAUSE_BYTES + len(clause.text) + TERM_BYTES * len(clause.terms) for clause in extract.clauses])
    return READING_BYTES * (1 + len(extract.calls)) + clauses

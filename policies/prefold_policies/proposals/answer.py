"""Reads a model's answer, and keeps only what the cited turns bear out."""

import re
from collections import Counter
from enum import StrEnum
from itertools import islice

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.compact.ledger.entries import Clause, Heading
from prefold_policies.compact.ledger.extract.items import extracts_of
from prefold_policies.compact.ledger.extract.verify import Unfounded
from prefold_policies.compact.speakers.passages import QUOTED, Voice
from prefold_policies.compact.text.cues import Cue, cues_in
from prefold_policies.compact.text.terms import subjects_in
from prefold_policies.compact.text.values import values_in
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import source_id
from prefold_policies.proposals.findings import Findings, Pointer, ProposedSummary
from prefold_policies.proposals.locating import located
from prefold_policies.proposals.question import MAX_ENTRIES, EntryType
from prefold_policies.workspace import Workspace

MAX_CLAUSES_IN_A_QUOTE = 3
MAX_QUOTE_CHARS, MAX_SUMMARY_CHARS = 2000, 300

_HEADINGS = {
    EntryType.CONSTRAINT: Heading.CONSTRAINT,
    EntryType.PREFERENCE: Heading.CONSTRAINT,
    EntryType.MOOD: Heading.FACT,
    EntryType.CONCLUSION: Heading.CONCLUSION,
    EntryType.REJECTED: Heading.REJECTED,
    EntryType.OPEN_QUESTION: Heading.OPEN,
    EntryType.PROGRESS: Heading.PROGRESS,
    EntryType.FACT: Heading.FACT,
}
_TENTATIVE = Cue.HEDGE | Cue.PAUSE | Cue.PENDING | Cue.PROPOSAL | Cue.PLAN | Cue.QUESTION
_WEIGHTY = (
    Cue.BAN | Cue.BOUND | Cue.FLOOR | Cue.RULE | Cue.PERMIT | Cue.YES | Cue.NO | Cue.RISK | Cue.DONE | Cue.REJECTION
) | (Cue.PENDING | Cue.PROPOSAL | Cue.CONDITION)
# The words that a summary may add to those of its sources.
_NARRATION = frozenset(
    subjects_in(
        "user assistant asked said told talked discussed mentioned described explained chatted replied conversation "
        "用户 助手 询问 提到 谈到 讨论 描述 解释 聊天 回答 对话"
    )
)
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Objection(StrEnum):
    """Why an entry or a summary was refused."""

    MALFORMED = "malformed"
    NO_SUCH_SOURCE = "no_such_source"
    NOT_IN_SOURCE = "not_in_source"
    WRONG_SPEAKER = "wrong_speaker"
    UNCONFIRMED = "unconfirmed"
    TOO_WEIGHTY = "too_weighty"  # for a summary, which may hold no value, permission, refusal or rule


class BadAnswer(Exception):
    """The answer is not the JSON that was asked for."""


class Verdict(Struct, frozen=True):
    findings: Findings
    entries: Counter[str]  # how many were "accepted", and how many had each fault
    summary: str | None  # likewise; None if the model wrote none


class _Refused(Exception):
    pass


class _ProposedEntry(Struct):
    source: str
    quote: str
    type: EntryType


class _ProposedSummary(Struct):
    sources: list[str] = []
    text: str = ""


class _Answer(Struct):
    entries: list[msgspec.Raw]  # read one by one, so that a bad entry costs only itself
    summary: _ProposedSummary | None = None


def judge(text: str, history: History, batch: range, workspace: Workspace) -> Verdict:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        answer = msgspec.json.decode(fenced[1] if fenced else text, type=_Answer)
    except (msgspec.DecodeError, RecursionError):
        raise BadAnswer from None
    checker, outcomes = _Checker(history, batch, workspace), Counter[str]()
    pointers: dict[Pointer, Pointer] = {}
    for raw in answer.entries[:MAX_ENTRIES]:
        try:
            for pointer in checker.entry(raw):
                pointers.setdefault(replace(pointer, heading=Heading.FACT), pointer)
            outcomes["accepted"] += 1
        except _Refused as fault:
            outcomes[str(fault)] += 1
    summaries, outcome = [], None
    if answer.summary and answer.summary.text.strip() and workspace.settings.extraction.summaries:
        try:
            summaries, outcome = [checker.summary(answer.summary)], "accepted"
        except _Refused as fault:
            outcome = str(fault)
    return Verdict(Findings(tuple(pointers.values()), tuple(summaries)), outcomes, outcome)


class _Checker:
    def __init__(self, history: History, batch: range, workspace: Workspace) -> None:
        self._history, self._workspace = history, workspace
        self._positions = {source_id(position): position for position in batch}

    def entry(self, raw: msgspec.Raw) -> list[Pointer]:
        """Returns the whole clauses that the quote touches, so that no negation or condition can be cut off."""
        try:
            proposed = msgspec.json.decode(raw, type=_ProposedEntry)
        except msgspec.DecodeError:
            raise _Refused(Objection.MALFORMED) from None
        position, heading = self._position(proposed.source), _HEADINGS[proposed.type]
        touched = located(proposed.quote, self._history, position) if len(proposed.quote) <= MAX_QUOTE_CHARS else ()
        pointers = [Pointer(position, *place, heading) for place in islice(touched, MAX_CLAUSES_IN_A_QUOTE)]
        if not pointers:
            raise _Refused(Objection.NOT_IN_SOURCE)
        for pointer in pointers:
            try:
                clause = pointer.clause(self._history, self._workspace)
            except Unfounded:
                raise _Refused(Objection.WRONG_SPEAKER) from None
            if not _may_say(clause.origin.voice, proposed.type):
                raise _Refused(Objection.WRONG_SPEAKER)
            claims_a_result = heading in (Heading.CONCLUSION, Heading.PROGRESS, Heading.REJECTED)
            if claims_a_result and clause.origin.voice not in QUOTED and cues_in(clause.text) & _TENTATIVE:
                raise _Refused(Objection.UNCONFIRMED)
        return pointers

    def summary(self, proposed: _ProposedSummary) -> ProposedSummary:
        """Every name and word of substance must come from a light clause of the user's or the assistant's."""
        positions, text = sorted(set(map(self._position, proposed.sources))), proposed.text.strip()
        if not positions:
            raise _Refused(Objection.NO_SUCH_SOURCE)
        if len(text) > MAX_SUMMARY_CHARS:
            raise _Refused(Objection.MALFORMED)
        if not _is_light(text, cues_in(text)):
            raise _Refused(Objection.TOO_WEIGHTY)
        known: set[str] = set(_NARRATION)
        for position in positions:
            if not (spoken := self._spoken(position)):
                raise _Refused(Objection.WRONG_SPEAKER)
            known.update(term for clause in spoken if _is_light(clause.text, clause.cues) for term in clause.terms)
        terms = subjects_in(text)
        if not (terms and known.issuperset(terms)):
            raise _Refused(Objection.NOT_IN_SOURCE)
        return ProposedSummary(tuple(positions), text)

    def _position(self, source: str) -> int:
        if source not in self._positions:
            raise _Refused(Objection.NO_SUCH_SOURCE)
        return self._positions[source]

    def _spoken(self, position: int) -> list[Clause]:
        start = self._history.settled.rfind(1, 0, position + 1)
        clauses = extracts_of(self._history, start, position + 1, self._workspace)[-1].clauses
        return [clause for clause in clauses if clause.origin.voice in (Voice.USER, Voice.ASSISTANT)]


def _may_say(voice: Voice, type: EntryType) -> bool:
    """Checks that the speaker can say this kind of thing. Tools and documents can only give evidence."""
    if voice in QUOTED:
        return type in (EntryType.FACT, EntryType.REJECTED)
    return type is not EntryType.MOOD or voice is Voice.USER


def _is_light(text: str, cues: int) -> bool:
    return not (cues & _WEIGHTY or values_in(text) or any(map(str.isdigit, text)))

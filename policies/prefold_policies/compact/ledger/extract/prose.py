"""Reads prose by the sentence: what a person typed, what the assistant said, and what documents set out."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from prefold_policies.compact.ledger.entries import Heading, Priority
from prefold_policies.compact.ledger.extract.scorer import Author, features, likelihood
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.speakers.passages import QUOTED, Voice
from prefold_policies.compact.text.cues import Cue, cues_in
from prefold_policies.compact.text.spans import MAX_SENTENCE_CHARS, Span, blocks, fenced, sentences
from prefold_policies.compact.text.terms import names_in, subjects_in, words_in
from prefold_policies.compact.tools.failures import is_failure

MAY_HOLD_PASTE_CHARS = 1200  # in a longer message, code and logs were pasted
PASTED_PROSE_CHARS = 4000  # and in one this long, so was the prose, but for its first and last sentences
TYPED_AROUND_PASTE = 3
MAX_CODE_BLOCKS = 8
LIKELY = 0.5
LONG_WINDED = 60  # after so many sentences, the next is worth half

# Worths: how likely each kind is to be needed.
TERMS_OF_A_DOCUMENT = 2.0
TERMS_IN_A_RESULT = 1.0
PASTED_FAILURE = 0.6
CODE = 0.3
PASTED_LINE = 0.12

STANDING = Cue.BAN | Cue.RULE | Cue.PERMIT
LIMITS = Cue.BOUND | Cue.FLOOR
_NEEDS_ITS_SUBJECT = Cue.REJECTION | Cue.BAN | Cue.CONDITION | Cue.PENDING
_BULLET = re.compile(r"(?:[-*•|]|\d\d?[.)、])\s*\S")
_OPTION, _LATER_OPTION = re.compile(r"[1-3][.)、]\s*\S"), re.compile(r"[2-4][.)、]\s*\S")
_NAMES_ITS_SPEAKER = re.compile(r"\[[^\]\n]{1,30}\]:?\s|<\w{1,30}>\s|[A-Z][\w.]{0,20}(?: [A-Z]\w{0,20})?: |\w{1,8}：")
_FIGURE = re.compile(r"\d")
_NOT_OF_PROSE = re.compile(r"[^\w\s,.'’，。]|[\d_]|  ")


class Sentence(Struct, frozen=True, gc=False):
    span: Span
    text: str
    cues: int
    is_code: bool = False


def read_typed(source: Source) -> None:
    """A person's words, or the system's. All have first priority, but for a paste."""
    size, own_cues = source.end - source.start, source.workspace.settings.ledger.constraint_cues
    found, leads = list(statements(source.text, source.start, source.end)), _LeadIns(source)
    pasted = [size > MAY_HOLD_PASTE_CHARS and (each.is_code or not is_prose(each.text)) for each in found]
    is_long = sum(len(each.text) for each, paste in zip(found, pasted, strict=True) if not paste) > PASTED_PROSE_CHARS
    for at, statement in enumerate(found):
        span, text, cues = statement.span, statement.text, statement.cues
        at_edge = at < TYPED_AROUND_PASTE or at >= len(found) - TYPED_AROUND_PASTE
        if pasted[at] and not at_edge and not cues & STANDING:
            source.add(span, PASTED_FAILURE if is_failure(text) else PASTED_LINE)
            continue
        lead_in = leads.of(statement)
        cues |= source.clauses[lead_in].cues & STANDING if lead_in >= 0 and _BULLET.match(text) else 0
        worth, terms = _scored(Author.PERSON, text, cues)
        stated = cues & STANDING or (cues & LIMITS and _FIGURE.search(text))
        if source.origin.voice is Voice.SYSTEM or any(cue.search(text) for cue in own_cues):
            priority, heading, worth = Priority.TYPED if is_long else Priority.BINDING, Heading.CONSTRAINT, 1.0
        elif stated and not cues & Cue.QUESTION:
            priority, heading = Priority.TYPED if is_long or worth < LIKELY else Priority.BINDING, Heading.CONSTRAINT
            worth = max(worth, LIKELY)
        else:
            priority = Priority.SCORED if is_long and not at_edge else Priority.TYPED
            heading = _heading_of_typed(cues, worth)
        leads.note(statement, source.add(span, worth, priority, heading, cues=cues, lead_in=lead_in, terms=terms))


def read_prose(source: Source, worth: float = 1.0, most: int | None = None) -> None:
    """Anybody else's. `most` bounds the number of sentences."""
    leads, is_quoted, code_blocks = _LeadIns(source), source.origin.voice in QUOTED, 0
    for at, statement in enumerate(islice(statements(source.text, source.start, source.end), most)):
        span, text, cues = statement.span, statement.text, statement.cues
        lead_in = leads.of(statement)
        if statement.is_code:
            if (code_blocks := code_blocks + 1) <= MAX_CODE_BLOCKS:
                source.add(span, worth * CODE, cues=Cue.CODE, lead_in=lead_in)
            continue
        likely, terms = _scored(Author.ASSISTANT, text, cues)
        if is_quoted and cues & (STANDING | LIMITS | Cue.CONDITION):
            likely = TERMS_OF_A_DOCUMENT if source.origin.voice is Voice.DOCUMENT else TERMS_IN_A_RESULT
        heading = Heading.FACT if is_quoted else _heading_of_finding(source.origin.voice, cues)
        likely, cues = likely / (1 + at / LONG_WINDED), cues | Cue.OPENS * _opens(text)
        index = source.add(span, worth * likely, heading=heading, cues=cues, lead_in=lead_in, terms=terms)
        leads.note(statement, index)


def is_prose(text: str) -> bool:
    """Judged by its start: code, logs and data are thick with signs and figures."""
    sample = text[:400]
    return 5 * len(_NOT_OF_PROSE.findall(sample)) < len(sample.encode(errors="replace"))  # 字 is worth three letters


def statements(text: str, start: int, end: int) -> Iterator[Sentence]:
    for stretch_start, stretch_end, is_code in fenced(text, start, end):
        if is_code:
            yield from (Sentence((a, b), text[a:b], 0, True) for a, b in blocks(text, stretch_start, stretch_end))
        else:
            yield from _joined_sentences(text, stretch_start, stretch_end)


def _joined_sentences(text: str, start: int, stop: int) -> Iterator[Sentence]:
    """A sentence that gives the condition, the reason or the fate of the last is joined to it."""
    end = cues = 0
    for next_start, next_end in sentences(text, start, stop):
        next_cues = cues_in(text[next_start:next_end])
        leans = next_cues & Cue.QUALIFIER or (
            next_cues & Cue.ANAPHOR and (next_cues & _NEEDS_ITS_SUBJECT or cues & Cue.REJECTION)
        )
        if cues & Cue.QUESTION and next_cues & Cue.NO:  # the speaker raises an option and turns it down
            leans, cues, next_cues = True, Cue.REJECTION, next_cues & ~Cue.NO
        if end and leans and next_end - start <= MAX_SENTENCE_CHARS:
            end, cues = next_end, cues | next_cues
            continue
        if end:
            yield Sentence((start, end), text[start:end], cues)
        start, end, cues = next_start, next_end, next_cues
    if end:
        yield Sentence((start, end), text[start:end], cues)


def _scored(author: Author, text: str, cues: int) -> tuple[float, tuple[str, ...]]:
    words = words_in(text)
    terms = subjects_in(text, words)
    return likelihood(author, features(text, words, len(terms), cues)), terms + names_in(text)


class _LeadIns:
    """An item of a list leans on the words that open the list, and a sentence on the name that opens its line.

    The first few numbered items lean on the one before, since a reply may be no more than "take option 1".
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._list = self._line = self._numbered = -1
        self._line_end = 0

    def of(self, statement: Sentence) -> int:
        if self._line >= 0 and statement.span[0] < self._line_end:
            return self._line
        if self._numbered >= 0 and _LATER_OPTION.match(statement.text):
            return self._numbered
        follows = self._list == len(self._source.clauses) - 1
        return self._list if follows or statement.is_code or _BULLET.match(statement.text) else -1

    def note(self, statement: Sentence, index: int) -> None:
        text, (start, end) = statement.text, statement.span
        if start >= self._line_end:
            line_end = self._source.text.find("\n", end)
            self._line_end = self._source.end if line_end < 0 else line_end
            is_item = bool(_BULLET.match(text))
            named = self._source.origin.voice is Voice.USER and _NAMES_ITS_SPEAKER.match(text)
            self._line = index if named or (is_item and self._source.origin.voice is not Voice.USER) else -1
            self._list = self._list if is_item else -1
            self._numbered = index if _OPTION.match(text) else self._numbered
        if _opens(text):
            self._list, self._numbered = index, -1


def _opens(text: str) -> bool:
    return text.endswith((":", "：", ":**")) or text.startswith("#")


def _heading_of_typed(cues: int, worth: float) -> Heading:
    if cues & Cue.PENDING:
        return Heading.OPEN
    if cues & Cue.REJECTION:
        return Heading.REJECTED
    return Heading.CONSTRAINT if worth >= LIKELY else Heading.FACT


def _heading_of_finding(voice: Voice, cues: int) -> Heading:
    if cues & Cue.PENDING:
        return Heading.OPEN
    if cues & (Cue.QUESTION | Cue.HEDGE | Cue.PAUSE | Cue.PROPOSAL | Cue.PLAN):
        return Heading.FACT
    if cues & Cue.REJECTION:
        return Heading.REJECTED
    if cues & (Cue.FINAL | Cue.CONCLUSION):
        return Heading.CONCLUSION
    return Heading.PROGRESS if cues & Cue.DONE and voice is Voice.ASSISTANT else Heading.FACT

"""Reads prose by the sentence: what a person typed, what the assistant said, and what documents set out."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Heading, Priority
from prefold_policies.compact.ledger.extract.scorer import Author, features, likelihood
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.speakers.passages import QUOTED, Voice
from prefold_policies.compact.text.cues import LIMITS, STANDING, Cue, cues_in
from prefold_policies.compact.text.pastes import divided
from prefold_policies.compact.text.spans import BLOCK_CHARS, MAX_SENTENCE_CHARS, Span, blocks, fenced, sentences
from prefold_policies.compact.text.terms import names_in, phrases_in, subjects_in, words_in
from prefold_policies.compact.tools.failures import failures_in

PASTED = "pasted"
LONG_MESSAGE_CHARS = 4000  # Nobody types more prose than this, so only the sentences at its ends surely are their own.
EDGE_SENTENCES = 3
MAX_INDENT = 40
MAX_CODE_BLOCKS = 8
LONG_WINDED = 60  # After so many sentences, the next has half the weight.

_NEEDS_ITS_SUBJECT = Cue.REJECTION | Cue.BAN | Cue.CONDITION | Cue.PENDING
_BULLET = re.compile(r"(?:[-*]\s|[•|]|\d\d?[.)、])\s*\S")
_TITLE = re.compile(r"(#{1,6})|\*\*[^*]+\*\*:?$")
_FIGURE = re.compile(r"\d")


class Sentence(Struct, frozen=True, gc=False):
    span: Span
    text: str
    cues: int
    is_code: bool = False


def read_typed(source: Source) -> None:
    """Reads a person's words, or the system's. All of them have priority, but for a long paste."""
    text, leads = source.text, _LeadIns(source)
    stretches = list(divided(text, source.start, source.end))
    own = {start: list(statements(text, start, end)) for start, end, is_paste in stretches if not is_paste}
    every = [sentence for found in own.values() for sentence in found]
    is_long = sum([len(sentence.text) for sentence in every]) > LONG_MESSAGE_CHARS
    edges = {sentence.span for sentence in every[:EDGE_SENTENCES] + every[-EDGE_SENTENCES:]} if is_long else set()
    for start, end, is_paste in stretches:
        if is_paste:
            _add_paste(source, start, end)
        for sentence in () if is_paste else own[start]:
            lead_in = leads.lead_in(sentence)
            inherited = source.clauses[lead_in].cues & STANDING if lead_in >= 0 and _BULLET.match(sentence.text) else 0
            cues = sentence.cues | inherited
            weight, terms = _scored(Author.PERSON, sentence.text, cues)
            terms += phrases_in(sentence.text) if terms else ()
            weight, priority, heading = _ranked(source, sentence.text, cues, weight)
            if is_long:
                has_priority = sentence.span in edges or priority is Priority.BINDING or cues & STANDING
                priority = Priority.TYPED if has_priority else Priority.SCORED
            source.add(sentence.span, weight, priority, heading, cues=cues, lead_in=lead_in, terms=terms)


def read_prose(source: Source, weight: float = 1.0, most: int | None = None) -> None:
    """Reads anybody else's words. `most` bounds the number of sentences."""
    leads, is_quoted, code_blocks = _LeadIns(source), source.origin.voice in QUOTED, 0
    for at, sentence in enumerate(islice(statements(source.text, source.start, source.end), most)):
        span, text, cues = sentence.span, sentence.text, sentence.cues
        lead_in = leads.lead_in(sentence)
        if sentence.is_code:
            if (code_blocks := code_blocks + 1) <= MAX_CODE_BLOCKS:
                source.add(span, weight * weights.CODE, cues=Cue.CODE, lead_in=lead_in)
            continue
        likely, terms = _scored(Author.ASSISTANT, text, cues)
        if is_quoted and cues & (STANDING | LIMITS | Cue.CONDITION):
            likely = weights.TERMS if source.origin.voice is Voice.DOCUMENT else 1.0
        heading = Heading.FACT if is_quoted else _heading_of_finding(source.origin.voice, cues)
        likely, cues = likely / (1 + at / LONG_WINDED), cues | Cue.OPENS * _opens(text)
        source.add(span, weight * likely, heading=heading, cues=cues, lead_in=lead_in, terms=terms)


def statements(text: str, start: int, end: int) -> Iterator[Sentence]:
    for stretch_start, stretch_end, is_code in fenced(text, start, end):
        if is_code:
            yield from (Sentence((a, b), text[a:b], 0, True) for a, b in blocks(text, stretch_start, stretch_end))
        else:
            yield from _joined_sentences(text, stretch_start, stretch_end)


def _add_paste(source: Source, start: int, end: int) -> None:
    """A short paste is kept as its message is. Of a long one, only the block that shows the first failure is."""
    source.key, spans = PASTED, list(blocks(source.text, start, end))
    failures = [at for at, _ in islice(failures_in(source.text, start, end), MAX_CODE_BLOCKS)]
    for first, last in spans:
        shown = [at for at in failures if first <= at < last]
        is_gist = end - start <= 2 * BLOCK_CHARS or (failures[0] in shown if failures else first == spans[0][0])
        weight = weights.RUN if shown else weights.DETAIL if is_gist else weights.LONG_PASTE
        source.add((first, last), weight, Priority.TYPED if is_gist else Priority.SCORED, cues=Cue.CODE)
    source.key = ""


def _ranked(source: Source, text: str, cues: int, weight: float) -> tuple[float, Priority, Heading]:
    own_cues = source.workspace.settings.ledger.constraint_cues
    if source.origin.voice is Voice.SYSTEM or any(cue.search(text) for cue in own_cues):
        return 1.0, Priority.BINDING, Heading.CONSTRAINT
    is_likely = weight >= weights.LIKELY
    if (cues & STANDING or (cues & LIMITS and _FIGURE.search(text))) and not cues & Cue.QUESTION:
        return max(weight, weights.LIKELY), Priority.BINDING if is_likely else Priority.TYPED, Heading.CONSTRAINT
    if cues & (Cue.PENDING | Cue.REJECTION):
        return weight, Priority.TYPED, Heading.OPEN if cues & Cue.PENDING else Heading.REJECTED
    return weight, Priority.TYPED, Heading.CONSTRAINT if is_likely else Heading.FACT


def _joined_sentences(text: str, start: int, stop: int) -> Iterator[Sentence]:
    """A sentence that gives the condition, the reason or the fate of the last is joined to it."""
    end = cues = 0
    for next_start, next_end in sentences(text, start, stop):
        next_cues = cues_in(text[next_start:next_end])
        leans = next_cues & Cue.QUALIFIER or (
            next_cues & Cue.ANAPHOR and (next_cues & _NEEDS_ITS_SUBJECT or cues & Cue.REJECTION)
        )
        if cues & Cue.QUESTION and next_cues & Cue.NO:  # The speaker raises an option and turns it down.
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
    words = words_in(text.lower())
    terms = subjects_in(text, words)
    return likelihood(author, features(text, words, len(terms), cues)), terms + names_in(text)


class _LeadIns:
    """Finds what a line stands under: the item that holds it, the words that open its list, or its section's title.

    Without that, a line that follows a gap would seem to stand under whatever was quoted before the gap.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._opener = source, -1
        self._open: list[tuple[int, int]] = []  # The depth and the index of each title and item that is still open.

    def lead_in(self, sentence: Sentence) -> int:
        """Returns the index of the clause that the sentence needs, or -1. The sentence must be the next to be added."""
        clauses, start, text = self._source.clauses, sentence.span[0], sentence.text
        before = self._source.text[max(self._source.start, start - MAX_INDENT) : start].rpartition("\n")[2]
        index, opener = len(clauses), self._opener
        if before.strip():
            self._opener = index if opener == index - 1 else opener
            return index - 1
        if sentence.is_code:
            return max(opener, self._open[-1][1] if self._open else -1)
        title, is_item = _TITLE.match(text), _BULLET.match(text)
        # Titles lie above all lists. A bullet lies under a numbered item, even where it is not indented.
        depth = (len(title[1] or "#" * 7) - 8) if title else 2 * len(before) + bool(is_item and not text[0].isdigit())
        while self._open and self._open[-1][0] >= depth:
            self._open.pop()
        holder = self._open[-1][1] if self._open else -1
        if title or is_item:
            self._open.append((depth, index))
        else:
            self._opener = index
        is_announced = not title and (is_item or (0 <= opener == index - 1 and _opens(clauses[-1].text)))
        return max(holder, opener if is_announced else -1)


def _opens(text: str) -> bool:
    return text.endswith((":", "：", ":**")) or bool(_TITLE.match(text))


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

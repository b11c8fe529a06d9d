"""Reads prose by the sentence, and sorts it into constraints, conclusions, evidence and the rest."""

import re
from collections.abc import Iterator

from prefold_policies.compact.ledger.cues import Cue, cues_in
from prefold_policies.compact.ledger.entries import Claim, Clause, Heading
from prefold_policies.compact.ledger.passages import AUTHORITIES, QUOTED, Origin, Voice
from prefold_policies.compact.ledger.sentences import MAX_SENTENCE_CHARS, sentences
from prefold_policies.compact.ledger.terms import names_in, words_in
from prefold_policies.compact.ledger.values import Value, values_in
from prefold_policies.workspace import Workspace

PASTED_FROM_CHARS = 4000  # in a longer message, a figure or a name alone does not make a sentence a constraint

LIMITS = Cue.BOUND | Cue.FLOOR
STANDING = Cue.BAN | Cue.RULE | Cue.PERMIT
PERSONAL = Cue.IDENTITY | Cue.PREFERENCE | Cue.REPLACEMENT
_NEEDS_ITS_SUBJECT = Cue.REJECTION | Cue.BAN | Cue.CONDITION | Cue.PENDING
_WORTH_KEEPING_BARE = STANDING | Cue.YES | Cue.NO | Cue.DONE | Cue.PROPOSAL | Cue.REJECTION | Cue.REPLACEMENT
_BULLET = re.compile(r"(?:[-*•]|\d\d?[.)、])\s*\S")

Sorted = tuple[Heading, Claim]
_PLAIN_FACT = (Heading.FACT, Claim.SCORED)


def read_prose(clauses: list[Clause], block: str, offset: int, origin: Origin, size: int, workspace: Workspace) -> None:
    """Append the clauses of `block`, which lies at `offset` in a passage of `size` characters."""
    lead_in = -1
    for start, text, cues in _statements(block):
        names, words = names_in(text), words_in(text)
        opens_list = text.endswith((":", "："))
        if not (names or words or opens_list or cues & _WORTH_KEEPING_BARE):
            continue
        if lead_in >= 0 and not opens_list and (lead_in == len(clauses) - 1 or _BULLET.match(text)):
            cues |= clauses[lead_in].cues & (STANDING | Cue.REJECTION | Cue.CONCLUSION | Cue.FINAL)
        else:
            lead_in = -1
        values: tuple[Value, ...] = ()
        if origin.voice in AUTHORITIES:
            values = values_in(text)
            names = tuple(dict.fromkeys([*names, *(value.span for value in values)]))
            if any(cue.search(text) for cue in workspace.settings.ledger.constraint_cues):
                cues = (cues | Cue.RULE) & ~Cue.QUESTION
            heading, claim = _instruction(origin.voice, cues, values, bool(names), size > PASTED_FROM_CHARS)
        elif origin.voice in QUOTED:
            heading, claim = _quotation(origin.voice, cues, text)
        else:
            heading, claim = _PLAIN_FACT if opens_list else _finding(origin.voice, cues)
        # Most of what others say is never chosen, so an estimate will do where one is reliable.
        estimated = origin.voice not in AUTHORITIES and text.isascii()
        tokens = len(text) // 5 + len(names) + 1 if estimated else workspace.tokenizer.count(text)
        clauses.append(
            Clause(text, origin, offset + start, tokens, names, words, cues, heading, claim, values, lead_in)
        )
        if opens_list:
            lead_in = len(clauses) - 1


def _statements(block: str) -> Iterator[tuple[int, str, int]]:
    """Sentences with their cues. One that gives the condition, the reason or the fate of the last is joined to it."""
    start = end = cues = 0
    for next_start, sentence in sentences(block):
        next_end, next_cues = next_start + len(sentence), cues_in(sentence)
        leans = next_cues & Cue.QUALIFIER or (
            next_cues & Cue.ANAPHOR and (next_cues & _NEEDS_ITS_SUBJECT or cues & Cue.REJECTION)
        )
        if cues & Cue.QUESTION and next_cues & Cue.NO:  # the speaker raises an option and turns it down
            leans, cues, next_cues = True, Cue.REJECTION, next_cues & ~Cue.NO
        if end and leans and next_end - start <= MAX_SENTENCE_CHARS:
            end, cues = next_end, cues | next_cues
            continue
        if end:
            yield start, block[start:end], cues
        start, end, cues = next_start, next_end, next_cues
    if end:
        yield start, block[start:end], cues


def _instruction(voice: Voice, cues: int, values: tuple[Value, ...], named: bool, pasted: bool) -> Sorted:
    explicit = cues & STANDING or (values and cues & (LIMITS | Cue.CHANGE))
    if voice is Voice.SYSTEM or (explicit and not cues & Cue.QUESTION):
        return Heading.CONSTRAINT, Claim.FIRST if pasted else Claim.BINDING
    if cues & Cue.PENDING:
        return Heading.OPEN, Claim.FIRST
    if cues & Cue.REJECTION:
        return Heading.REJECTED, Claim.SECOND
    measured = any(value.dimension != "number" for value in values)
    casual = measured or (named and cues & (Cue.REQUEST | Cue.CONDITION | Cue.CHANGE))
    if explicit or cues & PERSONAL or (casual and not pasted):
        return Heading.CONSTRAINT, Claim.FIRST
    if cues & Cue.FINAL:
        return Heading.CONCLUSION, Claim.SECOND
    wanted = cues & Cue.REQUEST or (named and not cues & Cue.REMARK)
    return (Heading.FACT, Claim.FIRST) if wanted and not pasted else _PLAIN_FACT


def _finding(voice: Voice, cues: int) -> Sorted:
    if cues & Cue.PENDING:
        return Heading.OPEN, Claim.SECOND
    if cues & (Cue.QUESTION | Cue.HEDGE | Cue.PAUSE | Cue.PROPOSAL):
        return _PLAIN_FACT
    if cues & Cue.REJECTION and not cues & Cue.PLAN:
        return Heading.REJECTED, Claim.SECOND
    if cues & (Cue.FINAL | Cue.CONCLUSION | Cue.BAN) and not cues & Cue.PLAN:
        return Heading.CONCLUSION, Claim.SECOND
    if cues & Cue.DONE and not cues & Cue.PLAN and voice is Voice.ASSISTANT:
        return Heading.PROGRESS, Claim.SCORED
    return _PLAIN_FACT


def _quotation(voice: Voice, cues: int, text: str) -> Sorted:
    """The terms that a document or a tool sets out are evidence to keep, but never a constraint."""
    sets_terms = cues & (STANDING | Cue.CONDITION) or any(value.dimension != "number" for value in values_in(text))
    return (Heading.FACT, Claim.SECOND) if sets_terms and voice is not Voice.CALL else _PLAIN_FACT

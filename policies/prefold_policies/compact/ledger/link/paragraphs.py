"""Makes the entries of each item, and ties those together that would mislead apart."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from prefold_policies.compact.ledger.entries import Entry, Priority, Turns, keep_together
from prefold_policies.compact.ledger.extract.items import Extract
from prefold_policies.compact.ledger.extract.prose import EDGE_SENTENCES
from prefold_policies.compact.speakers.passages import AUTHORITIES
from prefold_policies.compact.speakers.quoting import GAP
from prefold_policies.compact.text.cues import Cue

WHOLE_MESSAGE_TOKENS = 150  # A person's message of this size is kept whole or not at all.
PARAGRAPH_TOKENS = 60  # A longer paragraph is kept in pieces of this size.
AFTERTHOUGHT_TOKENS = 12  # So short a paragraph says nothing without the one before it.

_TURNS_BACK = Cue.PAUSE | Cue.NO | Cue.QUALIFIER | Cue.ANAPHOR | Cue.REPLACEMENT


def entries_of(extracts: Sequence[Extract]) -> Turns:
    turns: Turns = []
    for position, extract in enumerate(extracts):
        turn: list[Entry] = []
        for index, clause in enumerate(extract.clauses):
            needs = (turn[clause.lead_in],) if clause.lead_in >= 0 else ()
            turn.append(Entry(position, index, clause, clause.heading, clause.priority, clause.weight, needs))
        turns.append(turn)
        if len(turn) > 1:
            _tie_within(turn)
    return turns


def paragraphs_of(entries: Sequence[Entry]) -> list[list[Entry]]:
    """A paragraph is the sentences of one line, so each item of a list is one."""
    found: list[list[Entry]] = []
    tokens = 0
    for entry in entries:
        clause = entry.clause
        if not found or "\n" in clause.joint or clause.joint == GAP or tokens > PARAGRAPH_TOKENS:
            found.append([])
            tokens = 0
        found[-1].append(entry)
        tokens += clause.tokens
    return found


def tokens_of(entries: Sequence[Entry]) -> int:
    return sum([entry.clause.tokens for entry in entries])


def _tie_within(turn: list[Entry]) -> None:
    typed = [entry for entry in turn if entry.clause.origin.voice in AUTHORITIES]
    if typed:
        _tie_message(typed)
    others = [entry for entry in turn if entry.clause.origin.voice not in AUTHORITIES]
    for _, passage in groupby(others, lambda entry: entry.clause.origin.passage):
        if (entries := list(passage))[0].clause.is_prose:
            _tie_paragraphs(entries)


def _tie_message(said: list[Entry]) -> None:
    """Any part of a message, and above all a paste, comes with the words that open and close that message."""
    own = [entry for entry in said if entry.priority <= Priority.TYPED]
    frame = own
    if tokens_of(own) > WHOLE_MESSAGE_TOKENS:
        frame = own[:EDGE_SENTENCES] + own[EDGE_SENTENCES:][-EDGE_SENTENCES:]
        _tie_paragraphs(said)
    keep_together(frame)
    for entry in said:
        entry.needs += tuple(frame[:1])


def _tie_paragraphs(entries: list[Entry]) -> None:
    """A paragraph is kept whole, and with the next one if it announces that or if that comes back on it."""
    paragraphs = paragraphs_of(entries)
    for paragraph in paragraphs:
        if len(paragraph) > 1:
            keep_together(paragraph)
    for paragraph, (following, *others) in pairwise(paragraphs):
        last, clause = paragraph[-1].clause, following.clause
        is_afterthought = clause.is_prose and not others and clause.tokens <= AFTERTHOUGHT_TOKENS < tokens_of(paragraph)
        is_item = not clause.text[0].isalpha()
        comes_back = clause.cues & _TURNS_BACK or (is_afterthought and not is_item and not clause.cues & Cue.OPENS)
        if comes_back or last.cues & Cue.OPENS:
            paragraph[0].needs += (following,)

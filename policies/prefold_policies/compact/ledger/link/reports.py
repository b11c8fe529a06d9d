"""Follows what the assistant said. No rule can tell which of it still holds, so each part comes with what followed.

A report is what the assistant says when it hands the turn back. A remark is what it says between two calls.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Entry, Priority, Turns, retire, spoken
from prefold_policies.compact.ledger.extract.items import Extract
from prefold_policies.compact.ledger.link.paragraphs import paragraphs_of, tokens_of
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.text.cues import Cue
from prefold_policies.prompt.item import Role

SUBSTANTIAL_TOKENS = 25  # A shorter report, such as "Done.", does not take the place of the remarks before it.
RARE = 6  # A term that more paragraphs of reports hold does not show that two of them are about the same thing.
SHARED_TERMS = 3

_CORRECTS = Cue.PAUSE | Cue.REPLACEMENT | Cue.REJECTION | Cue.CHANGE
_DOUBTS = Cue.HEDGE | Cue.QUESTION | Cue.PLAN
_RELAYED = (Voice.TOOL, Voice.CLIENT)


class _Message(Struct):
    entries: list[Entry]
    is_report: bool

    @property
    def position(self) -> int:
        return self.entries[0].position

    @property
    def opening(self) -> tuple[Entry, ...]:
        return (self.entries[0],)


def follow_reports(extracts: Sequence[Extract], turns: Turns, request: int | None) -> None:
    messages = _messages(extracts, turns)
    calls = list(accumulate(len(extract.calls) for extract in extracts))
    following: _Message | None = None
    next_report: _Message | None = None
    for message in reversed(messages):
        is_unreported = not message.is_report and not (
            next_report and tokens_of(next_report.entries) >= SUBSTANTIAL_TOKENS
        )
        if following and (is_unreported or following.entries[0].clause.cues & _CORRECTS):
            _follow_with(message, following.opening)
        if is_unreported:  # Whoever thinks aloud comes to their conclusion at the end.
            findings = [
                entry for entry in message.entries if entry.clause.is_prose and not entry.clause.cues & Cue.PLAN
            ]
            _follow_with(message, tuple(findings[-1:]))
            _weigh_remark(message, extracts)
        elif not message.is_report:
            retire(message.entries)
        elif calls[-1]:  # In a chat, no turn is about work that may have gone on since.
            if next_report and calls[next_report.position] > calls[message.position]:
                _follow_with(message, next_report.opening)
            _weigh_report(message, is_last=next_report is None or next_report.position > (request or 0))
        following, next_report = message, message if message.is_report else next_report
    if calls[-1]:
        _tie_to_later_reports([message for message in messages if message.is_report], turns)


def _messages(extracts: Sequence[Extract], turns: Turns) -> list[_Message]:
    messages, complaints = [], _complaints(extracts)
    for position, extract in enumerate(extracts):
        if extract.role is Role.ASSISTANT and (said := spoken(turns[position], Voice.ASSISTANT)):
            # Some APIs give the text and the calls of one reply as separate items.
            goes_on = extract.calls or any(
                each.role is Role.ASSISTANT for each in extracts[position + 1 : position + 2]
            )
            messages.append(_Message(said, not goes_on and position + 1 not in complaints))
    return messages


def _complaints(extracts: Sequence[Extract]) -> set[int]:
    """Returns the positions of long messages that come more than once, word for word.

    That is how a harness says that a reply held no valid call. Such a reply was still at work, and reported nothing.
    """
    copies: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for position, extract in enumerate(extracts):
        if extract.role is Role.USER and extract.typed_tokens >= SUBSTANTIAL_TOKENS:
            copies[tuple([clause.text for clause in extract.clauses])].append(position)
    return {position for found in copies.values() if len(found) > 1 for position in found}


def _follow_with(message: _Message, words: tuple[Entry, ...]) -> None:
    for entry in message.entries if words else ():
        entry.next_words += words


def _weigh_report(report: _Message, *, is_last: bool) -> None:
    """Its opening says what came of the request, so the rest is read under that."""
    for entry in report.entries:
        entry.weight *= weights.REPORT * (weights.LAST_REPORT if is_last else 1)
        entry.needs += report.opening
    if is_last:
        report.entries[0].priority = Priority.STATE


def _weigh_remark(remark: _Message, extracts: Sequence[Extract]) -> None:
    position = remark.position
    edits = [call.edit for extract in extracts[position : position + 5] for _, call in extract.calls if call.edit]
    changes = any(edit.removed or edit.scripted or edit.is_blind for edit in edits)
    for entry in remark.entries:
        entry.weight *= weights.REMARK if entry.clause.is_prose else 1
        entry.weight *= weights.DOUBT if entry.clause.cues & _DOUBTS else weights.BEFORE_A_CHANGE if changes else 1


def _tie_to_later_reports(reports: list[_Message], turns: Turns) -> None:
    """A finding comes with the paragraph of a later report that returns to it, as one that says "fixed" does."""
    paragraphs = [paragraph for report in reports for paragraph in paragraphs_of(report.entries)]
    holders: defaultdict[str, list[Entry]] = defaultdict(list)
    for paragraph in paragraphs:
        for term in _terms(paragraph):
            holders[term].append(paragraph[0])
    relayed = [
        [entry for entry in turn if entry.clause.is_prose and entry.clause.origin.voice in _RELAYED] for turn in turns
    ]
    for paragraph in paragraphs + [each for turn in relayed for each in paragraphs_of(turn)]:
        first = paragraph[0]
        rare = [found for term in _terms(paragraph) if len(found := holders.get(term, ())) <= RARE]
        shared = Counter([entry for found in rare for entry in found if entry.position > first.position])
        if later := [entry for entry, count in shared.items() if count >= SHARED_TERMS]:
            words = (max(later, key=lambda entry: (entry.position, shared[entry], entry.index)),)
            for entry in paragraph:
                entry.next_words += words


def _terms(paragraph: list[Entry]) -> dict[str, None]:
    return dict.fromkeys([term for entry in paragraph for term in entry.clause.terms])

"""Places what was said in its conversation: which request is in progress, and what answers what."""

import re
from collections.abc import Sequence

from prefold_policies.compact.ledger.entries import Entry, Heading, Priority, Status, Turns
from prefold_policies.compact.ledger.extract.items import Extract
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.text.cues import Cue, is_only
from prefold_policies.prompt.item import Role

REPORT = 1.2  # times the worth of a remark between two calls
LAST_REPORT = 1.5  # times that again, for the one that the request in progress follows
ELICITED = 1.5  # for what a person says because the assistant asked
TERSE_TOKENS = 5  # an answer this short means nothing without its question
CLOSING_SENTENCES = 3  # where a reply's question is looked for

_NO_PLAIN_QUESTION = re.compile(r"\b(?:or|not|never)\b|n['’]t\b|还是|或|不|别|没")


def entries_of(extracts: Sequence[Extract]) -> Turns:
    turns: Turns = []
    for position, extract in enumerate(extracts):
        turn: list[Entry] = []
        for index, clause in enumerate(extract.clauses):
            needs = (turn[clause.lead_in],) if clause.lead_in >= 0 else ()
            turn.append(Entry(position, index, clause, clause.heading, clause.priority, clause.worth, needs))
            if needs and clause.lead_in == index - 1 and needs[0].clause.cues & Cue.OPENS:
                needs[0].needs += (turn[index],)  # a title is not quoted without what it announces
        turns.append(turn)
    return turns


def follow_dialogue(extracts: Sequence[Extract], turns: Turns) -> int | None:
    """Returns the position of the request in progress: the last message in which a person said more than "go on"."""
    request, before_request = None, []
    reply: list[Entry] = []  # what the assistant has said since its last call
    for position, (extract, turn) in enumerate(zip(extracts, turns, strict=True)):
        if extract.role is Role.ASSISTANT:
            reply = [] if extract.calls else reply + _spoken(turn, Voice.ASSISTANT)
        elif said := _spoken(turn, Voice.USER):
            _weigh(reply, REPORT)
            _tie(reply, said)
            if extract.asks:
                request, before_request = position, reply
            reply = []
        elif extract.outcomes:
            reply = []
    _weigh(before_request, LAST_REPORT)
    for entry in _spoken(turns[request], Voice.USER) if request is not None else ():
        entry.heading = Heading.GOAL
        entry.priority = Priority.BINDING if entry.priority <= Priority.TYPED else Priority.TYPED
    return request


def _spoken(turn: list[Entry], voice: Voice) -> list[Entry]:
    return [entry for entry in turn if entry.clause.origin.voice is voice]


def _weigh(entries: list[Entry], factor: float) -> None:
    for entry in entries:
        entry.worth *= factor


def _tie(reply: list[Entry], answer: list[Entry]) -> None:
    """A question is never quoted without its answer. What the answer means is left to whoever reads the two."""
    asked = [entry for entry in reply[-CLOSING_SENTENCES:] if entry.clause.cues & (Cue.PROPOSAL | Cue.QUESTION)]
    first = answer[0]
    is_terse = first.clause.tokens <= TERSE_TOKENS or not first.clause.terms
    if not asked:
        if reply and len(answer) == 1 and is_terse and first.clause.cues & (Cue.YES | Cue.NO):
            first.needs += (reply[-1],)
        return
    question = asked[-1]
    _weigh(answer[:CLOSING_SENTENCES], ELICITED)
    about = [question]
    if len(question.clause.terms) < 2 and (at := reply.index(question)):
        about.insert(0, reply[at - 1])  # "Shall I go ahead?" is about the sentence before it
    proposes = question.clause.cues & Cue.PROPOSAL
    if any(entry.clause.cues & Cue.RISK for entry in about):
        for entry in answer[:CLOSING_SENTENCES]:
            entry.priority, entry.worth = Priority.BINDING, 1.0
            question.needs += (entry,)
        first.needs += (question,)
    elif is_terse and len(answer) == 1:
        first.needs += (question,)
    question.needs += (*about, first)
    question.answered = True
    if proposes and (verdict := _verdict(reply, question, answer)):
        first.status = verdict
        first.heading = Heading.CONSTRAINT if first.priority is Priority.BINDING else first.heading
    elif proposes and not first.clause.cues & (Cue.YES | Cue.NO):
        question.heading = Heading.OPEN


def _verdict(reply: list[Entry], question: Entry, answer: list[Entry]) -> Status | None:
    """Only for a bare yes or no, to the one question of a reply, which ends it and offers no choice."""
    is_sole = question is reply[-1] and sum(bool(entry.clause.cues & Cue.QUESTION) for entry in reply) == 1
    if len(answer) > 1 or not is_sole or _NO_PLAIN_QUESTION.search(question.clause.text):
        return None
    said = answer[0].clause.text
    return Status.CONFIRMED if is_only("yes", said) else Status.REFUSED if is_only("no", said) else None

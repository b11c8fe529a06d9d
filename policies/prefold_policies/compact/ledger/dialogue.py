"""Places clauses in their conversation: what answers what, what was confirmed or done, and what is still open."""

from collections.abc import Sequence
from itertools import pairwise

from prefold_policies.compact.ledger.cues import Cue
from prefold_policies.compact.ledger.entries import Claim, Entry, Form, Heading, Status
from prefold_policies.compact.ledger.passages import Voice
from prefold_policies.compact.ledger.reading import Reading
from prefold_policies.prompt.conversation import Item, Role

NEWEST = 4  # so many of the latest answers, open points and reports of progress have first claim; the rest, later
TERSE_TOKENS = 4  # an answer this short means nothing without its question

Turns = list[list[Entry]]  # by position


def placed(items: Sequence[Item], readings: Sequence[Reading]) -> Turns:
    turns = _turns(items, readings)
    answers = []
    asked_at = [position for position, item in enumerate(items) if item.role is Role.USER]
    for asked, following in pairwise([*asked_at, len(items)]):
        reply = _closing_reply(items, turns, asked, following)
        _mark_done(turns[asked], reply, opens_history=asked == asked_at[0])
        if following < len(items):
            answers += _settle(reply, _spoken(turns[following], Voice.USER))
    headings = (Heading.OPEN, Heading.PROGRESS)
    reported = [entry for turn in turns for entry in turn if entry.heading in headings]
    _close_resolved(reported)
    for heading in headings:
        _promote([entry for entry in reported if entry.heading is heading])
    _promote(answers)
    return turns


def request_in_progress(items: Sequence[Item], readings: Sequence[Reading]) -> int | None:
    """The newest user message that says more than "go on", unless the assistant has had the last word since."""
    if not items or (items[-1].role is Role.ASSISTANT and not items[-1].opens):
        return None
    for position in reversed(range(len(items))):
        reading = readings[position]
        if items[position].role is Role.USER and (reading.names or reading.words):
            return position
        if items[position].role is Role.USER and any(c.cues & Cue.DONE for c in readings[position - 1].clauses):
            return None
    return None


def _turns(items: Sequence[Item], readings: Sequence[Reading]) -> Turns:
    """A clause is read with its lead-in, and a line of a result with the call that produced it."""
    turns: Turns = []
    calls: dict[str, Entry] = {}
    for position, (item, reading) in enumerate(zip(items, readings, strict=True)):
        causes = [calls.get(part.ref) if item.closes else None for part in item.parts]
        turn: list[Entry] = []
        for clause in reading.clauses:
            context = turn[clause.lead_in] if clause.lead_in >= 0 else causes[clause.origin.part]
            turn.append(Entry(position, clause, clause.heading, clause.claim, context=context))
            if context is None and item.opens and clause.origin.voice is Voice.CALL:
                calls[item.parts[clause.origin.part].ref] = turn[-1]
        turns.append(turn)
    return turns


def _spoken(turn: list[Entry], voice: Voice) -> list[Entry]:
    return [entry for entry in turn if entry.clause.origin.voice is voice]


def _closing_reply(items: Sequence[Item], turns: Turns, asked: int, following: int) -> list[Entry]:
    last = next((at for at in range(following - 1, asked, -1) if items[at].role is Role.ASSISTANT), None)
    return [] if last is None or items[last].opens else _spoken(turns[last], Voice.ASSISTANT)


def _mark_done(request: list[Entry], reply: list[Entry], opens_history: bool) -> None:
    """Only by a reply that reports progress and then stops: one that goes on to plan or to write code is not done."""
    report = next((entry for entry in reply if entry.heading is Heading.PROGRESS), None)
    if report is None or any(
        e.clause.cues & Cue.PLAN or e.clause.form is Form.LINE for e in reply[reply.index(report) :]
    ):
        return
    for entry in request:
        if entry.clause.cues & Cue.REQUEST and entry.claim is not Claim.BINDING:
            entry.status, entry.settled_at = Status.DONE, report.position
    if opens_history and request:  # the first task stays in the prompt, where it would look open for ever
        report.status, report.settled_at, report.claim = Status.DONE, request[0].position, Claim.BINDING


def _settle(reply: list[Entry], answer: list[Entry]) -> list[Entry]:
    """Tie the user's answer to what the assistant asked. Returns the entries that now hold a yes or a no."""
    asked = [entry for entry in reply if entry.clause.cues & Cue.PROPOSAL]
    asked = asked or [entry for entry in reply[-1:] if entry.clause.cues & Cue.QUESTION]
    if not asked:
        return []
    question, cues = asked[-1], answer[0].clause.cues if answer else 0
    proposes = question.clause.cues & (Cue.PROPOSAL | Cue.RISK)
    before = reply.index(question) - 1
    if proposes and before >= 0 and len(question.clause.words) < 2 and not question.clause.names:
        question.context = reply[before]  # "Shall I go ahead?" is about the sentence before it
    risky = (question.clause.cues | (question.context.clause.cues if question.context else 0)) & Cue.RISK
    if proposes and cues & (Cue.YES | Cue.NO) and not cues & (Cue.QUESTION | Cue.HEDGE | Cue.PENDING):
        verdict = answer[0]
        verdict.context, verdict.heading = question, Heading.CONSTRAINT
        verdict.claim = min(verdict.claim, Claim.BINDING if risky else Claim.SCORED)
        if verdict.status is Status.ACTIVE:
            verdict.status = Status.REFUSED if cues & Cue.NO else Status.CONFIRMED
        return [verdict]
    if proposes:
        question.heading, question.status = Heading.OPEN, Status.UNCONFIRMED
        question.claim = Claim.BINDING if risky else Claim.SCORED
    elif answer and answer[0].clause.tokens <= TERSE_TOKENS:
        answer[0].context = question
    return []


def _close_resolved(reported: list[Entry]) -> None:
    """An open point is closed by a later report of progress that repeats most of its words."""
    still_open: list[Entry] = []
    for entry in reported:
        if entry.heading is Heading.OPEN:
            entry.status = Status.UNCONFIRMED
            still_open = [*still_open[-4 * NEWEST :], entry]
            continue
        for point in still_open:
            subject = {*point.clause.words, *point.clause.names}
            shared = subject.intersection(entry.clause.words + entry.clause.names)
            if point.position < entry.position and 3 * len(shared) >= 2 * len(subject) > 0:
                point.heading, point.status, point.claim = Heading.FACT, Status.ACTIVE, Claim.SCORED


def _promote(entries: list[Entry]) -> None:
    for entry in entries[-NEWEST:]:
        entry.claim = min(entry.claim, Claim.FIRST)

"""Places what was said in its conversation: what answers what, what came next, and which request is in progress."""

import re
from collections.abc import Sequence

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Entry, Heading, Priority, Status, Turns, spoken
from prefold_policies.compact.ledger.extract.items import Extract
from prefold_policies.compact.ledger.link.paragraphs import paragraphs_of, tokens_of
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.text.cues import STANDING, Cue, is_only
from prefold_policies.compact.tools.kinds import ToolKind
from prefold_policies.prompt.item import Role

SHORT_REPLY_TOKENS = 8  # So short a reply means nothing without its question, in any language.
WHOLE_REPLY_TOKENS = 60  # So short a turn of the assistant's is all part of its question.
CLOSING_PARAGRAPHS = 8  # A question and its options are looked for in so many.

_ASKS = Cue.PROPOSAL | Cue.QUESTION
_STANDS_ALONE = Cue.REQUEST | Cue.QUESTION | Cue.PREFERENCE | Cue.IDENTITY
_TAKES_BACK = Cue.REPLACEMENT | Cue.PAUSE
_OPTION = re.compile(r"[\W_]{0,6}(?:(?i:option|approach|path) ?\w\b|方案|(?:\d|[A-Fa-f])[.)、:：—])")
_NO_PLAIN_QUESTION = re.compile(r"\b(?:or|not|never)\b|n['’]t\b|还是|或|不|别|没")


def follow_dialogue(extracts: Sequence[Extract], turns: Turns) -> int | None:
    """Returns the position of the request in progress: the last message in which a person said more than "go on"."""
    request = None
    reply: list[Entry] = []  # This is what the assistant said last.
    previous: dict[str, list[Entry]] = {}  # This is each person's last message, by their name.
    has_replied = is_report = False
    for position, (extract, turn) in enumerate(zip(extracts, turns, strict=True)):
        if extract.role is Role.ASSISTANT:
            asked = [turn[at] for _, call in extract.calls if call.kind is ToolKind.QUESTION for at in call.head]
            said = spoken(turn, Voice.ASSISTANT) + asked
            reply = reply + said if is_report else said or reply
            has_replied, is_report = True, not extract.calls
        elif said := spoken(turn, Voice.USER):
            if reply and has_replied:
                _tie_answer(reply, said)
            if earlier := previous.get(name := said[0].clause.origin.name):
                _tie_next_message(earlier, said, is_same_turn=not has_replied)
            previous[name] = said
            request = position if extract.asks else request
            reply, has_replied, is_report = [], False, False
    for entry in spoken(turns[request], Voice.USER) if request is not None else ():
        entry.heading = Heading.GOAL
        entry.priority = Priority.BINDING if entry.priority <= Priority.TYPED else entry.priority
    return request


def _own_words(said: list[Entry]) -> tuple[Entry, ...]:
    return tuple([entry for entry in said if entry.priority <= Priority.TYPED])


def _tie_next_message(earlier: list[Entry], said: list[Entry], *, is_same_turn: bool) -> None:
    """Only a person's next message shows whether they took a statement back, however they may put that."""
    words, first = _own_words(said), said[0].clause
    takes_back = bool(first.cues & _TAKES_BACK)
    for entry in earlier:
        entry.next_words += words
        entry.always_brings_next = entry.status is Status.ACTIVE and bool(takes_back or entry.clause.cues & STANDING)
    # A paste may come in a message of its own, after the one that says what it is.
    if is_same_turn or first.key or earlier[-1].clause.text.endswith((":", "：")):
        said[0].needs += (earlier[0],)


def _tie_answer(reply: list[Entry], answer: list[Entry]) -> None:
    """A question is never quoted without its answer. What the answer means is left to whoever reads the two."""
    first, words = answer[0], _own_words(answer)
    asked = [entry for entry in reply if entry.clause.cues & _ASKS]
    says_yes_or_no = first.clause.cues & (Cue.YES | Cue.NO)
    tokens, terms = tokens_of(answer), sum([len(entry.clause.terms) for entry in answer])
    if asked:
        is_short = tokens <= SHORT_REPLY_TOKENS and bool(says_yes_or_no or not first.clause.cues & _STANDS_ALONE)
    elif not (is_short := tokens <= SHORT_REPLY_TOKENS // 2 and bool(terms or says_yes_or_no)):
        return
    whole = _whole_question(reply, asked)
    for entry in (*asked, *whole):
        entry.needs += words
    is_risky = bool(asked) and any(entry.clause.cues & Cue.RISK for entry in whole)
    if is_short or (says_yes_or_no and not terms) or is_risky or any(_OPTION.match(e.clause.text) for e in whole):
        first.needs += whole
    elif says_yes_or_no and any(entry.clause.cues & Cue.PROPOSAL for entry in asked):
        # A longer answer can be read alone, so it brings the proposal only where it is kept for its own sake.
        for entry in answer:
            entry.next_words += whole
    if not asked:
        return
    question = asked[-1]
    question.needs, question.answered = question.needs + whole, True
    for entry in words[:3]:
        entry.weight *= weights.ANSWERS
        if is_risky:
            entry.priority, entry.weight = Priority.BINDING, 1.0
    if question.clause.cues & Cue.PROPOSAL:
        if verdict := _verdict(reply, question, answer):
            first.status = verdict
            first.heading = Heading.CONSTRAINT if is_risky else first.heading
        elif not says_yes_or_no:
            question.heading = Heading.OPEN


def _whole_question(reply: list[Entry], asked: list[Entry]) -> tuple[Entry, ...]:
    """Returns the end of the reply from its closing question on, and the options that the question may refer to."""
    if tokens_of(reply) <= WHOLE_REPLY_TOKENS:
        return tuple(reply)
    paragraphs = paragraphs_of(reply)
    closing = range(max(0, len(paragraphs) - CLOSING_PARAGRAPHS), len(paragraphs))
    start = next((at for at in closing if any(entry in asked for entry in paragraphs[at])), closing[-1])
    options: list[Entry] = []
    for at in reversed(range(start)):
        opening = paragraphs[at][0]
        # Bullets are options only just before the question. Numbered or named ones are, wherever they stand.
        is_bullet = opening.clause.text.startswith(("- ", "* ", "• ")) and at + len(options) + 1 == start
        if is_bullet or _OPTION.match(opening.clause.text):
            options.append(opening)
        if len(options) == CLOSING_PARAGRAPHS or re.match(r"\W*(?:\w+ )?[1Aa]\b[.)、:*—]", opening.clause.text):
            break
    is_vague = start and len(paragraphs[start]) == 1 and len(paragraphs[start][0].clause.terms) < 2
    about = paragraphs[start - 1][:1] if is_vague else []  # "Shall I go ahead?" is about the paragraph before it.
    return (*asked[-3:], *options, *about, *(paragraph[0] for paragraph in paragraphs[start:]))


def _verdict(reply: list[Entry], question: Entry, answer: list[Entry]) -> Status | None:
    """There is one only for a bare yes or no, to the one question of a reply, which ends it and offers no choice."""
    is_sole = question is reply[-1] and sum(bool(entry.clause.cues & Cue.QUESTION) for entry in reply) == 1
    if len(answer) > 1 or not is_sole or _NO_PLAIN_QUESTION.search(question.clause.text):
        return None
    said = answer[0].clause.text
    return Status.CONFIRMED if is_only("yes", said) else Status.REFUSED if is_only("no", said) else None

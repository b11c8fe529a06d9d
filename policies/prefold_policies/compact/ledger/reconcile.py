"""Finds the constraints that a later one supersedes, and those that clash.

A wrong mark would release the model from a rule, and a missing one only leaves two quotations in their order.
So every test here is strict.
"""

from collections import defaultdict, deque
from collections.abc import Iterable

from msgspec import Struct

from prefold_policies.compact.ledger.cues import Cue
from prefold_policies.compact.ledger.entries import Claim, Clause, Entry, Heading, Status
from prefold_policies.compact.ledger.passages import Voice
from prefold_policies.compact.ledger.prose import LIMITS, STANDING
from prefold_policies.compact.ledger.terms import words_in
from prefold_policies.compact.ledger.values import Value

RIVALS = 8  # the earlier constraints compared for each word, which keeps the work linear
NEARBY = 6  # "make it 800" can only mean something said within so many messages

_CHANGES = Cue.CHANGE | Cue.REPLACEMENT


class _Stated(Struct, frozen=True, gc=False):
    entry: Entry
    subject: frozenset[str]
    names: frozenset[str]


def subject_of(clause: Clause) -> tuple[str, ...]:
    """What a constraint is about: its words, less those that state its values."""
    stating = words_in(" ".join([value.span for value in clause.values])) if clause.values else ()
    return tuple([word for word in clause.words if word not in stating])


def reconcile(entries: Iterable[Entry]) -> None:
    by_word: defaultdict[str, deque[_Stated]] = defaultdict(lambda: deque(maxlen=RIVALS))
    latest: deque[_Stated] = deque(maxlen=RIVALS)
    for entry in entries:
        if entry.heading is not Heading.CONSTRAINT or entry.status is not Status.ACTIVE:
            continue
        if entry.clause.cues & (Cue.HEDGE | Cue.PENDING) and not entry.clause.cues & STANDING:
            entry.status = Status.UNCONFIRMED
            continue
        subject = subject_of(entry.clause)
        names = [name for name in entry.clause.names if not any(name in value.span for value in entry.clause.values)]
        new = _Stated(entry, frozenset(subject), frozenset(names))
        if (entry.claim is Claim.BINDING or entry.clause.cues & _CHANGES) and not entry.clause.cues & Cue.HEDGE:
            rivals = {old.entry: old for word in subject for old in by_word[word]} | {old.entry: old for old in latest}
            _confront(new, sorted(rivals.values(), key=lambda old: (-old.entry.position, -old.entry.clause.start)))
        for word in subject:
            by_word[word].append(new)
        latest.append(new)


def _confront(new: _Stated, rivals: list[_Stated]) -> None:
    superseded: _Stated | None = None
    for old in rivals:
        if old.entry.status is Status.SUPERSEDED or old.entry.position == new.entry.position:
            continue
        outranked = old.entry.clause.origin.voice is Voice.SYSTEM and new.entry.clause.origin.voice is Voice.USER
        if (
            new.entry.clause.cues & _CHANGES
            and _changes(old, new)
            and (not superseded or superseded.subject == old.subject)
        ):
            superseded = old
            (_mark_clash if outranked else _mark_superseded)(old.entry, new.entry)
        elif not new.entry.clashes and _clashes(old, new):
            _mark_clash(old.entry, new.entry)


def _changes(old: _Stated, new: _Stated) -> bool:
    was, now = old.entry.clause, new.entry.clause
    shared, fewest = len(old.subject & new.subject), min(len(old.subject), len(new.subject))
    same_subject = 2 * shared > fewest and (old.names <= new.names or new.names <= old.names)
    if now.cues & Cue.CONDITION and not was.cues & Cue.CONDITION:
        return False  # an exception leaves the rule standing
    if shared == 1 and old.entry.claim is not Claim.BINDING and new.entry.position - old.entry.position > NEARBY:
        return False  # one word in common with a passing request of long ago is chance
    if value := _differing(was, now):
        quoted = any(other.reading == value.reading for other in now.values)
        nearby = not new.subject and new.entry.position - old.entry.position <= NEARBY
        return same_subject or nearby or (quoted and shared > 0)
    if was.cues & Cue.BAN:
        return bool(now.cues & Cue.PERMIT) and old.subject <= new.subject and same_subject
    replaces = now.cues & Cue.REPLACEMENT and not was.values and not was.cues & Cue.IDENTITY
    return bool(replaces) and 2 * shared >= len(old.subject) > 0 and old.subject != new.subject


def _clashes(old: _Stated, new: _Stated) -> bool:
    was, now = old.entry.clause, new.entry.clause
    if not old.subject or (old.subject, old.names) != (new.subject, new.names) or (was.cues | now.cues) & Cue.REQUEST:
        return False
    if _differing(was, now):
        return bool(was.cues & (LIMITS | Cue.RULE))
    return not was.values and not now.values and bool((was.cues ^ now.cues) & Cue.BAN)


def _differing(was: Clause, now: Clause) -> Value | None:
    """The old value that a new one of the same kind stands against. A floor does not stand against a ceiling."""
    if {was.cues & LIMITS, now.cues & LIMITS} == {Cue.BOUND, Cue.FLOOR}:
        return None
    readings = {value.reading for value in was.values}
    fresh = {value.dimension for value in now.values if value.reading not in readings}
    return next((value for value in was.values if value.dimension in fresh), None)


def _mark_superseded(old: Entry, new: Entry) -> None:
    value = _differing(old.clause, new.clause)
    holds_more = value and (len(old.clause.values) > 1 or old.clause.cues & (Cue.BAN | Cue.CONDITION))
    old.status, old.settled_at = Status.AMENDED if holds_more else Status.SUPERSEDED, new.position
    old.changed = value.span if value and holds_more else ""
    new.replaces, new.claim = old.position, min(new.claim, old.claim)
    if not holds_more:
        old.claim = max(old.claim, Claim.FIRST)
    if not subject_of(new.clause):
        new.context = old if subject_of(old.clause) else old.context  # the one that says what it is about


def _mark_clash(old: Entry, new: Entry) -> None:
    old.clashes += ((new.position, new.clause),)
    new.clashes += ((old.position, old.clause),)
    old.claim = new.claim = min(old.claim, new.claim)

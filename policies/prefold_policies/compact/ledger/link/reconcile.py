"""Finds the limits that a later one replaces, and the statements that differ.

A wrong mark would release the model from a rule, and a missing one only leaves two quotations in their order. So a
message counts as a change only if all of it has one of a few plain forms.
"""

import re
from collections import Counter, defaultdict

from prefold_policies.compact.ledger.entries import Entry, Heading, Priority, Status, Turns
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.text.cues import Cue, cues_in, stated_change
from prefold_policies.compact.text.terms import subjects_in
from prefold_policies.compact.text.values import Value, values_in

MAX_CHANGE_CHARS = 120
NEARBY = 200  # messages; further back, the same words may well be about something else

_FIGURE = re.compile(r"\d[\d,.]*")
_SECOND_THOUGHT = re.compile(r",\s|[;，；]|\b(?:and|but)\b")
_POINTS_AT_SOMETHING = re.compile(
    r"\b(?:it|its|that|this|these|those|them|they|here|there)\b|[这那它此该]", re.IGNORECASE
)
_POLARITY = re.compile(r"^(?:always|never)\b|^(?:一定要|不要)", re.IGNORECASE)


def reconcile(turns: Turns) -> None:
    rules: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)  # by speaker and form
    changes: dict[Entry, Entry] = {}  # from the old limit to the new
    for position, turn in enumerate(turns):
        said = [entry for entry in turn if entry.clause.origin.voice is Voice.USER]
        is_short = len(said) == 1 and len(said[0].clause.text) <= MAX_CHANGE_CHARS
        if is_short and (old := _mark_superseded(said[0], turns, position)):
            changes[old] = said[0]
        for entry in said:
            clause = entry.clause
            if clause.heading is Heading.CONSTRAINT and not (
                clause.lead_in >= 0 or _POINTS_AT_SOMETHING.search(clause.text)
            ):
                rules[clause.origin.name, _FIGURE.sub("0", _POLARITY.sub("", clause.text)).lower()].append(entry)
    for old, new in reversed(changes.items()):  # however often it changed, an old limit needs only the last
        changes[old] = changes.get(new, new)
        old.needs += (changes[old],)
    for alike in rules.values():
        _mark_difference(alike)


def subject_of(text: str, values: tuple[Value, ...]) -> tuple[str, ...]:
    """Returns what a constraint is about: its terms, less those that state its values."""
    for value in values:
        text = text.replace(value.span, " ")
    return subjects_in(text)


def _mark_superseded(new: Entry, turns: Turns, position: int) -> Entry | None:
    """Marks and returns the last value of this kind, if the same person gave it for the same subject."""
    if not (change := stated_change(new.clause.text)):
        return None
    subject, named = subjects_in(change[0]), values_in(change[1])
    if len(named) != 1 or named[0].span != change[1] or cues_in(change[0]) & ~(Cue.BOUND | Cue.FLOOR):
        return None
    for at in range(position - 1, max(-1, position - (NEARBY if subject else 3)), -1):
        spoken = [entry for entry in turns[at] if entry.clause.origin.voice is Voice.USER or not subject]
        if rivals := [entry for entry in spoken if _names_one_like(entry, named[0])]:
            old = rivals[0]
            if (
                len(rivals) == 1
                and old.clause.origin.name == new.clause.origin.name
                and _only_sets(old, subject, named[0])
            ):
                old.status, old.superseded_by, old.heading = Status.SUPERSEDED, position, Heading.CONSTRAINT
                new.priority, new.weight = Priority.BINDING, 1.0
                if not subject:  # it needs the first of its line, which names the subject
                    new.needs += old.needs[-1:] if _is_bare_change(old) else (old,)
                return old
            break
    return None


def _is_bare_change(entry: Entry) -> bool:
    change = stated_change(entry.clause.text)
    return bool(change and entry.needs and not subjects_in(change[0]))


def _names_one_like(entry: Entry, value: Value) -> bool:
    return any(other.dimension == value.dimension for other in values_in(entry.clause.text))


def _only_sets(old: Entry, subject: tuple[str, ...], new_value: Value) -> bool:
    """True if `old` only gives the subject another value, so that nothing is left of it after the change."""
    clause, values = old.clause, values_in(old.clause.text)
    bans = clause.cues & Cue.BAN and not clause.cues & Cue.BOUND
    if bans or clause.cues & (Cue.CONDITION | Cue.QUESTION) or _SECOND_THOUGHT.search(clause.text):
        return False
    same_subject = not subject or set(subject) == set(subject_of(clause.text, values))
    is_other_value = len(values) == 1 and values[0].reading != new_value.reading
    return clause.origin.voice is Voice.USER and same_subject and is_other_value


def _mark_difference(alike: list[Entry]) -> None:
    """Marks the last two of some rules that differ only in a figure, or in "always" and "never"."""
    *earlier, new = alike
    if not earlier or (old := earlier[-1]).status is not Status.ACTIVE or old.position == new.position:
        return
    before, after = (Counter(_FIGURE.findall(each.clause.text)) for each in (old, new))
    if before == after:
        differs = old.clause.text.lower() != new.clause.text.lower()
    else:  # a figure may also be part of a name, and then the two are about different things
        differs = bool(new.clause.cues & (Cue.BOUND | Cue.FLOOR)) and before.total() == 1
    if differs:
        new.differs_from = old
        new.needs += (old,)
        for entry in earlier:
            entry.needs += (new,)

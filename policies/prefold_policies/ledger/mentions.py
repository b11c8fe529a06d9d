"""For the paths and identifiers whose lines do not fit: the name alone, and the message that holds it."""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from prefold_policies.ledger.entries import Claim, Clause, Entry, Form, Heading
from prefold_policies.ledger.score import Scorer

CHARS_PER_TOKEN = 5.2
SMALLEST_TOKENS = 3  # of a name with its comma, as a rule

_POSITION = attrgetter("position")


def mentions(lines: Iterable[Entry], scorer: Scorer, room: int) -> list[Entry]:
    """Entries for the names most worth having. Each cites its longest message, so that few source ids serve for all."""
    by_message = sorted([list(group) for _, group in groupby(sorted(lines, key=_POSITION), key=_POSITION)], key=len)
    holders = {name: entry for message in by_message for entry in message for name in entry.clause.names}
    ranked = sorted(holders, key=lambda name: -scorer.worth_of_name(name) / (len(name) + 8))
    # The end of a range, such as 120p, means nothing out of its line.
    return [
        _mention(name, holders[name])
        for name in ranked[: room // SMALLEST_TOKENS]
        if not name[:-1].isdecimal() or name.isdecimal()
    ]


def _mention(name: str, holder: Entry) -> Entry:
    line = holder.clause
    start, tokens = line.start + line.text.index(name), int(len(name) / CHARS_PER_TOKEN) + 1
    clause = Clause(name, line.origin, start, tokens, (name,), form=Form.NAME)
    return Entry(holder.position, clause, Heading.FACT, Claim.SCORED)

"""For a line that does not fit whole: the piece of it that defines, calls or labels a name worth keeping."""

import re
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from prefold_policies.compact.ledger.entries import Claim, Clause, Entry, Form, Heading
from prefold_policies.compact.ledger.score import Scorer

CHARS_PER_TOKEN = 5.2
SMALLEST_TOKENS = 3  # of an excerpt with its gap, as a rule
LOOK_BEHIND = 48

_POSITION = attrgetter("position")
# What tells a name's part in its line: a keyword or a JSON key before it, or the bracket or sign after it.
_BEFORE = re.compile(r'(?:\b(?:def|class|function|func|fn|struct|type|import|raise) |"\w+\\?": ?\\?"?)$')
_AFTER = re.compile(r'\(\)?|\\?"(?=[,}])|')


def excerpts(lines: Iterable[Entry], scorer: Scorer, room: int) -> list[Entry]:
    """Each name is quoted from its longest message, so that few source ids serve for all."""
    by_message = sorted([list(group) for _, group in groupby(sorted(lines, key=_POSITION), key=_POSITION)], key=len)
    holders = {name: entry for message in by_message for entry in message for name in entry.clause.names}
    ranked = sorted(holders, key=lambda name: -scorer.worth_of_name(name) / (len(name) + 8))
    found = (_excerpt(name, holders[name]) for name in ranked[: room // SMALLEST_TOKENS])
    return [entry for entry in found if entry]


def _excerpt(name: str, holder: Entry) -> Entry | None:
    line = holder.clause
    start = line.text.index(name)
    after = _AFTER.match(line.text, start + len(name))
    assert after
    if before := _BEFORE.search(line.text, max(0, start - LOOK_BEHIND), start):
        start = before.start()
    elif name[:-1].isdecimal():  # a number means nothing without its label
        return None
    text = line.text[start : after.end()]
    tokens = int(len(text) / CHARS_PER_TOKEN) + 1
    clause = Clause(text, line.origin, line.start + start, tokens, (name,), form=Form.EXCERPT)
    return Entry(holder.position, clause, Heading.FACT, Claim.SCORED, context=holder.context)

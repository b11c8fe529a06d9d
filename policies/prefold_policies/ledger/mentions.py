"""For the paths and identifiers whose lines do not fit: the name alone, and the message that holds it."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from prefold_policies.ledger.entries import Claim, Clause, Entry, Form, Heading

CHARS_PER_TOKEN = 4.2

_RANGE_END = re.compile(r"\d{1,4}[a-z]")  # such as 120p, which means nothing out of its line


def mentions(entries: Iterable[Entry]) -> Iterator[Entry]:
    """One entry for each name. Messages with the most lines come first, so that few source ids serve for all."""
    lines = [entry for entry in entries if entry.clause.form is Form.LINE]
    by_message = [list(group) for _, group in groupby(lines, key=lambda entry: entry.position)]
    seen = set()
    for message in sorted(by_message, key=len, reverse=True):
        for entry in message:
            line = entry.clause
            for name in line.names:
                if name not in seen and not _RANGE_END.fullmatch(name):
                    seen.add(name)
                    start, tokens = line.start + line.text.index(name), int(len(name) / CHARS_PER_TOKEN) + 1
                    clause = Clause(name, line.origin, start, tokens, (name,), form=Form.NAME)
                    yield Entry(entry.position, clause, Heading.FACT, Claim.SCORED)

"""Checks clauses against their item. It trusts neither the rules nor an extractor."""

from collections.abc import Iterable, Sequence

from prefold_policies.compact.ledger.entries import WHOLE_PASSAGE, Clause, Heading
from prefold_policies.compact.speakers.passages import AUTHORITIES, Origin
from prefold_policies.compact.tools.fields import fields_of


class Unfounded(Exception):
    """A clause is not what its source says, or not its speaker's to say."""


def verify(clauses: Iterable[Clause], passages: Sequence[tuple[Origin, str]]) -> None:
    values: dict[int, list[str]] = {}
    for clause in clauses:
        origin, text = passages[clause.origin.passage]
        if clause.field != WHOLE_PASSAGE:
            if origin.passage not in values:
                values[origin.passage] = [field.text for field in fields_of(text)]
            text = values[origin.passage][clause.field]
        entitled = clause.heading is not Heading.CONSTRAINT or origin.voice in AUTHORITIES
        if not (entitled and origin == clause.origin and text.startswith(clause.text, clause.start)):
            raise Unfounded

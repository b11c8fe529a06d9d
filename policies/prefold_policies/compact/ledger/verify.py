"""Checks entries against the history. It trusts no extractor, and shares with them only the notion of a passage."""

from collections.abc import Iterable, Sequence, Set

from prefold_policies.compact.ledger.entries import Entry, Heading
from prefold_policies.compact.ledger.passages import AUTHORITIES, Origin, Voice, passages
from prefold_policies.prompt.conversation import Item


def verified(entries: Iterable[Entry], items: Sequence[Item], folded: Set[int]) -> list[Entry]:
    """The entries whose source was folded, holds their very words, and is the speaker that they name."""
    sources: dict[int, dict[Origin, str]] = {}
    passed = []
    for entry in entries:
        if entry.position not in folded:
            continue
        if entry.position not in sources:
            sources[entry.position] = dict(passages(items[entry.position]))
        if _holds(sources[entry.position].get(entry.clause.origin, ""), entry) and _entitled(entry):
            passed.append(entry)
    return passed


def _holds(source: str, entry: Entry) -> bool:
    clause = entry.clause
    quoted = bool(clause.text) and source.startswith(clause.text, clause.start)
    return quoted and all(value.span in clause.text for value in clause.values)


def _entitled(entry: Entry) -> bool:
    voice = entry.clause.origin.voice
    if entry.heading is Heading.GOAL:
        return voice is Voice.USER
    return entry.heading is not Heading.CONSTRAINT or voice in AUTHORITIES

"""How much a clause would tell that the prompt does not hold yet, going by its words and names."""

from collections import Counter
from collections.abc import Set
from itertools import chain
from math import sqrt

from prefold_policies.compact.ledger.entries import Clause, Turns
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.text.terms import is_name

# A word tells more the fewer clauses share it. A name tells more the more often the work came back to it.
PRINTED_WORD = 0.5  # that only tools printed, beside one that somebody used
USED_NAME, PRINTED_NAME = 2.0, 0.1
OFTEN_USED, OFTEN_PRINTED = 8, 4  # further mentions add nothing
# What is left of a term's value once the prompt shows it.
IN_RECENT_TURNS, QUOTED_WORD, QUOTED_NAME = 0.4, 0.4, 0.1
# Known terms can still make a new statement, and code says much with its signs.
ANY_WORD, ANY_CODE_TOKEN = 0.03, 0.08


class Novelty:
    def __init__(self, turns: Turns, folded: Set[int]) -> None:
        used: list[tuple[str, ...]] = []
        printed: list[tuple[str, ...]] = []
        recent: set[str] = set()
        for position, turn in enumerate(turns):
            for entry in turn:
                (printed if entry.clause.origin.voice is Voice.TOOL else used).append(entry.clause.terms)
                if position not in folded:
                    recent.update(entry.clause.terms)
        self._values = {
            term: PRINTED_NAME * min(count, OFTEN_PRINTED) if is_name(term) else PRINTED_WORD / sqrt(count)
            for term, count in Counter(chain.from_iterable(printed)).items()
        }
        self._values |= {
            # Roots of 2 and 4 are rounded alike on every machine, which a power is not.
            term: USED_NAME * sqrt(sqrt(min(count, OFTEN_USED))) if is_name(term) else 1 / sqrt(count)
            for term, count in Counter(chain.from_iterable(used)).items()
        }
        for term in recent:
            self._values[term] *= IN_RECENT_TURNS

    def of(self, clause: Clause) -> float:
        floor = ANY_WORD * len(clause.terms) if clause.is_prose else ANY_CODE_TOKEN * clause.tokens
        return floor + sum(map(self._values.__getitem__, clause.terms))

    def note(self, quoted: Clause) -> None:
        for term in quoted.terms:
            self._values[term] *= QUOTED_NAME if is_name(term) else QUOTED_WORD

"""Estimates how much a clause would tell that the prompt does not hold yet, going by its words and names."""

from collections import Counter, defaultdict
from collections.abc import Set
from itertools import chain
from math import sqrt

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Clause, Turns
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.text.terms import is_name

OFTEN_USED, OFTEN_PRINTED = 8, 4  # Further mentions of a name add nothing.


class Novelty:
    def __init__(self, turns: Turns, folded: Set[int]) -> None:
        by_voice: defaultdict[Voice, list[tuple[str, ...]]] = defaultdict(list)
        recent: set[str] = set()
        for position, turn in enumerate(turns):
            for entry in turn:
                by_voice[entry.clause.origin.voice].append(entry.clause.terms)
                if position not in folded:
                    recent.update(entry.clause.terms)
        printed, typed = (Counter(chain.from_iterable(by_voice.pop(voice, ()))) for voice in (Voice.TOOL, Voice.USER))
        used = Counter(chain.from_iterable(chain.from_iterable(by_voice.values()))) + typed
        self._values = {
            term: weights.PRINTED_NAME * min(count, OFTEN_PRINTED)
            if is_name(term)
            else weights.PRINTED_WORD / sqrt(count)
            for term, count in printed.items()
        }
        for term, count in used.items():
            if is_name(term):  # Roots of 2 and 4 are rounded alike on every machine, which a power is not.
                self._values[term] = weights.USED_NAME * sqrt(sqrt(min(count, OFTEN_USED)))
            else:  # A person's word is no commoner for being echoed by the assistant.
                self._values[term] = 1 / (typed[term] or sqrt(count))
        for term in recent:
            self._values[term] *= weights.SHOWN_WORD

    def of(self, clause: Clause) -> float:
        floor = weights.ANY_WORD * len(clause.terms) if clause.is_prose else weights.ANY_CODE_TOKEN * clause.tokens
        return floor + sum(map(self._values.__getitem__, clause.terms))

    def note(self, quoted: Clause) -> None:
        for term in quoted.terms:
            self._values[term] *= weights.SHOWN_NAME if is_name(term) else weights.SHOWN_WORD

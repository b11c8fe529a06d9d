"""Spends the allowance: by claim first, and within a claim on whatever adds the most for its tokens."""

from collections.abc import Iterable, Set
from heapq import heapify, heappop, heappush

from prefold_policies.ledger.entries import Claim, Entry, Form, Status, line_key
from prefold_policies.ledger.mentions import mentions
from prefold_policies.ledger.passages import QUOTED
from prefold_policies.ledger.reading import LINE_TOKENS
from prefold_policies.ledger.score import Scorer

SECOND_SHARE = 0.12  # of what first claims leave; past it, second claims compete with the facts
NAME_SHARE = 0.45  # of what is left then, at most, for names without their lines
NEARLY = 0.9  # an entry this close to the best will do, which saves most of the scoring
NOTE_TOKENS = 6
QUOTE_TOKENS = 3


class Selection:
    def __init__(self, folded: Set[int], scorer: Scorer, room: int) -> None:
        self.chosen: dict[Entry, None] = {}  # in the order of choice, so the last is the first to give up
        self._folded = folded
        self._scorer = scorer
        self._room = room
        self._lines: set[tuple[int, int, bool]] = set()

    def fill(self, goal: Iterable[Entry], entries: Iterable[Entry], threshold: float) -> None:
        for entry in goal:
            self._take(entry, 0)
        by_claim: dict[Claim, list[Entry]] = {claim: [] for claim in Claim}
        for entry in entries:
            by_claim[entry.claim].append(entry)
        self._spend(by_claim[Claim.BINDING], 0, 0)
        self._spend(by_claim[Claim.FIRST], 0, 0)
        self._spend(by_claim[Claim.SECOND], 0, int(self._room * (1 - SECOND_SHARE)))
        rest = by_claim[Claim.SECOND] + by_claim[Claim.SCORED]
        lines = sum([entry.clause.tokens for entry in rest if entry.clause.form is Form.LINE])
        self._spend(rest, threshold, int(min(self._room * NAME_SHARE, lines * NAME_SHARE / 2)))
        self._spend(list(mentions(entry for entry in rest if entry not in self.chosen)), threshold, 0)

    def _take(self, entry: Entry, reserve: int) -> None:
        """Choose the entry with its context, if they fit."""
        cost = self._cost(entry)
        if cost > self._room - reserve:
            return
        self._room -= cost
        for needed in reversed(self._missing(entry)):
            self.chosen[needed] = None
            self._lines.add(line_key(needed))
            self._scorer.keep(needed)

    def _spend(self, entries: list[Entry], threshold: float, reserve: int) -> None:
        """Worth only falls as entries are chosen, so one that still leads when scored again is the best."""
        worth_of = self._scorer.worth
        queue = [
            (-worth / (entry.clause.tokens + 1), -index)
            for index, entry in enumerate(entries)
            if (worth := worth_of(entry)) >= threshold
        ]
        heapify(queue)
        while queue and self._room - reserve > LINE_TOKENS:
            _, order = heappop(queue)
            entry = entries[-order]
            worth = worth_of(entry)
            if worth < threshold or entry in self.chosen or (not worth and entry.claim >= Claim.SECOND):
                continue
            # A name's source id will serve its neighbours too.
            cost = entry.clause.tokens + 1 if entry.clause.form is Form.NAME else self._cost(entry)
            rank = (-worth / cost, order)
            if queue and rank[0] > queue[0][0] * NEARLY:
                heappush(queue, rank)
            else:
                self._take(entry, reserve)

    def _missing(self, entry: Entry | None) -> list[Entry]:
        missing = []
        while entry and entry not in self.chosen and entry.position in self._folded:
            missing.append(entry)
            entry = entry.context
        return missing

    def _cost(self, entry: Entry) -> int:
        cost = 0
        for needed in self._missing(entry):
            origin = needed.clause.origin
            cost += needed.clause.tokens + 1
            if needed.status is not Status.ACTIVE or needed.clashes or needed.replaces is not None:
                cost += NOTE_TOKENS
            if line_key(needed) not in self._lines:
                cost += (
                    LINE_TOKENS - 2 + QUOTE_TOKENS * (origin.voice in QUOTED) + 2 * (needed.clause.form is Form.NAME)
                )
        return cost

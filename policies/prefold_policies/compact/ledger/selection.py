"""Spends the allowance: by claim first, and within a claim on whatever adds the most for its tokens."""

from collections.abc import Iterable, Set
from heapq import heapify, heappop, heappush

from prefold_policies.compact.ledger.entries import Claim, Entry, Form, Heading, line_key
from prefold_policies.compact.ledger.excerpts import excerpts
from prefold_policies.compact.ledger.passages import QUOTED
from prefold_policies.compact.ledger.prose import LIMITS, PERSONAL, STANDING
from prefold_policies.compact.ledger.reading import LINE_TOKENS
from prefold_policies.compact.ledger.score import Scorer
from prefold_policies.policy.compaction import LedgerSettings

SECOND_SHARE = 0.12  # of what first claims leave; past it, second claims compete with the facts
FEW_FINDINGS_TOKENS = 120
ROOMY_TOKENS, TIGHT_TOKENS, TIGHT_EXCERPT_SHARE = 4400, 3400, 0.7
NEARLY = 0.75  # an entry this close to the best will do, which saves most of the scoring
NOTE_TOKENS = 6
MISFITS = 20  # so many entries too large for what is left end the search for one that is not

_LASTING = STANDING | LIMITS | PERSONAL
_NOTED = (Heading.OPEN, Heading.REJECTED)


class Selection:
    def __init__(self, folded: Set[int], scorer: Scorer, room: int) -> None:
        self.chosen: dict[Entry, None] = {}  # in the order of choice, so the last is the first to give up
        self._folded = folded
        self._scorer = scorer
        self._room = room
        self._lines: set[tuple[int, int]] = set()

    def fill(self, goal: Iterable[Entry], entries: Iterable[Entry], settings: LedgerSettings) -> None:
        for entry in goal:
            self._take(*self._needs(entry))
        by_claim: dict[Claim, list[Entry]] = {claim: [] for claim in Claim}
        for entry in entries:
            by_claim[entry.claim].append(entry)
        self._spend(by_claim[Claim.BINDING], 0, 0)
        self._spend([entry for entry in by_claim[Claim.FIRST] if not _in_passing(entry)], 0, 0)
        passing = list(filter(_in_passing, by_claim[Claim.FIRST]))
        self._spend(by_claim[Claim.SECOND], 0, self._kept_from_findings(passing))
        self._spend(passing, 0, 0)
        rest = by_claim[Claim.SECOND] + by_claim[Claim.SCORED]
        line = Form.LINE
        lines = [entry for entry in rest if entry.clause.form is line]
        for_excerpts = self._excerpt_share(settings) * min(
            self._room, sum([entry.clause.tokens for entry in lines]) / 2
        )
        self._spend(rest, settings.threshold, int(for_excerpts))
        if settings.excerpt_share:
            self._spend(excerpts(lines, self._scorer, self._room), settings.threshold, 0)

    def _kept_from_findings(self, passing: list[Entry]) -> int:
        """A few findings come before what the user merely mentioned, but none at the cost of a constraint."""
        constraints = sum([self._needs(entry)[1] for entry in passing if entry.heading is Heading.CONSTRAINT])
        return max(constraints, self._room - max(int(self._room * SECOND_SHARE), FEW_FINDINGS_TOKENS))

    def _excerpt_share(self, settings: LedgerSettings) -> float:
        """The smaller the ledger, the fewer whole lines it can afford."""
        tightness = min(1, max(0, (ROOMY_TOKENS - self._room) / (ROOMY_TOKENS - TIGHT_TOKENS)))
        usual = settings.excerpt_share
        return usual and usual + max(0, TIGHT_EXCERPT_SHARE - usual) * tightness

    def _spend(self, entries: list[Entry], threshold: float, reserve: int) -> None:
        """Worth only falls as entries are chosen, so one that still leads when scored again is the best."""
        worths = enumerate(map(self._scorer.worth, entries))
        queue = [(-worth / (entries[at].clause.tokens + 1), -at) for at, worth in worths if worth >= threshold]
        heapify(queue)
        misfits = 0
        while queue and self._room > reserve and misfits < MISFITS:
            _, order = heappop(queue)
            entry = entries[-order]
            worth = self._scorer.worth(entry)
            if worth < threshold or entry in self.chosen or (not worth and entry.claim >= Claim.SECOND):
                continue
            missing, cost = self._needs(entry)
            # The source id before an excerpt will serve its neighbours too.
            rank = -worth / (entry.clause.tokens + 1 if entry.clause.form is Form.EXCERPT else cost)
            if queue and rank > queue[0][0] * NEARLY:
                heappush(queue, (rank, order))
            elif cost <= self._room - reserve:
                self._take(missing, cost)
            elif entry.claim >= Claim.SECOND:
                misfits += 1

    def _needs(self, entry: Entry | None) -> tuple[list[Entry], int]:
        """The entry with whatever of its context is not chosen yet, and the tokens that they would take."""
        missing, cost = [], 0
        while entry and entry not in self.chosen and entry.position in self._folded:
            missing.append(entry)
            cost += entry.clause.tokens + 1
            if entry.settled_at or entry.clashes or entry.replaces is not None or entry.heading in _NOTED:
                cost += NOTE_TOKENS
            if line_key(entry) not in self._lines:
                cost += LINE_TOKENS - 2 if entry.clause.origin.voice not in QUOTED else LINE_TOKENS + 1
            entry = entry.context
        return missing, cost

    def _take(self, entries: list[Entry], cost: int) -> None:
        self._room -= cost
        for entry in reversed(entries):
            self.chosen[entry] = None
            self._lines.add(line_key(entry))
            self._scorer.keep(entry)


def _in_passing(entry: Entry) -> bool:
    """A request, a name or a figure with no cue of a lasting rule. "Send it to Ann" matters as much as "on Friday"."""
    if entry.heading is Heading.CONSTRAINT:
        return not (entry.clause.cues & _LASTING or entry.context or entry.replaces is not None)
    return entry.heading is Heading.FACT

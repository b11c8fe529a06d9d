"""Spends the allowance: by claim first, and then on whatever adds the most for its tokens."""

from collections.abc import Iterable, Sequence, Set
from heapq import heapify, heappop, heappush

from prefold_policies.compact.ledger.entries import Entry, Heading, Place, Priority, Turns
from prefold_policies.compact.ledger.extract.sizing import LINE_TOKENS
from prefold_policies.compact.ledger.select.novelty import Novelty
from prefold_policies.compact.speakers.passages import QUOTED, Voice
from prefold_policies.policy.compaction import LedgerSettings, LedgerWeights

STATE_SHARE = 0.6  # of what a person's words leave
# Where a person's words do not all fit, the state and the findings keep a share, and all compete for the last of it.
CROWDED_STATE_SHARE, FINDINGS_SHARE, OPEN_SHARE = 0.3, 0.06, 0.06
FEW_FINDINGS_TOKENS = 250  # their share of a small ledger is larger, up to a quarter

OLDEST = 0.7  # the worth of the first turn's work, beside that of the last
SCALE = 10  # so that a sentence that is likely to be needed, and all new, scores about 1
NEARLY = 0.85  # an entry this close to the best will do, which saves most of the scoring
MISFITS = 20  # so many entries too large for what is left end the search for one that is not
NOTE_TOKENS = 7


class Selection:
    def __init__(self, turns: Turns, folded: Set[int], room: int, settings: LedgerSettings) -> None:
        self.chosen: dict[Entry, None] = {}  # in the order of choice, so the last is the first to give up
        self._folded, self._room, self._settings = folded, room, settings
        self._novelty = Novelty(turns, folded)
        self._length = len(turns)
        self._weights = _weights(settings.weights)
        self._lines: set[tuple[int, int]] = set()
        self._excerpt_room = int(room * settings.excerpt_share)

    def fill(self, entries: Iterable[Entry]) -> None:
        claims: dict[Priority, list[Entry]] = {priority: [] for priority in Priority}
        for entry in entries:
            if entry.priority is Priority.BINDING or self._weights[entry.heading, entry.clause.origin.voice]:
                claims[entry.priority].append(entry)
        binding, typed, state, scored, excerpts = claims.values()
        state.sort(key=lambda entry: (-entry.worth, -entry.position))
        self._take_in_order([entry for entry in binding if entry.heading is Heading.GOAL], self._room // 2)
        self._take_best(binding, self._room, 0)
        room, threshold = self._room, self._settings.threshold
        for_findings = int(max(room * FINDINGS_SHARE, min(room / 4, FEW_FINDINGS_TOKENS)))
        if self._cost(self._missing(typed)) <= room * (1 - FINDINGS_SHARE):
            self._take_in_order(typed, room)
            self._take_in_order([entry for entry in scored if entry.answered], int(self._room * FINDINGS_SHARE))
            self._take_in_order(state, int(self._room * STATE_SHARE))
        else:
            self._take_in_order(state, int(room * CROWDED_STATE_SHARE))
            self._take_best(typed, int(self._room - for_findings - room * OPEN_SHARE), 0)
            self._take_best(scored, for_findings, threshold)
        self._take_best(typed + state + scored + excerpts, self._room, threshold)
        self._take_in_order(state, self._room)

    def _take_in_order(self, entries: Iterable[Entry], tokens: int) -> None:
        floor = self._room - tokens
        for entry in entries:
            missing = self._missing([entry])
            if (cost := self._cost(missing)) <= self._room - floor:
                self._take(missing, cost)

    def _take_best(self, entries: Sequence[Entry], tokens: int, threshold: float) -> None:
        """A score only falls as entries are chosen, so one that still leads when scored again is the best."""
        floor, chosen = self._room - tokens, self.chosen
        queue = [
            (-score, -at)
            for at, entry in enumerate(entries)
            if entry not in chosen and (score := self._gain(entry) / (entry.clause.tokens + 2)) >= threshold
        ]
        heapify(queue)
        misfits = 0
        while queue and misfits < MISFITS:
            _, order = heappop(queue)
            entry = entries[-order]
            if entry in chosen or (entry.priority is Priority.EXCERPT and entry.clause.tokens > self._excerpt_room):
                continue
            missing = self._missing([entry])
            cost = self._cost(missing)
            if (score := sum(map(self._gain, missing)) / cost) < threshold:
                continue
            if queue and score < -queue[0][0] * NEARLY:
                heappush(queue, (-score, order))
            elif cost <= self._room - floor:
                self._take(missing, cost)
                self._excerpt_room -= cost if entry.priority is Priority.EXCERPT else 0
            else:
                misfits += entry.priority is not Priority.BINDING

    def _gain(self, entry: Entry) -> float:
        """What it tells that the prompt does not hold yet, by how likely its kind is to be needed."""
        clause = entry.clause
        gain = SCALE * self._novelty.of(clause) * entry.worth * self._weights[entry.heading, clause.origin.voice]
        return (
            gain if entry.priority <= Priority.TYPED else gain * (OLDEST + (1 - OLDEST) * entry.position / self._length)
        )

    def _missing(self, entries: Iterable[Entry]) -> list[Entry]:
        """These and all that they need, less what the prompt has already."""
        missing: dict[Entry, None] = {}
        pending = list(entries)
        while pending:
            entry = pending.pop()
            if entry not in missing and entry not in self.chosen and entry.position in self._folded:
                missing[entry] = None
                pending += entry.needs
        return list(missing)

    def _cost(self, entries: list[Entry]) -> int:
        cost, lines = 0, set()
        for entry in entries:
            clause = entry.clause
            cost += clause.tokens + (2 if clause.origin.voice in QUOTED else 0) + (3 if clause.key else 0)
            if entry.note or entry.superseded_by or entry.differs_from:
                cost += NOTE_TOKENS
            line = (entry.position, clause.origin.passage)
            if (line not in self._lines and line not in lines) or clause.place in (Place.CHANGED, Place.OPENED):
                lines.add(line)
                cost += LINE_TOKENS + (2 if clause.origin.name else 0)
        return cost

    def _take(self, entries: list[Entry], cost: int) -> None:
        self._room -= cost
        for entry in reversed(entries):
            self.chosen[entry] = None
            self._lines.add((entry.position, entry.clause.origin.passage))
            self._novelty.note(entry.clause)


def _weights(weights: LedgerWeights) -> dict[tuple[Heading, Voice], float]:
    """The system is weighed as the user is, the client as a tool, and the goal as a constraint."""
    by_name = weights.model_dump() | {"system": weights.user, "client": weights.tool, "goal": weights.constraints}
    return {(heading, voice): by_name[heading] * by_name[voice] for heading in Heading for voice in Voice}

"""Spends the allowance: by priority first, and then on whatever adds the most for its tokens.

It always takes a whole unit: an entry, all that the entry needs, and what its speaker said next.
"""

from collections.abc import Container, Iterable, Sequence, Set
from heapq import heapify, heappop, heappush

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Entry, Heading, Place, Priority, Turns, spoken
from prefold_policies.compact.ledger.extract.sizing import LINE_TOKENS
from prefold_policies.compact.ledger.select.novelty import Novelty
from prefold_policies.compact.speakers.passages import QUOTED, Voice
from prefold_policies.policy.compaction import LedgerSettings, LedgerWeights

SCALE = 10  # With this, a sentence that is likely to be needed, and all new, scores about 1.
NEARLY = 0.85  # An entry this close to the best will do, which saves most of the scoring.
MISFITS = 20  # So many units too large for what is left end the search for one that is not.
FEWEST_TOKENS = 12  # Less room than this ends it too, since only a scrap would fit.
MAX_NEXT_MESSAGES = 12  # A longer run of messages that must come together waits until its end has been chosen.
NOTE_TOKENS = 7


class Selection:
    def __init__(self, turns: Turns, folded: Set[int], room: int, settings: LedgerSettings) -> None:
        self.units: list[list[Entry]] = []  # They stand in the order of choice, so the last is the first to give up.
        self._chosen: set[Entry] = set()
        self._merits: dict[Entry, float] = {}
        self._factors: dict[Entry, float] = {}
        self._folded, self._room, self._settings = folded, room, settings
        self._turns, self._novelty = turns, Novelty(turns, folded)
        self._weights = _weights(settings.weights)
        self._lines: set[tuple[int, int]] = set()
        self._excerpt_room = int(room * settings.excerpt_share)

    def fill(self, entries: Iterable[Entry]) -> None:
        ranked: dict[Priority, list[Entry]] = {priority: [] for priority in Priority}
        for entry in entries:
            if entry.priority is Priority.BINDING or self._weights[entry.heading, entry.clause.origin.voice]:
                ranked[entry.priority].append(entry)
        binding, typed, state, instructions, scored, excerpts = ranked.values()
        state.sort(key=lambda entry: (-entry.weight, -entry.position))
        effects = sorted((entry for entry in state + scored if entry.is_effect), key=lambda entry: -entry.position)

        self._take_in_order(self._still_in_the_prompt(), self._room)
        self._take_in_order([entry for entry in binding if entry.heading is Heading.GOAL], self._room // 2)
        after_rules = self._room * (1 - weights.RULES_SHARE)
        self._take_best(binding, self._room - after_rules, 0)
        self._take_in_order(reversed(binding), self._room - after_rules)
        typed += binding
        room, threshold = self._room, self._settings.threshold
        for_findings = max(room * weights.FINDINGS_SHARE, min(room / 4, weights.FEW_FINDINGS_TOKENS))
        with_next_words = {words: None for entry in typed for words in (entry, *entry.next_words)}
        if self._cost(self._missing(with_next_words)) <= room * (1 - weights.FINDINGS_SHARE):
            self._take_in_order(reversed(typed), room)
            self._take_in_order(state, self._room * weights.STATE_SHARE)
            self._take_in_order([entry for entry in reversed(scored) if entry.answered], room * weights.FINDINGS_SHARE)
        else:
            self._take_in_order(state, room * weights.CROWDED_STATE_SHARE)
            self._take_best(typed, self._room - for_findings, 0)
            # A finding takes the place of a rule only if it tells more.
            rules = [self._gain(entry) / self._cost([entry]) for entry in binding if entry not in self._chosen]
            self._take_best(scored, for_findings, max([threshold, *rules]))
            self._take_in_order(reversed(binding), self._room)
        self._take_in_order(reversed(instructions), self._room * weights.INSTRUCTIONS_SHARE)
        standing = [entry for entry in effects if not entry.is_spent]
        self._take_in_order(standing, self._room * weights.EFFECTS_SHARE, stop_at_misfit=True)
        self._take_best(typed + state + scored + excerpts, self._room, threshold)
        opened = [entry for entry in reversed(scored) if entry.clause.place is Place.OPENED]
        self._take_in_order([*state, *reversed(instructions), *effects, *opened], self._room)

    def beyond(self, shown: Iterable[Entry], entries: Iterable[Entry], tokens: int) -> list[list[Entry]]:
        """Returns the units that add `entries` to what is shown, as far as they fit in so many further tokens."""
        self._chosen, self.units = set(shown), []
        self._take_in_order(entries, tokens)
        return self.units

    def _still_in_the_prompt(self) -> list[Entry]:
        """A person's message that stays in the prompt counts as kept, so it too brings its next words."""
        staying = [turn for position, turn in enumerate(self._turns) if position not in self._folded]
        return [
            entry
            for turn in staying
            for entry in turn
            if entry.clause.origin.voice is Voice.USER and self._weights[entry.heading, Voice.USER]
        ]

    def _take_in_order(self, entries: Iterable[Entry], tokens: float, *, stop_at_misfit: bool = False) -> None:
        floor = self._room - tokens
        for entry in entries:
            unit = self._unit(entry, self._room - floor)
            if unit is not None and (cost := self._cost(unit)) <= self._room - floor:
                self._take(unit, cost)
            elif stop_at_misfit:
                return

    def _take_best(self, entries: Sequence[Entry], tokens: float, threshold: float) -> None:
        """A score only falls as entries are chosen, so one that still leads when scored again is the best."""
        floor = self._room - tokens
        queue = [(-score, -at) for at, entry in enumerate(entries) if (score := self._merit(entry)) >= threshold]
        heapify(queue)
        misfits = 0
        while queue and misfits < MISFITS and self._room - floor >= FEWEST_TOKENS:
            _, order = heappop(queue)
            entry = entries[-order]
            # What came as next words has been paid for. Only the assistant's may go on to earn their own, since
            # each of its reports can overtake the last.
            if (is_shown := entry in self._chosen) and entry.clause.origin.voice is Voice.USER:
                continue
            if entry.priority is Priority.EXCERPT and entry.clause.tokens > self._excerpt_room:
                continue
            if not (unit := self._unit(entry)):
                continue
            cost = self._cost(unit)
            gain = sum(map(self._gain, unit)) + is_shown * entry.clause.tokens * self._merits[entry]
            if (score := gain / cost) < threshold:
                continue
            if queue and score < -queue[0][0] * NEARLY:
                heappush(queue, (-score, order))
            elif cost <= self._room - floor:
                self._take(unit, cost)
                self._excerpt_room -= cost if entry.priority is Priority.EXCERPT else 0
            else:
                misfits += entry.priority is not Priority.BINDING

    def _unit(self, seed: Entry, most_tokens: float = float("inf")) -> list[Entry] | None:
        """Returns what must be added for `seed` to be shown, or None if that is plainly too much.

        Next words come one step, without their own. But words that matter more than what brought them are
        themselves a kept statement, and so they bring their next words in turn.
        """
        unit = dict.fromkeys(added := self._missing([seed]))
        kept = [seed, *spoken(added, Voice.USER)]
        for _ in range(MAX_NEXT_MESSAGES):
            following = [words for entry in kept for words in entry.next_words]
            if not (added := following and self._missing(following, unit)):
                return list(unit)
            unit |= dict.fromkeys(added)
            if sum([entry.clause.tokens for entry in unit]) > most_tokens:
                break
            if not (kept := [entry for entry in added if entry.next_words and self._outweighs(entry, kept)]):
                return list(unit)
        return None

    def _outweighs(self, words: Entry, kept: list[Entry]) -> bool:
        """Most remarks name something new, so it is their weight alone that tells a claim from a passing note."""
        if words.clause.origin.voice is Voice.USER:
            return words.always_brings_next or self._merit(words) > max(map(self._merit, kept))
        return words.weight > max([entry.weight for entry in kept])

    def _merit(self, entry: Entry) -> float:
        """Returns its gain for each token, as it was when it was first asked for."""
        if (merit := self._merits.get(entry)) is None:
            merit = self._merits[entry] = self._gain(entry) / (entry.clause.tokens + 2)
        return merit

    def _gain(self, entry: Entry) -> float:
        """Returns how much it tells that the prompt does not hold yet, times how likely its kind is to be needed."""
        if (factor := self._factors.get(entry)) is None:
            factor = SCALE * entry.weight * self._weights[entry.heading, entry.clause.origin.voice]
            if entry.priority > Priority.TYPED:
                factor *= weights.OLDEST + (1 - weights.OLDEST) * entry.position / len(self._turns)
            self._factors[entry] = factor
        return factor and factor * self._novelty.of(entry.clause)

    def _missing(self, entries: Iterable[Entry], taken: Container[Entry] = ()) -> list[Entry]:
        """Returns these and all that they need, less what the prompt has already."""
        missing: dict[Entry, None] = {}
        pending, chosen, folded = list(entries), self._chosen, self._folded
        while pending:
            entry = pending.pop()
            if entry not in missing and entry not in chosen and entry.position in folded and entry not in taken:
                missing[entry] = None
                pending += entry.needs
        return list(missing)

    def _cost(self, entries: list[Entry]) -> int:
        cost, lines = 0, set()
        for entry in entries:
            clause = entry.clause
            cost += clause.tokens + (2 if clause.origin.voice in QUOTED else 0) + (3 if clause.key else 0)
            if entry.note or entry.superseded_by or entry.differs_from or entry.rest:
                cost += NOTE_TOKENS
            line = (entry.position, clause.origin.passage)
            if (line not in self._lines and line not in lines) or clause.place in (Place.CHANGED, Place.OPENED):
                lines.add(line)
                cost += LINE_TOKENS + (2 if clause.origin.name or entry.tool else 0)
        return cost

    def _take(self, unit: list[Entry], cost: int) -> None:
        self._room -= cost
        self.units += [unit] if unit else []
        self._chosen.update(unit)
        for entry in unit:
            self._merit(entry)
            self._lines.add((entry.position, entry.clause.origin.passage))
            self._novelty.note(entry.clause)


def _weights(own: LedgerWeights) -> dict[tuple[Heading, Voice], float]:
    """The system is weighed as the user is, the client as a tool, and the goal as a constraint."""
    by_name = own.model_dump() | {"system": own.user, "client": own.tool, "goal": own.constraints}
    return {(heading, voice): by_name[heading] * by_name[voice] for heading in Heading for voice in Voice}

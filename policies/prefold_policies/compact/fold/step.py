"""Makes one fold: it trims results, moves the cut, and as a last resort shortens the newest round."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from msgspec.structs import replace

from prefold_policies.compact.fold.request import request_to_keep
from prefold_policies.compact.fold.running import Running
from prefold_policies.compact.fold.state import Fold, Room
from prefold_policies.compact.ledger import Demand, allowance_for, demands_of
from prefold_policies.compact.notes.rounds import note_positions, note_text, only_writes_note, round_at
from prefold_policies.compact.protect import is_protected, survival_of
from prefold_policies.compact.speakers.passages import as_native
from prefold_policies.compact.trim import squeezed, trimmed, without_repeats
from prefold_policies.prompt.history import Bulk, History
from prefold_policies.prompt.item import Item, Role, Survival, source_id, tool_names, total_tokens
from prefold_policies.workspace import Workspace

LEDGER_FRAME = 8  # tokens for the ledger's own message, or for the places where it joins its neighbours
GAP_TOKENS = 16  # for the notice that may follow a surviving item
LEDGER_BYTES_PER_TOKEN = 6


class FoldStep:
    """The work of one fold. A round is one reply of the model's with all that follows it until the next."""

    def __init__(self, history: History, room: Room, last: Fold, trigger: int, workspace: Workspace) -> None:
        self.history, self.room, self.last, self.trigger, self.workspace = history, room, last, trigger, workspace
        self.items = history.items
        self.settings = workspace.settings
        ledger = self.settings.ledger
        self.ledger_settings = ledger.model_copy(update={"share": ledger.share * room.ledger_scale})
        self.tool_names = tool_names([*(self.items[at] for at in last.survivors), *self.items[last.cut : trigger]])

        self.notes = note_positions(history, room.start, min(room.notes_before, trigger))
        self.note_tokens = workspace.tokenizer.count(note_text(self.items[self.notes[-1]])) if self.notes else 0
        self.note_round = self._note_round()
        self.end = end = self.note_round.start if self.note_round else trigger  # of the turns that may stay
        notices = history.tokens(self.note_round.stop, trigger) if self.note_round else 0
        self.overhead = LEDGER_FRAME + notices

        reserve = room.recall_reserve(history, last.cut, trigger)
        self.limit, self.ceiling = room.limit - reserve, room.ceiling - reserve
        self.has_new_note = bool(self.notes) and self.notes[-1] >= last.trigger
        self.target = room.target_with_note if self.has_new_note else room.target
        self.rounds = [last.cut, *(at for at in range(last.cut + 1, end) if self._starts_round(at))]
        self.newest = self.rounds[-1]
        turns = history.user_turns
        unfolded = turns[bisect_left(turns, last.cut) : bisect_left(turns, end)]
        self.user_cuts = [at for at in unfolded if history.settled[at] and not as_native(history, at).closes]
        self.sparing = self._cuts_that_spare_the_turn()
        self.request = request_to_keep(history, range(last.cut, end), last.request, self.limit, workspace)

    def fold(self) -> Fold:
        cut, demand, survivors, running = self._move_cut()
        older = [self._trimmed(at) for at in range(cut, self.newest)]
        if self.settings.trim.enabled:
            lean = without_repeats(older, self.workspace)
            older = [new if self._may_trim(at) else self.items[at] for at, new in enumerate(lean, cut)]
        newest = [as_native(self.history, at) for at in range(max(cut, self.newest), self.end)]
        surviving = self._surviving_tokens(survivors)
        fixed = total_tokens(older) + surviving + self.overhead
        allowance = self._allowance(cut, demand)
        if cut in self.sparing and fixed + allowance + total_tokens(newest) > self.ceiling:
            allowance = self._lean_allowance(cut, demand)
        allowance, newest = self._share(self.limit - fixed, allowance, demand, newest)
        forms = [*((at, self._trimmed(at)) for at in survivors), *enumerate(older + newest, cut)]
        return Fold(
            number=self.last.number + 1,
            cut=cut,
            trigger=self.trigger,
            tokens=fixed + allowance + total_tokens(newest),
            bulk=self._bulk(cut, survivors) + Bulk(allowance * LEDGER_BYTES_PER_TOKEN),
            allowance=allowance,
            demand=demand,
            survivors=tuple(survivors),
            trims=tuple((at, texts) for at, form in forms if (texts := self._edits(at, form))),
            note=self.notes[-1] if self.notes and allowance else None,
            note_round=self.note_round,
            surviving_tokens=surviving,
            running=running,
            request=self.request,
        )

    def _note_round(self) -> range:
        """The rounds at the history's end that only write notes. The ledger shows the note, so they can go.

        The prompt then ends as it did at the reminder, and the model carries on from there.
        """
        if not self.notes:
            return range(0)
        start = stop = round_at(self.history, self.notes[-1]).stop
        after = range(stop, self.trigger)
        if stop > self.trigger or not all(self.history.role(at) is Role.SYSTEM and self._leaves(at) for at in after):
            return range(0)
        for note in reversed(self.notes):
            whole = round_at(self.history, note)
            if whole.stop == start and whole.start > self.last.cut and all(map(self._leaves, whole)):
                start = whole.start if only_writes_note(self.history, whole) else start
            elif note < start:
                break
        return range(start, stop)

    def _move_cut(self) -> tuple[int, Demand, list[int], Running]:
        """Moves on from the last cut, a round at a time, until what is left is small enough.

        Each step shrinks the recent turns but may grow the rest: the round adds to the ledger's demand, and any of
        its items that must survive stay at full size. So the sum is tried afresh at every possible cut.
        """
        cut, demand, survivors = self.last.cut, self.last.demand, list(self.last.survivors)
        surviving, running = self.last.surviving_tokens, self.last.running
        if (over := self.last.request) != self.request and over in survivors and self._stayed_only_as_request(over):
            survivors.remove(over)
            surviving -= self._surviving_tokens([over])
            demand += demands_of(self.history, over, over + 1, self.workspace)[0]
        recent, earliest = self._recent_tokens(self.ceiling if self.sparing else self.target), self._earliest_cut()
        for start, end in pairwise(self._possible_cuts()):
            size = surviving + self.overhead + recent.get(start, self.limit + 1)
            if start >= earliest and self._is_far_enough(start, size, demand) and self._is_light(start, survivors):
                break
            staying = self._staying(start, end)
            if end > self.newest and self._ends_badly_before_user(staying or survivors, end):
                break
            waited, running = running.positions, running.past(self.items, range(start, end), staying)
            staying, ended = sorted([*staying, *running.positions - waited]), waited - running.positions
            survivors = [at for at in (*survivors, *staying) if at not in ended]
            surviving += self._surviving_tokens(staying) - self._surviving_tokens(list(ended))
            for at, wanted in enumerate(demands_of(self.history, start, end, self.workspace), start):
                if at not in staying or at in running.positions:
                    demand += wanted
            cut = end
        return cut, demand, survivors, running

    def _earliest_cut(self) -> int:
        """Notes that a newer one replaces must be folded, and so must a note's round that has already left."""
        gone = [*self.notes[:-1], *self.last.note_round]
        return max([at + 1 for at in gone if at < self.end] + [self.room.start + bool(self.note_round)])

    def _is_far_enough(self, cut: int, size: int, demand: Demand) -> bool:
        """`size` is without the ledger. Some cuts are worth stopping at even above the target."""
        if cut in self.sparing:
            # A fold on a note comes before the ceiling is reached, and still has to make some room.
            enough = (self.target + self.ceiling) // 2 if self.has_new_note else self.ceiling
            return size + self._lean_allowance(cut, demand) <= enough
        if cut == self.newest and self.items[cut].role is Role.ASSISTANT:
            allowance = self._allowance(cut, demand)
            if not any(at > cut for at in self.user_cuts):  # the model has yet to see its results
                return size + min(allowance, self._essential_tokens(demand)) <= self.limit
            return size + allowance <= self.ceiling
        return size + self._allowance(cut, demand) <= self.target

    def _is_light(self, cut: int, survivors: list[int]) -> bool:
        """True if the bytes and images are down to half of their limits, or within them for the newest round."""
        limit = self.room.bulk
        half = Bulk(limit.size // 2, (limit.images + 1) // 2)
        return self._bulk(cut, survivors).fits(limit if cut >= self.newest else half)

    def _bulk(self, cut: int, survivors: list[int]) -> Bulk:
        return sum([self.history.bulk(at, at + 1) for at in survivors], self.history.bulk(cut, self.trigger))

    def _possible_cuts(self) -> list[int]:
        """A cut before a user's message comes second best, since the ledger must then share that message."""
        cuts = {*self.rounds, *self.sparing, *(at for at in self.user_cuts if at > self.newest)}
        return sorted(cuts | {self.end} if max(cuts) == self.newest and self._ends_in_large_call() else cuts)

    def _ends_in_large_call(self) -> bool:
        """True if the model's own part of the newest round takes half of the room.

        That part may be signed, and a model would copy a gap in a call. So it is never shortened, and if the round
        does not fit, all of it leaves.
        """
        history, newest = self.history, range(self.newest, self.end)
        called = sum([history.tokens(at, at + 1) for at in newest if history.role(at) is Role.ASSISTANT])
        is_finished = history.settled[self.end] and history.role(self.end - 1) is not Role.ASSISTANT
        return bool(is_finished) and called > self.limit // 2

    def _cuts_that_spare_the_turn(self) -> tuple[int, ...]:
        if not (self.room.spare_current_turn and self.user_cuts):
            return ()
        asked = self.user_cuts[-1]
        return () if asked > self.newest else (self.rounds[bisect_right(self.rounds, asked) - 1], asked)

    def _starts_round(self, position: int) -> bool:
        item = self.items[position]
        if item.role is not Role.ASSISTANT or not self.history.settled[position]:
            return False
        before = map(self.history.role, range(position - 1, -1, -1))
        speaker = next((role for role in before if role is not Role.SYSTEM), None)
        return not (item.continues and speaker is Role.ASSISTANT)

    def _staying(self, start: int, end: int) -> list[int]:
        fates = {at: self._survival(at) for at in range(start, end)}
        if Survival.STAYS_WITH_ROUND in fates.values():
            return list(fates)
        return [at for at, fate in fates.items() if fate is Survival.STAYS or at == self.request]

    def _leaves(self, position: int) -> bool:
        return self._survival(position) is Survival.LEAVES

    def _survival(self, position: int) -> Survival:
        return survival_of(as_native(self.history, position), self.tool_names, self.settings.protect)

    def _stayed_only_as_request(self, request: int) -> bool:
        """False if the message also stayed with its round, or because the policy protects it."""
        return self._leaves(request) and not {request - 1, request + 1}.intersection(self.last.survivors)

    def _surviving_tokens(self, positions: list[int]) -> int:
        items = [self._trimmed(at) for at in positions]
        return total_tokens(items) + sum(GAP_TOKENS if item.role is Role.SYSTEM else 1 for item in items)

    def _ends_badly_before_user(self, survivors: list[int], cut: int) -> bool:
        """A system message that needs its round must be followed by an assistant's turn."""
        if not survivors or survivors[-1] == cut - 1:
            return False
        last = self.items[survivors[-1]]
        return last.role is Role.SYSTEM and last.survival is Survival.STAYS_WITH_ROUND

    def _recent_tokens(self, enough: int) -> dict[int, int]:
        """The trimmed size of the turns from each position on. It stops past `enough`, where all will be folded."""
        sizes, size = {}, 0
        for at in range(self.end - 1, self.last.cut - 1, -1):
            if size > enough and at < self.newest:
                break
            sizes[at] = size = size + self._trimmed(at).tokens
        return sizes

    def _allowance(self, cut: int, demand: Demand) -> int:
        is_empty = cut == self.room.start and not self.note_round
        return 0 if is_empty else allowance_for(demand, self.limit, self.ledger_settings, self.note_tokens)

    def _essential_tokens(self, demand: Demand) -> int:
        """What the ledger needs for people's words and the note."""
        return demand.typed + self.note_tokens + LEDGER_FRAME

    def _lean_allowance(self, cut: int, demand: Demand) -> int:
        """What the ledger gives up to spare the current turn: half its room, but none of people's words."""
        people = replace(demand, total=demand.typed)
        return max(self._allowance(cut, people), self._allowance(cut, demand) // 2)

    def _share(self, free: int, allowance: int, demand: Demand, newest: list[Item]) -> tuple[int, list[Item]]:
        """Divide `free` between the ledger and the newest round. Returns the allowance, and the round.

        The model is about to act on the newest round, so the ledger shrinks first, down to what is essential. To keep
        that, the round's results are cut, but the ledger then gets at most half of `free`.
        """
        spare = free - total_tokens(newest)
        if spare >= min(allowance, self._essential_tokens(demand)):
            return min(allowance, spare), newest
        placed = enumerate(newest, self.end - len(newest))
        sources = [self._source(at) if item.closes and self._may_trim(at) else None for at, item in placed]
        short = list(squeezed(newest, sources, free - min(allowance, free // 2), self.workspace))
        spare = free - total_tokens(short)
        if spare < 0:  # nothing will make it fit, so the round stays whole
            return allowance, newest
        return min(allowance, spare), short

    def _trimmed(self, position: int) -> Item:
        item = as_native(self.history, position)
        if position >= self.newest or not self._may_trim(position):
            return item
        return trimmed(item, self.limit, self.workspace, self._source(position))

    def _source(self, position: int) -> str:
        return source_id(position) if self.room.names_gaps else ""

    def _may_trim(self, position: int) -> bool:
        item = as_native(self.history, position)
        return self.settings.trim.enabled and not is_protected(item, self.tool_names, self.settings.protect)

    def _edits(self, position: int, form: Item) -> dict[int, str]:
        pairs = enumerate(zip(self.items[position].parts, form.parts, strict=True))
        return {index: new.text for index, (old, new) in pairs if new.text != old.text}

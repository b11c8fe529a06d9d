"""Finds where the history is cut.

The walk replays the conversation from its start and folds wherever the prompt would have passed its room. Each fold
depends only on the items before its trigger, so every later request, on any replica, finds the same ones.

With room for 100 tokens, a target of 45, an allowance of 20 for the ledger, and rounds of 12 tokens each:

    round 9 arrives     108 tokens: the first fold. The cut moves past round 7, which leaves 20 + 2 * 12 = 44.
    rounds 10 to 13     56, 68, 80, 92: each prompt extends the last, so the provider's cache holds.
    round 14 arrives    104: the second fold moves the cut past round 12.

A process that first sees this conversation at round 15 takes the same walk, and so makes the same two cuts.
"""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.compact.ledger import Demand, allowance_for, extracts_of
from prefold_policies.compact.protect import is_protected, survival_of
from prefold_policies.compact.request import request_to_keep
from prefold_policies.compact.running import Running
from prefold_policies.compact.trim import squeezed, trimmed, without_repeats
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Role, Survival, source_id, tool_names, total_tokens
from prefold_policies.workspace import Workspace

LEDGER_FRAME = 8  # tokens: the ledger's own message, or the seams where it joins its neighbours
GAP_TOKENS = 16  # the notice that may follow a surviving item


class Room(Struct, frozen=True, gc=False):
    """Tokens left for the ledger and the recent turns, once the head has taken its share."""

    start: int  # the first history item that is not pinned
    limit: int  # never to be passed
    ceiling: int  # a fold happens past this
    target: int  # and comes down to this
    recall: int = 0  # set aside once there is something to recall and a user message to recall it for
    recalls: int = 1  # how many user messages may have that much at once
    spare_current_turn: bool = False
    spare: int = 0  # beside all this, for what a model proposes
    names_gaps: bool = False  # the model can read back what is trimmed, if it has the id


class Fold(Struct, frozen=True, gc=False):
    """The history's first `trigger` items, as a fold left them. Number 0 stands for no fold."""

    number: int
    cut: int
    trigger: int
    tokens: int = 0  # survivors, the ledger's allowance and the items from `cut` to `trigger`
    allowance: int = 0
    demand: Demand = Demand()
    survivors: tuple[int, ...] = ()  # positions before the cut that stay in the prompt
    # New text by position and part. Text, not items, because a client moves its cache marks from turn to turn.
    trims: tuple[tuple[int, dict[int, str]], ...] = ()

    surviving_tokens: int = 0
    running: Running = Running()
    request: int | None = None  # the request in progress, if it survives for as long as it is that

    def size(self, history: History, length: int) -> int:
        return self.tokens + history.tokens(self.trigger, length)


def find_fold(history: History, room: Room, workspace: Workspace, *, until: int) -> Fold:
    """The fold in force once the history has `until` items."""
    fold = Fold(0, room.start, room.start)
    while trigger := _next_trigger(history, room, fold, until):
        fold = fold_again(history, room, fold, trigger, workspace)
        if fold.surviving_tokens > room.limit and not fold.running.calls:  # they never leave: no fold can help
            break
    return fold


def fold_again(history: History, room: Room, last: Fold, trigger: int, workspace: Workspace) -> Fold:
    return workspace.memoised(
        ("fold", history.chain[trigger], last.number, last.trigger, room, workspace.settings.fingerprint),
        lambda: _Folding(history, room, last, trigger, workspace).fold(),
        lambda fold: 8 * len(fold.survivors) + sum(len(text) for _, texts in fold.trims for text in texts.values()),
        of_fold=True,
    )


def _recall_reserve(history: History, room: Room, since: int, length: int) -> int:
    """Recall needs its room only for as many user messages as there are to recall for."""
    turns = history.user_turns
    asked = bisect_left(turns, length) - bisect_left(turns, max(since, room.start))
    return room.recall * max(0, min(asked, room.recalls))


def _next_trigger(history: History, room: Room, fold: Fold, until: int) -> int:
    """The first length at which a request could have been sent and would not have fitted, or 0."""
    unreserved = history.ends[fold.trigger] + room.ceiling - fold.tokens
    # A prompt under the budget stays whole, so nothing is reserved before the first fold.
    most = _recall_reserve(history, room, fold.trigger - 1, until) if fold.number else 0
    for length in range(bisect_right(history.ends, unreserved - most, fold.trigger + 1), until + 1):
        reserve = most and _recall_reserve(history, room, fold.trigger - 1, length)
        if history.ends[length] <= unreserved - reserve:
            continue
        if length == until or (history.settled[length] and not history.items[length - 1].continues):
            return length
    return 0


class _Folding:
    """The work of one fold: trim, move the cut, and as a last resort squeeze the newest round."""

    def __init__(self, history: History, room: Room, last: Fold, trigger: int, workspace: Workspace) -> None:
        self.history, self.room, self.last, self.trigger, self.workspace = history, room, last, trigger, workspace
        self.items = history.items
        self.settings = workspace.settings
        self.tool_names = tool_names([*(self.items[at] for at in last.survivors), *self.items[last.cut : trigger]])
        reserve = _recall_reserve(history, room, last.cut, trigger)
        self.limit, self.ceiling = room.limit - reserve, room.ceiling - reserve
        self.rounds = [last.cut, *(at for at in range(last.cut + 1, trigger) if self._starts_round(at))]
        self.newest = self.rounds[-1]
        turns = history.user_turns
        unfolded = turns[bisect_left(turns, last.cut) : bisect_left(turns, trigger)]
        self.user_cuts = [at for at in unfolded if history.settled[at]]
        self.sparing = self._cuts_that_spare_the_turn()
        self.request = request_to_keep(history, range(last.cut, trigger), last.request, self.limit, workspace)

    def fold(self) -> Fold:
        cut, demand, survivors, running = self._move_cut()
        older = [self._trimmed(at) for at in range(cut, self.newest)]
        if self.settings.trim.enabled:
            lean = without_repeats(older, self.workspace)
            older = [new if self._may_trim(at) else self.items[at] for at, new in enumerate(lean, cut)]
        newest = list(self.items[max(cut, self.newest) : self.trigger])
        surviving = self._surviving_tokens(survivors)
        fixed = total_tokens(older) + surviving + LEDGER_FRAME
        allowance = self._allowance(cut, demand)
        if cut in self.sparing and fixed + allowance + total_tokens(newest) > self.ceiling:
            allowance = self._lean_allowance(cut, demand)
        allowance, newest = self._share(self.limit - fixed, allowance, demand, newest)
        forms = [*((at, self._trimmed(at)) for at in survivors), *enumerate(older + newest, cut)]
        trims = tuple((at, texts) for at, form in forms if (texts := self._edits(at, form)))
        tokens = fixed + allowance + total_tokens(newest)
        number, request = self.last.number + 1, self.request
        return Fold(
            number, cut, self.trigger, tokens, allowance, demand, tuple(survivors), trims, surviving, running, request
        )

    def _move_cut(self) -> tuple[int, Demand, list[int], Running]:
        """Moves on from the last cut, a round at a time, until what is left is small enough.

        Each step shrinks the recent turns but may grow the rest: the round adds to the ledger's demand, and any of
        its items that must survive stay at full size. So the sum is tried afresh at every possible cut.
        """
        cut, demand, survivors = self.last.cut, self.last.demand, list(self.last.survivors)
        surviving, running = self.last.surviving_tokens, self.last.running
        if (over := self.last.request) != self.request and over in survivors and self._leaves(over):
            survivors.remove(over)
            surviving -= self._surviving_tokens([over])
            demand += extracts_of(self.history, over, over + 1, self.workspace)[0].demand
        recent = self._recent_tokens(self.ceiling if self.sparing else self.room.target)
        for start, end in pairwise(self._possible_cuts()):
            size = surviving + LEDGER_FRAME + recent.get(start, self.limit + 1)
            if self._is_far_enough(start, size, demand):
                break
            staying = self._staying(start, end)
            if end > self.newest and self._ends_badly_before_user(staying or survivors, end):
                break
            waited, running = running.positions, running.past(self.items, range(start, end), staying)
            staying, ended = sorted([*staying, *running.positions - waited]), waited - running.positions
            survivors = [at for at in (*survivors, *staying) if at not in ended]
            surviving += self._surviving_tokens(staying) - self._surviving_tokens(list(ended))
            for at, reading in enumerate(extracts_of(self.history, start, end, self.workspace), start):
                if at not in staying or at in running.positions:
                    demand += reading.demand
            cut = end
        return cut, demand, survivors, running

    def _is_far_enough(self, cut: int, size: int, demand: Demand) -> bool:
        """`size` is without the ledger. Some cuts are worth stopping at even above the target."""
        if cut in self.sparing:
            return size + self._lean_allowance(cut, demand) <= self.ceiling
        keeps_last_reply = cut == self.newest and self.items[cut].role is Role.ASSISTANT
        return size + self._allowance(cut, demand) <= (self.ceiling if keeps_last_reply else self.room.target)

    def _possible_cuts(self) -> list[int]:
        """A cut before a user's message comes second best, since the ledger must then share that message."""
        cuts = {*self.rounds, *self.sparing, *(at for at in self.user_cuts if at > self.newest)}
        return sorted(cuts | {self.trigger} if max(cuts) == self.newest and self._ends_in_large_call() else cuts)

    def _ends_in_large_call(self) -> bool:
        """A call may be signed, and a model would copy a gap in one. So it is never shortened: its round leaves."""
        history, newest = self.history, range(self.newest, self.trigger)
        called = sum([history.tokens(at, at + 1) for at in newest if history.role(at) is Role.ASSISTANT])
        is_finished = history.settled[self.trigger] and history.role(self.trigger - 1) is not Role.ASSISTANT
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
        fates = {at: survival_of(self.items[at], self.tool_names, self.settings.protect) for at in range(start, end)}
        if Survival.STAYS_WITH_ROUND in fates.values():
            return list(fates)
        return [at for at, fate in fates.items() if fate is Survival.STAYS or at == self.request]

    def _leaves(self, request: int) -> bool:
        """Whether it stayed only for being the request in progress, and not with its round or for the policy."""
        fate = survival_of(self.items[request], self.tool_names, self.settings.protect)
        return fate is Survival.LEAVES and not {request - 1, request + 1}.intersection(self.last.survivors)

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
        """The trimmed size of all from each position on. Stops once past `enough`: what lies before will be folded."""
        sizes, size = {}, 0
        for at in range(self.trigger - 1, self.last.cut - 1, -1):
            if size > enough and at < self.newest:
                break
            sizes[at] = size = size + self._trimmed(at).tokens
        return sizes

    def _allowance(self, cut: int, demand: Demand) -> int:
        return allowance_for(demand, self.limit, self.settings.ledger) if cut > self.room.start else 0

    def _lean_allowance(self, cut: int, demand: Demand) -> int:
        """What the ledger gives up to spare the current turn: half its room, but none of its first claims."""
        first_claims = replace(demand, total=demand.first)
        return max(self._allowance(cut, first_claims), self._allowance(cut, demand) // 2)

    def _share(self, free: int, allowance: int, demand: Demand, newest: list[Item]) -> tuple[int, list[Item]]:
        """Divide `free` between the ledger and the newest round. Returns the allowance, and the round.

        The model is about to act on the newest round, so the ledger's lesser claims give way to it first. Its first
        claims do not: for those, the round's results are cut, but never for more than half of `free`.
        """
        spare = free - total_tokens(newest)
        if spare >= min(allowance, demand.first + LEDGER_FRAME):
            return min(allowance, spare), newest
        placed = enumerate(newest, self.trigger - len(newest))
        sources = [self._source(at) if item.closes and self._may_trim(at) else None for at, item in placed]
        short = list(squeezed(newest, sources, free - min(allowance, free // 2), self.workspace))
        spare = free - total_tokens(short)
        if spare < 0:  # nothing will make it fit, so lose nothing by trying
            return allowance, newest
        return min(allowance, spare), short

    def _trimmed(self, position: int) -> Item:
        item = self.items[position]
        if position >= self.newest or not self._may_trim(position):
            return item
        return trimmed(item, self.limit, self.workspace, self._source(position))

    def _source(self, position: int) -> str:
        return source_id(position) if self.room.names_gaps else ""

    def _may_trim(self, position: int) -> bool:
        item = self.items[position]
        return self.settings.trim.enabled and not is_protected(item, self.tool_names, self.settings.protect)

    def _edits(self, position: int, form: Item) -> dict[int, str]:
        pairs = enumerate(zip(self.items[position].parts, form.parts, strict=True))
        return {index: new.text for index, (old, new) in pairs if new.text != old.text}

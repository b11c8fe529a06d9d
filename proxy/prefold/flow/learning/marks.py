"""Decides how far our cache marks go, so that nobody keeps paying for cache writes that are never read.

A write costs a quarter more than plain input, and a read costs a tenth of it. So a write is a bet that pays if about
one in four is read. A prompt offers three: its system text, the end of the request before it, and its own end.

We remember those prefixes for each credential, whether or not we marked them, and see which ones come again in time.
That gives each kind of request a record of bets won and lost. A kind that loses gets no mark there, and gets it back
once its prefixes do come again. A conversation that is reading its last request from the cache always keeps its marks.
"""

import time
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from prefold.apis.replies.usage import Usage
from prefold.engine.admitting import Prompt
from prefold.flow.learning.by_history import request_lengths
from prefold.upstream.recent import Recent
from prefold_policies.policy.effective import MarkReach
from prefold_policies.prompt.history import History
from prefold_policies.shaping.shaped import Shaped

BREAK_EVEN = 0.25  # the share of written tokens that must be read
FADE = 0.9  # each bet counts this much less than the one after it
TRIAL_BETS = 3  # a kind of request is marked until this many of its bets are settled
TRIAL_BETS_IF_UNSEEN = 7  # a history that is new to us may be growing on other replicas
MAX_WAITING_BETS = 64
MAX_REQUESTS_BACK = 16
COMMON_HEAD_USES = 2  # from then on, a system text is a kind of request of its own
MAX_MISSES = 4
PAUSED_REQUESTS = 48  # after a pause we try two writes, which then add about 1% to the cost

MAX_PREFIXES = 40_000
MAX_RECORDS = 10_000
KEEP_SECONDS = 86_400


@dataclass(slots=True)
class _Bet:
    record: "_Record"
    tokens: int
    due: int = 0  # it is lost if it has not won by the time that this credential has made so many requests
    is_settled: bool = False
    has_won: bool = False

    def settle(self) -> None:
        if not self.is_settled:
            record, self.is_settled = self.record, True
            record.written, record.read = record.written * FADE + self.tokens, record.read * FADE
            record.trial_bets -= 1

    def win(self) -> None:
        """Also after it was counted as lost, since a person may think for minutes."""
        if not self.has_won:
            self.settle()
            self.has_won, self.record.read = True, min(self.record.read + self.tokens, self.record.written)


@dataclass(slots=True)
class _Record:
    """How the bets of one kind have gone."""

    trial_bets: int
    written: float = 0
    read: float = 0
    waiting: deque[_Bet] = field(default_factory=deque)

    def pays(self, request_number: int) -> bool:
        while self.waiting and (self.waiting[0].has_won or self.waiting[0].due <= request_number):
            self.waiting.popleft().settle()
        return self.trial_bets > 0 or self.read > BREAK_EVEN * self.written


@dataclass(slots=True)
class _Prefix:
    """The start of a prompt, up to a place where we could put a mark."""

    expires: float  # in the provider's cache, if it is there
    request_number: int
    is_newest: bool  # a request ended here, and none has gone on from it
    is_written: bool
    fold: int  # its trigger; under another fold, the same history is another prefix to the provider
    uses: int
    bet: _Bet | None


@dataclass(slots=True)
class _Payoff:
    """What the provider really read and wrote. It can lose entries for reasons that we cannot see."""

    balance: float = 0
    misses: int = 0  # in a row
    paused_for: int = 0

    def note(self, usage: Usage, expected_share: float) -> None:
        self.balance = self.balance * FADE + usage.cache_read - BREAK_EVEN * usage.cache_write
        if expected_share and usage.cache_write:
            self.misses = self.misses + 1 if usage.cache_read < usage.input * expected_share / 4 else 0
            if self.misses >= MAX_MISSES and self.balance < 0:
                self.paused_for = PAUSED_REQUESTS


@dataclass(slots=True)
class _Place:
    """Where one of a prompt's earlier requests ended, or its system text does."""

    key: Hashable
    tokens: int
    known: _Prefix | None
    is_live: bool  # it came so recently that the provider would still have it
    is_cached: bool  # and it was written


_NOWHERE = _Place(None, 0, None, is_live=False, is_cached=False)


class _Situation(NamedTuple):
    """How a request relates to those before it. Each situation has its own record of bets."""

    requests: int  # in its conversation so far: 1, 2, or 3 for any more
    back: int | None  # how many requests back the longest prefix that we know ends: 0, 1, or 2 for any more
    grows: bool  # it is the first request to go on from that prefix
    is_in_time: bool  # the provider would still have that prefix
    rewrites: int  # how many requests in a row have changed the history: 0, 1, or 2 for any more

    @property
    def trial_bets(self) -> int:
        if self.rewrites:  # a client that compacts rewrites once, and one that slides does it every time
            return TRIAL_BETS if self.rewrites == 1 else 0
        return TRIAL_BETS_IF_UNSEEN if self.requests > 1 and self.back is None else TRIAL_BETS


@dataclass(slots=True)
class MarkChoice:
    """The decision for one request, with what `Marks.note` needs once the reply has come."""

    reach: MarkReach
    number: int
    seconds: int
    minimum: int
    fold: int
    places: list[_Place]  # the longest first
    offers: dict[MarkReach, tuple[_Place, _Bet | None]]
    payoff: _Payoff
    ending: Hashable
    rewrites: int


class Marks:
    def __init__(self) -> None:
        self._requests = Recent[int](MAX_RECORDS, KEEP_SECONDS)
        self._prefixes = Recent[_Prefix](MAX_PREFIXES, KEEP_SECONDS)
        self._rewrites = Recent[int](MAX_PREFIXES // 2, KEEP_SECONDS)  # by a request's last two items
        self._records = Recent[_Record](MAX_RECORDS, KEEP_SECONDS)
        self._payoffs = Recent[_Payoff](MAX_RECORDS, KEEP_SECONDS)

    def choose(self, scope: Hashable, prompt: Prompt, shaped: Shaped) -> MarkChoice:
        """Marks go as far as the last place whose bet is worth making."""
        history, profile = prompt.conversation.history, prompt.call.effective.profile
        number = self._requests.put(scope, (self._requests.get(scope) or 0) + 1)
        ends = list(islice(request_lengths(history), MAX_REQUESTS_BACK))
        *places, head = self._places(scope, prompt, shaped, ends)
        back, match = next(((at, place) for at, place in enumerate(places) if place.known), (None, _NOWHERE))
        grows = bool(back and match.known and match.known.is_newest)
        rewrites = 0 if grows or back == 0 else self._rewrites_so_far(scope, history, ends)
        situation = _Situation(min(len(ends), 3), back and min(back, 2), grows, match.is_live, min(rewrites, 2))
        uses = head.known.uses if head.known else 0
        kind = head.key if uses >= COMMON_HEAD_USES else (scope, hash(prompt.conversation.tools.canonical))
        # A conversation's next request may take as long as this one did, however many others come in between.
        due = number + (2 * (number - match.known.request_number) if grows and match.known else 1)
        is_reading = grows and match.is_cached and match.tokens > BREAK_EVEN * places[0].tokens

        def bet_on(place: _Place, key: Hashable, trial_bets: int) -> _Bet | None:
            """None where a mark risks nothing."""
            if is_reading or place.is_cached or place.tokens < profile.cache_minimum:
                return None
            record = self._records.get((kind, key)) or _Record(trial_bets)
            return _Bet(self._records.put((kind, key), record), place.tokens, due)

        offers = {
            reach: (place, bet_on(place, (reach, situation), situation.trial_bets))
            for reach, place in zip((MarkReach.END, MarkReach.PREVIOUS), places, strict=False)
        }
        offers[MarkReach.SYSTEM] = head, bet_on(head, (MarkReach.SYSTEM, uses > 0, head.is_live), TRIAL_BETS)
        paying = [reach for reach, (_, bet) in offers.items() if not bet or bet.record.pays(number)]
        payoff = self._payoffs.put(kind, self._payoffs.get(kind) or _Payoff())
        reach = MarkReach.NONE if payoff.paused_for else max(paying, default=MarkReach.NONE)
        payoff.paused_for = max(payoff.paused_for - 1, 0)
        ending = _ending(scope, history, ends[0]) if ends else None
        limits = profile.cache_seconds, profile.cache_minimum, shaped.trigger
        return MarkChoice(reach, number, *limits, [*places, head], offers, payoff, ending, rewrites)

    def note(self, choice: MarkChoice, usage: Usage | None) -> None:
        """Settles the bets that this request has won, and places its own. Call it once the model has answered."""
        places, total = choice.places, choice.places[0].tokens or 1
        for place in places:
            if place.known:
                place.known.is_newest = False
                if place.is_live and place.known.bet:
                    place.known.bet.win()
        if usage and choice.reach:
            choice.payoff.note(usage, max((place.tokens for place in places if place.is_cached), default=0) / total)
        # A longer read than we foresaw shows that the conversation is growing through other replicas.
        read = usage.cache_read / usage.input * total if usage and usage.input else 0
        foreseen = max((place.tokens for place in places if place.is_live), default=places[-1].tokens)
        was_continued = len(places) > 2 and read > (foreseen + places[1].tokens) / 2 > foreseen
        for reach, (place, bet) in choice.offers.items():
            is_marked = reach <= choice.reach and place.tokens >= choice.minimum
            if bet and was_continued:
                bet.win()
            elif bet and is_marked and not (usage and usage.cache_write):  # the write was free
                bet = None
            elif bet and len(bet.record.waiting) < MAX_WAITING_BETS:
                bet.record.waiting.append(bet)
            expires, uses = time.monotonic() + choice.seconds, place.known.uses + 1 if place.known else 1
            prefix = _Prefix(expires, choice.number, reach is MarkReach.END, is_marked, choice.fold, uses, bet)
            self._prefixes.put(place.key, prefix)
        if choice.ending:
            self._rewrites.put(choice.ending, choice.rewrites)

    def _places(self, scope: Hashable, prompt: Prompt, shaped: Shaped, ends: list[int]) -> Iterator[_Place]:
        conversation, factor = prompt.conversation, prompt.call.effective.profile.token_factor
        history, now = conversation.history, time.monotonic()
        root = scope, shaped.system_digest, hash(conversation.tools.canonical)
        head, whole = int((conversation.tokens - history.tokens()) * factor), shaped.layout.total - shaped.layout.tail
        for end in (*ends, 0):
            known = self._prefixes.get(key := (root, history.chain[end]))
            is_live = bool(known and now < known.expires)
            is_cached = bool(is_live and known and known.is_written and (not end or known.fold == shaped.trigger))
            tokens = max(head, whole - int(history.tokens(end) * factor)) if end else head
            yield _Place(key, tokens, known, is_live, is_cached)

    def _rewrites_so_far(self, scope: Hashable, history: History, ends: list[int]) -> int:
        """For a prompt that does not extend one we know: how many requests in a row have changed what came before.

        A client that slides or edits its history still repeats the last two items of its previous request.
        """
        counts = (self._rewrites.get(ending) for end in ends[1:4] if (ending := _ending(scope, history, end)))
        return next((count + 1 for count in counts if count is not None), 0)


def _ending(scope: Hashable, history: History, end: int) -> Hashable:
    return (scope, history.items[end - 2].digest, history.items[end - 1].digest) if end > 1 else None

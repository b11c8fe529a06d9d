"""Works out how many tokens to set aside for a ledger."""

from collections.abc import Sequence

from msgspec import Struct

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Clause, Priority
from prefold_policies.compact.text.cues import LIMITS, STANDING, Cue
from prefold_policies.policy.compaction import LedgerSettings

LINE_TOKENS = 4  # A source id and a speaker take this many.
FRAME_TOKENS = 240  # The header, the titles and the account of what was left out take this many.
WHOLE_RESULT_TOKENS, OUTLINE_TOKENS = 1800, 600  # Of a longer result, the ledger can use no more than an outline.

_WISHES = STANDING | LIMITS | Cue.CONDITION | Cue.PREFERENCE | Cue.REQUEST


class Demand(Struct, frozen=True, gc=False):
    """How many tokens the entries of some turns would take."""

    typed: int = 0  # This is for what people said.
    total: int = 0
    wishes: int = 0  # This much of `typed` is rules, requests and preferences.

    def __add__(self, other: "Demand") -> "Demand":
        return Demand(self.typed + other.typed, self.total + other.total, self.wishes + other.wishes)


def demand_of(clauses: Sequence[Clause]) -> Demand:
    said = [clause for clause in clauses if clause.priority <= Priority.TYPED]
    typed = sum([clause.tokens for clause in said])
    wishes = sum([clause.tokens for clause in said if clause.cues & _WISHES or clause.weight >= weights.SURELY_NEEDED])
    total = sum([clause.tokens + 2 for clause in clauses])
    return Demand(typed and typed + LINE_TOKENS + 2, total and total + 2 * LINE_TOKENS + 2, wishes)


def estimated_demand(tokens: int, *, is_result: bool) -> Demand:
    """Stands in for the demand of an item in which no person speaks, so that it need not be read to find the cut."""
    return Demand(total=(OUTLINE_TOKENS if is_result and tokens > WHOLE_RESULT_TOKENS else tokens) + 2 * LINE_TOKENS)


def allowance_for(demand: Demand, room: int, settings: LedgerSettings, handover_tokens: int = 0) -> int:
    """Returns the tokens to set aside for a ledger, out of the `room` that it shares with the recent turns.

    The larger a ledger is, the sooner the next fold comes. So it outgrows its usual size for what people wish, and
    only a little for the rest of what they type. A hand-over note takes the place of some of the work.
    """
    usual = min(settings.share * room, max(settings.usual_tokens, weights.LEAST_SHARE * room))
    for_work = min(weights.WORK_SHARE * room, usual)
    for_people = FRAME_TOKENS + demand.typed + for_work
    worth_paying_for = usual + max(weights.SMALL_TALK_SHARE * room, weights.SMALL_TALK_TOKENS) + 2 * demand.wishes
    wanted = min(for_people, worth_paying_for)
    wanted = max(wanted, usual * weights.SHARE_BESIDE_NOTE if handover_tokens else usual)
    wanted = min(wanted, FRAME_TOKENS + demand.total * 1.1) + min(handover_tokens, usual)
    # In a small window, what `max_share` leaves would hold a turn or two, and nearly every request would fold.
    most = min(settings.max_share * room, room - min(weights.RECENT_TOKENS, weights.RECENT_SHARE * room))
    return max(0, int(min(wanted, max(most, settings.share * room))))

"""How large a ledger would like to be, and how large it may be."""

from collections.abc import Sequence

from msgspec import Struct

from prefold_policies.compact.ledger.entries import Clause, Priority
from prefold_policies.compact.ledger.extract.prose import LIMITS, STANDING
from prefold_policies.compact.text.cues import Cue
from prefold_policies.policy.compaction import LedgerSettings

LINE_TOKENS = 5  # a source id and a speaker
FRAME_TOKENS = 200  # the header, the titles, and the list of what was left out
LEAST_SHARE = 0.1  # of a large room
SPARE_SHARE = 0.2  # for the work and the findings, beside a person's words that outgrow the usual share
SMALL_TALK_SHARE, SMALL_TALK_TOKENS = 0.05, 400  # it grows by the larger for typed words that state no wish
SURELY_NEEDED = 0.9  # a sentence that scores this counts as a wish without a cue, and so in any language

_WISHES = STANDING | LIMITS | Cue.CONDITION | Cue.PREFERENCE | Cue.REQUEST


class Demand(Struct, frozen=True, gc=False):
    """The tokens that entries want."""

    first: int = 0  # what people said
    total: int = 0
    wishes: int = 0  # of the first: rules, requests and preferences

    def __add__(self, other: "Demand") -> "Demand":
        return Demand(self.first + other.first, self.total + other.total, self.wishes + other.wishes)


def demand_of(clauses: Sequence[Clause]) -> Demand:
    typed = [clause for clause in clauses if clause.priority <= Priority.TYPED]
    first = sum([clause.tokens for clause in typed])
    wishes = sum([clause.tokens for clause in typed if clause.cues & _WISHES or clause.worth >= SURELY_NEEDED])
    total = sum([clause.tokens + 2 for clause in clauses])
    return Demand(first and first + LINE_TOKENS + 1, total and total + 2 * LINE_TOKENS, wishes)


def allowance_for(demand: Demand, room: int, settings: LedgerSettings, handover_tokens: int = 0) -> int:
    """The tokens to set aside for a ledger, out of the `room` that it shares with the recent turns.

    The larger a ledger is, the sooner the next fold comes. So it outgrows its usual size for what people wish, and
    only a little for the rest of what they type.
    """
    usual = min(settings.share * room, max(settings.usual_tokens, LEAST_SHARE * room))
    for_people = FRAME_TOKENS + demand.first + min(SPARE_SHARE * room, usual)
    worth_paying_for = usual + max(SMALL_TALK_SHARE * room, SMALL_TALK_TOKENS) + demand.wishes
    wanted = min(max(usual, min(for_people, worth_paying_for)), FRAME_TOKENS + demand.total * 1.1)
    return max(
        0,
        int(
            min(
                max(wanted, for_people + handover_tokens if handover_tokens else 0),
                max(settings.max_share, settings.share) * room,
            )
        ),
    )

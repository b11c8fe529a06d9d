"""How large a ledger would like to be, and how large it may be."""

from collections.abc import Sequence

from msgspec import Struct

from prefold_policies.compact.ledger.entries import Claim, Clause
from prefold_policies.policy.compaction import LedgerSettings

LINE_TOKENS = 5  # a source id and a speaker
FRAME_TOKENS = 200  # the header, the titles, and the list of what was left out
LEAST_SHARE = 0.1  # of a large room
SPARE_SHARE = 0.2  # for the work and the findings, beside a person's words that outgrow the usual share


class Demand(Struct, frozen=True, gc=False):
    """The tokens that entries want."""

    first: int = 0  # what people said
    total: int = 0

    def __add__(self, other: "Demand") -> "Demand":
        return Demand(self.first + other.first, self.total + other.total)


def demand_of(clauses: Sequence[Clause]) -> Demand:
    first = sum([clause.tokens for clause in clauses if clause.claim <= Claim.TYPED])
    total = sum([clause.tokens + 2 for clause in clauses])
    return Demand(first and first + LINE_TOKENS + 1, total and total + 2 * LINE_TOKENS)


def allowance_for(demand: Demand, room: int, settings: LedgerSettings) -> int:
    """The tokens to set aside for a ledger, out of the `room` that it shares with the recent turns."""
    usual = min(settings.share * room, max(settings.usual_tokens, LEAST_SHARE * room))
    for_people = FRAME_TOKENS + demand.first + min(SPARE_SHARE * room, usual)
    wanted = min(max(usual, for_people), FRAME_TOKENS + demand.total * 1.1)
    return max(0, int(min(wanted, max(settings.max_share, settings.share) * room)))

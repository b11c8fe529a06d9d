"""What one item offers the ledger. It is worked out once, and does not depend on the item's place."""

from msgspec import Struct

from prefold_policies.compact.ledger.entries import Claim, Clause
from prefold_policies.compact.ledger.output import read_code, read_output
from prefold_policies.compact.ledger.passages import Voice, passages
from prefold_policies.compact.ledger.prose import read_prose
from prefold_policies.compact.ledger.sentences import blocks
from prefold_policies.policy.compaction import LedgerSettings
from prefold_policies.prompt.conversation import Item
from prefold_policies.workspace import Workspace

LINE_TOKENS = 6  # a source id and a speaker
FRAME_TOKENS = 115  # the header, and the list of what was left out
LEAST_SHARE = 0.08  # of a large room
FIRST_SHARE = 0.72  # with more, folds come too often to pay; only binding entries are worth that
SPARE_SHARE = 0.2  # for conclusions and evidence, beside first-claim entries that outgrow the usual share


class Demand(Struct, frozen=True, gc=False):
    """The tokens that entries want. Each figure includes the one before it."""

    binding: int = 0
    first: int = 0
    total: int = 0

    def __add__(self, other: "Demand") -> "Demand":
        return Demand(self.binding + other.binding, self.first + other.first, self.total + other.total)


class Reading(Struct, frozen=True, gc=False):
    clauses: tuple[Clause, ...]
    names: tuple[str, ...]
    words: tuple[str, ...]
    passed: tuple[str, ...]  # the names in its tool calls
    demand: Demand


def reading_of(item: Item, workspace: Workspace) -> Reading:
    key = ("reading", item.digest, workspace.settings.ledger.fingerprint)
    return workspace.memoised(key, lambda: _read(item, workspace), _bytes_held)


def demand_of(item: Item, workspace: Workspace) -> Demand:
    return reading_of(item, workspace).demand


def allowance_for(demand: Demand, room: int, settings: LedgerSettings) -> int:
    """The tokens to set aside for a ledger, out of the `room` that it shares with the recent turns."""
    usual = min(settings.share * room, max(settings.usual_tokens, LEAST_SHARE * room))
    for_first = min(FRAME_TOKENS + demand.first + min(SPARE_SHARE * room, usual), FIRST_SHARE * room)
    for_binding = FRAME_TOKENS + demand.binding * 1.1 if demand.binding else 0
    wanted = min(max(usual, for_first, for_binding), FRAME_TOKENS + demand.total * 1.2)
    return max(0, int(min(wanted, max(settings.max_share, settings.share) * room)))


def _read(item: Item, workspace: Workspace) -> Reading:
    clauses: list[Clause] = []
    for origin, text in passages(item):
        if origin.voice in (Voice.CALL, Voice.TOOL):
            read_output(clauses, text, origin, workspace)
            continue
        for offset, block, fenced in blocks(text):
            if fenced:
                read_code(clauses, block, offset, origin)
            else:
                read_prose(clauses, block, offset, origin, len(text), workspace)
    names = dict.fromkeys([name for clause in clauses for name in clause.names])
    words = dict.fromkeys([word for clause in clauses for word in clause.words])
    passed = dict.fromkeys([name for clause in clauses if clause.origin.voice is Voice.CALL for name in clause.names])
    wants = [_wanted(clauses, claim) for claim in (Claim.BINDING, Claim.FIRST, Claim.SCORED)]
    return Reading(tuple(clauses), tuple(names), tuple(words), tuple(passed), Demand(*wants))


def _wanted(clauses: list[Clause], claim: Claim) -> int:
    tokens = sum([clause.tokens + 1 for clause in clauses if clause.claim <= claim])
    return tokens + LINE_TOKENS if tokens else 0


def _bytes_held(reading: Reading) -> int:
    return 400 + 300 * len(reading.clauses) + 20 * reading.demand.total

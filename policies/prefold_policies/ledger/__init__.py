"""The record of folded turns."""

from collections.abc import Sequence

from msgspec import Struct

from prefold_policies.conversation import History, Item, Role, source_id
from prefold_policies.policy.compaction import LedgerSettings
from prefold_policies.workspace import Workspace


class Demand(Struct, frozen=True, gc=False):
    first: int = 0
    total: int = 0

    def __add__(self, other: "Demand") -> "Demand":
        return Demand(self.first + other.first, self.total + other.total)


class WrittenLedger(Struct, frozen=True):
    text: str
    tokens: int
    constraints_dropped: int = 0


def demand_of(item: Item, workspace: Workspace) -> Demand:
    return Demand(min(item.tokens, 60) if item.role is Role.USER else 0, min(item.tokens, 60))


def allowance_for(demand: Demand, room: int, settings: LedgerSettings) -> int:
    return max(0, min(demand.total + 60, room // 3))


def write_ledger(
    history: History, folded: Sequence[int], trigger: int, allowance: int, workspace: Workspace
) -> WrittenLedger:
    lines, left = ["Record of earlier turns:"], allowance - 6
    for position in folded:
        item = history.items[position]
        line = f"{source_id(position)} {item.role}: {item.text[:160]!r}"
        if (cost := workspace.tokenizer.count(line) + 1) <= left:
            lines.append(line)
            left -= cost
    text = "\n".join(lines) if left >= 0 else ""
    return WrittenLedger(text, workspace.tokenizer.count(text))

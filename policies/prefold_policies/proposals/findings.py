"""What is left of a model's answer once it is checked, and the ledger that includes it."""

from collections.abc import Iterable
from itertools import chain, zip_longest

from msgspec import Struct

from prefold_policies.compact.ledger import WrittenLedger, write_ledger
from prefold_policies.compact.ledger.entries import Claim, Entry, Heading
from prefold_policies.compact.ledger.quoting import escaped
from prefold_policies.compact.ledger.reading import reading_of
from prefold_policies.prompt.conversation import source_id
from prefold_policies.shaping.plan import Plan
from prefold_policies.shaping.render import fold_key, ledger_for
from prefold_policies.workspace import Workspace

_ORDER = (Heading.CONSTRAINT, Heading.OPEN, Heading.REJECTED, Heading.CONCLUSION, Heading.PROGRESS, Heading.FACT)


class Pointer(Struct, frozen=True, array_like=True, gc=False):
    """A clause that the model chose. It holds none of the model's words, so the ledger can only quote the source."""

    position: int
    clause: int  # its index in the item's reading
    heading: Heading


class ProposedSummary(Struct, frozen=True, array_like=True, gc=False):
    positions: tuple[int, ...]
    text: str

    @property
    def line(self) -> str:
        return f"{', '.join(map(source_id, self.positions))} (a model's summary, not a quotation): {escaped(self.text)}"


class Findings(Struct, frozen=True, array_like=True, gc=False):
    pointers: tuple[Pointer, ...] = ()
    summaries: tuple[ProposedSummary, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.pointers or self.summaries)


def merged(by_batch: Iterable[Findings]) -> Findings:
    """In the order in which they get room: by type, then each batch's best before any batch's second, newest first."""
    newest_first = list(by_batch)[::-1]
    in_turn = filter(None, chain.from_iterable(zip_longest(*(found.pointers for found in newest_first))))
    return Findings(
        tuple(sorted(in_turn, key=lambda pointer: _ORDER.index(pointer.heading))),
        tuple(summary for found in newest_first for summary in found.summaries),
    )


def ledger_with(findings: Findings, plan: Plan, workspace: Workspace) -> WrittenLedger | None:
    """The rules' ledger for the plan's fold, and in the room set aside for them, the findings about folded turns."""
    if not (findings and plan.fold and plan.fold.allowance):
        return ledger_for(plan, workspace)
    return workspace.memoised(
        ("assisted ledger", findings, *fold_key(plan, workspace)),
        lambda: _written(findings, plan, workspace),
        lambda ledger: 12 * len(ledger.text),
        of_fold=True,
    )


def _written(findings: Findings, plan: Plan, workspace: Workspace) -> WrittenLedger:
    assert plan.room and plan.fold
    fold, room, folded = plan.fold, plan.room, plan.folded
    leaving = frozenset(folded)
    proposed = [
        Entry(pointer.position, clause, pointer.heading, Claim.PROPOSED)
        for pointer in findings.pointers
        if pointer.position in leaving
        for clause in reading_of(plan.history.items[pointer.position], workspace).clauses[pointer.clause :][:1]
    ]
    summaries = [summary.line for summary in findings.summaries if leaving.issuperset(summary.positions)]
    spare = room.spare - min(room.spare, max(0, fold.tokens - room.limit))  # a fold that did not fit needs it more
    return write_ledger(
        plan.history, folded, fold.trigger, fold.allowance, workspace, proposed, spare=spare, summaries=summaries
    )

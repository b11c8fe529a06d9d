"""What is left of a model's answer once it is checked, and the ledger that includes it."""

from collections.abc import Iterable
from itertools import chain, zip_longest

from msgspec import Struct

from prefold_policies.compact.ledger import WrittenLedger, write_ledger
from prefold_policies.compact.ledger.entries import WHOLE_PASSAGE, Clause, Heading
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.ledger.extract.verify import verify
from prefold_policies.compact.speakers.passages import passages
from prefold_policies.compact.speakers.quoting import escaped
from prefold_policies.compact.text.spans import Span
from prefold_policies.compact.tools.fields import fields_of
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import source_id
from prefold_policies.shaping.notes import handover_of
from prefold_policies.shaping.plan import Plan
from prefold_policies.shaping.reading_back import hint_of
from prefold_policies.shaping.render import fold_key, ledger_for
from prefold_policies.workspace import Workspace

_ORDER = (Heading.CONSTRAINT, Heading.OPEN, Heading.REJECTED, Heading.CONCLUSION, Heading.PROGRESS, Heading.FACT)


class Pointer(Struct, frozen=True, array_like=True, gc=False):
    """A sentence or a line that the model chose. It holds no words of the model's, so only the source is quoted."""

    position: int
    passage: int
    field: int
    span: Span
    heading: Heading

    def clause(self, history: History, workspace: Workspace) -> Clause:
        """Raises Unfounded if its speaker cannot say such a thing."""
        found = passages(history, self.position)
        source = Source([], *found[self.passage], workspace)
        if self.field != WHOLE_PASSAGE:
            field = fields_of(source.text)[self.field]
            source = source.of_field(field, field.key)
        source.add(self.span, 0, heading=self.heading)
        verify(source.clauses, found)
        return source.clauses[0]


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
    """Orders findings for their room: by type, then each batch's best before any batch's second, newest first."""
    newest_first = list(by_batch)[::-1]
    in_turn = filter(None, chain.from_iterable(zip_longest(*(found.pointers for found in newest_first))))
    return Findings(
        tuple(sorted(in_turn, key=lambda pointer: _ORDER.index(pointer.heading))),
        tuple(summary for found in newest_first for summary in found.summaries),
    )


def ledger_with(findings: Findings, plan: Plan, workspace: Workspace) -> WrittenLedger | None:
    """Returns the rules' ledger for the plan's fold, with the findings added in the room set aside for them."""
    if not (findings and plan.fold and plan.fold.allowance):
        return ledger_for(plan, workspace)
    return workspace.memoised(
        ("assisted ledger", findings, hint_of(plan), *fold_key(plan, workspace)),
        lambda: _written(findings, plan, workspace),
        lambda ledger: ledger.bytes_held,
        of_fold=True,
    )


def _written(findings: Findings, plan: Plan, workspace: Workspace) -> WrittenLedger:
    assert plan.room and plan.fold
    fold, room, folded = plan.fold, plan.room, plan.folded
    history, leaving = plan.quotable, frozenset(folded)
    pointers = [pointer for pointer in findings.pointers if pointer.position in leaving]
    proposed = [(pointer.position, pointer.clause(history, workspace)) for pointer in pointers]
    summaries = [summary.line for summary in findings.summaries if leaving.issuperset(summary.positions)]
    spare = room.spare - min(room.spare, max(0, fold.tokens - room.limit))  # a fold that did not fit needs it more
    return write_ledger(
        history,
        folded,
        fold.trigger,
        fold.allowance,
        workspace,
        proposed,
        spare=spare,
        summaries=summaries,
        hint=hint_of(plan),
        handover=handover_of(plan),
    )

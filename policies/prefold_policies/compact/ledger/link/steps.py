"""Pairs each tool call with its result."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from prefold_policies.compact.ledger.entries import Entry, Place, Priority, Turns, retire
from prefold_policies.compact.ledger.extract.calls import Invocation
from prefold_policies.compact.ledger.extract.items import Extract
from prefold_policies.compact.ledger.extract.results import Outcome
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.tools.commands import Effect
from prefold_policies.compact.tools.kinds import ToolKind


class Step(Struct, eq=False):
    call: Invocation
    position: int
    turn: list[Entry]  # These are all the entries of the call's item.
    asked: list[Entry]
    head: list[Entry]  # These say what the call was.
    returned: list[Entry] = []
    lead: list[Entry] = []  # These say how it ended.
    outcome: Outcome | None = None
    returned_at: int | None = None
    failed: bool = False
    id: str = ""  # This names the job that it started, or the to-do that it made.
    folder: str = ""

    @property
    def essentials(self) -> tuple[Entry, ...]:
        return (*self.head, *self.lead)

    @property
    def never_ran(self) -> bool:
        return self.outcome is None or self.outcome.never_ran

    @property
    def is_silent(self) -> bool:
        """True if its result holds no more than an exit code."""
        return self.outcome is not None and self.outcome.is_silent

    def retire(self) -> None:
        retire(self.asked + self.returned)


def steps_of(extracts: Sequence[Extract], turns: Turns) -> list[Step]:
    by_call: dict[tuple[int, int, int], Step] = {}
    for position, (extract, turn) in enumerate(zip(extracts, turns, strict=True)):
        for _, made in extract.calls:
            for call in (*made.beside, made):
                asked, head = [turn[at] for at in call.clauses], [turn[at] for at in call.head]
                by_call[_key(position, call)] = Step(call, position, turn, asked, head)
        by_part = defaultdict(list)
        for entry in turn if extract.outcomes else ():
            if entry.clause.origin.voice is Voice.TOOL:
                by_part[entry.clause.origin.part].append(entry)
        for outcome in extract.outcomes:
            if outcome.call is None:
                continue
            called_at = extract.called_at[outcome.part]
            for call in outcome.call.beside:
                beside = by_call[_key(called_at, call)]
                beside.outcome, beside.returned_at = outcome, position
                beside.failed = outcome.never_ran or (outcome.patch_failed and call.kind is ToolKind.EDIT)
            step = by_call[_key(called_at, outcome.call)]
            step.returned_at = position
            step.returned += by_part.pop(outcome.part, ())
            step.lead += [turn[at] for at in outcome.lead]
            step.outcome, step.failed, step.id = outcome, step.failed or outcome.failed, step.id or outcome.id
    steps = list(by_call.values())
    _join_polls(steps)
    for step in steps:
        _bind(step)
    return steps


def _key(position: int, call: Invocation) -> tuple[int, int, int]:
    return position, call.passage, call.clauses.start


def _join_polls(steps: list[Step]) -> None:
    """The last word on a job is the outcome of the call that started it."""
    jobs: dict[str, Step] = {}
    for step in steps:
        if step.call.kind is ToolKind.POLL and (job := jobs.get(step.call.job)):
            if step.call.effect is Effect.UNKNOWN:  # It types into the job or stops it, so it is shown with the job.
                for entry in job.head:
                    entry.needs += step.essentials
                continue
            # A poll returns only what is new, so the last one may have nothing but a status.
            printed = [entry for entry in job.lead if entry.priority is not Priority.STATE]
            earlier = printed[-1:] if step.is_silent else []
            retire([entry for entry in step.asked + job.returned if entry not in earlier])
            job.returned, job.lead = earlier + step.returned, earlier + step.lead
            job.failed, job.id = step.failed or (job.failed and bool(earlier)), step.id
            step.head, step.returned, step.lead, step.failed = [], [], [], False
        elif step.id and step.call.kind is not ToolKind.TODO:
            jobs[step.id] = step


def _bind(step: Step) -> None:
    """A call is never quoted without its outcome, nor a result without its call."""
    essentials = step.essentials
    for entry in (*step.asked, *step.returned):
        entry.tool = step.call.tool
        if entry.clause.place is Place.TURN:
            entry.needs += essentials
    for entry in step.returned if step.head else ():
        entry.call = (step.position, step.call.passage)
    if step.call.kind in (ToolKind.SHELL, ToolKind.OTHER, ToolKind.EDIT) and not step.lead:
        for entry in step.asked:
            entry.note = _silent_outcome(step) if entry.clause.place is Place.TURN else ""


def _silent_outcome(step: Step) -> str:
    """Returns what to say of a call whose result gives nothing to quote."""
    if step.outcome is None:
        return "no result"
    if step.outcome.is_withheld:
        return "text withheld; failed" if step.failed else "text withheld; succeeded"
    return "failed" if step.failed else "no output" if step.is_silent and step.call.kind is ToolKind.SHELL else ""

"""Pairs each tool call with its result."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from prefold_policies.compact.ledger.entries import Entry, Place, Turns
from prefold_policies.compact.ledger.extract.calls import Invocation
from prefold_policies.compact.ledger.extract.edits import Removed
from prefold_policies.compact.ledger.extract.items import Extract
from prefold_policies.compact.ledger.extract.results import OUTCOME, Outcome
from prefold_policies.compact.text.cues import Cue
from prefold_policies.compact.tools.kinds import ToolKind


class Step(Struct, eq=False):
    call: Invocation
    asked: list[Entry]
    head: list[Entry]  # those of `asked` that say what the call was
    scripted: list[Entry]  # and those that name the files which its script changes
    removed: Removed
    returned: list[Entry] = []
    lead: list[Entry] = []  # those of `returned` that say how it ended
    failed: bool = False
    handle: str = ""

    def bind(self) -> None:
        """A call is never quoted without its outcome, nor a result without its call."""
        essentials = (*self.head, *self.lead)
        for entry in (*self.asked, *self.returned):
            entry.tool = self.call.tool
            if entry.clause.place is Place.TURN:
                entry.needs += essentials
        for entry in self.returned if self.head else ():
            entry.call = (self.call.position, self.call.passage)


def steps_of(extracts: Sequence[Extract], turns: Turns) -> list[Step]:
    steps: dict[tuple[int, int, int], Step] = {}
    for position, (extract, turn) in enumerate(zip(extracts, turns, strict=True)):
        if not (extract.calls or extract.outcomes):
            continue
        by_passage = defaultdict(list)
        for entry in turn:
            by_passage[entry.clause.origin.passage].append(entry)
        for _, made in extract.calls:
            for call in (*made.beside, made):
                asked, head, scripted = ([turn[at] for at in ats] for ats in (call.clauses, call.head, call.scripted))
                steps[_key(call)] = Step(call, asked, head, scripted, call.removed or {})
        for outcome in extract.outcomes:
            if outcome.call is None:
                _bind_to_code(outcome, turn, by_passage[outcome.passage], turns[position - 1])
                continue
            for call in outcome.call.beside:
                steps[_key(call)].failed = outcome.patch_failed and call.kind is ToolKind.EDIT
            step = steps[_key(outcome.call)]
            step.returned += by_passage[outcome.passage]
            step.lead += [turn[at] for at in outcome.lead]
            step.failed |= outcome.failed
            step.handle = step.handle or outcome.handle
    return list(steps.values())


def _key(call: Invocation) -> tuple[int, int, int]:
    return call.position, call.passage, call.clauses.start


def _bind_to_code(outcome: Outcome, turn: list[Entry], returned: list[Entry], reply: list[Entry]) -> None:
    """Some frameworks make no tool calls: they run the code in the assistant's reply, and answer as the user."""
    code = [entry for entry in reply if entry.clause.cues & Cue.CODE][-1:]
    essentials = (*code, *(turn[at] for at in outcome.lead))
    for entry in (*code, *returned):
        entry.needs += essentials
    for entry in code:
        entry.worth = OUTCOME

"""Finds a plan that no planning tool presented: one in a file, or in the assistant's own reply."""

import re
from collections.abc import Sequence

from prefold_policies.compact.ledger.entries import Entry, Place, Priority, Turns
from prefold_policies.compact.ledger.extract.calls import PLAN
from prefold_policies.compact.ledger.extract.edits import is_plan_file
from prefold_policies.compact.ledger.link.steps import Step
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.text.cues import Cue
from prefold_policies.compact.tools.kinds import ToolKind

FEWEST_STEPS = 3

_TITLE = re.compile(r"(?i:\b(?:my|the|proposed|implementation|revised|updated) plan\b|^\W*plan\b)|计划")
_TAG = "<proposed_plan>"


def claim_plan(steps: Sequence[Step], turns: Turns) -> None:
    """The newest is part of the state, unless a tool has presented one since. A chat has no work to plan."""
    if not steps:
        return
    presented = max((step.call.position for step in steps if step.call.kind is ToolKind.PLAN), default=-1)
    for entry in _in_a_file(steps, presented) or _in_a_reply(turns[presented + 1 :]):
        entry.priority, entry.worth = Priority.STATE, PLAN


def _in_a_file(steps: Sequence[Step], after: int) -> list[Entry]:
    written = [
        entry
        for step in steps
        for entry in step.asked
        if entry.clause.place is Place.WROTE and not entry.is_stale and is_plan_file(entry.clause.file)
    ]
    if not written or written[-1].position < after:
        return []
    return [entry for entry in written if entry.clause.file == written[-1].clause.file]


def _in_a_reply(turns: Turns) -> list[Entry]:
    """From its title to the end of that reply."""
    for turn in reversed(turns):
        for at, entry in enumerate(turn[:-FEWEST_STEPS]):
            clause = entry.clause
            if clause.origin.voice is not Voice.ASSISTANT:
                continue
            if clause.text.startswith(_TAG) or (clause.cues & Cue.OPENS and _TITLE.search(clause.text)):
                return [each for each in turn[at:] if each.clause.origin is clause.origin]
    return []

"""Keeps the newest plan and the to-do list as it now stands."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Entry, Heading, Place, Priority, Turns, retire
from prefold_policies.compact.ledger.extract.edits import is_plan_file
from prefold_policies.compact.ledger.link.steps import Step
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.speakers.quoting import as_label
from prefold_policies.compact.text.cues import Cue
from prefold_policies.compact.tools.kinds import ToolKind
from prefold_policies.prompt.item import source_id

FEWEST_STEPS = 3

_TITLE = re.compile(r"(?i:\b(?:my|the|proposed|implementation|revised|updated) plan\b|^\W*plan\b)|计划")
_TAG = "<proposed_plan>"


def follow_plans(steps: Sequence[Step], turns: Turns, recent: int) -> None:
    """The newest plan is part of the state, whether a tool presented it or it stands in a file or a reply.

    One from before the position `recent` has most likely been carried out, and competes for room.
    """
    presented = [step for step in steps if step.call.kind is ToolKind.PLAN and (step.asked or step.returned)]
    for step in presented[:-1]:
        step.retire()
    since = presented[-1].position if presented else -1
    plan = _in_a_file(steps, since) or _in_a_reply(turns[since + 1 :])
    for entry in plan:
        entry.priority, entry.weight, entry.is_stale = Priority.STATE, weights.STATE, False
    for entry in [*plan, *(entry for step in presented[-1:] for entry in step.asked + step.returned)]:
        if entry.position < recent and entry.priority is Priority.STATE:
            entry.priority = Priority.SCORED


def follow_todos(steps: Sequence[Step]) -> None:
    """A whole list replaces the last. A change to an item is noted beside that item's words."""
    items: dict[str, list[Entry]] = {}
    for step in (step for step in steps if step.call.kind is ToolKind.TODO):
        call = step.call
        if step.failed:
            step.retire()
            continue
        if not call.merges:
            retire([entry for entries in items.values() for entry in entries])
            items = {}
        for todo in call.todos:
            entries = [step.turn[at] for at in todo.clauses]
            is_numbered = call.merges and bool(entries) and not entries[0].clause.key  # It has one call to itself.
            name = todo.id or (step.id if is_numbered else entries[0].clause.text if entries else "")
            name = name or str(len(items) + 1)
            if entries and (todo.status or name not in items):
                retire(items.get(name, ()))
                items[name] = entries
                for entry in entries if is_numbered else ():
                    entry.note = f"#{as_label(name)}"
            if todo.status and call.merges and (is_numbered or not entries):
                _set_status(items.get(name, []), name, todo.status, step.position)


def _set_status(entries: list[Entry], name: str, status: str, position: int) -> None:
    for entry in entries:
        entry.note = f"#{as_label(name)}, {as_label(status)} in {source_id(position)}"
        entry.clause = replace(entry.clause, key="")
        entry.is_stale = status == "deleted"
        entry.heading = Heading.PROGRESS if status == "completed" else Heading.OPEN
        entry.weight = weights.CODE if status == "completed" else entry.clause.weight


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
    """Returns all from the plan's title to the end of that reply."""
    for turn in reversed(turns):
        for at, entry in enumerate(turn[:-FEWEST_STEPS]):
            clause = entry.clause
            if clause.origin.voice is not Voice.ASSISTANT:
                continue
            if clause.text.startswith(_TAG) or (clause.cues & Cue.OPENS and _TITLE.search(clause.text)):
                return [each for each in turn[at:] if each.clause.origin is clause.origin]
    return []

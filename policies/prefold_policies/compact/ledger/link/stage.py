"""Runs the passes of the link stage, in their order."""

from collections.abc import Sequence

from prefold_policies.compact.ledger.entries import Handover, Turns, retire
from prefold_policies.compact.ledger.extract.items import Extract
from prefold_policies.compact.ledger.link.dialogue import follow_dialogue
from prefold_policies.compact.ledger.link.files import follow_files
from prefold_policies.compact.ledger.link.notices import expire_notices, follow_instructions
from prefold_policies.compact.ledger.link.paragraphs import entries_of
from prefold_policies.compact.ledger.link.plans import follow_plans, follow_todos
from prefold_policies.compact.ledger.link.reconcile import reconcile
from prefold_policies.compact.ledger.link.reports import follow_reports
from prefold_policies.compact.ledger.link.runs import follow_runs
from prefold_policies.compact.ledger.link.steps import steps_of
from prefold_policies.compact.speakers.passages import Voice

RECENT_REQUESTS = 6  # What precedes so many requests was most likely for another task.


def linked(extracts: Sequence[Extract], handover: Handover | None) -> tuple[Turns, int | None]:
    """Returns the entries of every item, and the position of the request in progress."""
    turns = entries_of(extracts)
    reconcile(turns)
    request = follow_dialogue(extracts, turns)
    follow_reports(extracts, turns, request)
    requests = [position for position, extract in enumerate(extracts) if extract.asks]
    recent = requests[-RECENT_REQUESTS] if len(requests) > RECENT_REQUESTS else 0
    if steps := steps_of(extracts, turns):
        follow_runs(steps, turns)
        follow_files(steps)
        follow_todos(steps)
        follow_plans(steps, turns, recent)
    follow_instructions(turns, recent)
    expire_notices(steps, turns)
    for turn in turns[: handover.position + 1] if handover else ():
        retire([entry for entry in turn if entry.clause.origin.voice in (Voice.ASSISTANT, Voice.REASONING)])
    return turns, request

"""Follows the tool traffic, and works out where the work stands: which entries are current, and what each needs."""

from collections.abc import Iterable, Sequence

from prefold_policies.compact.ledger.entries import Entry, Heading, Priority, Turns
from prefold_policies.compact.ledger.extract.calls import NEW_TODO
from prefold_policies.compact.ledger.extract.items import Extract
from prefold_policies.compact.ledger.link.files import follow_files
from prefold_policies.compact.ledger.link.plans import claim_plan
from prefold_policies.compact.ledger.link.steps import Step, steps_of
from prefold_policies.compact.speakers.clients import TextPurpose
from prefold_policies.compact.speakers.quoting import as_label
from prefold_policies.compact.tools.kinds import ToolKind
from prefold_policies.prompt.item import source_id

NEWEST_CHECKS, NEWEST_HANDLES = 4, 8  # so many are part of the state; older ones compete
EARLIER_RUN = 0.6  # the share of its worth that a command keeps once its program has run again

_ONLY_LOOKS = (ToolKind.READ, ToolKind.SEARCH, ToolKind.QUIET)


def follow_work(extracts: Sequence[Extract], turns: Turns) -> None:
    steps = steps_of(extracts, turns)
    _join_polls(steps)
    for step in steps:
        step.bind()
    _keep_last_outcomes(steps)
    _keep_newest_lists(steps)
    _follow_todos(steps)
    _age_handles(steps, turns)
    follow_files(steps)
    claim_plan(steps, turns)
    _expire_notices(steps, turns)


def _retire(entries: Iterable[Entry]) -> None:
    """What a person said in a result, such as why they refused a call, is never out of date."""
    for entry in entries:
        entry.is_stale = entry.priority is not Priority.TYPED


def _join_polls(steps: list[Step]) -> None:
    """The last word on a job is the outcome of the call that started it."""
    jobs: dict[str, Step] = {}
    for step in steps:
        if step.call.kind is ToolKind.POLL and (job := jobs.get(step.call.handle)):
            _retire(
                [*step.asked, *(entry for entry in job.returned if step.returned or entry.priority is Priority.STATE)]
            )
            job.returned, job.lead, job.failed, job.handle = step.returned, step.lead, step.failed, step.handle
            step.returned, step.lead = [], []
        elif step.handle and step.call.kind is not ToolKind.TODO:
            jobs[step.handle] = step


def _keep_last_outcomes(steps: list[Step]) -> None:
    """Each call stands once, and a failure only with the newest run of the same program."""
    same: dict[bytes, Step] = {}
    newest: dict[str, Step] = {}
    checks = 0
    for step in reversed(steps):
        call = step.call
        later = same.setdefault(call.identity, step)
        if later is not step and _is_replaced(step, later):
            _retire(step.asked + step.returned)
        elif call.program and (last := newest.setdefault(call.program, step)) is not step:
            for entry in step.asked + step.returned if call.kind is ToolKind.SHELL else ():
                entry.worth *= EARLIER_RUN
            for entry in step.returned if step.failed else ():
                entry.needs += (*last.head, *last.lead)
        elif call.is_check and (checks := checks + 1) <= NEWEST_CHECKS:
            for entry in step.head:
                entry.priority, entry.worth = Priority.STATE, 1.0


def _is_replaced(step: Step, later: Step) -> bool:
    match step.call.kind:
        case ToolKind.SHELL | ToolKind.READ | ToolKind.SEARCH | ToolKind.POLL:
            return not any(entry.priority is Priority.STATE for entry in step.returned) or bool(step.handle)
        case ToolKind.INSTRUCTIONS:  # asked again, a client may say no more than "already loaded"
            return 2 * len(later.returned) > len(step.returned) > 1
        case ToolKind.OTHER:  # it may have done something each time
            return step.failed or step.call.is_check
    return False


def _keep_newest_lists(steps: list[Step]) -> None:
    """Of plans and of whole to-do lists."""
    seen = set()
    for step in reversed(steps):
        kind = step.call.kind
        if kind is ToolKind.PLAN or (kind is ToolKind.TODO and not step.call.handle):
            if kind in seen or (step.failed and kind is ToolKind.TODO):
                _retire(step.asked + step.returned)
            elif step.asked or step.returned or kind is ToolKind.TODO:
                seen.add(kind)


def _follow_todos(steps: list[Step]) -> None:
    """Where a list is kept one item a call, each item is noted with its last status."""
    todos: dict[str, Step] = {}
    for step in steps:
        call = step.call
        if call.kind is not ToolKind.TODO or not call.handle:
            continue
        if step.failed:
            _retire(step.asked + step.returned)
        elif call.handle == NEW_TODO:
            todos[number := step.handle or str(len(todos) + 1)] = step
            for entry in step.asked:
                entry.note = f"#{number}"
        elif call.status and (todo := todos.get(call.handle)):
            for entry in todo.asked:
                entry.note = f"#{as_label(call.handle)}, {as_label(call.status)} in {source_id(call.position)}"
                entry.is_stale = call.status == "deleted"
                if call.status == "completed":
                    entry.heading, entry.worth = Heading.PROGRESS, entry.worth / 2


def _age_handles(steps: list[Step], turns: Turns) -> None:
    """A job that has reported back is no longer running."""
    if not steps:
        return
    reports = [entry.clause for turn in turns for entry in turn if entry.clause.origin.purpose is TextPurpose.REPORT]
    reported = {term for clause in reports for term in clause.terms}
    handles = []
    for step in steps:
        if step.call.kind in (ToolKind.SHELL, ToolKind.POLL, ToolKind.DELEGATE, ToolKind.OTHER):
            held = [entry for entry in step.returned if entry.priority is Priority.STATE and not entry.is_stale]
            if step.handle in reported:
                for entry in held:
                    entry.priority = Priority.SCORED
            else:
                handles += held
    for entry in handles[:-NEWEST_HANDLES]:
        entry.priority = Priority.SCORED


def _expire_notices(steps: list[Step], turns: Turns) -> None:
    """Any step but a look may have lifted a reminder, and a ban that returned would stop the work."""
    acted = max((step.call.position for step in steps if step.call.kind not in _ONLY_LOOKS), default=-1)
    newest_environment = None
    for turn in reversed(turns):
        for entry in turn:
            purpose = entry.clause.origin.purpose
            if purpose is TextPurpose.ENVIRONMENT:
                newest_environment = newest_environment or entry.position
                entry.is_stale = entry.position < newest_environment
            elif purpose is TextPurpose.REMINDER and entry.position < acted:
                _retire([entry])

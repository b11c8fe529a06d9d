"""Follows the commands and other tools that ran: which have given way, and which need the outcome of a later one."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Entry, Place, Priority, Turns, retire
from prefold_policies.compact.ledger.link.steps import Step
from prefold_policies.compact.speakers.clients import TextPurpose
from prefold_policies.compact.tools.commands import Effect, Operation
from prefold_policies.compact.tools.kinds import ToolKind

NEWEST_CHECKS, NEWEST_CHANGES = 4, 6  # So many are part of the state. Older ones compete for room.
MAX_OPERANDS = 3
TELLING_OPERAND_CHARS = 5

_RUNS = (ToolKind.SHELL, ToolKind.READ, ToolKind.SEARCH, ToolKind.POLL, ToolKind.OTHER)


def follow_runs(steps: Sequence[Step], turns: Turns) -> None:
    runs = [step for step in steps if step.call.kind in _RUNS or step.call.effect is Effect.CHANGES]
    _find_folders(runs)
    runs = _without_repeats(runs)
    _tie_to_later_runs(runs)
    _rank(runs)
    _age_handles(steps, turns)


def _find_folders(runs: Sequence[Step]) -> None:
    """In some shells a `cd` lasts. Where a program ran in several folders, each run is shown with what set its own."""
    current, set_by = "", list[Entry]()
    told_by: dict[Step, list[Entry]] = {}
    folders: defaultdict[str, set[str]] = defaultdict(set)
    for step in runs:
        call = step.call
        own = [step.turn[at] for at in call.where]
        if call.cd:
            # The same relative `cd` twice in a row shows that it does not last.
            is_again = f"/{current}".endswith(f"/{posixpath.normpath(call.cd)}")
            current = current if is_again else posixpath.normpath(posixpath.join(current, call.cd))
            set_by = own or step.head
        step.folder = posixpath.normpath(posixpath.join(current, call.folder))
        told_by[step] = own or set_by
        retire(own)
        for action in call.actions:
            folders[action.name].add(step.folder)
    for step, told in told_by.items():
        is_relative = step.call.cd and not posixpath.isabs(step.call.cd)
        if is_relative or any(len(folders[action.name]) > 1 for action in step.call.actions):
            for entry in step.head:
                entry.needs += tuple(told)


def _without_repeats(runs: Sequence[Step]) -> list[Step]:
    """A read or a check gives way to the same one later. Any other run is merged only with one that ended alike."""
    newest: dict[Hashable, Step] = {}
    times, kept = Counter[Step](), list[Step]()
    for step in reversed(runs):
        call = step.call
        key: Hashable = (call.identity or step, step.folder, step.never_ran)
        if call.effect >= Effect.UNKNOWN:
            key = (key, step.failed, tuple([entry.clause.text for entry in step.returned]))
        elif call.effect is Effect.REPORTS and len(call.actions) == 1 and not step.failed:
            key = (call.actions[0].name, call.actions[0].operands[:1], step.folder)
        later = newest.setdefault(key, step)
        times[later] += 1
        if later is step or call.edit:
            kept.append(step)
        else:
            step.retire()
    for step in kept:
        for entry in step.asked if step.call.effect >= Effect.UNKNOWN and times[step] > 1 else ():
            entry.note = "; ".join(filter(None, [entry.note, f"the last of {times[step]} identical runs"]))
    return kept[::-1]


def _tie_to_later_runs(runs: Sequence[Step]) -> None:
    """An outcome is shown with the newest one of the same effort, and a failure also with the success that followed."""
    newest: dict[Hashable, Step] = {}
    next_success: dict[Hashable, Step] = {}
    for step in reversed([step for step in runs if step.call.actions and step.head]):
        efforts = [key for action in step.call.actions for key in _efforts(action, step.folder)]
        wider = [key for action in step.call.actions for key in _wider_efforts(action)]
        later = [newest[key] for key in efforts if key in newest]
        for entry in step.asked + step.returned if later and step.call.kind is ToolKind.SHELL else ():
            entry.weight *= weights.EARLIER_RUN
        if step.failed:
            later += [found[key] for key in efforts + wider for found in (newest, next_success) if key in found][:8]
            # Where nothing shows which run made up for it, the next one that ended well is the likeliest.
            if not any(key in next_success for key in efforts) and "any" in next_success:
                later.append(next_success["any"])
        needs = tuple([entry for other in dict.fromkeys(later) for entry in other.essentials])
        actions = step.call.actions
        is_spent = (step.failed or any(action.check for action in actions)) and all(
            (action.name, step.folder) in next_success for action in actions
        )
        for entry in step.head[:1]:
            entry.needs += needs
            entry.is_spent = is_spent
        for key in efforts + wider:
            newest.setdefault(key, step)
        if not step.failed:
            acts = step.call.effect >= Effect.CHECKS
            next_success |= dict.fromkeys([*efforts, *wider, *["any"] * acts], step)


def _efforts(action: Operation, folder: str) -> Iterator[Hashable]:
    """Runs that share one of these keys tell of the same thing, however they are worded."""
    yield action.name, folder
    yield from ((action.name, folder, operand) for operand in action.operands[:MAX_OPERANDS])
    if action.effect is Effect.REPORTS and not action.name.startswith("git "):
        yield action.name.partition(" ")[0], "reports"


def _wider_efforts(action: Operation) -> Iterator[Hashable]:
    """A failure may also be made up for in another folder, by another checker, or by another tool on the same thing."""
    yield action.name
    if action.check:
        yield "check", action.check
    elif action.effect >= Effect.UNKNOWN:
        telling = [operand for operand in action.operands if len(operand) >= TELLING_OPERAND_CHARS]
        yield from (("operand", operand) for operand in telling[:MAX_OPERANDS])


def _rank(runs: Sequence[Step]) -> None:
    checked: set[Hashable] = set()
    changes = 0
    for step in reversed(runs):
        head = [entry for entry in step.head if entry.clause.place is Place.TURN][:1]
        checks = {(action.name, step.folder) for action in step.call.actions if action.check} - checked
        is_state = bool(checks) and len(checked) < NEWEST_CHECKS
        checked |= checks
        if step.call.effect is Effect.CHANGES and step.call.actions:
            is_state |= (changes := changes + 1) <= NEWEST_CHANGES
        for entry in head:
            entry.is_effect = step.call.effect >= Effect.UNKNOWN
            if is_state:
                entry.priority, entry.weight = Priority.STATE, 1.0


def _age_handles(steps: Sequence[Step], turns: Turns) -> None:
    """A job that has reported back is no longer running, and only the newest commits are part of the state."""
    started = [step for step in steps if step.call.kind in (*_RUNS, ToolKind.DELEGATE)]
    reports = [
        entry for turn in turns if started for entry in turn if entry.clause.origin.purpose is TextPurpose.REPORT
    ]
    handles = []
    for step in started:
        held = [entry for entry in step.returned if entry.priority is Priority.STATE and not entry.is_stale]
        ended = [entry for entry in reports if step.id and step.id in entry.clause.text][-1:]
        for entry in step.lead if ended else ():
            entry.needs += (*ended,)
        for entry in held if ended else ():
            entry.priority = Priority.SCORED
        handles += [] if ended else held
    for entry in handles[:-NEWEST_CHANGES]:
        entry.priority = Priority.SCORED

"""Keeps one entry for each file that was changed or read, and under it only text that is still there."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from prefold_policies.compact.ledger.entries import Entry, Place, Priority
from prefold_policies.compact.ledger.extract.edits import fingerprints
from prefold_policies.compact.ledger.link.steps import Step
from prefold_policies.compact.tools.kinds import ToolKind

GIST = 0.45  # its worth within the state, where it comes after all else

_SCRATCH = "/tmp/"
_PATHS = (Place.CHANGED, Place.OPENED)


def follow_files(steps: Sequence[Step]) -> None:
    _name_alike(steps)
    _retire_idle_scripts(steps)
    paths: dict[str, Entry] = {}
    texts: list[Entry] = []
    for step in steps:
        # A command may fail after it has written. An edit or a read that fails has done nothing.
        undone = step.failed and step.call.kind is not ToolKind.SHELL
        for entry in (*step.asked, *step.returned):
            file, place = entry.clause.file, entry.clause.place
            if place is Place.TURN:
                entry.is_stale |= undone and not step.head and entry.priority > Priority.TYPED
            elif undone or (entry.is_stale and entry in step.scripted):
                entry.is_stale = True
            elif place in _PATHS:
                known = paths.setdefault(file, entry)
                if place is Place.CHANGED and known.clause.place is Place.OPENED:
                    known.is_stale, paths[file] = True, entry
                entry.is_stale = paths[file] is not entry
            else:
                texts.append(entry)
    for entry in texts:
        entry.needs += (paths[entry.clause.file],)
    _retire_overwritten(steps)
    _claim_gists(steps)


def _name_alike(steps: Sequence[Step]) -> None:
    """An agent gives one file by its full path in one call, and from the working directory in the next."""
    filed = [entry for step in steps for entry in (*step.asked, *step.returned) if entry.clause.file]
    files = {entry.clause.file for entry in filed}
    full: defaultdict[str, list[str]] = defaultdict(list)
    for file in (file for file in files if file.startswith("/")):
        for tail in (file[at + 1 :] for at, character in enumerate(file) if character == "/"):
            if tail in files and "/" in tail:  # a bare name may be that of a file in any folder
                full[tail].append(file)
    names = {tail: found[0] for tail, found in full.items() if len(found) == 1}
    for entry in filed if names else ():
        if name := names.get(entry.clause.file):
            entry.clause = replace(entry.clause, file=name)
    for step in steps if names else ():
        step.removed = {names.get(file, file): lines for file, lines in step.removed.items()}


def _retire_idle_scripts(steps: Sequence[Step]) -> None:
    """A script has changed its files only if it was run, and ended well."""
    ran: set[str] = set()
    for step in reversed(steps):
        call = step.call
        if not step.failed:
            ran.add(call.program.rpartition(" ")[2].rpartition("/")[2])
        has_run = call.script.rpartition("/")[2] in ran if call.script else bool(call.program) and not step.failed
        for entry in step.scripted:
            entry.is_stale |= not has_run


def _retire_overwritten(steps: Sequence[Step]) -> None:
    removed: defaultdict[str, set[int]] = defaultdict(set)
    rewritten: set[str] = set()
    for step in reversed(steps):
        for entry in (*step.asked, *step.returned):
            clause = entry.clause
            if clause.place in (Place.WROTE, Place.READ) and not entry.is_stale:
                gone = removed.get(clause.file)
                entry.is_stale = clause.file in rewritten or bool(
                    gone and not gone.isdisjoint(fingerprints(clause.text))
                )
        if not step.failed:
            for file, lines in step.removed.items():
                removed[file] |= lines
            if step.call.rewrites:
                rewritten.update(entry.clause.file for entry in step.asked)


def _claim_gists(steps: Sequence[Step]) -> None:
    """The start of the newest text in each changed file is part of the state. The rest competes."""
    gists: dict[str, Entry] = {}
    for step in steps:
        current = [entry for entry in step.asked if not entry.is_stale]
        gists |= {entry.clause.file: entry for entry in reversed(current) if entry.clause.place is Place.WROTE}
        script = [entry for entry in current if entry.clause.place is not Place.CHANGED and entry not in step.head]
        gists |= {path.clause.file: script[0] for path in step.scripted if script and not path.is_stale}
    for file, entry in gists.items():
        if not file.startswith(_SCRATCH):
            entry.priority, entry.worth = Priority.STATE, GIST

"""Lists a file as changed only if the change happened and still stands, and under it only text that is still there."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Entry, Place, Priority, retire
from prefold_policies.compact.ledger.extract.edits import fingerprints
from prefold_policies.compact.ledger.link.steps import Step

_SCRATCH = "/tmp/"
_PATHS = (Place.CHANGED, Place.OPENED)


def follow_files(steps: Sequence[Step]) -> None:
    names = _name_alike(steps)
    _retire_what_did_not_happen(steps)
    _retire_undone(steps)
    _retire_overwritten(steps, names)
    _list_each_once(steps)
    _rank_gists(steps)


def _filed(step: Step) -> list[Entry]:
    return [entry for entry in (*step.asked, *step.returned) if entry.clause.file and not entry.is_stale]


def _stem(file: str) -> str:
    return posixpath.splitext(posixpath.basename(file))[0]


def _name_alike(steps: Sequence[Step]) -> dict[str, str]:
    """An agent gives one file by its full path in one call, and from the working directory in the next."""
    filed = [entry for step in steps for entry in _filed(step)]
    files = {entry.clause.file for entry in filed}
    full: defaultdict[str, list[str]] = defaultdict(list)
    for file in (file for file in files if file.startswith("/")):
        for tail in (file[at + 1 :] for at, character in enumerate(file) if character == "/"):
            if tail in files and "/" in tail:  # A bare name may be that of a file in any folder.
                full[tail].append(file)
    names = {tail: found[0] for tail, found in full.items() if len(found) == 1}
    # On most developers' machines, two names that differ only in case are one file.
    newest = {
        names.get(file, file).casefold(): names.get(file, file) for file in (entry.clause.file for entry in filed)
    }
    names = {file: name for file in files if (name := newest[names.get(file, file).casefold()]) != file}
    for entry in filed if names else ():
        if entry.clause.file in names:
            entry.clause = replace(entry.clause, file=names[entry.clause.file])
    return names


def _retire_what_did_not_happen(steps: Sequence[Step]) -> None:
    ran: set[str] = set()
    for step in reversed(steps):
        call, edit = step.call, step.call.edit
        if not step.failed:
            ran.update(action.name for action in call.actions)
        if step.failed or step.never_ran:
            # A command may have written its files before a later part of it failed.
            done = {step.turn[at].clause.file for at in edit.written_first} if edit and not step.never_ran else set()
            retire([entry for entry in _filed(step) if entry.clause.file not in done])
            retire([] if step.head else step.returned)
        elif edit and edit.script and not (edit.scripted or call.actions) and step.is_silent:
            retire(
                [entry for entry in step.asked + step.returned if entry.clause.place is Place.TURN]
            )  # The file and its text say it all.
        if edit and edit.scripted:  # A script has changed its files only if it was run, and ended well.
            has_run = _stem(edit.script) in ran if edit.script else not step.failed
            retire([] if has_run else [step.turn[at] for at in edit.scripted])


def _retire_undone(steps: Sequence[Step]) -> None:
    """A later step may delete a file, or put back what the last commit had."""
    known: defaultdict[str, list[Entry]] = defaultdict(list)
    uncommitted: list[Entry] = []
    stashed: list[Entry] = []
    for step in steps:
        for entry in _filed(step):
            known[entry.clause.file].append(entry)
            uncommitted += [entry] if entry.clause.place not in (Place.OPENED, Place.READ) else []
        if step.never_ran or (step.failed and len(step.call.actions) < 2):
            continue
        if edit := step.call.edit:
            for file in _matching(known, edit.deleted):
                retire(known.pop(file))
            reverted = _matching({entry.clause.file for entry in uncommitted} if edit.reverted else (), edit.reverted)
            retire([entry for entry in uncommitted if entry.clause.file in reverted] if reverted else ())
        for action in step.call.actions:
            if action.name == "git commit":
                uncommitted = []
            elif action.name == "git stash" and action.operands[:1] in (("pop",), ("apply",)):
                for entry in stashed:
                    entry.is_stale = False
                stashed = []
            elif action.name == "git stash" and action.operands[:1] not in (("list",), ("show",), ("drop",)):
                retire(stashed := [entry for entry in uncommitted if not entry.is_stale])


def _matching(files: Iterable[str], paths: Sequence[str]) -> set[str]:
    """A path may be a pattern or a folder, and either side may leave out the folders above it."""
    patterns = [posixpath.normpath(path).lstrip("/") for path in paths]
    return {
        file
        for file in (files if paths else ())
        for pattern in patterns
        if pattern == "."
        or f"/{pattern}".endswith(f"/{file}")
        or f"/{pattern}/" in f"/{file}/"
        or ("*" in pattern and fnmatchcase(f"/{file}", f"*/{pattern}") and ("/" in pattern or "/" not in file))
    }


def _retire_overwritten(steps: Sequence[Step], names: dict[str, str]) -> None:
    """Written text is gone once one of its lines is. Text that was read is old once an edit falls within it."""
    overtaken: defaultdict[tuple[str, Place], set[int]] = defaultdict(set)
    rewritten: set[str] = set()
    for step in reversed(steps):
        for entry in (filed := _filed(step)):
            clause = entry.clause
            if clause.place in (Place.WROTE, Place.READ):
                gone = overtaken.get((clause.file, clause.place))
                is_gone = bool(gone and not gone.isdisjoint(fingerprints(clause.text)))
                entry.is_stale = is_gone or clause.file in rewritten
        if (edit := step.call.edit) and (changed := [entry for entry in filed if entry.clause.place is Place.CHANGED]):
            for file in edit.removed:
                overtaken[names.get(file, file), Place.WROTE] |= edit.removed[file]
                overtaken[names.get(file, file), Place.READ] |= edit.touched[file]
            if edit.rewrites or edit.is_blind:
                rewritten.update(entry.clause.file for entry in changed)


def _list_each_once(steps: Sequence[Step]) -> None:
    """A file is listed under its newest change, or else under its newest read."""
    paths: dict[str, Entry] = {}
    texts: list[Entry] = []
    for step in steps:
        for entry in _filed(step):
            file, place = entry.clause.file, entry.clause.place
            if place not in _PATHS:
                texts.append(entry)
            elif place is Place.OPENED and file in paths and paths[file].clause.place is Place.CHANGED:
                entry.is_stale = True
            else:
                retire([paths[file]] if file in paths else [])
                paths[file] = entry
                entry.read_at = step.returned_at if place is Place.OPENED else None
                entry.priority = Priority.SCORED if file.startswith(_SCRATCH) else entry.priority
    for entry in texts:
        entry.needs += (paths[entry.clause.file],) if entry.clause.file in paths else ()


def _rank_gists(steps: Sequence[Step]) -> None:
    """The start of the newest text in each changed file is part of the state. The rest competes for room."""
    gists: dict[str, Entry] = {}
    for step in (step for step in steps if step.call.edit):
        current = [entry for entry in step.asked if not entry.is_stale]
        changed = [entry.clause.file for entry in current if entry.clause.place is Place.CHANGED]
        script = [entry for entry in current if entry.clause.place is Place.TURN and entry.weight]
        gists |= dict.fromkeys(changed, script[min(1, len(script) - 1)]) if script else {}
        gists |= {entry.clause.file: entry for entry in reversed(current) if entry.clause.place is Place.WROTE}
    ran = {action.name for step in steps for action in step.call.actions}
    trials = {file for file in gists if file.startswith(_SCRATCH) or _stem(file) in ran}
    for entry in (entry for step in steps if step.call.edit for entry in step.asked):
        entry.weight *= weights.TRIAL if entry.clause.place is Place.WROTE and entry.clause.file in trials else 1
    for file, entry in gists.items():
        if file not in trials and entry.priority > Priority.STATE:
            entry.priority, entry.weight = Priority.STATE, weights.RUN

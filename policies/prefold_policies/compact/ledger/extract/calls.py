"""Reads a tool call, according to its kind. Arguments are quoted as the text that they hold."""

import posixpath
from collections.abc import Sequence
from itertools import groupby, islice

from msgspec import Struct

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import WHOLE_PASSAGE, Heading, Place, Priority
from prefold_policies.compact.ledger.extract.edits import Edit, add_code, add_new_file, add_path, read_edit
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.text.spans import BLOCK_CHARS, blocks, trimmed
from prefold_policies.compact.tools.commands import Command, Effect, Operation, parsed, written_by
from prefold_policies.compact.tools.fields import Field, fields_of
from prefold_policies.compact.tools.kinds import (
    ToolKind,
    arguments,
    command_fields,
    is_check,
    kind_of,
    plain,
    script_in,
)
from prefold_policies.prompt.item import digest_of

MAX_ARGUMENTS = 8
MAX_BLOCKS = 4
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "SKILL.md", ".cursorrules", "copilot-instructions.md")


class Todo(Struct, frozen=True, gc=False):
    id: str  # It is empty in a list without ids, and where the id comes with the result.
    status: str
    clauses: range


class Invocation(Struct, gc=False):
    """What one call asks for. Clauses are given by their index in the call's item."""

    passage: int
    tool: str
    kind: ToolKind
    identity: bytes  # It is equal for a call that asks the same, and empty if the call could not be read.
    clauses: range = range(0)
    head: tuple[int, ...] = ()  # These clauses say what was asked.
    effect: Effect = Effect.NONE
    actions: tuple[Operation, ...] = ()
    cd: str = ""  # It changes to this folder, which may last beyond the call.
    folder: str = ""  # It works in this folder, for this call alone.
    where: tuple[int, ...] = ()  # These clauses name either of those.
    file: str = ""  # This is the one file that it shows.
    edit: Edit | None = None
    job: str = ""  # This is the id of the running job that it asks after.
    todos: tuple[Todo, ...] = ()
    merges: bool = False  # Its to-dos change the list, and do not replace it.
    asks: bool = False  # It puts a question, though nobody knows to whom.
    beside: "tuple[Invocation, ...]" = ()  # These are the edits and lists of the same program, which has one result.


def read_call(source: Source, tool: str) -> Invocation:
    fields = fields_of(source.text) or ([] if source.text.strip() == "{}" else [Field(WHOLE_PASSAGE, "", source.text)])
    *beside, call = [_read(source, tool, *each) for each in _calls_among(fields, tool, source)]
    call.beside = tuple(beside)
    return call


def unread_call(source: Source, tool: str, *, has_effects: bool) -> Invocation:
    """Stands for a call whose text must not be quoted. If it has effects, the ledger still gives its tool's name."""
    kind, effect = (ToolKind.OTHER, Effect.UNKNOWN) if has_effects else (ToolKind.QUIET, Effect.NONE)
    call = Invocation(source.origin.passage, tool, kind, b"")
    first, call.effect = len(source.clauses), effect
    call.head = (source.add((0, 0), weights.RUN),) if has_effects else ()
    call.clauses = range(first, len(source.clauses))
    return call


def _calls_among(fields: list[Field], tool: str, source: Source) -> list[tuple[ToolKind, list[Field]]]:
    """A program may make several calls. Those that print something come last and as one, since their output is one."""
    own = source.workspace.settings.ledger.tools
    if not (fields and fields[0].call):
        return [(kind_of(tool, fields, own), fields)]
    silent: list[tuple[ToolKind, list[Field]]] = []
    printing, kinds = [], set()
    for call, members in groupby(fields, key=lambda field: field.call):
        given = list(members)
        kind = kind_of(call[1] if call else tool, given, own)
        if kind in (ToolKind.EDIT, ToolKind.TODO):
            silent.append((kind, given))
        else:
            printing += given
            kinds.add(kind)
    if not printing:
        return silent
    return [*silent, (kinds.pop() if len(kinds) == 1 else kind_of(tool, printing, own), printing)]


def _read(source: Source, tool: str, kind: ToolKind, fields: list[Field]) -> Invocation:
    call = Invocation(source.origin.passage, tool, kind, digest_of(f"{tool} {source.text}".encode()))
    first = len(source.clauses)
    match kind:
        case ToolKind.EDIT:
            call.edit = read_edit(source, fields, deletes=plain(tool) == "deletefile")
            call.head, call.effect = tuple(call.edit.deletions), Effect.CHANGES if call.edit.deletions else Effect.NONE
        case ToolKind.SHELL:
            _read_command(call, source, fields)
        case ToolKind.READ:
            paths = [source.of_field(path) for path in arguments(fields, "path") or fields[:1]]
            _note_files(call, [add_path(path, (path.start, path.end), Place.OPENED) for path in paths])
        case ToolKind.TODO:
            _read_todos(call, source, fields)
        case ToolKind.PLAN:
            for field in sorted(fields, key=lambda field: len(field.text))[-1:]:
                call.head = tuple(source.of_field(field).add_whole(weights.STATE, Priority.STATE)[:1])
        case ToolKind.POLL:
            call.job = _first(arguments(fields, "handle"))
            call.head = _add_arguments(source, fields, 0)
            if any(field.text.strip() for field in arguments(fields, "typed")) or "kill" in plain(tool):
                call.effect = Effect.UNKNOWN
        case ToolKind.QUESTION:
            shown = [field for field in fields if plain(field.key) in ("question", "label", "options", "choices")]
            call.head = _add_arguments(source, shown or fields, weights.RUN, most=4 * MAX_ARGUMENTS)
        case ToolKind.QUIET:
            pass
        case ToolKind.OTHER:
            call.head = _add_arguments(source, fields, weights.RUN, is_known=False) or (
                source.add((0, 0), weights.RUN),
            )
            call.effect = Effect.CHECKS if is_check(tool) else Effect.UNKNOWN
            operands = tuple(field.text for field in fields[:MAX_ARGUMENTS] if len(field.text) <= BLOCK_CHARS)
            call.actions = (Operation(tool, operands, call.effect, "test" if is_check(tool) else ""),)
            call.asks = any(field.text.endswith(("?", "？")) and field.key != "query" for field in fields)
        case _:  # A search is quoted only for what it found.
            call.head = _add_arguments(source, fields, 0 if kind is ToolKind.SEARCH else weights.RUN)
    call.clauses = range(first, len(source.clauses))
    return call


def _first(fields: Sequence[Field]) -> str:
    return fields[0].text[:BLOCK_CHARS] if fields else ""


def _note_files(call: Invocation, files: list[str]) -> None:
    if len(set(files)) == 1:
        call.file = files[0]
    if files and all(file.endswith(_INSTRUCTION_FILES) for file in files):
        call.kind = ToolKind.INSTRUCTIONS


def _add_arguments(
    call: Source, fields: Sequence[Field], weight: float, *, is_known: bool = True, most: int = MAX_ARGUMENTS
) -> tuple[int, ...]:
    """Returns the head, which is made up of the short arguments. Of a long one, the start may follow."""
    head: list[int] = []
    idle = {field.number for field in arguments(fields, "idle") + (arguments(fields, "options") if is_known else [])}
    for field in islice((field for field in fields if field.number not in idle), most):
        source = call.of_field(field, field.key)
        if len(field.text) <= BLOCK_CHARS:
            head += source.add_blocks(source.blocks(), weight, 1)
        else:
            added = source.add_blocks(source.blocks(), weights.DETAIL, MAX_BLOCKS)
            head = head or added[:1]
    return tuple(head)


def _read_command(call: Invocation, whole: Source, fields: Sequence[Field]) -> None:
    given, command = command_fields(fields), parsed(script_in(fields))
    folders = arguments(fields, "folder")
    call.identity = digest_of(command.identity.encode())
    call.effect, call.actions, call.cd = command.effect, tuple(command.actions), command.cd
    call.folder = posixpath.join(*(field.text for field in folders), command.folder, "")
    if command.effect <= Effect.REPORTS:
        call.kind = ToolKind.READ if command.effect is Effect.SHOWS and command.shown else ToolKind.SEARCH
    weight = weights.EFFECT if command.effect is Effect.CHANGES else weights.RUN * (command.effect >= Effect.REPORTS)
    if command.effect is Effect.NONE and not command.cd:  # It only echoes or waits, as a call that reads back does.
        call.kind = ToolKind.QUIET
    elif len(given) == 1:
        _read_script(call, whole.of_field(given[0]), command, weight)
    else:
        call.head = _add_arguments(whole, given, weight)
    call.where += _add_arguments(whole, folders, 0) if call.head else ()


def _read_script(call: Invocation, source: Source, command: Command, weight: float) -> None:
    """The head is the start of the command, and what follows each here-document."""
    text, at, folder = source.text, command.start, posixpath.join(call.folder, call.cd)
    if call.kind is ToolKind.READ:
        _note_files(call, [add_path(source, path, Place.OPENED, folder) for path in command.shown])
        if call.file:
            return
        source.under("", Place.TURN)
    scripted, saves_body = written_by(text), bool(command.written and len(command.bodies) == 1)
    # A script that edits files is the only record of that change, so it stays with its call, even once it is deleted.
    writes_body = saves_body and not scripted
    call.where = (source.add(trimmed(text, 0, at), 0),) if at else ()
    for start, end in (*command.bodies, (source.end, source.end))[:MAX_BLOCKS]:
        for first in islice(blocks(text, at, start), 1):
            call.head += (source.add(first, weights.EFFECT if scripted else weight),)
            add_code(source, first[1], start, edits=bool(scripted or command.written))
        if not writes_body:
            add_code(source, start, end, edits=bool(scripted))
        at = end
    if not (scripted or command.written or command.removed or command.reverted):
        return
    edit = call.edit = Edit(rewrites=command.overwrites, is_blind=not command.overwrites and not saves_body)
    edit.deleted = [posixpath.join(folder, path) for path in command.removed]
    edit.reverted = [path if path == "." else posixpath.join(folder, path) for path in command.reverted]
    first_path = len(source.clauses)
    files = [add_path(source, path, Place.CHANGED, folder) for path in command.written]
    edit.written_first = range(first_path, first_path + command.written_first if command.actions else 0)
    edit.script = files[0] if saves_body else ""
    if writes_body:
        start, end = command.bodies[0]
        source.under(files[0], Place.WROTE).narrow(start, max(start, text.rfind("\n", 0, end - 1)))
        add_new_file(source, source.start, source.end)
    first_path = len(source.clauses)
    for path in scripted:
        add_path(source, path, Place.CHANGED, folder)
    edit.scripted = range(first_path, len(source.clauses))


def _read_todos(call: Invocation, source: Source, fields: Sequence[Field]) -> None:
    """Reads a whole list, a new item for the list, or changes to some of its items."""
    items = [list(members) for _, members in groupby(fields, key=lambda field: field.group)]
    is_single = len(items) == 1 and bool({plain(field.key) for field in fields} & {"subject", "taskid"})
    call.merges = is_single or any(field.key == "merge" and field.text == "true" for field in fields)
    for item in items:
        texts = sorted(arguments(item, "todo"), key=lambda field: plain(field.key) == "description")
        listed = texts if len({field.key for field in texts}) == 1 else texts[:1]  # A list may hold plain strings.
        first, status = len(source.clauses), _status(item)
        for field in listed:
            todo = source.of_field(field, "" if is_single else status)
            heading = Heading.PROGRESS if status == "completed" else Heading.OPEN
            for span in islice(todo.blocks(2 * BLOCK_CHARS), 4 * MAX_BLOCKS):
                todo.add(span, weights.STATE, Priority.STATE, heading)
        for field in texts[len(listed) :]:
            detail = source.of_field(field)
            detail.add_blocks(detail.blocks(), weights.CODE, 1)
        if texts or status:
            call.todos += (Todo(_first(arguments(item, "handle")), status, range(first, len(source.clauses))),)


def _status(fields: Sequence[Field]) -> str:
    status = _first(arguments(fields, "status"))
    return {"true": "completed", "false": "pending"}.get(status, status)

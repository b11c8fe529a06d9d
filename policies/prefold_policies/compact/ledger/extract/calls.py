"""Reads a tool call, according to its kind. Arguments are quoted as the text that they hold."""

from collections.abc import Sequence
from itertools import groupby, islice

from msgspec import Struct

from prefold_policies.compact.ledger.entries import WHOLE_PASSAGE, Heading, Place, Priority
from prefold_policies.compact.ledger.extract import shell
from prefold_policies.compact.ledger.extract.edits import Removed, add_code, add_new_file, add_path, read_edit
from prefold_policies.compact.ledger.extract.source import Source
from prefold_policies.compact.text.spans import BLOCK_CHARS, blocks, trimmed
from prefold_policies.compact.tools.fields import Field, fields_of
from prefold_policies.compact.tools.kinds import ToolKind, arguments, is_check, kind_of, plain
from prefold_policies.prompt.item import digest_of

# Worths: how likely each kind is to be needed.
CHANGE = 1.5  # a command that changes something, such as a commit
TODO = 1.0
PLAN = CALL = 0.7
RUN = OPENED = 0.6
DETAIL = 0.15  # the rest of a long argument
LOOK = 0.0  # a search is quoted only for what it found

MAX_ARGUMENTS = 8
MAX_BLOCKS = 4
READS_BACK = "prefold-read"
NEW_TODO = "new"  # its id comes with the result
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "SKILL.md", ".cursorrules", "copilot-instructions.md")


class Invocation(Struct, gc=False):
    position: int
    passage: int
    tool: str
    kind: ToolKind
    identity: bytes  # equal for a call that asks the same
    head: tuple[int, ...] = ()  # the clauses that say what was asked
    program: str = ""  # what ran: a later run of it may tell that a failure is over
    is_check: bool = False
    file: str = ""  # the one that it shows
    removed: Removed | None = None
    rewrites: bool = False  # it replaces whole files
    handle: str = ""  # the job or the to-do that it is about
    status: str = ""  # that it gives that to-do
    scripted: tuple[int, ...] = ()  # the clauses that name what its script changes, once that has run
    script: str = ""  # the file in which it saves that script
    asks: bool = False  # it puts a question, though nobody knows to whom
    clauses: range = range(0)  # all that were read from it
    beside: "tuple[Invocation, ...]" = ()  # the edits and to-do lists of the same program, which shares one result


def read_call(source: Source, position: int, tool: str) -> Invocation:
    fields = fields_of(source.text) or ([] if source.text.strip() == "{}" else [Field(WHOLE_PASSAGE, "", source.text)])
    *beside, call = [_read(source, position, tool, *each) for each in _calls_among(fields, tool, source)]
    call.beside = tuple(beside)
    return call


def _calls_among(fields: list[Field], tool: str, source: Source) -> list[tuple[ToolKind, list[Field]]]:
    """A program may make several. Those that print something come last and as one, since their output is one."""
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


def _read(source: Source, position: int, tool: str, kind: ToolKind, fields: list[Field]) -> Invocation:
    call = Invocation(position, source.origin.passage, tool, kind, digest_of(f"{tool} {source.text}".encode()))
    first = len(source.clauses)
    match kind:
        case ToolKind.EDIT:
            call.removed, call.rewrites = read_edit(source, fields)
            if plain(tool) == "deletefile" or any(field.text == "delete_file" for field in fields):
                call.head, call.rewrites = _add_arguments(source, fields, CHANGE, is_known=False), True
        case ToolKind.SHELL:
            _read_command(call, source, fields)
        case ToolKind.READ:
            paths = [source.of_field(path) for path in arguments(fields, "path") or fields[:1]]
            _note_files(call, [add_path(path, (path.start, path.end), Place.OPENED, OPENED) for path in paths])
        case ToolKind.TODO:
            _read_todos(call, source, fields)
        case ToolKind.PLAN:
            for field in sorted(fields, key=lambda field: len(field.text))[-1:]:
                call.head = tuple(source.of_field(field).add_whole(PLAN, Priority.STATE)[:1])
        case ToolKind.POLL:
            call.handle = _first(arguments(fields, "handle"))
            call.head = _add_arguments(source, fields, LOOK)
        case ToolKind.QUESTION:
            asked = [field for field in fields if plain(field.key) == "question"]
            call.head = _add_arguments(source, asked or fields, CALL)
        case ToolKind.QUIET:
            pass
        case ToolKind.OTHER:
            call.head = _add_arguments(source, fields, CALL, is_known=False)
            call.program, call.is_check = tool, is_check(tool)
            call.asks = any(field.text.endswith(("?", "？")) and field.key != "query" for field in fields)
        case _:
            call.head = _add_arguments(source, fields, LOOK if kind is ToolKind.SEARCH else CALL)
    call.clauses = range(first, len(source.clauses))
    return call


def _first(fields: Sequence[Field]) -> str:
    return fields[0].text[:BLOCK_CHARS] if fields else ""


def _note_files(call: Invocation, files: list[str]) -> None:
    if any(file.endswith(_INSTRUCTION_FILES) for file in files):
        call.kind = ToolKind.INSTRUCTIONS
    if len(set(files)) == 1:
        call.file = files[0]


def _add_arguments(call: Source, fields: Sequence[Field], worth: float, *, is_known: bool = True) -> tuple[int, ...]:
    """The short ones make up the head. Of a long one, the start may follow."""
    head: list[int] = []
    idle = {field.number for field in arguments(fields, "idle") + (arguments(fields, "options") if is_known else [])}
    for field in islice((field for field in fields if field.number not in idle), MAX_ARGUMENTS):
        source = call.of_field(field, field.key)
        if len(field.text) <= BLOCK_CHARS:
            head += source.add_blocks(source.blocks(), worth, 1)
        else:
            added = source.add_blocks(source.blocks(), DETAIL, MAX_BLOCKS)
            head = head or added[:1]
    return tuple(head)


def _read_command(call: Invocation, arguments_source: Source, fields: Sequence[Field]) -> None:
    given = arguments(fields, "command") or list(fields)
    if len(given) > 2 and given[1].text in ("-c", "-lc"):  # a shell, and the command for it
        given = given[2:]
    if len(given) != 1:  # the words of one command, or several commands
        are_words = all(field.key == "command" and not field.call for field in given)
        command = shell.parsed((" " if are_words else "\n").join([field.text for field in given]))
        call.head = _add_arguments(arguments_source, given, RUN)
        call.program, call.is_check = command.program, command.is_check
        return
    source = arguments_source.of_field(given[0])
    text, command = source.text, shell.parsed(source.text)
    if READS_BACK in text[:BLOCK_CHARS]:
        call.kind = ToolKind.QUIET
        return
    call.identity = digest_of(command.identity.encode())
    call.program, call.is_check = command.program, command.is_check
    if command.read:
        call.kind = ToolKind.READ
        _note_files(call, [add_path(source, path, Place.OPENED, OPENED) for path in command.read])
    elif not command.program:
        call.kind = ToolKind.SEARCH
    if call.file:
        return
    targets = shell.written_by(text)
    if not (command.bodies and command.program == "write"):  # else the file and its text say it all
        _add_command(call, arguments_source.of_field(given[0]), command, edits=bool(targets))
    files = [add_path(source, path, Place.CHANGED) for path in command.written]
    if files and len(command.bodies) == 1:
        start, end = command.bodies[0]
        call.rewrites, call.script = ">>" not in text[:start], files[0]
        add_new_file(source.under(files[0], Place.WROTE), start, text.rfind("\n", 0, end), edits=bool(targets))
    first = len(source.clauses)
    for path in targets:
        add_path(source, path, Place.CHANGED)
    call.scripted = tuple(range(first, len(source.clauses)))


def _add_command(call: Invocation, source: Source, command: shell.Command, *, edits: bool) -> None:
    """The head is the start of the command, and what follows a here-document."""
    text, head, at = source.text, [], command.start
    worth = CHANGE if command.changes or edits else RUN if command.program else LOOK
    if at:
        source.add(trimmed(text, 0, at), DETAIL)
    for start, end in (*command.bodies, (source.end, source.end))[:MAX_BLOCKS]:
        for first in islice(blocks(text, at, start), 1):
            head.append(source.add(first, worth))
            add_code(source, first[1], start, edits=edits or command.changes)
        if not (command.written and len(command.bodies) == 1):
            add_code(source, start, end, edits=edits)
        at = end
    call.head = tuple(head)


def _read_todos(call: Invocation, source: Source, fields: Sequence[Field]) -> None:
    """A whole list, a new item for the list, or a change to one."""
    items = [list(members) for _, members in groupby(fields, key=lambda field: field.group)]
    top_keys = {plain(field.key) for field in fields}
    if len(items) == 1 and top_keys & {"subject", "taskid"}:
        call.handle = _first(arguments(fields, "handle")) or NEW_TODO
        call.status = _status(fields)
    for item in items:
        texts = sorted(arguments(item, "todo"), key=lambda field: plain(field.key) == "description")
        listed = texts if len({field.key for field in texts}) == 1 else texts[:1]  # a list of plain strings
        for field in listed:
            todo = source.of_field(field, "" if call.handle else _status(item))
            for span in islice(todo.blocks(2 * BLOCK_CHARS), 4 * MAX_BLOCKS):
                todo.add(span, TODO, Priority.STATE, Heading.PROGRESS if todo.key == "completed" else Heading.OPEN)
        for field in texts[len(listed) :]:
            detail = source.of_field(field)
            detail.add_blocks(detail.blocks(), 2 * DETAIL, 1)


def _status(fields: Sequence[Field]) -> str:
    status = _first(arguments(fields, "status"))
    return {"true": "completed", "false": "pending"}.get(status, status)

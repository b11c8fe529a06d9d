"""Tells what kind of tool a call is for, by its name and its arguments. The table is tools.toml."""

import re
import shlex
import tomllib
from collections.abc import Sequence
from enum import StrEnum, auto
from functools import lru_cache
from importlib.resources import files

from prefold_policies.compact.tools.commands import parsed
from prefold_policies.compact.tools.fields import Field, fields_of
from prefold_policies.policy.compaction import ToolKinds
from prefold_policies.policy.matching import matches_tool
from prefold_policies.prompt.item import Part


class ToolKind(StrEnum):
    READ = auto()
    SEARCH = auto()
    EDIT = auto()
    SHELL = auto()
    POLL = auto()  # asks after something that is running
    TODO = auto()
    PLAN = auto()
    QUESTION = auto()
    INSTRUCTIONS = auto()
    DELEGATE = auto()
    QUIET = auto()  # leaves nothing to remember
    OTHER = auto()


_TABLE = tomllib.loads(files(__package__).joinpath("tools.toml").read_text("utf-8"))
_KINDS = {name: ToolKind(kind) for kind, names in _TABLE["names"].items() for name in names.split()}
_ARGUMENTS = {role: frozenset(names.split()) for role, names in _TABLE["arguments"].items()}
_PATTERNS = {ToolKind(kind): re.compile(pattern) for kind, pattern in _TABLE["patterns"].items()}
_NAMESPACE = re.compile(r".*(?:__|[.:/])")
_PATCH = re.compile(r"\s*(?:(?:cd \S+ && )?apply_?patch <<\s?\S+\s+)?\*\*\* Begin Patch")
_CHECKS = re.compile(r"(?:^|run|[_.:/-])(?:py)?(?:tests?|lint(?:er)?|type_?check|compile)(?:$|_suite)", re.IGNORECASE)
_EMPTY_LIST = re.compile(r"\[\s*\]")
_NEEDS = {ToolKind.READ: "path", ToolKind.EDIT: "path", ToolKind.SHELL: "command"}


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    return _NAMESPACE.sub("", name[-80:]).lower().replace("_", "").replace("-", "")


def arguments(fields: Sequence[Field], role: str) -> list[Field]:
    """Returns the arguments that play this role in a call, such as its path."""
    names = _ARGUMENTS[role]
    return [field for field in fields if plain(field.key) in names]


def speaks_to_the_user(tool: str) -> bool:
    """True if the tool's result is a person's answer."""
    return _KINDS.get(plain(tool)) in (ToolKind.QUESTION, ToolKind.PLAN)


def has_effects(call: Part, own: ToolKinds) -> bool:
    """False only if the call is known to do no more than read, search or check."""
    fields = fields_of(call.text)
    kind = kind_of(call.tool, fields, own)
    if kind is ToolKind.SHELL:
        return parsed(script_in(fields) or call.text).has_effects
    return kind not in (ToolKind.READ, ToolKind.SEARCH, ToolKind.INSTRUCTIONS, ToolKind.QUIET)


def command_fields(fields: Sequence[Field]) -> list[Field]:
    """Returns the arguments that hold a shell's command, without any `bash -c` before it."""
    given = arguments(fields, "command") or list(fields)
    return given[2:] if len(given) > 2 and given[1].text in ("-c", "-lc") else given


def script_in(fields: Sequence[Field]) -> str:
    """Several arguments are either the words of one command, or one command each."""
    given = command_fields(fields)
    are_words = len(given) > 1 and all(field.key == "command" and not field.call for field in given)
    return shlex.join([field.text for field in given]) if are_words else "\n".join([field.text for field in given])


def is_check(tool: str) -> bool:
    """True if the tool's name says that it runs tests or a linter."""
    return bool(_CHECKS.search(tool[-80:]))


def kind_of(tool: str, fields: Sequence[Field], own: ToolKinds) -> ToolKind:
    for kind in own.model_fields_set and ToolKinds.model_fields:
        if matches_tool(getattr(own, kind), tool):
            return ToolKind(kind)
    if any(field.text == "true" and plain(field.key) == "dryrun" for field in fields):
        return ToolKind.OTHER
    if any(_PATCH.match(field.text) for field in fields):
        return ToolKind.EDIT
    named = _KINDS.get(plain(tool))
    if named is ToolKind.TODO:
        return named if _sets_todos(fields) else ToolKind.OTHER
    if named and (named not in _NEEDS or arguments(fields, _NEEDS[named])):
        return named
    if named in (ToolKind.EDIT, ToolKind.SHELL) and len(fields) == 1:  # free text: a patch or a program
        return named
    return _by_arguments(plain(tool), fields)


def _sets_todos(fields: Sequence[Field]) -> bool:
    """True if the call changes a to-do list. It may only show one, or be a tracker's tool of the same name."""
    keys = {plain(field.key): field.text for field in fields}
    is_list = arguments(fields, "list") or any(field.group for field in arguments(fields, "todo"))
    return bool(is_list or keys.keys() & {"subject", "taskid", "merge"} or _EMPTY_LIST.search(keys.get("", "")))


def _by_arguments(name: str, fields: Sequence[Field]) -> ToolKind:
    keys = {plain(field.key): field.text for field in fields}
    if _PATTERNS[ToolKind.QUESTION].search(name) or ("question" in keys and arguments(fields, "choices")):
        return ToolKind.PLAN if "plan" in keys else ToolKind.QUESTION
    if _PATTERNS[ToolKind.TODO].search(name) and len(arguments(fields, "status")) > 1 and _sets_todos(fields):
        return ToolKind.TODO
    if arguments(fields, "path") and not arguments(fields, "web"):
        if arguments(fields, "new") or arguments(fields, "patch"):
            return ToolKind.EDIT
        return ToolKind.READ if keys.get("command") == "view" else ToolKind.OTHER
    if "cmd" in keys or " " in keys.get("command", ""):
        return ToolKind.SHELL
    return ToolKind.OTHER

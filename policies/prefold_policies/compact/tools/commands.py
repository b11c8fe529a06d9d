"""Tells what a shell command does, by the table in shell.toml. Whatever is not known to be harmless has effects."""

import posixpath
import re
import tomllib
from enum import IntEnum
from functools import cache
from importlib.resources import files
from itertools import islice

from msgspec import Struct

from prefold_policies.compact.text.spans import Span
from prefold_policies.compact.tools import shell

MAX_COMMANDS = 60  # A longer script is not read further, and is assumed to have effects.
MAX_WORDS, MAX_WORD_CHARS = 40, 200  # The table sees no more of a command than this.
MAX_SCRIPTED_WRITES = 8

_TABLE = tomllib.loads(files(__package__).joinpath("shell.toml").read_text("utf-8"))
_SUBCOMMANDS, _RUNNERS, _OPTIONS_WITH_VALUE = (
    frozenset(_TABLE[name].split()) for name in ("subcommands", "runners", "options_with_value")
)
_FOLDER_OPTIONS = ("-C", "--prefix", "--cwd", "--dir", "--filter", "-w")
_PLAIN_PATH = re.compile(r"(?!-)[\w~./@+ \[\]-]+")
_FILE = re.compile(r"(?![-\d]|s/|/dev/)[\w~./@+\[\]-]*(?:/[\w.@+\[\]-]+|\.[A-Za-z]\w*|file)")
_SUBSTITUTED = re.compile(r"\$\(([^()]{1,400})\)|`([^`]{1,400})`")
_ONLY_FILTERS = re.compile(r"2>&1|\|\s*(?:head|tail)(?:\s+-n)?(?:\s+-?\d+)?\s*$")
_WRITES = re.compile(
    r"""open\(([^\s,]{1,200}), ?['"]w['"]|writeFileSync\(([^\s,]{1,200}),|\b(\w{1,40}+)\.write_text\("""
)
_LITERAL_PATH = r"""(?:\w+\.)?(?:Path\()?['"]([\w~./@+-]{3,200})['"]\)?"""


class Effect(IntEnum):
    """A script has the highest effect of any of its commands."""

    NONE = 0
    SHOWS = 1  # It prints files.
    SEARCHES = 2
    REPORTS = 3  # It prints a state that may change, such as that of a pull request.
    CHECKS = 4
    UNKNOWN = 5
    CHANGES = 6


class Operation(Struct, frozen=True, gc=False):
    """One program that a command runs, under a name that does not depend on how it was started."""

    name: str
    operands: tuple[str, ...]
    effect: Effect
    check: str = ""  # This is its group, if it is a check: test, lint or build.


class Command(Struct):
    effect: Effect = Effect.NONE
    actions: list[Operation] = []  # Those that only show or search are left out.
    identity: str = ""  # It is equal for the same command, however its output is cut.
    start: int = 0  # The command proper starts here, after any leading `cd`.
    cd: str = ""  # It changes to this folder, which may last beyond the command.
    folder: str = ""  # An option has it work in this folder.
    bodies: list[Span] = []
    shown: list[Span] = []
    written: list[Span] = []
    written_first: int = 0  # So many of those are written before anything that might fail.
    overwrites: bool = False
    removed: list[str] = []
    reverted: list[str] = []  # "." stands for all files.

    @property
    def has_effects(self) -> bool:
        return self.effect >= Effect.UNKNOWN


def parsed(text: str) -> Command:
    script = shell.split(text)
    command = Command(identity=" ".join(_ONLY_FILTERS.sub("", text).split()), bodies=script.bodies)
    if not script.is_complete or len(script.commands) > MAX_COMMANDS:
        command.effect = Effect.UNKNOWN
    for span in script.commands[:MAX_COMMANDS]:
        stages = shell.stages_of(text, span)
        if stages and command.cd and not command.start:
            command.start = span[0] if command.effect is Effect.NONE else 0
        for stage in stages:
            _read_stage(command, text, stage)
    return command


def written_by(script: str) -> list[Span]:
    """Returns the paths that a program writes to, where it spells them out in the call or in one plain assignment."""
    paths = []
    for write in islice(_WRITES.finditer(script) if "write" in script else (), MAX_SCRIPTED_WRITES):
        start, end = write.span(write.lastindex or 0)
        assigned = rf"(?m)^[ \t]*(?:const )?{re.escape(script[start:end])} = {_LITERAL_PATH};?$"
        spelled = re.compile(_LITERAL_PATH).fullmatch(script, start, end)
        found = [spelled] if spelled else list(re.finditer(assigned, script))
        paths += [path.span(1) for path in found if len(found) == 1]
    return paths


@cache
def _pattern(name: str) -> re.Pattern[str]:
    """It is compiled at its first use, since that would slow every start."""
    entries = "|".join(_TABLE.get(name) or _TABLE["checks"][name])
    return re.compile(f"(?:{entries.replace('{runner}', '(?:' + '|'.join(sorted(_RUNNERS)) + ')')})(?= |$)")


def _is(name: str, line: str) -> bool:
    return bool(_pattern(name).match(line))


def _read_stage(command: Command, text: str, stage: shell.PipeStage) -> None:
    spelled = [text[start : min(end, start + MAX_WORD_CHARS)] for start, end in stage.words[:MAX_WORDS]]
    words = _without_options(_unwrapped(spelled), command)
    line, operands = " ".join(words).replace("\n", " "), [word for word in words[1:] if not word.startswith("-")]
    paths = [span for span in stage.words[1:] if _FILE.fullmatch(text, *span)]
    effect, check = _effect_of(line)
    written = paths if _is("edits", line) else []
    if effect <= Effect.SEARCHES:  # What other programs print to a file is only a log.
        written = written + stage.outputs
    if written or stage.outputs or len(stage.words) > MAX_WORDS or _hides_effects(text, stage):
        effect = max(effect, Effect.CHANGES if written else Effect.UNKNOWN if effect < Effect.CHECKS else effect)
    command.written += [span for span in written if _PLAIN_PATH.fullmatch(text, *span)]
    if written and not command.actions:
        command.written_first = len(command.written)
    command.overwrites |= bool(written and stage.outputs and not stage.appends)
    command.shown += paths if effect is Effect.SHOWS else []
    command.effect = max(command.effect, effect)
    if words[:1] in (["cd"], ["pushd"], ["popd"]):
        command.cd = posixpath.join(command.cd, operands[0] if operands else "~")
    elif effect >= Effect.REPORTS and not written and words:
        action = _action(words, operands, effect, check)
        command.actions.append(action)
        if _is("removes", line) or _is("moves", line):
            command.removed += action.operands[: -1 if _is("moves", line) else None]
        elif _is("reverts", line):
            command.reverted += [
                path for path in action.operands if _FILE.fullmatch(path) and "--hard" not in words
            ] or ["."]


def _unwrapped(words: list[str]) -> list[str]:
    """Takes off the words that only run another command, and the folder that a program lies in."""
    while words:
        if "=" not in words[0]:
            words = [words[0].rpartition("/")[2], *words[1:]]
        if not (wrapper := _pattern("wrappers").match(" ".join([word.replace(" ", "_") for word in words[:8]]))):
            break
        words = words[wrapper[0].count(" ") + 1 :]
    return words


def _without_options(words: list[str], command: Command) -> list[str]:
    """Takes out the options that stand between a program and its subcommand or task, and notes any folder."""
    if not words or words[0] not in _SUBCOMMANDS | _RUNNERS:
        return words
    at = 1
    while at < len(words) - 1 and (words[at].startswith("-") or (words[at] == "run" and words[0] in _RUNNERS)):
        command.folder += words[at + 1] if words[at] in _FOLDER_OPTIONS else ""
        if words[at] in ("-c", "-e") and words[0] != "git":  # What follows is code, and names no task.
            return words
        at += 2 if words[at] in _OPTIONS_WITH_VALUE else 1
    return [words[0], *words[at:]]


def _effect_of(line: str) -> tuple[Effect, str]:
    """Also returns the group, if it is a check."""
    if not line or _is("idle", line):
        return Effect.NONE, ""
    if not (_is("exceptions", line) or _is("edits", line)):
        for name, effect in (("shows", Effect.SHOWS), ("searches", Effect.SEARCHES), ("reports", Effect.REPORTS)):
            if _is(name, line):
                return effect, ""
        if check := next((group for group in _TABLE["checks"] if _is(group, line)), ""):
            further_tasks = line.startswith("make ") and any(word.isalpha() for word in line.split()[2:])
            return Effect.UNKNOWN if further_tasks else Effect.CHECKS, check
    known = any(_is(name, line) for name in ("changes", "edits", "removes", "moves", "reverts"))
    return Effect.CHANGES if known else Effect.UNKNOWN, ""


def _hides_effects(text: str, stage: shell.PipeStage) -> bool:
    """True if a substitution in its words runs something that may have effects."""
    for start, end in stage.words:
        if text[start - 1 : start] != "'":
            inner = [found[1] or found[2] for found in _SUBSTITUTED.finditer(text, start, end)]
            if any(parsed(each).has_effects for each in inner) or text.count("$(", start, end) > len(inner):
                return True
    return False


def _action(words: list[str], operands: list[str], effect: Effect, check: str) -> Operation:
    """`./deploy.sh`, `bash deploy.sh` and `npm run deploy` all get the name "deploy"."""
    program = words[0]
    if program in _SUBCOMMANDS:
        taken = 2 if program == "gh" else 1
        return Operation(" ".join([program, *operands[:taken]]), tuple(operands[taken:]), effect, check)
    if program in _RUNNERS and operands and words[1] == operands[0]:
        program, *operands = operands
    return Operation(posixpath.splitext(posixpath.basename(program))[0], tuple(operands), effect, check)

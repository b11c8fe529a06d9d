"""What a shell command does, as far as its words show: only look, write to files, or run something."""

import re
from itertools import islice

from msgspec import Struct

from prefold_policies.compact.text.spans import Span

MAX_CHARS = 2000  # of a command, beside its here-documents
MAX_WRITES = 8

_SHOWS_FILE = frozenset({"cat", "sed", "nl", "head", "tail", "bat", "less"})
_LOOKS = _SHOWS_FILE | {
    *("ls", "find", "fd", "tree", "grep", "rg", "wc", "awk", "sort", "uniq", "cut", "tr", "jq", "stat", "file"),
    *("git diff", "git show", "git log", "git status", "git grep", "git blame", "git ls-files"),
    *(f"gh {noun} {verb}" for noun in ("pr", "issue", "run") for verb in ("list", "view", "diff")),
}
_CHANGES = frozenset({"cp", "mv", "rm", "pip", "patch", "npm install", "gh pr create", "gh pr merge"}) | {
    f"git {verb}" for verb in ("commit", "push", "checkout", "switch", "stash", "reset", "rebase", "merge", "apply")
}
_WRITES = re.compile(r"""open\(([^\s,]{1,200}), ?['"]w['"]|writeFileSync\(([^\s,]{1,200}),|(\w{1,40})\.write_text\(""")
_LITERAL_PATH = r"""(?:\w+\.)?(?:Path\()?['"]([\w~./@+-]{3,200})['"]\)?"""
_IDLE = frozenset({"cd", "echo", "printf", "pwd", "true", "export", "source", "sleep", "set", "#", ""})
_HAS_SUBCOMMANDS = frozenset({"git", "go", "cargo", "npm", "pnpm", "yarn", "bun", "mise", "make", "gh", "uv", "npx"})
_HERE_DOCUMENT = re.compile(r"""<<-?\s?['"]?(\w{1,40})['"]?[^\n]*\n""")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_STEP = re.compile(r"(?:[^;&|\n]|(?<=>)&)+")
_PREFIX = re.compile(r"[\s(\\]*(?:(?:\w+=\S*|sudo|time|env|timeout \d+\w?|xargs)\s+)*")
_FILE = re.compile(r"(?<![^\s>])(?![-\d]|/dev/)[\w~./@+-]*(?:/[\w.@+-]+|\.[A-Za-z]\w*)(?!\S)")
_REDIRECT = re.compile(r"(?<![\d&=>-])>>?")
_TARGET = re.compile(r"""[ \t]*(?!/dev/)(?:"([^"\n]+)"|'([^'\n]+)'|([\w~./@+-]+)(?![^\s;&|)<]))""")
_IN_PLACE = re.compile(r"\s-(?:i|pi|-in-place)")
_CHECK = re.compile(r"test|lint|build|check|spec\b|\b(?:tsc|mypy|ruff|vet|make|clippy|tox|jest|mvn|gradle)\b")
_CHANGES_DIRECTORY = re.compile(r"\s*cd [^\n;&]{30,300}(?:&&|;|\n)")  # a short one may as well be repeated
_ONLY_FILTERS = re.compile(r"\s*2>&1|\s*\|\s*(?:head|tail)(?: -n)?(?: -?\d+)?\s*$")


class Command(Struct, frozen=True, gc=False):
    start: int  # after any change of directory
    bodies: tuple[Span, ...]  # its here-documents
    program: str  # the first that does more than look; empty if there is none
    is_check: bool
    changes: bool  # files, packages or a repository
    read: tuple[Span, ...]  # paths, if all that it does is to show files
    written: tuple[Span, ...]
    identity: str  # equal for the same command, however its output is cut


def parsed(command: str) -> Command:
    bodies = _here_documents(command)
    bare = _blanked(command, bodies)
    programs: list[tuple[str, str]] = []
    read: list[Span] = []
    written: list[Span] = []
    for step in _STEP.finditer(bare):
        program, paths = _program(step[0]), [path.span() for path in _FILE.finditer(bare, *step.span())]
        edits = program == "tee" or (program in ("sed", "perl") and _IN_PLACE.search(step[0]))
        if edits:
            written += paths
        elif program in ("cat", "echo", "printf"):  # what other programs print to a file is only a log
            targets = (_TARGET.match(command, redirect.end()) for redirect in _REDIRECT.finditer(bare, *step.span()))
            written += [target.span(target.lastindex or 0) for target in targets if target]
        read += paths if program in _SHOWS_FILE else []
        if program not in _IDLE:
            programs.append((program, step[0]))
    acting = [(program, step) for program, step in programs if program not in _LOOKS]
    checks = [program for program, step in acting if _CHECK.search(step) and not program.startswith(("git", "rm"))]
    only_shows = not written and all(program in _SHOWS_FILE for program, _ in programs)
    start = changed.end() if (changed := _CHANGES_DIRECTORY.match(command)) else 0
    return Command(
        start if command[start:].strip() else 0,
        bodies,
        checks[-1] if checks else acting[0][0] if acting else "write" if written else "",
        bool(checks),
        bool(written and not bodies) or any(program in _CHANGES for program, _ in acting),
        tuple(read) if only_shows else (),
        tuple(written),
        _ONLY_FILTERS.sub("", " ".join(command.split())),
    )


def written_by(script: str) -> list[Span]:
    """The paths that a script writes to, where it spells them out in the call or in one plain assignment."""
    paths = []
    for write in islice(_WRITES.finditer(script) if "write" in script else (), MAX_WRITES):
        start, end = write.span(write.lastindex or 0)
        assigned = rf"(?m)^[ \t]*(?:const )?{re.escape(script[start:end])} = {_LITERAL_PATH};?$"
        spelled = re.compile(_LITERAL_PATH).fullmatch(script, start, end)
        found = [spelled] if spelled else list(re.finditer(assigned, script))
        paths += [path.span(1) for path in found if len(found) == 1]
    return paths


def _here_documents(command: str) -> tuple[Span, ...]:
    bodies, at = [], 0
    while opening := _HERE_DOCUMENT.search(command, at):
        end = command.find(f"\n{opening[1]}", opening.end() - 1)
        at = len(command) if end < 0 else end + 1 + len(opening[1])
        bodies.append((opening.end(), at))
    return tuple(bodies)


def _blanked(command: str, bodies: tuple[Span, ...]) -> str:
    """With spaces for quoted text and here-documents, so that offsets hold."""
    pieces, at, left = [], 0, MAX_CHARS
    for start, end in (*bodies, (len(command), len(command))):
        piece = command[at : min(start, at + left)]
        pieces.append(_QUOTED.sub(lambda found: " " * len(found[0]), piece).ljust(end - at if end > start else 0))
        at, left = end, left - len(piece)
    return "".join(pieces).replace("\\\n", "  ").rstrip()


def _program(step: str) -> str:
    prefix = _PREFIX.match(step)
    name, *rest = step[prefix.end() if prefix else 0 :].split(maxsplit=8)[:8] or [""]
    name = name.rpartition("/")[2]
    if name in _HAS_SUBCOMMANDS or name.startswith("python"):
        words = [word for word in rest if not word.startswith(("-", "/", "<")) and word != "run"]
        return " ".join([name.rstrip("3"), *words[: 2 if name == "gh" else 1]])
    return name

"""Lists what an agent needs from its history in order to carry on, with no labels and no model.

It shares the ledger's knowledge of who speaks and of what a tool is for, and none of its choices.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import pairwise

from msgspec import Struct

from prefold.offline.replay.retention.outcomes import command_words, outcome_lines
from prefold_policies.compact.speakers.passages import Voice, passages
from prefold_policies.compact.tools import commands
from prefold_policies.compact.tools.fields import Field, fields_of
from prefold_policies.compact.tools.kinds import ToolKind, arguments, is_check, kind_of, plain
from prefold_policies.policy.compaction import ToolKinds
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Digest, Item, Kind, Part, Role

SHORTEST_SENTENCE = 12  # In UTF-8 bytes. A shorter one, such as "Yes.", would be found anywhere.
EDGE_SENTENCES = 20  # Only this many at each end of a message count, since the rest is probably pasted.

_CODE = re.compile(r"^ *```.*?(?:^ *```|\Z)", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])|\n")
_LETTER = re.compile(r"[^\W\d_]")
_PROPOSED_PLAN = re.compile(r"^<proposed_plan>(.+)", re.DOTALL | re.MULTILINE)
_PATCHED = re.compile(r"^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ (?:b/)?(?!/dev/null))([^\t\n]+)", re.MULTILINE)
_PUBLISHES = ("git commit", "git push", "gh pr create", "gh pr merge")


class NeedKind(StrEnum):
    TYPED = "typed"
    PLAN = "plan"
    FILES = "files"
    OUTCOMES = "outcomes"
    REPORT = "report"


class Need(Struct, frozen=True, gc=False):
    kind: NeedKind
    source: Digest  # The item that holds it.
    text: str
    then: tuple[str, ...] = ()  # One of these must follow it closely.
    weight: float = 1


def needs_of(items: Sequence[Item], own: ToolKinds) -> list[Need]:
    """Lists only what is still current at the end of this history."""
    work = _Work(own)
    for item in items:
        work.follow(item)
    return [*_typed(items), *work.needs(), *_last_report(items)]


def _typed(items: Sequence[Item]) -> list[Need]:
    newest: dict[str, Need] = {}
    for item in items:
        if item.role is not Role.ASSISTANT and any(part.kind is Kind.TEXT for part in item.parts):
            said = _sentences(_said(item, Voice.USER))
            del said[EDGE_SENTENCES:-EDGE_SENTENCES]
            newest |= {need.text: need for need in _needs(NeedKind.TYPED, item, said)}
    return list(newest.values())


def _last_report(items: Sequence[Item]) -> list[Need]:
    """The last text with which the assistant ended its turn."""
    for following, item in pairwise(reversed(items)):
        if item.role is Role.ASSISTANT and following.role in (Role.USER, Role.SYSTEM) and not item.opens:
            return _as_one(_needs(NeedKind.REPORT, item, _sentences(_said(item, Voice.ASSISTANT))))
    return []


class _Work:
    """Follows the tool traffic. A call counts once it has its result."""

    def __init__(self, own: ToolKinds) -> None:
        self._own = own
        self._waiting: defaultdict[str, list[tuple[Item, Part]]] = defaultdict(list)  # An id may be empty or reused.
        self._plan: list[Need] = []
        self._todos: list[Need] = []
        self._files: dict[str, Need] = {}
        self._outcomes: dict[str, Need] = {}

    def follow(self, item: Item) -> None:
        for part in item.parts:
            if part.kind is Kind.CALL:
                self._waiting[part.ref].append((item, part))
            elif part.kind is Kind.RESULT and self._waiting[part.ref]:
                self._answered(*self._waiting[part.ref].pop(0), item, part)
            elif item.role is Role.ASSISTANT and (proposed := _PROPOSED_PLAN.search(part.text)):
                self._adopt(item, proposed[1].partition("</proposed_plan>")[0])

    def needs(self) -> list[Need]:
        return [*_as_one(self._plan), *_as_one(self._todos), *self._files.values(), *self._outcomes.values()]

    def _answered(self, asking: Item, call: Part, answer: Item, result: Part) -> None:
        fields = fields_of(call.text) or [Field(0, "", call.text)]
        longest = max([field.text for field in fields], key=len)
        match kind_of(call.tool, fields, self._own):
            case ToolKind.PLAN if longest.strip() == "{}":  # Some clients give the plan only in the result.
                self._adopt(answer, "" if result.failed else result.text)
            case ToolKind.PLAN:
                self._adopt(asking, longest)
            case ToolKind.TODO if not result.failed:
                self._list(asking, fields)
            case ToolKind.EDIT if not result.failed:
                paths = [field.text for field in arguments(fields, "path")]
                self._change(asking, paths or [path for field in fields for path in _PATCHED.findall(field.text)])
            case ToolKind.SHELL:
                text = _command_in(fields)
                command = commands.parsed(text)
                self._change(asking, [text[start:end] for start, end in command.written])
                if any(action.check or action.name in _PUBLISHES for action in command.actions):
                    self._note(answer, command.identity, text[command.start :], result)
            case ToolKind.OTHER if is_check(call.tool):
                self._note(answer, call.tool + call.text, call.tool if longest.strip() == "{}" else longest, result)

    def _adopt(self, item: Item, plan: str) -> None:
        self._plan = _needs(NeedKind.PLAN, item, _sentences(plan)) or self._plan

    def _list(self, item: Item, fields: Sequence[Field]) -> None:
        """A whole list replaces the last. Some tools take one task in each call, and then only change its status."""
        keys, texts = {plain(field.key) for field in fields}, arguments(fields, "todo")
        titles = [field for field in texts if plain(field.key) != "description"] or texts
        listed = _needs(NeedKind.PLAN, item, [title.text for title in titles])
        if "taskid" not in keys:
            self._todos = self._todos + listed if "subject" in keys and len(listed) == 1 else listed

    def _note(self, answer: Item, identity: str, asked: str, result: Part) -> None:
        self._outcomes.pop(identity, None)
        if (told := outcome_lines(result.text)) is not None:
            self._outcomes[identity] = Need(NeedKind.OUTCOMES, answer.digest, command_words(asked), told)

    def _change(self, item: Item, paths: Sequence[str]) -> None:
        """A file goes by its name and its folder's, since a path may be absolute in one place and not in another."""
        names = ["/".join(re.split(r"[/\\]", path.strip())[-2:]).removeprefix("./") for path in paths]
        self._files |= {need.text: need for need in _needs(NeedKind.FILES, item, names)}


def _command_in(fields: Sequence[Field]) -> str:
    words = [field.text for field in arguments(fields, "command") or fields]
    return " ".join(words[2:] if words[1:2] in (["-c"], ["-lc"]) else words)


def _said(item: Item, voice: Voice) -> str:
    return "\n".join([text for origin, text in passages(History().extended([item]), 0) if origin.voice is voice])


def _sentences(text: str) -> list[str]:
    found = map(str.strip, _SENTENCE_END.split(_CODE.sub("", text)))
    return [each for each in found if len(each.encode(errors="replace")) >= SHORTEST_SENTENCE]


def _needs(kind: NeedKind, item: Item, texts: Iterable[str]) -> list[Need]:
    return [Need(kind, item.digest, text) for text in texts if _LETTER.search(text)]


def _as_one(pieces: Sequence[Need]) -> list[Need]:
    """Weights the pieces of one text so that together they count as one need."""
    return [Need(piece.kind, piece.source, piece.text, weight=1 / len(pieces)) for piece in pieces]

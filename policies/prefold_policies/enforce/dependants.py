"""Decides which turns depend on a withheld document, and blanks them for every step that quotes the history.

Whatever follows a document may paraphrase or echo it, until a person next speaks. Those turns are still forwarded
while they are recent, since an agent that lost its results would only repeat its calls. They are never quoted again.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto

from msgspec.structs import replace

from prefold_policies.compact.speakers.clients import result_header
from prefold_policies.compact.speakers.passages import (
    TEXT_CALL,
    Voice,
    as_native,
    calls_answered,
    passages,
    person_speaks,
)
from prefold_policies.compact.tools.failures import has_failed
from prefold_policies.compact.tools.kinds import has_effects
from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.policy.compaction import ToolKinds
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Kind, Part, Role, digest_of

SYSTEM_TEXT = -1  # the position of all system text, which comes before the history

# For each result that holds turns read back: the first and the last position of each run that it may quote.
Quoted = Mapping[int, Sequence[tuple[int, int]]]


class Speaker(Enum):
    PROGRAM = auto()  # the model, a tool or the client
    PERSON = auto()
    PERSON_AND_PROGRAM = auto()  # a person's words share the item with a result, or follow a client's notice


class Hidden(Enum):
    """How much of an item may not be quoted."""

    ALL = auto()
    PROGRAM_OUTPUT = auto()  # a person's words and attachments stay
    LATER_RESULTS = auto()  # the item brings the document, and only the results after it go


def speaker_at(history: History, position: int) -> Speaker:
    if history.role(position) is Role.ASSISTANT or not person_speaks(history, position):
        return Speaker.PROGRAM
    return Speaker.PERSON_AND_PROGRAM if _program_output(history, position) else Speaker.PERSON


def dependants(
    history: History, speakers: Mapping[int, Speaker], holders: Collection[int], read_back: Quoted
) -> dict[int, Hidden]:
    """Returns the `holders` of a document, and all that follows each until a person speaks after a reply to it.

    `speakers` covers the positions from the first holder on, in order. A document in system text never leaves the
    model's view, and a result that may quote a dependant brings the document into view again.
    """
    found: dict[int, Hidden] = {}
    positions: list[int] = []
    in_view = always = SYSTEM_TEXT in holders
    replied = False
    for position, speaker in speakers.items():
        runs = read_back.get(position, ())
        quotes = any(bisect_left(positions, first) < bisect_right(positions, last) for first, last in runs)
        is_reply = history.role(position) is Role.ASSISTANT
        if speaker is Speaker.PROGRAM and (in_view or (is_reply and position in holders)):
            found[position] = Hidden.ALL
        elif speaker is Speaker.PERSON_AND_PROGRAM and in_view:
            found[position] = Hidden.PROGRAM_OUTPUT
        if speaker is not Speaker.PROGRAM and replied:
            in_view = always
        if position in holders or quotes:
            found.setdefault(position, Hidden.LATER_RESULTS)
            in_view, replied = True, False
        replied |= is_reply
        if position in found:
            positions.append(position)
    return found


def blanked(history: History, position: int, hidden: Hidden, tools: ToolKinds) -> Item:
    """Returns the item as it may be quoted. Its bytes stay as they are, so it must never be edited or stored."""
    item = as_native(history, position)
    parts = list(item.parts)
    if hidden is Hidden.ALL:
        parts = [_withheld(part, tools) for part in (*parts, *_calls_in_text(history, position))]
    elif hidden is Hidden.PROGRAM_OUTPUT:
        for index, stretches in _program_output(history, position).items():
            parts[index] = _without(parts[index], stretches) if stretches else _withheld(parts[index], tools)
    else:
        holder = next((index for index, part in enumerate(parts) if WITHHELD_NOTICE in part.text), len(parts))
        for index in range(holder + 1, len(parts)):
            parts[index] = _withheld(parts[index], tools) if parts[index].kind is Kind.RESULT else parts[index]
    if tuple(parts) == item.parts:
        return history.items[position]
    left = repr([(len(part.text), part.tool) for part in parts]).encode()
    return replace(item, parts=tuple(parts), digest=digest_of(b"blanked" + item.digest + left))


def _calls_in_text(history: History, position: int) -> list[Part]:
    """Returns the calls that an agent wrote in its reply's text, as the parts that native calls would be."""
    if history.role(position) is not Role.ASSISTANT or position + 1 == len(history.items):
        return []
    text = "".join([part.text for part in history.items[position].parts if part.kind is Kind.TEXT])
    calls = calls_answered(history, position + 1)
    return [Part(Kind.CALL, text[call.start : call.end], tool=call.tool, ref=TEXT_CALL) for call in calls]


def _withheld(part: Part, tools: ToolKinds) -> Part:
    """A call with effects keeps its name and a result its outcome, or the model might do the same thing twice."""
    if part.withheld:
        return part
    tool = part.tool if part.kind is not Kind.CALL or has_effects(part, tools) else ""
    header = result_header(part.text) if part.ref == TEXT_CALL else None
    failed = part.failed or (part.kind is Kind.RESULT and has_failed(part.text[header.end() if header else 0 :]))
    return Part(part.kind, tool=tool, ref=part.ref, failed=failed, withheld=True)


def _program_output(history: History, position: int) -> dict[int, list[str]]:
    """Finds the results in a person's item, and the client's notices before the person's words.

    For each part that has any, it gives those stretches; or none, if the part has nothing else.
    """
    output: defaultdict[int, list[str]] = defaultdict(list)
    kept, has_spoken = set[int](), False
    for origin, text in passages(history, position):
        has_spoken |= origin.voice is Voice.USER
        if origin.voice is Voice.TOOL or (origin.voice is Voice.CLIENT and not has_spoken):
            output[origin.part].append(text)
        else:
            kept.add(origin.part)
    return {index: stretches if index in kept else [] for index, stretches in output.items()}


def _without(part: Part, stretches: list[str]) -> Part:
    pieces, rest = [], 0
    for stretch in stretches:
        start = part.text.index(stretch, rest)
        pieces.append(part.text[rest:start])
        rest = start + len(stretch)
    return replace(part, text="\n".join([*pieces, part.text[rest:]]))

"""Tells who wrote each stretch of an item, whatever its role. Everything that the ledger attributes rests on this."""

import re
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.compact.speakers.clients import (
    TextPurpose,
    by_tags,
    result_header,
    stretches,
    stretches_of_result,
)
from prefold_policies.compact.tools.kinds import speaks_to_the_user
from prefold_policies.compact.tools.textual import MAX_CALLS, TextCall, calls_in
from prefold_policies.prompt.answers import without_answers
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import DocumentRef, Item, Kind, Part, Role
from prefold_policies.prompt.markers import split_documents

TEXT_CALL = "text"  # Calls that are made in text have no ids, so they all get this one.


class Voice(StrEnum):
    SYSTEM = "system"
    USER = "user"  # This is a person.
    CLIENT = "client"  # This is the program that the person uses.
    ASSISTANT = "assistant"
    REASONING = "reasoning"
    CALL = "call"
    TOOL = "tool"
    DOCUMENT = "document"


AUTHORITIES = frozenset({Voice.SYSTEM, Voice.USER})  # Only these voices can set a constraint.
QUOTED = frozenset({Voice.CLIENT, Voice.CALL, Voice.TOOL, Voice.DOCUMENT})

_VOICE_OF_KIND = {Kind.REASONING: Voice.REASONING, Kind.CALL: Voice.CALL, Kind.DOCUMENT: Voice.DOCUMENT}

_Stretch = tuple[Voice, TextPurpose | None, str]


class Origin(Struct, frozen=True, gc=False):
    voice: Voice
    passage: int = 0  # This is its number within the item.
    document: DocumentRef | None = None
    outdated: bool = False
    part: int = 0
    name: str = ""  # This is the speaker's, where the message gives one.
    purpose: TextPurpose | None = None  # It is set for a client's text, and for a notice at the end of a result.


def passages(history: History, position: int, *, is_answered: bool = False) -> list[tuple[Origin, str]]:
    """If the next item is known to be a result in text, `is_answered` sets this one's calls apart from its prose."""
    item, found = as_native(history, position), list[tuple[Origin, str]]()
    for index, part in enumerate(item.parts):
        for text, marked in split_documents(part.text) if item.documents else [(part.text, None)]:
            if marked:
                found.append((Origin(Voice.DOCUMENT, len(found), marked.document, marked.outdated, index), text))
                continue
            for voice, purpose, stretch in _voiced(item.role, part, text, is_answered):
                if stretch and not stretch.isspace():
                    name = part.ref if part.kind is Kind.TEXT and voice not in QUOTED else ""
                    found.append((Origin(voice, len(found), part=index, name=name, purpose=purpose), stretch))
    return found


def person_speaks(history: History, position: int) -> bool:
    """False for a client's notice and for a tool's result, in whichever role they come."""
    if history.role(position) not in (Role.USER, Role.TOOL):
        return False
    return any(origin.voice is Voice.USER for origin, _ in passages(history, position))


def as_native(history: History, position: int) -> Item:
    """Returns the item, with any results that it gives in text marked as a native API would mark them."""
    item = history.items[position]
    if not (calls := calls_answered(history, position)):
        return item
    parts, tools, tool, follows_header = list[Part](), iter([call.tool for call in calls]), "", False
    for part in item.parts:
        # Some clients send a result's header as one part, and its text as the next.
        header = None if follows_header or part.kind is not Kind.TEXT else result_header(part.text)
        tool = next(tools, tool) if header else tool
        is_result = part.kind is Kind.TEXT and (header or follows_header)
        parts.append(replace(part, kind=Kind.RESULT, ref=TEXT_CALL, tool=tool) if is_result else part)
        follows_header = bool(header and not part.text[header.end() :].strip())
    is_from_a_tool = not any(speaks_to_the_user(part.tool) for part in parts)
    return replace(item, parts=tuple(parts), closes=(TEXT_CALL,) * is_from_a_tool)


def calls_answered(history: History, position: int) -> list[TextCall]:
    """Returns the calls in text whose results start at this user's message. Without a call, nothing is a result."""
    if history.role(position) is not Role.USER or not (header := _header_of(history.items[position])):
        return []
    for at in range(position - 1, max(-1, position - MAX_CALLS - 1), -1):
        item = history.items[at]
        if item.role is Role.ASSISTANT:
            calls = [call for part in item.parts if part.kind is Kind.TEXT for call in calls_in(part.text)]
            return [call for call in calls if call.is_certain or header.lastgroup != "plain"][position - at - 1 :]
        if item.role is not Role.USER or not _header_of(item):
            break
    return []


def _header_of(item: Item) -> re.Match[str] | None:
    return result_header(item.parts[0].text) if item.parts else None


def _voiced(role: Role, part: Part, text: str, is_answered: bool) -> Iterator[_Stretch]:
    if voice := _VOICE_OF_KIND.get(part.kind):
        yield voice, None, text
    elif role is Role.ASSISTANT:
        yield from _from_assistant(text, is_answered)
    elif part.kind is Kind.RESULT:
        yield from _from_tool(part, without_answers(text))
    else:
        author = Voice.SYSTEM if role is Role.SYSTEM else Voice.USER  # Text beside a tool's result is the user's too.
        yield from (_in_users_role(author, *stretch) for stretch in stretches(text))


def _in_users_role(author: Voice, purpose: TextPurpose, text: str) -> _Stretch:
    if purpose is TextPurpose.TYPED:
        return author, None, text
    return (Voice.DOCUMENT, None, text) if purpose is TextPurpose.ATTACHMENT else (Voice.CLIENT, purpose, text)


def _from_tool(part: Part, text: str) -> Iterator[_Stretch]:
    if part.ref == TEXT_CALL:
        if header := result_header(text):
            text = text[header.end() :]
            text = text.rstrip().removesuffix(f"</{header[0].strip()[1:]}")
        if speaks_to_the_user(part.tool):
            tagged = list(by_tags(text, TextPurpose.NOISE))
            has_tag = any(purpose is TextPurpose.TYPED for purpose, _ in tagged)
            yield from (_in_users_role(Voice.USER, *stretch) for stretch in (tagged if has_tag else stretches(text)))
            return
    for purpose, stretch in stretches_of_result(text):
        yield Voice.TOOL, None if purpose is TextPurpose.OUTPUT else purpose, stretch


def _from_assistant(text: str, is_answered: bool) -> Iterator[_Stretch]:
    if "think>" in text:
        thought, closed, answer = text.partition("</think>")
        before, opened, inside = thought.partition("<think>")
        if opened or closed:  # Some servers put the opening tag in the prompt, so that only the closing one is seen.
            yield Voice.ASSISTANT, None, before if opened else ""
            yield Voice.REASONING, None, inside if opened else before
            text = answer
    done = 0
    for call in calls_in(text) if is_answered else ():
        yield Voice.ASSISTANT, None, text[done : call.start]
        yield Voice.CALL, None, text[call.start : call.end]
        done = call.end
    yield Voice.ASSISTANT, None, text[done:].replace("<end_code>", "") if done else text

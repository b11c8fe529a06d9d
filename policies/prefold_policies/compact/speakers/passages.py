"""Who wrote each stretch of an item, whatever its role. Everything that the ledger attributes rests on this."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from prefold_policies.compact.speakers.clients import TextPurpose, stretches, stretches_of_result
from prefold_policies.prompt.answers import without_answers
from prefold_policies.prompt.item import DocumentRef, Item, Kind, Part, Role
from prefold_policies.prompt.markers import split_documents


class Voice(StrEnum):
    SYSTEM = "system"
    USER = "user"  # a person
    CLIENT = "client"  # the program that the person uses
    ASSISTANT = "assistant"
    REASONING = "reasoning"
    CALL = "call"
    TOOL = "tool"
    DOCUMENT = "document"


AUTHORITIES = frozenset({Voice.SYSTEM, Voice.USER})  # the only voices that can set a constraint
QUOTED = frozenset({Voice.CLIENT, Voice.CALL, Voice.TOOL, Voice.DOCUMENT})

_VOICE_OF_KIND = {Kind.REASONING: Voice.REASONING, Kind.CALL: Voice.CALL, Kind.DOCUMENT: Voice.DOCUMENT}
_VOICE_OF_PURPOSE = {TextPurpose.OUTPUT: Voice.TOOL, TextPurpose.ATTACHMENT: Voice.DOCUMENT}


class Origin(Struct, frozen=True, gc=False):
    voice: Voice
    passage: int = 0  # its number within the item
    document: DocumentRef | None = None
    outdated: bool = False
    part: int = 0
    name: str = ""  # of the speaker, where the message gives one
    purpose: TextPurpose | None = None  # of what the client wrote


def passages(item: Item) -> list[tuple[Origin, str]]:
    found: list[tuple[Origin, str]] = []
    for index, part in enumerate(item.parts):
        for text, marked in split_documents(part.text) if item.documents else [(part.text, None)]:
            if marked:
                found.append((Origin(Voice.DOCUMENT, len(found), marked.document, marked.outdated, index), text))
                continue
            for voice, purpose, stretch in _voiced(item.role, part, text):
                if stretch and not stretch.isspace():
                    name = part.ref if part.kind is Kind.TEXT and voice is not Voice.CLIENT else ""
                    found.append((Origin(voice, len(found), part=index, name=name, purpose=purpose), stretch))
    return found


def _voiced(role: Role, part: Part, text: str) -> Iterator[tuple[Voice, TextPurpose | None, str]]:
    if voice := _VOICE_OF_KIND.get(part.kind):
        yield voice, None, text
    elif role is Role.ASSISTANT:
        yield from ((voice, None, stretch) for voice, stretch in _apart_from_thoughts(text))
    else:
        author = Voice.SYSTEM if role is Role.SYSTEM else Voice.USER  # text beside a tool's result is the user's too
        for purpose, stretch in (
            stretches_of_result(without_answers(text)) if part.kind is Kind.RESULT else stretches(text)
        ):
            voice = author if purpose is TextPurpose.TYPED else _VOICE_OF_PURPOSE.get(purpose, Voice.CLIENT)
            yield voice, purpose if voice is Voice.CLIENT else None, stretch


def _apart_from_thoughts(text: str) -> Iterator[tuple[Voice, str]]:
    if "think>" in text:
        thought, closed, answer = text.partition("</think>")
        before, opened, inside = thought.partition("<think>")
        if opened or closed:  # some servers put the opening tag in the prompt, so that only the closing one is seen
            yield Voice.ASSISTANT, before if opened else ""
            yield Voice.REASONING, inside if opened else before
            text = answer
    yield Voice.ASSISTANT, text

"""Who wrote each stretch of an item. Everything that the ledger attributes rests on this."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from prefold_policies.prompt.conversation import DocumentRef, Item, Kind, Part, Role
from prefold_policies.prompt.markers import split_documents


class Voice(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    REASONING = "reasoning"
    CALL = "call"
    TOOL = "tool"
    DOCUMENT = "document"


AUTHORITIES = frozenset({Voice.SYSTEM, Voice.USER})  # the only voices that can set a constraint
QUOTED = frozenset({Voice.CALL, Voice.TOOL, Voice.DOCUMENT})

_VOICE_OF_KIND = {
    Kind.REASONING: Voice.REASONING,
    Kind.CALL: Voice.CALL,
    Kind.RESULT: Voice.TOOL,
    Kind.DOCUMENT: Voice.DOCUMENT,
}


class Origin(Struct, frozen=True, gc=False):
    voice: Voice
    passage: int = 0  # its number within the item
    document: DocumentRef | None = None
    outdated: bool = False
    part: int = 0


def passages(item: Item) -> list[tuple[Origin, str]]:
    found: list[tuple[Origin, str]] = []
    for index, part in enumerate(item.parts):
        for text, marked in split_documents(part.text) if item.documents else [(part.text, None)]:
            if marked:
                found.append((Origin(Voice.DOCUMENT, len(found), marked.document, marked.outdated, index), text))
                continue
            for voice, stretch in _voiced(item.role, part, text):
                if stretch:
                    found.append((Origin(voice, len(found), part=index), stretch))
    return found


def _voiced(role: Role, part: Part, text: str) -> Iterator[tuple[Voice, str]]:
    voice = _VOICE_OF_KIND.get(part.kind) or Voice(role)
    if voice is Voice.ASSISTANT and "think>" in text:
        thought, closed, answer = text.partition("</think>")
        before, opened, inside = thought.partition("<think>")
        if opened or closed:  # some servers put the opening tag in the prompt, so that only the closing one is seen
            yield voice, before if opened else ""
            yield Voice.REASONING, inside if opened else before
            text = answer
    yield voice, text

"""Writes an answer as the model reads it. Quoted text is exact, except that our own tags in it are escaped."""

from collections.abc import Iterable
from itertools import groupby

from msgspec import Struct

from prefold_policies.compact.readback.wanted import Span
from prefold_policies.compact.search.stretches import stretches_of, tool_behind
from prefold_policies.compact.speakers.passages import Origin, Voice
from prefold_policies.compact.speakers.quoting import speaker, unmarked
from prefold_policies.prompt.answers import CLOSING, OPENING
from prefold_policies.prompt.history import History

_ASIDES = (Voice.CLIENT, Voice.REASONING)


class Excerpt(Struct, frozen=True, gc=False):
    position: int
    offset: int  # into the item's `texts_of`, taken end to end
    origin: Origin
    text: str
    resumes: bool = False  # it starts in the middle of a text
    goes_on: bool = False  # it ends in the middle of a text
    absence: str = ""  # why there is no text, for a part that has none to give


def texts_of(history: History, position: int) -> list[tuple[Origin, str]]:
    """Returns an item's parts in order. Each is whole, with any tags around a client's notice or a model's thoughts."""
    texts: list[tuple[Origin, str]] = []
    for index, group in groupby(stretches_of(history, position), key=lambda stretch: stretch[0].part):
        stretches = list(group)
        origins = [origin for origin, _ in stretches]
        if origins[0].voice is Voice.CALL or any(origin.document for origin in origins):
            texts += stretches
        else:
            main = next((origin for origin in origins if origin.voice not in _ASIDES), origins[0])
            texts.append((main, history.items[position].parts[index].text))
    return texts


def quoted(history: History, excerpt: Excerpt) -> str:
    place = Span(excerpt.position, excerpt.position, excerpt.offset if excerpt.resumes else 0)
    who = speaker(excerpt.origin, tool_behind(history, excerpt.position, excerpt.origin))
    remark = "goes on" if excerpt.goes_on else excerpt.absence
    return f"<prefold-turn {place} {who}{f' ({remark})' if remark else ''}>\n{unmarked(excerpt.text)}"


def page(quotations: Iterable[str], note: str = "") -> str:
    return "\n".join([OPENING, *quotations, CLOSING + (f"\n{note}" if note else "")])

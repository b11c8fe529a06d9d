"""An answer as the model reads it. Its text is exact, but for our own tags, so that none can be forged."""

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
    offset: int  # in the item's text, which is its `texts_of` end to end
    origin: Origin
    text: str
    resumes: bool  # it starts in the middle of a text
    goes_on: bool = False


def texts_of(history: History, position: int) -> list[tuple[Origin, str]]:
    """Each part whole, with the tags that set a client's notices and an assistant's thoughts apart, if it has any."""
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
    return f"<prefold-turn {place} {who}{' (goes on)' * excerpt.goes_on}>\n{unmarked(excerpt.text)}"


def page(quotations: Iterable[str], note: str = "") -> str:
    return "\n".join([OPENING, *quotations, CLOSING + (f"\n{note}" if note else "")])

"""Pairs the tags of `<prefold-document>` markers, to tell where each document lies. In doubt it reaches further."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from prefold_policies.prompt.item import DocumentRef
from prefold_policies.prompt.tags import Tag, tags_in

MAX_TAGS = 100_000  # in one message

_BLANK = re.compile(r"\s*+")


class TooManyTags(ValueError):
    def __init__(self) -> None:
        super().__init__(f"A message may hold at most {MAX_TAGS:,} <prefold-document> tags.")


class End(NamedTuple):
    text: int  # which of the message's texts
    body_end: int
    end: int


class Extent(Struct, frozen=True, gc=False):
    """From an opening tag in one of a message's texts to its end, in that text or a later one."""

    text: int
    tag: Tag
    to: End


class Marking(Struct, frozen=True, gc=False):
    extents: list[Extent]  # by start; they may overlap
    doubtful: bool  # some tag is broken, names nothing or closes nothing

    @property
    def documents(self) -> list[DocumentRef]:
        return [document for extent in self.extents for document in extent.tag.documents]


class MarkedDocument(Struct, frozen=True, gc=False):
    """`text[start:end]` is the document with its markers, and `text[body_start:body_end]` is what lies between."""

    document: DocumentRef
    start: int
    body_start: int
    body_end: int
    end: int
    outdated: bool = False


def marking_of(texts: Sequence[str]) -> Marking:
    """Finds where each document lies in the texts of one message. Markers may nest."""
    extents: list[Extent] = []
    opened: list[tuple[int, Tag]] = []
    named: set[str] = set()
    # The last closing tag that no document accounts for, and the last that none in its own text does.
    stray = foreign = End(-1, 0, 0)
    doubtful, count = False, 0
    for at, text in enumerate(texts):
        for tag in tags_in(text):
            if (count := count + 1) > MAX_TAGS:
                raise TooManyTags
            doubtful |= tag.doubtful
            if not tag.closing:
                opened.append((at, tag))
                named.update(document.id for document in tag.documents)
                continue
            end = End(at, tag.start, tag.end)
            first, opening = opened.pop() if opened and not tag.doubtful else (at, None)
            if opening and opening.documents:
                extents.append(Extent(first, opening, end))
                foreign = end if first < at else foreign
            else:
                stray, doubtful = end, True
            if unopened := tuple([document for document in tag.documents if document.id not in named]):
                extents.append(Extent(0, Tag(0, 0, 0, False, unopened, doubtful=True), end))
    extents += [Extent(at, tag, max(_open_end(texts, at, tag), foreign)) for at, tag in opened if tag.documents]
    # Any document before a stray closing tag may have mentioned that tag, and so seem to end too early.
    extents = [Extent(extent.text, extent.tag, stray) if extent.to < stray else extent for extent in extents]
    return Marking(sorted(extents, key=lambda extent: (extent.text, extent.tag.start)), doubtful)


def marked_documents(text: str) -> list[MarkedDocument]:
    """Returns the documents in a text that stands alone, in the order of their starts."""
    return [
        MarkedDocument(document, each.tag.start, each.tag.end, each.to.body_end, each.to.end, each.tag.outdated)
        for each in marking_of([text]).extents
        for document in each.tag.documents
    ]


def split_documents(text: str) -> Iterator[tuple[str, MarkedDocument | None]]:
    """Splits a text into the speaker's own stretches, which come with None, and the outermost documents' bodies."""
    position = 0
    for marked in marked_documents(text):
        if marked.start >= position:
            yield text[position : marked.start], None
            yield text[marked.body_start : marked.body_end], marked
            position = marked.end
    yield text[position:], None


def _open_end(texts: Sequence[str], at: int, tag: Tag) -> End:
    """Finds where an unclosed document ends: with its text or, if the tag ends that text, with the message."""
    last = len(texts) - 1 if _BLANK.fullmatch(texts[at], tag.end) else at
    return End(last, len(texts[last]), len(texts[last]))

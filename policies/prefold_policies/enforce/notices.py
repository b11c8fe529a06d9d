"""Puts notices in the place of withheld text, and in front of outdated text."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from prefold_policies.enforce.copies import MIN_CHARS
from prefold_policies.prompt.item import DocumentRef, Item
from prefold_policies.prompt.markers import End, Marking, marking_of
from prefold_policies.prompt.tags import OUTDATED_FLAG

# Neither notice holds a quote or a line break, so a tool result that is JSON stays JSON.
WITHHELD_NOTICE = "[A document was withheld here: it is no longer available to this conversation.]"
OUTDATED_NOTICE = "[Outdated: a newer version of this document exists. Do not rely on this one.] "

Edit = tuple[int, int, str]  # a stretch of a text, and what takes its place

_JSON_LITERAL = re.compile(
    r'(?P<type>"type"\s*+:\s*+"\w{1,24}")|"(?P<string>(?:[^"\\]++|\\.)*+)"(?P<key>\s*+:)?|-?\d[\d.eE+-]*+'
)


def edits_for(
    texts: Sequence[str], marking: Marking, withheld: Collection[DocumentRef], outdated: Collection[DocumentRef] = ()
) -> dict[int, list[Edit]]:
    """Returns the edits for each of a message's texts that has to change. They are in order and do not overlap."""
    edits: dict[int, list[Edit]] = defaultdict(list)
    done = End(0, 0, 0)
    for extent in marking.extents:
        tag, to = extent.tag, extent.to
        first, start = max((extent.text, tag.start), (done.text, done.end))
        if any(document in withheld for document in tag.documents) and to > done:
            for at in range(first, to.text + 1):
                stretch = (start if at == first else 0, to.end if at == to.text else len(texts[at]))
                edits[at] += [(*stretch, WITHHELD_NOTICE)] * (stretch[0] < stretch[1])
            done = to
        elif any(document in outdated for document in tag.documents) and (first, start) == (extent.text, tag.start):
            flagged = f" {OUTDATED_FLAG}{texts[first][tag.bracket : tag.end]}{OUTDATED_NOTICE}"
            edits[first].append(
                (tag.bracket, tag.end, flagged) if tag.bracket < tag.end else (start, start, OUTDATED_NOTICE)
            )
    return {at: found for at, found in edits.items() if found}


def edits_at(text: str, stretches: Sequence[tuple[int, int]]) -> list[Edit]:
    """Returns the edits that withhold these stretches, which are in order. A text that is JSON keeps its structure."""
    if not (stretches and _is_json(text)):
        return [(start, end, WITHHELD_NOTICE) for start, end in stretches]
    edits: list[Edit] = []
    for literal in _JSON_LITERAL.finditer(text):
        if literal["string"] is not None:
            for start, end in _overlaps(stretches, *literal.span("string")):
                if not literal["key"]:
                    edits.append((start, end, WITHHELD_NOTICE))
                elif end - start >= MIN_CHARS:  # the number keeps the keys of an object distinct
                    edits.append((start, end, f"{WITHHELD_NOTICE} {len(edits)}"))
        elif not literal["type"] and any(_overlaps(stretches, *literal.span())):
            edits.append((*literal.span(), f'"{WITHHELD_NOTICE}"'))
    return edits


def edits_of_all(text: str) -> list[Edit]:
    """Returns the edits that withhold a whole text. JSON loses only its strings, since an API may check the rest."""
    if not _is_json(text):
        return edits_at(text, [(0, len(text))] if text else [])
    values = (literal for literal in _JSON_LITERAL.finditer(text) if literal["string"] and not literal["key"])
    return [(*literal.span("string"), WITHHELD_NOTICE) for literal in values]


def with_edits(text: str, edits: Sequence[Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in edits:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def marked_texts(item: Item, documents: Collection[DocumentRef]) -> list[str]:
    """Returns the text that withholding these documents would take from the item's parts, with their tags."""
    texts = [part.text for part in item.parts]
    edits = edits_for(texts, marking_of(texts), frozenset(documents))
    return [texts[at][start:end] for at in sorted(edits) for start, end, _ in edits[at]]


def withhold_texts(texts: Sequence[str], withheld: Collection[DocumentRef]) -> list[str]:
    """Returns the texts of one message without these documents."""
    edits = edits_for(texts, marking_of(texts), withheld)
    return [with_edits(text, edits.get(at, ())) for at, text in enumerate(texts)]


def _overlaps(stretches: Sequence[tuple[int, int]], start: int, end: int) -> Iterator[tuple[int, int]]:
    at = bisect_right(stretches, start, key=lambda stretch: stretch[1])
    while at < len(stretches) and stretches[at][0] < end and start < end:
        yield max(stretches[at][0], start), min(stretches[at][1], end)
        at += 1


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text, parse_int=str), dict | list)
    except (ValueError, RecursionError):
        return False

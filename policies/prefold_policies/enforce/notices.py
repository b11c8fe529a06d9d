"""Puts notices in the place of withheld text, and in front of outdated text."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from prefold_policies.prompt.item import DocumentRef
from prefold_policies.prompt.markers import End, Marking, marking_of
from prefold_policies.prompt.tags import OUTDATED_FLAG

# Neither holds a quote or a line break, so a tool result that is JSON stays JSON.
WITHHELD_NOTICE = "[A document was withheld here: it is no longer available to this conversation.]"
OUTDATED_NOTICE = "[Outdated: a newer version of this document exists. Do not rely on this one.] "

Edit = tuple[int, int, str]  # a stretch of a text, and what takes its place


def edits_for(
    texts: Sequence[str], marking: Marking, withheld: Collection[DocumentRef], outdated: Collection[DocumentRef] = ()
) -> dict[int, list[Edit]]:
    """For each of a message's texts that has to change, its edits in order. They do not overlap."""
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


def with_edits(text: str, edits: Sequence[Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in edits:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def withhold_texts(texts: Sequence[str], withheld: Collection[DocumentRef]) -> list[str]:
    """The texts of one message, less these documents."""
    edits = edits_for(texts, marking_of(texts), withheld)
    return [with_edits(text, edits.get(at, ())) for at, text in enumerate(texts)]

"""Answers an ask for words: the passages that match best, whole, in the order in which they were written."""

from collections.abc import Collection

from msgspec.structs import replace

from prefold_policies.compact.readback.page import Excerpt, page, quoted, texts_of
from prefold_policies.compact.readback.ranking import PASSAGE_CHARS, matches
from prefold_policies.compact.search.index import Hit, Place
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import source_id
from prefold_policies.workspace import Workspace

ANSWERS_IN_SIGHT = 2  # a fold nearly always leaves the newest turns, to this many times an answer's size
FURTHER = 6  # how many of the turns that did not fit are named
NO_MATCH = "No earlier turn has those words. Try others, or ask for turns by id, such as m1-m3."


def passages_with(
    history: History, words: str, before: int, skipped: Collection[Place], max_tokens: int, workspace: Workspace
) -> str:
    count = workspace.tokenizer.count
    room = max_tokens - count(page([], _further([before] * FURTHER)))
    chosen: list[Excerpt] = []
    left_out: dict[int, None] = {}
    seen = set()
    for hit in matches(history, words, before, ANSWERS_IN_SIGHT * max_tokens, skipped, workspace):
        if len(hit.text) > PASSAGE_CHARS // 3 and hit.text in seen:  # a file that was read again
            continue
        seen.add(hit.text)
        excerpt = _located(history, hit)
        if (tokens := count(quoted(history, excerpt)) + 1) <= room or not chosen:
            chosen.append(excerpt)
            room -= tokens
        else:
            left_out[hit.position] = None
            if len(left_out) == FURTHER:
                break
    if not chosen:
        return NO_MATCH
    return page([quoted(history, excerpt) for excerpt in _joined(chosen)], _further(list(left_out)))


def _located(history: History, hit: Hit) -> Excerpt:
    offset = 0
    for origin, text in texts_of(history, hit.position):
        if origin.part == hit.origin.part and (at := text.find(hit.whole)) >= 0:
            offset += at
            break
        offset += len(text)
    resumes, goes_on = hit.start > 0, hit.end < len(hit.whole)
    return Excerpt(hit.position, offset + hit.start, hit.origin, hit.text, resumes, goes_on)


def _joined(excerpts: list[Excerpt]) -> list[Excerpt]:
    joined: list[Excerpt] = []
    for excerpt in sorted(excerpts, key=lambda excerpt: (excerpt.position, excerpt.offset)):
        last = joined[-1] if joined else None
        if (
            last
            and last.goes_on
            and (last.position, last.offset + len(last.text)) == (excerpt.position, excerpt.offset)
        ):
            joined[-1] = replace(last, text=last.text + excerpt.text, goes_on=excerpt.goes_on)
        else:
            joined.append(excerpt)
    return joined


def _further(positions: list[int]) -> str:
    ids = " ".join(map(source_id, positions))
    return f"There is more in {ids}. For the rest, ask for those ids, or for other words." if ids else ""

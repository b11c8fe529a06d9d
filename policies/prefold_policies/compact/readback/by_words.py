"""Answers an ask for words: the passages that match best, whole, in the order in which they were written."""

from collections.abc import Collection, Iterator
from heapq import nsmallest

from msgspec.structs import replace

from prefold_policies.compact.readback.page import Excerpt, page, quoted, texts_of
from prefold_policies.compact.search.index import Hit, Index, Place
from prefold_policies.compact.search.terms import terms_in
from prefold_policies.prompt.conversation import History, source_id
from prefold_policies.workspace import Workspace

PASSAGE_CHARS = 600
CANDIDATES = 200
TRAILING = 0.2  # a passage that scores below this share of the best is not worth its price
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
    for hit in matches(history, words, before, skipped, workspace):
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


def matches(
    history: History, words: str, before: int, skipped: Collection[Place], workspace: Workspace
) -> Iterator[Hit]:
    """Best first, and the older first where they tie."""
    index, best = Index(history, range(before), PASSAGE_CHARS, workspace), 0.0
    scores = index.scores(terms_in(words))
    for number in nsmallest(CANDIDATES, scores, key=lambda number: (-scores[number], number)):
        if scores[number] < TRAILING * best:
            break
        if (hit := index.hit(number)).place not in skipped:
            best = best or scores[number]
            yield hit
    if not best:  # signs, a part of a word, or only the commonest words: these can be found letter for letter
        literal, hits = words.casefold(), map(index.hit, range(len(index)))
        yield from (hit for hit in hits if literal in hit.text.casefold() and hit.place not in skipped)


def _located(history: History, hit: Hit) -> Excerpt:
    offset = 0
    for origin, text in texts_of(history.items[hit.position]):
        if origin.part == hit.origin.part and (at := text.find(hit.whole)) >= 0:
            offset += at
            break
        offset += len(text)
    return Excerpt(hit.position, offset + hit.start, hit.origin, hit.text, hit.end < len(hit.whole))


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

"""Answers a request for words with the passages that match best, in the order in which they were written."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator
from functools import cached_property
from heapq import nlargest, nsmallest
from itertools import accumulate, islice

from msgspec.structs import replace

from prefold_policies.compact.readback.page import Excerpt, page, quoted, texts_of
from prefold_policies.compact.search.index import Hit, Index, Place
from prefold_policies.compact.text.terms import terms_in
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Role, source_id
from prefold_policies.workspace import Workspace

PASSAGE_CHARS = 500
BLOCK_CHARS = 500  # A passage may run on for this much more, to reach the end of its block.
CANDIDATES = 400
# A file's name is in the call that read it, and a function's name is some lines above its body. So the best match in
# a passage's turn adds this share of its score, and so does the best match in the call that the turn answers.
CONTEXT = 0.3
# A reply or an objection seldom repeats the words that it is about. So in a broad search, the turns that match best
# lend this share of their score to what was said just before and after them. A narrow one gives only its matches.
NEIGHBOUR, LENDERS = 0.5, 30
SPOKEN = 1.3  # A tool's output can usually be had again, so what a person or the model wrote counts for more.
TRAILING = 0.2  # A passage that scores below this share of the best is not worth its tokens.
FURTHER = 6  # This many of the turns that did not fit are named.

NO_MATCH = "No earlier turn has those words. Try others, or ask for turns by id, such as m1-m3."

# A block ends at an empty line, a closing bracket in the first column, or a code fence. The lines may be numbered.
_BLOCK_END = re.compile(r"^(?:[ \t]*+\d++[\t→:|-] ?)?(?:[ \t\r]*+|[})\]]++[;,]?|```)\n", re.MULTILINE)
_LINE_NUMBER = re.compile(r"^[ \t]*+\d++[\t→:|-]", re.MULTILINE)


class Search:
    """Searches the first `length` items of a history. All the reads of a request share it, and so its index."""

    def __init__(self, history: History, length: int, skipped: Collection[Place], workspace: Workspace) -> None:
        self._history, self._length, self._skipped, self._workspace = history, length, skipped, workspace
        self._asking_turns = {position for position, _ in skipped}

    def answer(self, words: str, before: int, in_prompt: Container[int], max_tokens: int) -> str:
        """Searches the items before `before`. Those that are still `in_prompt` get only the room that is left over."""
        history, count = self._history, self._workspace.tokenizer.count
        room = max_tokens - count(page([], _further([before] * FURTHER)))
        chosen: list[Excerpt] = []
        left_out: dict[int, None] = {}
        seen = set()
        for hit in sorted(self._matches(words, before), key=lambda hit: hit.position in in_prompt):
            if len(text := _LINE_NUMBER.sub("", hit.text)) > PASSAGE_CHARS // 3 and text in seen:
                continue  # a file that was read again
            seen.add(text)
            for form in (_to_end_of_block(hit), hit):
                excerpt = _located(history, form)
                if (tokens := _cost(history, excerpt, chosen, count)) <= room or (form is hit and not chosen):
                    chosen = _joined([*chosen, excerpt])
                    room -= tokens
                    break
            else:
                left_out[hit.position] = None
                if len(left_out) == FURTHER:
                    break
        return page([quoted(history, each) for each in chosen], _further(list(left_out))) if chosen else NO_MATCH

    @cached_property
    def _index(self) -> Index:
        return Index(self._history, range(self._length), PASSAGE_CHARS, self._workspace)

    @cached_property
    def _all_text(self) -> tuple[str, list[int]]:
        """Every passage in lower case, end to end, and where each one ends."""
        texts = [self._index.hit(number).text.casefold() for number in range(len(self._index))]
        return "".join(texts), list(accumulate(map(len, texts)))

    def _matches(self, words: str, before: int) -> list[Hit]:
        """Returns the best first, and the older first where they tie."""
        index, hits, best = self._index.before(before), [], 0.0
        scores = self._scores(index, words)
        for number in nsmallest(CANDIDATES, scores, key=lambda number: (-scores[number], number)):
            if scores[number] < TRAILING * best:
                break
            if (hit := index.hit(number)).place not in self._skipped:
                best = best or scores[number]
                hits.append(hit)
        # Signs, a part of a word and the commonest words are not indexed, but can be found letter for letter.
        return hits or list(islice(self._literal_matches(words.casefold(), len(index)), CANDIDATES))

    def _scores(self, index: Index, words: str) -> dict[int, float]:
        role, own = self._history.role, index.scores(terms_in(words))
        positions = {number: index.position(number) for number in own}
        own = {at: score for at, score in own.items() if not self._is_skipped(index, at, positions[at])}
        best: defaultdict[int, float] = defaultdict(float)
        for number, score in own.items():
            best[positions[number]] = max(best[positions[number]], score)
        context = {position: score + best.get(self._call_behind(position), 0) for position, score in best.items()}
        scores = {number: score + CONTEXT * context[positions[number]] for number, score in own.items()}
        for position in nlargest(LENDERS, best, key=best.__getitem__) if len(best) > LENDERS else ():
            for neighbour in (position - 1, position + 1):
                first = len(index.before(neighbour))
                if first < len(index) and index.position(first) == neighbour and role(neighbour) is not Role.TOOL:
                    lent = (1 + CONTEXT) * own.get(first, 0) + NEIGHBOUR * best[position]
                    scores[first], positions[first] = max(scores.get(first, 0), lent), neighbour
        return {at: score * (1 if role(positions[at]) is Role.TOOL else SPOKEN) for at, score in scores.items()}

    def _is_skipped(self, index: Index, number: int, position: int) -> bool:
        return position in self._asking_turns and index.hit(number).place in self._skipped

    def _call_behind(self, position: int) -> int:
        """Returns the position of the reply that a result answers, or -1 for any other item."""
        call = position
        while call and self._history.role(call) is Role.TOOL:
            call -= 1
        return call if call < position else -1

    def _literal_matches(self, literal: str, passages: int) -> Iterator[Hit]:
        (text, ends), start = self._all_text, 0
        while passages and (at := text.find(literal, start, ends[passages - 1])) >= 0:
            number = bisect_right(ends, at)
            if (hit := self._index.hit(number)).place not in self._skipped:
                yield hit
            start = ends[number]


def _to_end_of_block(hit: Hit) -> Hit:
    """Half of a function or of a list can mislead, so a passage runs on to the end of its block if that is near."""
    last_line = hit.whole.rfind("\n", 0, hit.end - 1) + 1
    if block_end := _BLOCK_END.search(hit.whole, max(last_line, hit.start), hit.end + BLOCK_CHARS):
        return replace(hit, end=max(block_end.end(), hit.end))
    return replace(hit, end=len(hit.whole)) if len(hit.whole) <= hit.end + BLOCK_CHARS else hit


def _located(history: History, hit: Hit) -> Excerpt:
    offset = 0
    for origin, text in texts_of(history, hit.position):
        if origin.part == hit.origin.part and (at := text.find(hit.whole)) >= 0:
            offset += at
            break
        offset += len(text)
    resumes, goes_on = hit.start > 0, hit.end < len(hit.whole)
    return Excerpt(hit.position, offset + hit.start, hit.origin, hit.text, resumes, goes_on)


def _cost(history: History, excerpt: Excerpt, chosen: list[Excerpt], count: Callable[[str], int]) -> int:
    """Returns the tokens that an excerpt adds. It may overlap or continue those that are chosen already."""
    same_turn = [each for each in chosen if each.position == excerpt.position]
    old, new = set(same_turn), set(_joined([*same_turn, excerpt]))
    added, removed = (sum([count(quoted(history, each)) + 1 for each in forms]) for forms in (new - old, old - new))
    return added - removed


def _joined(excerpts: list[Excerpt]) -> list[Excerpt]:
    """Puts the excerpts in order, and makes one of any that meet or overlap."""
    joined: list[Excerpt] = []
    for excerpt in sorted(excerpts, key=lambda excerpt: (excerpt.position, excerpt.offset)):
        last = joined[-1] if joined else excerpt
        overlap = last.offset + len(last.text) - excerpt.offset
        if not joined or (last.position, last.origin) != (excerpt.position, excerpt.origin) or overlap < 0:
            joined.append(excerpt)
        elif overlap < len(excerpt.text):
            joined[-1] = replace(last, text=last.text + excerpt.text[overlap:], goes_on=excerpt.goes_on)
    return joined


def _further(positions: list[int]) -> str:
    ids = " ".join(map(source_id, positions))
    return f"There is more in {ids}. For the rest, ask for those ids, or for other words." if ids else ""

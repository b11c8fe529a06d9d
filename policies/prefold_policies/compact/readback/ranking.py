"""Which passages match the words that the model asks for."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator
from heapq import nsmallest

from prefold_policies.compact.search.index import Hit, Index, Place
from prefold_policies.compact.text.terms import terms_in
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Role
from prefold_policies.workspace import Workspace

PASSAGE_CHARS = 500
CANDIDATES = 400
CONTEXT = 0.3  # how much the best match in a passage's turn counts for it, and that in the call which it answers
IN_SIGHT = 0.5  # what is left of a score where the model can probably see the passage anyway
TRAILING = 0.2  # a passage that scores below this share of the best is not worth its price


def matches(
    history: History, words: str, before: int, tokens_in_sight: int, skipped: Collection[Place], workspace: Workspace
) -> Iterator[Hit]:
    """Among the items before `before`: best first, and the older first where they tie."""
    index, best = Index(history, range(before), PASSAGE_CHARS, workspace), 0.0
    in_sight = bisect_left(history.ends, history.ends[before] - tokens_in_sight)
    scores = _in_context(index.scores(terms_in(words)), index, history, in_sight)
    for number in nsmallest(CANDIDATES, scores, key=lambda number: (-scores[number], number)):
        if scores[number] < TRAILING * best:
            break
        if (hit := index.hit(number)).place not in skipped:
            best = best or scores[number]
            yield hit
    if not best:  # signs, a part of a word, or only the commonest words: these can be found letter for letter
        literal, hits = words.casefold(), map(index.hit, range(len(index)))
        yield from (hit for hit in hits if literal in hit.text.casefold() and hit.place not in skipped)


def _in_context(scores: dict[int, float], index: Index, history: History, in_sight: int) -> dict[int, float]:
    """A file's name is in the call that read it, and a function's name some lines above its body."""
    positions = {number: index.position(number) for number in scores}
    best: defaultdict[int, float] = defaultdict(float)
    for number, position in positions.items():
        best[position] = max(best[position], scores[number])
    in_context = {}
    for number, position in positions.items():
        call = position
        while call and history.role(call) is Role.TOOL:
            call -= 1
        context = best[position] + (best[call] if call < position else 0)
        in_context[number] = (scores[number] + CONTEXT * context) * (IN_SIGHT if position >= in_sight else 1)
    return in_context

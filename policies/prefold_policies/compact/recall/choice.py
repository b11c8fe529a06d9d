"""Which sentences of the folded turns answer a question."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import nlargest
from math import log

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.compact.recall.question import Question, asks
from prefold_policies.compact.search.index import Hit, Index
from prefold_policies.compact.text.spans import sentences
from prefold_policies.compact.text.terms import subjects_in

CANDIDATES = 30
RARITY = 0.6  # the best match must be about as rare as one passage in all of them
TRAILING = 0.15  # a sentence that scores below this share of the best is not worth its price
NEIGHBOURS = ((1, 0.6), (-1, 0.3), (2, 0.3))  # an answer follows the words of its question
ASKING = 0.3  # what is left of a sentence's worth if it is a question itself
OVERHEAD_BYTES = 130  # keeps the shortest sentences from winning on price alone


class Found(Struct, frozen=True, gc=False):
    worth: float
    sentence: Hit


def best_sentences(index: Index, question: Question) -> list[Found]:
    """Best first. Within a matching passage, a sentence counts for its own match and for how much more it tells."""
    if not _is_answered(index, question):
        return []
    asked, rarest = set(question.terms), log(len(index) + 1)
    found = []
    for score, passage in _matches(index, question):
        for start, end in sentences(passage.text, 0, len(passage.text)):
            sentence = replace(passage, start=passage.start + start, end=passage.start + end)
            terms = subjects_in(sentence.text)
            own = sum([index.rarity(term) for term in terms if term in asked])
            news = max([index.rarity(term) for term in terms if term not in asked], default=0) / rarest
            worth = (score + own) * (0.1 + news) * (ASKING if asks(sentence.text) else 1)
            if terms:
                found.append(Found(worth / (len(sentence.text.encode()) + OVERHEAD_BYTES), sentence))
    found.sort(key=lambda each: -each.worth)
    return [each for each in found if each.worth >= TRAILING * found[0].worth]


def _is_answered(index: Index, question: Question) -> bool:
    telling: defaultdict[int, float] = defaultdict(float)
    for term in question.terms:
        rarity = index.rarity(term)
        for number in () if term in question.at_hand else index.holders(term):
            telling[number] += rarity
    needed = max(RARITY * log(len(index) + 1), question.coverage * sum(map(index.rarity, question.core)))
    return bool(telling) and max(telling.values()) >= needed


def _matches(index: Index, question: Question) -> Iterator[tuple[float, Hit]]:
    """Ties go to the later, which may have superseded the earlier."""
    scores: defaultdict[int, float] = defaultdict(float)
    for score, number in _best(index.scores(question.terms)):
        for step, share in ((0, 1.0), *NEIGHBOURS):
            if 0 <= number + step < len(index):
                scores[number + step] += share * score
    return ((score, index.hit(number)) for score, number in _best(scores))


def _best(scores: dict[int, float]) -> list[tuple[float, int]]:
    return nlargest(CANDIDATES, zip(scores.values(), scores, strict=True))

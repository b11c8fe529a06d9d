"""A BM25 index of the passages of a history. It holds packed numbers, and no text.

The index is in segments that end at fixed places, so a longer history builds only its last one again. Scores use the
totals of all segments, and so do not depend on where those end.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import accumulate, chain
from math import log
from sys import getsizeof
from typing import Self
from zlib import crc32

from msgspec import Struct
from msgspec.structs import astuple

from prefold_policies.compact.search.stretches import stretches_of
from prefold_policies.compact.speakers.passages import Origin
from prefold_policies.compact.text.spans import pieces
from prefold_policies.compact.text.terms import terms_of, words_in
from prefold_policies.prompt.history import History
from prefold_policies.workspace import Workspace

SEGMENT_TOKENS = 32_000
SATURATION = 1.2  # BM25's k1
LENGTH_EFFECT = 0.75  # and its b
MAX_SCORED = 2000  # passages for one search, so that its cost does not grow with the history

Place = tuple[int, int]  # a position, and the index of a part


class Hit(Struct, frozen=True, gc=False):
    """A passage: the span from `start` to `end` of `whole`, which is one speaker's stretch of an item."""

    position: int
    stretch: int  # the stretch's number within the item
    origin: Origin
    whole: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.whole[self.start : self.end]

    @property
    def place(self) -> Place:
        return self.position, self.origin.part


class _Segment(Struct, frozen=True, gc=False):
    hashes: "array[int]"  # of the terms, sorted
    bounds: "array[int]"  # where each term's postings start
    postings: "array[int]"  # for each term, the passages that hold it, in order and once for each time that they do
    # The rest have an entry for each passage.
    positions: "array[int]"
    stretches: "array[int]"
    starts: "array[int]"
    ends: "array[int]"
    words_before: "array[int]"  # this has one more entry, for the total

    def postings_of(self, hashed: int) -> Sequence[int]:
        at = bisect_left(self.hashes, hashed)
        if at == len(self.hashes) or self.hashes[at] != hashed:
            return ()
        return self.postings[self.bounds[at] : self.bounds[at + 1]]


class Index:
    """Indexes the items at `span`, in passages of at most `chars` characters. They are numbered in order, from 0."""

    def __init__(self, history: History, span: range, chars: int, workspace: Workspace) -> None:
        self._history = history
        self._segments = [_segment(history, part, chars, workspace) for part in _divided(history, span)]
        self._firsts = [0, *accumulate(len(segment.positions) for segment in self._segments)]
        self._length = self._firsts[-1]
        # These are filled as they are needed, and shared with the views that `before` makes.
        self._counts: dict[str, tuple[list[int], list[int]]] = {}
        self._stretches: dict[int, list[tuple[Origin, str]]] = {}

    def __len__(self) -> int:
        return self._length

    def before(self, position: int) -> Self:
        """Returns the index that the items before `position` would have on their own, without building another."""
        view = copy(self)
        view._length = bisect_left(range(self._length), position, key=self.position)
        return view

    def holders(self, term: str) -> set[int]:
        """Returns the passages that hold a term."""
        return set(self._counted(term)[0][: self._frequency(term)])

    def rarity(self, term: str) -> float:
        return log((len(self) + 1) / (self._frequency(term) + 0.5))

    def scores(self, terms: Iterable[str]) -> dict[int, float]:
        """Scores the passages that hold any of the terms, or `MAX_SCORED` of them, starting with the rarest term's."""
        if not self._length:
            return {}
        last, at = self._found(self._length - 1)
        earlier = self._segments[: bisect_right(self._firsts, self._length - 1) - 1]
        usual_words = (sum([each.words_before[-1] for each in earlier]) + last.words_before[at + 1]) / self._length
        scores: dict[int, float] = {}
        saturations: dict[int, float] = {}
        for term in sorted(dict.fromkeys(terms), key=self._frequency):
            (numbers, counts), frequency = self._counted(term), self._frequency(term)
            for number in numbers[: min(frequency, MAX_SCORED)]:
                if number not in scores and len(scores) < MAX_SCORED:
                    length = 1 - LENGTH_EFFECT + LENGTH_EFFECT * self._words(number) / usual_words
                    scores[number], saturations[number] = 0, SATURATION * length
            most = self.rarity(term) * (SATURATION + 1)
            for at in range(frequency) if frequency <= MAX_SCORED else _places_of(scores, numbers):
                if (number := numbers[at]) in scores:
                    scores[number] += most * counts[at] / (counts[at] + saturations[number])
        return scores

    def position(self, number: int) -> int:
        segment, at = self._found(number)
        return segment.positions[at]

    def hit(self, number: int) -> Hit:
        """Reads a passage's text from the history."""
        segment, at = self._found(number)
        position = segment.positions[at]
        if position not in self._stretches:
            self._stretches[position] = stretches_of(self._history, position)
        origin, whole = self._stretches[position][stretch := segment.stretches[at]]
        return Hit(position, stretch, origin, whole, segment.starts[at], segment.ends[at])

    def _counted(self, term: str) -> tuple[list[int], list[int]]:
        """Returns the passages of the whole index that hold a term, in order, and how often each does."""
        if term not in self._counts:
            hashed, segments = _hashed(term), zip(self._firsts, self._segments, strict=False)
            counts = Counter([first + number for first, segment in segments for number in segment.postings_of(hashed)])
            self._counts[term] = list(counts), list(counts.values())
        return self._counts[term]

    def _frequency(self, term: str) -> int:
        return bisect_left(self._counted(term)[0], self._length)

    def _words(self, number: int) -> int:
        segment, at = self._found(number)
        return segment.words_before[at + 1] - segment.words_before[at]

    def _found(self, number: int) -> tuple[_Segment, int]:
        which = bisect_right(self._firsts, number) - 1
        return self._segments[which], number - self._firsts[which]


def _places_of(wanted: Iterable[int], numbers: list[int]) -> list[int]:
    """Returns the index in `numbers`, which are sorted, of each of `wanted` that is among them."""
    places = ((bisect_left(numbers, number), number) for number in wanted)
    return [at for at, number in places if at < len(numbers) and numbers[at] == number]


def _divided(history: History, span: range) -> Iterator[range]:
    start = span.start
    while start < span.stop:
        end = bisect_left(history.ends, history.ends[start] + SEGMENT_TOKENS, start + 1, span.stop)
        yield range(start, end)
        start = end


def _segment(history: History, span: range, chars: int, workspace: Workspace) -> _Segment:
    return workspace.memoised(
        ("search", history.chain[span.stop], span.start, chars),
        lambda: _indexed(history, span, chars),
        lambda segment: sum(map(getsizeof, astuple(segment))),
        memo=workspace.memos.indexes,
    )


def _indexed(history: History, span: range, chars: int) -> _Segment:
    rows: list[tuple[int, ...]] = []
    by_word: defaultdict[str, list[int]] = defaultdict(list)
    for position in span:
        for stretch, (_, text) in enumerate(stretches_of(history, position)):
            for start, end in pieces(text, chars):
                number, words = len(rows), words_in(text[start:end])
                rows.append((position, stretch, start, end, len(words)))
                for word in words:
                    by_word[word].append(number)
    by_hash: defaultdict[int, list[int]] = defaultdict(list)
    for word, numbers in by_word.items():
        for term in terms_of(word):
            by_hash[_hashed(term)] += numbers
    hashes = sorted(by_hash)
    postings = [sorted(by_hash[hashed]) for hashed in hashes]
    positions, stretches, starts, ends, lengths = (_packed([row[at] for row in rows]) for at in range(5))
    return _Segment(
        _packed(hashes),
        _packed([0, *accumulate(map(len, postings))]),
        _packed(list(chain.from_iterable(postings))),
        positions,
        stretches,
        starts,
        ends,
        _packed([0, *accumulate(lengths)]),
    )


def _hashed(term: str) -> int:
    return crc32(term.encode())


def _packed(numbers: list[int]) -> "array[int]":
    return array("H" if max(numbers, default=0) < 1 << 16 else "I", numbers)

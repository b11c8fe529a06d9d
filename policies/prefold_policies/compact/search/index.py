"""BM25 over the passages of a history, from an index of packed numbers that keeps no text.

The index is in segments that end at fixed places, so a longer history builds only its last one again. Scores use the
totals of all segments, and so do not depend on where those end.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from math import log
from sys import getsizeof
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

Place = tuple[int, int]  # a position, and the index of a part


class Hit(Struct, frozen=True, gc=False):
    """A passage, as a span of one speaker's stretch of an item."""

    position: int
    stretch: int  # its number within the item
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
    postings: "array[int]"  # a passage's number, once for each time that it holds the term
    # The rest are by passage.
    positions: "array[int]"
    stretches: "array[int]"
    starts: "array[int]"
    ends: "array[int]"
    lengths: "array[int]"  # in words
    words: int

    def holders(self, hashed: int) -> Sequence[int]:
        at = bisect_left(self.hashes, hashed)
        if at == len(self.hashes) or self.hashes[at] != hashed:
            return ()
        return self.postings[self.bounds[at] : self.bounds[at + 1]]


class Index:
    """Of the items at `span`, in passages of at most `chars`. Passages are numbered in order, from 0."""

    def __init__(self, history: History, span: range, chars: int, workspace: Workspace) -> None:
        self._history = history
        self._segments = [_segment(history, part, chars, workspace) for part in _divided(history, span)]
        self._firsts = [0, *accumulate(len(segment.positions) for segment in self._segments)]
        self._rarities: dict[str, float] = {}
        self._stretches: dict[int, list[tuple[Origin, str]]] = {}

    def __len__(self) -> int:
        return self._firsts[-1]

    def holders(self, term: str) -> set[int]:
        hashed = _hashed(term)
        segments = zip(self._firsts, self._segments, strict=False)
        return {first + number for first, segment in segments for number in segment.holders(hashed)}

    def rarity(self, term: str) -> float:
        if term not in self._rarities:
            hashed = _hashed(term)
            holders = sum([len(set(segment.holders(hashed))) for segment in self._segments])
            self._rarities[term] = log((len(self) + 1) / (holders + 0.5))
        return self._rarities[term]

    def scores(self, terms: Iterable[str]) -> dict[int, float]:
        """For each passage that holds any of the terms."""
        usual_length = sum([segment.words for segment in self._segments]) / max(len(self), 1)
        scores: defaultdict[int, float] = defaultdict(float)
        for term in dict.fromkeys(terms):
            hashed, most = _hashed(term), self.rarity(term) * (SATURATION + 1)
            for first, segment in zip(self._firsts, self._segments, strict=False):
                for number, times in Counter(segment.holders(hashed)).items():
                    length = 1 - LENGTH_EFFECT + LENGTH_EFFECT * segment.lengths[number] / usual_length
                    scores[first + number] += most * times / (times + SATURATION * length)
        return scores

    def position(self, number: int) -> int:
        segment, at = self._found(number)
        return segment.positions[at]

    def hit(self, number: int) -> Hit:
        """Its text is read from the history again."""
        segment, at = self._found(number)
        position = segment.positions[at]
        if position not in self._stretches:
            self._stretches[position] = stretches_of(self._history, position)
        origin, whole = self._stretches[position][stretch := segment.stretches[at]]
        return Hit(position, stretch, origin, whole, segment.starts[at], segment.ends[at])

    def _found(self, number: int) -> tuple[_Segment, int]:
        which = bisect_right(self._firsts, number) - 1
        return self._segments[which], number - self._firsts[which]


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
    postings = [by_hash[hashed] for hashed in hashes]
    positions, stretches, starts, ends, lengths = (_packed([row[at] for row in rows]) for at in range(5))
    return _Segment(
        _packed(hashes),
        _packed([0, *accumulate(map(len, postings))]),
        _packed(list(chain.from_iterable(postings))),
        positions,
        stretches,
        starts,
        ends,
        lengths,
        sum(lengths),
    )


def _hashed(term: str) -> int:
    return crc32(term.encode())


def _packed(numbers: list[int]) -> "array[int]":
    return array("H" if max(numbers, default=0) < 1 << 16 else "I", numbers)

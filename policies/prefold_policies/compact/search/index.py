"""A BM25 index of the passages of a history. It holds packed numbers, and no text.

The index is in segments that end at fixed places, so a longer history builds only its last one again. Scores use the
totals of all segments, and so do not depend on where those end.
"""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import accumulate, chain, islice
from math import log
from operator import sub
from sys import getsizeof
from typing import Self
from zlib import compress, crc32, decompress

from msgspec import Struct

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
    """The index of some neighbouring items. The memo keeps it compressed, since every live chat needs its own."""

    hashes: "array[int]"  # of the terms, sorted
    sizes: "array[int]"  # how many postings each term has
    # Each use of a term has a posting: how many passages it lies past the use before. The first counts from -1.
    postings: "array[int]"
    # The rest have an entry for each passage.
    positions: "array[int]"
    stretches: "array[int]"
    starts: "array[int]"
    ends: "array[int]"
    lengths: "array[int]"  # in words


class Index:
    """Indexes the items at `span`, in passages of at most `chars` characters. They are numbered in order, from 0."""

    def __init__(self, history: History, span: range, chars: int, workspace: Workspace) -> None:
        self._history = history
        segments = [_segment(history, part, chars, workspace) for part in _divided(history, span)]
        rows = (zip(each.positions, each.stretches, each.starts, each.ends, strict=True) for each in segments)
        self._passages = list(chain.from_iterable(rows))
        self._lengths = list(chain.from_iterable(each.lengths for each in segments))
        self._words_before = [0, *accumulate(self._lengths)]
        firsts = accumulate((len(each.lengths) for each in segments), initial=0)
        self._segments = [(next(firsts), each, [0, *accumulate(each.sizes)]) for each in segments]
        self._length = len(self._passages)
        self._rarities: dict[str, float] = {}
        # These are filled as they are needed, and shared with the views that `before` makes.
        self._counts: dict[str, tuple[list[int], list[int]]] = {}
        self._stretches: dict[int, list[tuple[Origin, str]]] = {}

    def __len__(self) -> int:
        return self._length

    def before(self, position: int) -> Self:
        """Returns the index that the items before `position` would have on their own, without building another."""
        view = copy(self)
        view._length, view._rarities = bisect_left(self._passages, (position,), hi=self._length), {}
        return view

    def holders(self, term: str) -> set[int]:
        """Returns the passages that hold a term."""
        return set(self._counted(term)[0][: self._frequency(term)])

    def rarity(self, term: str) -> float:
        if term not in self._rarities:
            self._rarities[term] = log((len(self) + 1) / (self._frequency(term) + 0.5))
        return self._rarities[term]

    def scores(self, terms: Iterable[str]) -> dict[int, float]:
        """Scores the passages that hold any of the terms, or `MAX_SCORED` of them, starting with the rarest term's."""
        per_word = SATURATION * LENGTH_EFFECT * self._length / max(self._words_before[self._length], 1)
        least, lengths = SATURATION * (1 - LENGTH_EFFECT), self._lengths
        scores: dict[int, float] = {}
        for term in sorted(dict.fromkeys(terms), key=self._frequency):
            (numbers, counts), frequency = self._counted(term), self._frequency(term)
            new = (number for number in islice(numbers, frequency) if number not in scores)
            scores.update(dict.fromkeys(islice(new, MAX_SCORED - len(scores)), 0.0))
            most = self.rarity(term) * (SATURATION + 1)
            for at in range(frequency) if frequency <= MAX_SCORED else _places_of(scores, numbers):
                if (number := numbers[at]) in scores:
                    scores[number] += most * counts[at] / (counts[at] + least + per_word * lengths[number])
        return scores

    def position(self, number: int) -> int:
        return self._passages[number][0]

    def hit(self, number: int) -> Hit:
        """Reads a passage's text from the history."""
        position, stretch, start, end = self._passages[number]
        if position not in self._stretches:
            self._stretches[position] = stretches_of(self._history, position)
        origin, whole = self._stretches[position][stretch]
        return Hit(position, stretch, origin, whole, start, end)

    def _postings(self, term: str) -> Iterator[tuple[int, "array[int]"]]:
        """Yields a term's postings in each segment that has any, with the number of that segment's first passage."""
        hashed = _hashed(term)
        for first, segment, bounds in self._segments:
            at = bisect_left(segment.hashes, hashed)
            if at < len(segment.hashes) and segment.hashes[at] == hashed:
                yield first, segment.postings[bounds[at] : bounds[at + 1]]

    def _counted(self, term: str) -> tuple[list[int], list[int]]:
        """Returns the passages of the whole index that hold a term, in order, and how often each does."""
        if term not in self._counts:
            uses = (islice(accumulate(steps, initial=first - 1), 1, None) for first, steps in self._postings(term))
            counts = Counter(chain.from_iterable(uses))
            self._counts[term] = list(counts), list(counts.values())
        return self._counts[term]

    def _frequency(self, term: str) -> int:
        """Returns how many passages hold a term."""
        if self._length < len(self._passages) or term in self._counts:
            return bisect_left(self._counted(term)[0], self._length)
        return sum([len(steps) - steps.count(0) for _, steps in self._postings(term)])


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
    packed = workspace.memoised(
        ("search", history.chain[span.stop], span.start, chars),
        lambda: [_packed(numbers) for numbers in _indexed(history, span, chars)],
        lambda columns: sum(map(getsizeof, columns)),
        memo=workspace.memos.indexes,
    )
    return _Segment(*map(_unpacked, packed))


def _indexed(history: History, span: range, chars: int) -> list[list[int]]:
    """Returns the fields of a segment."""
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
    uses = [sorted(by_hash[hashed]) for hashed in hashes]
    postings = list(chain.from_iterable(map(sub, numbers, [-1, *numbers]) for numbers in uses))
    return [hashes, list(map(len, uses)), postings, *([row[at] for row in rows] for at in range(5))]


def _hashed(term: str) -> int:
    return crc32(term.encode())


def _packed(numbers: list[int]) -> bytes:
    """Puts all the first bytes together, then all the second ones, and so on. Most of those are zero, and compress."""
    values = array("H" if max(numbers, default=0) < 1 << 16 else "I", numbers)
    raw, width = values.tobytes(), values.itemsize
    return values.typecode.encode() + compress(b"".join([raw[at::width] for at in range(width)]))


def _unpacked(packed: bytes) -> "array[int]":
    values, planes = array(chr(packed[0])), decompress(packed[1:])
    raw, count = bytearray(len(planes)), len(planes) // values.itemsize
    for at in range(values.itemsize):
        raw[at :: values.itemsize] = planes[at * count : (at + 1) * count]
    values.frombytes(raw)
    return values

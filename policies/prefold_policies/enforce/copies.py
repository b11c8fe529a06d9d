"""Finds the sentences and lines of a withheld document where other text repeats them.

Texts are compared word by word. A copy is therefore found whatever its case, spacing, punctuation or escapes: in
quotation marks, in a diff, wrapped at another width, or inside a JSON string.
"""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from prefold_policies.compact.text.terms import UNSPACED
from prefold_policies.effort import spend

MIN_CHARS = 25  # anything shorter is too likely to be written again by chance
MAX_WORDS = 32  # a longer sentence is looked for in pieces, which bounds the work at each word of a text
EFFORT_PER_CHAR = 3

_ONE_WORD = [1]  # a key or a number may be a whole line

# An escape is longer than its character. This fills the difference, so that offsets into the text stay true.
_FILLER = "\0"
_ESCAPE = re.compile(r"\\++(?:u(?P<code>[0-9a-fA-F]{4})|(?P<control>[bfnrtBFNRT]))?|&(?:amp;)*+(?P<entity>#?\w{2,8};)?")
_LETTER = rf"[^\W_{UNSPACED}\U00010000-\U0010ffff]"
_WORD = re.compile(rf"[{UNSPACED}]\0*+|{_LETTER}++(?:\0++{_LETTER}*+)*+")
_BREAK = re.compile(
    r"""\n|(?<=[。！？；：])|(?<=[.!?:।؟])(?=[\0"'”’)*]{0,12}+\s)"""  # the end of a line or of a sentence
    r"""|(?<=\d)[\t→|]"""  # a line's number
    r"""|"\s*+[:,][\s\[{]*+"|</?[a-zA-Z][^<>\n]{0,200}+>"""  # what lies between two values in JSON or XML
)
_FULL_STOP = re.compile(r"(?:[.!?。！？।؟]\0*+)?")
_DECORATION = re.compile(r"\0|(?<=\s)\s++|(\W)\1{3,}+")


class HashedSentence(NamedTuple):
    """A sentence or line of a document, known by hashes alone so that the memo holds none of its text."""

    start: int  # of its first two words
    words: int
    whole: int


class FoundCopy(NamedTuple):
    start: int
    end: int
    sentence: HashedSentence


def sentences_of(text: str) -> set[HashedSentence]:
    """Returns what to look for, so that every run of whole sentences or lines of `MIN_CHARS` or more is found.

    A short sentence is joined to its neighbours, once on each side, until together they are long enough.
    """
    spend(EFFORT_PER_CHAR * len(text))
    pieces = [(words, piece) for piece in _BREAK.split(_unescaped(text)) if (words := _words(piece))]
    sizes = [len(_DECORATION.sub("", piece.strip())) + 1 for _, piece in pieces]
    runs = set(_shortest_runs(sizes))
    runs.update((len(sizes) - stop, len(sizes) - start) for start, stop in _shortest_runs(sizes[::-1]))
    words = [word for piece_words, _ in pieces for word in piece_words]
    bounds = [0, *accumulate(len(piece_words) for piece_words, _ in pieces)]
    return {sentence for start, stop in runs for sentence in _hashed(words[bounds[start] : bounds[stop]])}


class CopyFinder:
    """Looks for any number of sentences in one pass over a text."""

    def __init__(self) -> None:
        self._lengths: dict[int, list[int]] = {}  # of the sentences that start with two given words, longest first
        self._sentences: dict[int, HashedSentence] = {}

    def add(self, sentences: Iterable[HashedSentence]) -> None:
        for sentence in sentences:
            self._sentences[sentence.whole] = sentence
            if sentence.words not in (lengths := self._lengths.get(sentence.start, _ONE_WORD)):
                self._lengths[sentence.start] = sorted([*lengths, sentence.words], reverse=True)

    def copies_in(self, text: str) -> list[FoundCopy]:
        """Returns the longest copy that starts at each word, in order. They may overlap."""
        if not self._sentences:
            return []
        spend(EFFORT_PER_CHAR * len(text))
        words, found = tuple(_words(text := _unescaped(text))), []
        for at in range(len(words)):
            for length in self._lengths.get(hash(words[at : at + 2]), _ONE_WORD):
                if sentence := self._sentences.get(hash(words[at : at + length])):
                    found.append((at, sentence))
                    break
        spans = [word.span() for word in _WORD.finditer(text)] if found else []
        return [FoundCopy(spans[at][0], _end(text, spans[at + each.words - 1][1]), each) for at, each in found]


def merged(text: str, copies: Iterable[FoundCopy]) -> list[tuple[int, int]]:
    """Returns the start and end of each stretch of copies that has no other word in it."""
    stretches: list[tuple[int, int]] = []
    for start, end, _ in copies:
        if stretches and (start <= stretches[-1][1] or not _words(_unescaped(text[stretches[-1][1] : start]))):
            start, last_end = stretches.pop()
            end = max(end, last_end)
        stretches.append((start, end))
    return stretches


def _shortest_runs(sizes: list[int]) -> Iterator[tuple[int, int]]:
    """Yields, for each piece, the fewest pieces from it on that are long enough. A size includes one space."""
    stop = total = 0
    for start, size in enumerate(sizes):
        while total <= MIN_CHARS and stop < len(sizes):
            total, stop = total + sizes[stop], stop + 1
        if total > MIN_CHARS:
            yield start, stop
        total -= size


def _hashed(words: list[str]) -> Iterator[HashedSentence]:
    last = max(len(words) - MAX_WORDS, 0)
    for start in (*range(0, last, MAX_WORDS), last):
        piece = tuple(words[start : start + MAX_WORDS])
        yield HashedSentence(hash(piece[:2]), len(piece), hash(piece))


def _words(text: str) -> list[str]:
    return " ".join(_WORD.findall(text)).replace(_FILLER, "").casefold().split()


def _end(text: str, last_word_end: int) -> int:
    full_stop = _FULL_STOP.match(text, last_word_end)
    assert full_stop
    return full_stop.end()


def _unescaped(text: str) -> str:
    """Undoes the escapes of JSON and HTML, however often they were applied, and keeps the text's length."""
    return _ESCAPE.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    if escape["code"]:
        character = chr(int(escape["code"], 16))
    elif escape[0].startswith("&"):
        character = html.unescape(f"&{escape['entity'] or ''}")
    else:
        character = {"n": "\n", "t": "\t"}.get(escape["control"], " ")
    return character.rjust(len(escape[0])) if character.isspace() else character.ljust(len(escape[0]), _FILLER)

"""Cuts prose into sentences, and code or data into lines. Each piece comes with its offset, and is verbatim."""

import re
from collections.abc import Iterator

from prefold_policies.compact.ledger.cues import LANGUAGES, any_of

WINDOW_CHARS = 16_384  # no pattern runs over more at once, so that other threads get their turn
MAX_SENTENCE_CHARS = 600
MAX_LINE_CHARS = 160

Piece = tuple[int, str]

_BREAK = re.compile(
    r"""[.!?](?<![.!?]{2})[.!?]*+["'”’)*]{0,3}(?=\s)|[。！？；]++[”’）]?|[!?](?=[^\x00-\x7f])|;(?=\s)"""
    r"|\n(?![a-z])"  # a line that starts in lower case goes on with a wrapped sentence
)
_ABBREVIATED = re.compile(
    rf"(?:\b(?i:{any_of(short for language in LANGUAGES for short in language.abbreviations)})|\b[A-Z]|^\s*\d\d?)\.$"
)
_FORMULA = re.compile(r"\s{0,20}(?:\\\[.{1,400}?\\\]|\$\$.{1,400}?\$\$)", re.DOTALL)
_FENCE = re.compile(r"^ {0,8}```.*", re.MULTILINE)
_CUTS = (("}, ", "},", ". "), (", ", '",', "，"), (" ",))


def windows(text: str) -> Iterator[Piece]:
    start = 0
    while len(text) - start > WINDOW_CHARS:
        least, most = start + WINDOW_CHARS // 2, start + WINDOW_CHARS
        cuts = (text.rfind(mark, least, most) + len(mark) for mark in ("\n", "\\n", ". ", "。", " "))
        end = next((cut for cut in cuts if cut > least), most)
        yield start, text[start:end]
        start = end
    yield start, text[start:]


def blocks(text: str) -> Iterator[tuple[int, str, bool]]:
    """Stretches of bounded size, and whether each lies inside a code fence."""
    fenced = False
    for offset, window in windows(text):
        start = 0
        for fence in _FENCE.finditer(window) if "```" in window else ():
            if fence[0].count("```") == 1:
                yield offset + start, window[start : fence.start()], fenced
                start, fenced = fence.end(), not fenced
        yield offset + start, window[start:], fenced


def sentences(block: str) -> Iterator[Piece]:
    """A displayed formula stays with the words that lead up to it."""
    start = 0
    for found in _BREAK.finditer(block):
        end = found.end()
        if end <= start or (found[0] == "." and _ABBREVIATED.search(block[max(start, end - 9) : end])):
            continue
        if found[0] == "\n" and (formula := _FORMULA.match(block, end)):
            end = formula.end()
        yield from chunks(start, block[start:end], MAX_SENTENCE_CHARS)
        start = end
    yield from chunks(start, block[start:], MAX_SENTENCE_CHARS)


def chunks(offset: int, text: str, limit: int) -> Iterator[Piece]:
    """`text` without the space around it, cut at the best places if it is longer than `limit`."""
    start, stop = len(text) - len(text.lstrip()), len(text.rstrip())
    while start < stop:
        end = stop if stop - start <= limit else _cut(text, start + limit // 3, start + limit)
        if piece := text[start:end].strip():
            yield offset + text.index(piece[0], start), piece
        start = end


def _cut(text: str, least: int, most: int) -> int:
    for marks in _CUTS:
        at, mark = max((text.rfind(mark, least, most), mark) for mark in marks)
        if at >= 0:
            return at + len(mark)
    return most

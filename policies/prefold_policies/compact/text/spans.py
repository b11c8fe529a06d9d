"""Cuts text into sentences, or into blocks of whole lines. No cut falls inside a word or a number."""

import re
from collections.abc import Iterator

from prefold_policies.compact.text.cues import LANGUAGES, any_of

BLOCK_CHARS = 240
MAX_SENTENCE_CHARS = 600
MAX_WORD_CHARS = 2000  # a longer one is data, and is never quoted

Span = tuple[int, int]

# It begins with one class of characters, which `re` finds many times faster than it tries each alternative.
_BREAK = re.compile(
    r"[.!?。！？；\n](?:"
    r"""(?<=[.!?])(?<![.!?]{2})[.!?]*+["'”’)*]{0,3}(?=\s)"""
    r"|(?<=[。！？；])[。！？；]*+[”’）」』]?"
    r"|(?<=[!?])(?=[^\x00-\x7f])"
    r"|(?<=\n)(?![a-z]))"  # a line that starts in lower case goes on with a wrapped sentence
)
_ABBREVIATION = any_of(short for language in LANGUAGES for short in language.abbreviations)
_ABBREVIATED = re.compile(rf"(?:\b(?i:{_ABBREVIATION})|\b[A-Z]|^[\s*#]*\d\d?)\.$")
_FORMULA = re.compile(r"\s{0,20}(?:\\\[.{1,400}?\\\]|\$\$.{1,400}?\$\$)", re.DOTALL)
_FENCE = re.compile(r"^ {0,8}```[^`\n]*$", re.MULTILINE)
_VISIBLE = re.compile(r"\S")
_WORD_END = re.compile(r'\s|(?<=[。，、；])|(?<=,)(?=["{\[])|\Z')
# These are the places where a text may be cut, best first. A line break in JSON is spelled with a backslash.
_CUTS = (
    ("\n\n",),
    ("\n", "\\n"),
    (" && ", ". ", "? ", "! ", "。", "？", "！"),
    ("}, ", "},", "; ", "；"),
    (", ", "，"),
    (" ",),
)


def trimmed(text: str, start: int, end: int) -> Span:
    """Returns the span without the white space at either end. It is empty if nothing else is there."""
    if not (visible := _VISIBLE.search(text, start, end)):
        return start, start
    while text[end - 1].isspace():
        end -= 1
    return visible.start(), end


def line_around(text: str, at: int, start: int, end: int) -> Span:
    """Returns the line that holds `at`, within `start` and `end`."""
    line_end = text.find("\n", at, end)
    return trimmed(text, max(start, text.rfind("\n", start, at) + 1), end if line_end < 0 else line_end)


def blocks(text: str, start: int, end: int, limit: int = BLOCK_CHARS) -> Iterator[Span]:
    """Yields whole lines, about `limit` characters at a time."""
    start, end = trimmed(text, start, end)
    while start < end:
        if end - start <= limit * 5 // 4:
            yield start, end
            return
        cut = _end_of_block(text, start, end, limit)
        if cut - start <= MAX_WORD_CHARS:
            yield trimmed(text, start, cut)
        start = trimmed(text, cut, end)[0] if cut < end else end


def _end_of_block(text: str, start: int, end: int, limit: int) -> int:
    """A block would rather be short or long than end inside a line, and it never ends inside a word."""
    least, most = start + limit // 3, start + limit
    for cut in (text.rfind("\n\n", least, most), text.rfind("\n", start, most), text.find("\n", most, most + limit)):
        if start < cut < end:
            return cut
    if best := _best_cut(text, least, most):
        return best
    word_end = _WORD_END.search(text, most, end)
    return word_end.start() if word_end else end


def cut_before(text: str, start: int, chars: int) -> int:
    """Returns the best end for a piece that begins at `start` and has at most `chars` characters."""
    if len(text) - start <= chars:
        return len(text)
    return _best_cut(text, start + chars // 2, start + chars) or start + chars


def pieces(text: str, chars: int) -> Iterator[Span]:
    """Yields pieces of at most `chars` characters, which together are the whole text."""
    start = 0
    while start < len(text):
        yield start, (start := cut_before(text, start, chars))


def _best_cut(text: str, least: int, most: int) -> int | None:
    for marks in _CUTS:
        if ends := [at + len(mark) for mark in marks if (at := text.rfind(mark, least, most)) >= 0]:
            return max(ends)
    return None


def fenced(text: str, start: int, end: int) -> Iterator[tuple[int, int, bool]]:
    """Yields stretches of the text, and whether each lies inside a code fence."""
    inside = False
    for fence in _FENCE.finditer(text, start, end) if "```" in text else ():
        yield start, fence.start(), inside
        start, inside = fence.end(), not inside
    yield start, end, inside


def sentences(text: str, start: int, stop: int) -> Iterator[Span]:
    """A displayed formula stays with the words that lead up to it."""
    for found in _BREAK.finditer(text, start, stop):
        end = found.end()
        if end <= start or (found[0] == "." and _ABBREVIATED.search(text[max(start, end - 9) : end])):
            continue
        if found[0] == "\n" and (formula := _FORMULA.match(text, end, stop)):
            end = formula.end()
        yield from blocks(text, start, end, MAX_SENTENCE_CHARS)
        start = end
    if start < stop:
        yield from blocks(text, start, stop, MAX_SENTENCE_CHARS)

"""Where a text may be cut, so that what is quoted reads as a whole."""

import re
from collections.abc import Iterator

# The best kind of place first. A line break in JSON is spelled with a backslash.
_BREAKS = (
    ("\n\n",),
    ("\n", "\\n"),
    (". ", "? ", "! ", "。", "？", "！"),
    ("}, ", "},", "; ", "；"),
    (", ", "，"),
    (" ",),
)
_SENTENCE = re.compile(
    r"\S.*?(?:(?<!\b[A-Z])(?<!\b[DMS][rst])[.!?][\"'”’)*]*(?=\s)|[。！？；]+|(?<=\S)(?=[^\S\n]*+$))", re.MULTILINE
)


def cut_before(text: str, start: int, chars: int) -> int:
    """The best end for a piece that begins at `start` and has at most `chars`."""
    if len(text) - start <= chars:
        return len(text)
    least, most = start + chars // 2, start + chars
    for marks in _BREAKS:
        if ends := [at + len(mark) for mark in marks if (at := text.rfind(mark, least, most)) >= 0]:
            return max(ends)
    return most


def pieces(text: str, chars: int) -> Iterator[tuple[int, int]]:
    """The start and the end of each. Together they are the whole text."""
    start = 0
    while start < len(text):
        yield start, (start := cut_before(text, start, chars))


def sentences(text: str) -> Iterator[tuple[int, int]]:
    """The start and the end of each sentence or line, without the space around it."""
    return (found.span() for found in _SENTENCE.finditer(text))

"""Finds what a person has plainly pasted into a message. In doubt, a text is the person's own."""

import re
from collections.abc import Iterator

from prefold_policies.compact.text.spans import Span, fenced

FEWEST_LINES, FEWEST_CHARS = 3, 240  # Less than this may well have been typed, however technical it looks.
MAX_FRAME_CHARS = 100

_NOT_OF_PROSE = re.compile(r"[^\w\s,.'’，。]|[\d_]|  ")
_PARAGRAPH = re.compile(r"(?:[^\S\n]*+\S[^\n]*+\n?)++")
_LINE = re.compile(r"[^\n]*\S[^\n]*")
_LIST_ITEM = re.compile(r"\s*(?:[-*•|#]+|\d\d?[.)、])\s")
_OUTPUT_LINE = re.compile(r"\s*[$❯] |[\w.-]+(?:: | \| )|\s{4}|\t")
_MAIL = re.compile(r"(?:(?:From|To|Cc|Subject|Date|Sent): [^\n]*+\n?){2,}|-+ ?(?:Forwarded|Original) [Mm]essage")
_QUOTATION = re.compile(r"""(?:>[^\n]*+\n?)++|["“«「][^"“”«»「」]{30,}["”»」]\s*|\"\"\".*\"\"\"\s*""", re.DOTALL)


def is_prose(text: str) -> bool:
    """Judges by the start of the text: code, logs and data are thick with signs and figures."""
    sample = text[:400]
    return 5 * len(_NOT_OF_PROSE.findall(sample)) < len(sample.encode(errors="replace"))  # 字 counts as three letters.


def divided(text: str, start: int, end: int) -> Iterator[tuple[int, int, bool]]:
    """Yields stretches that together make up the text, and whether each was pasted."""
    for first, last, is_code in fenced(text, start, end):
        for paste in _pastes(text, first, last) if not is_code and text.find("\n", first, last) >= 0 else ():
            yield first, paste[0], False
            yield *paste, True
            first = paste[1]
        yield first, last, is_code


def _pastes(text: str, start: int, end: int) -> Iterator[Span]:
    paragraphs = [found.span() for found in _PARAGRAPH.finditer(text, start, end)]
    for number, (first, last) in enumerate(paragraphs):
        if _MAIL.match(text, first, last):
            # A last paragraph may be the person's own again, unless it is all of the mail's body.
            yield first, paragraphs[max(len(paragraphs) - 2, min(number + 1, len(paragraphs) - 1))][1]
            return
        if _QUOTATION.fullmatch(text, first, last):
            yield first, last
        else:
            yield from _output(text, first, last)


def _output(text: str, start: int, end: int) -> Iterator[Span]:
    """Yields the lines of a paragraph from the first to the last that a program seems to have printed."""
    lines = list(_LINE.finditer(text, start, end)) if end - start >= FEWEST_CHARS else []
    if len(lines) < FEWEST_LINES or 2 * sum(bool(_LIST_ITEM.match(line[0])) for line in lines) >= len(lines) - 1:
        return
    technical = [at for at, line in enumerate(lines) if not is_prose(line[0])]
    printed = [
        at for at, line in enumerate(lines) if at in technical[:1] + technical[-1:] or _OUTPUT_LINE.match(line[0])
    ]
    if len(technical) >= 2 and len({*technical, *printed}) >= max(FEWEST_LINES, (printed[-1] - printed[0]) * 0.7):
        first, last = lines[printed[0]].start(), lines[printed[-1]].end()
        # Longer prose beside it may be pasted too, and a mark on only a part would pass that off as the person's.
        if max(first - start, end - last) <= MAX_FRAME_CHARS:
            yield first, last

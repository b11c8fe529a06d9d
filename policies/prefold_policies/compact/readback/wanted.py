"""Parses source ids as a model writes them: `m37`, `m37-m39`, `m3, m7`, or `m37:1200` to start at a character."""

import re

from msgspec import Struct

from prefold_policies.prompt.item import source_id

_SPAN = re.compile(
    r"m(?P<first>\d{1,9})(?::(?P<offset>\d{1,12}))?(?:\s*(?:[-–—~]|\.{2,3}|to)\s*m?(?P<last>\d{1,9}))?\b", re.IGNORECASE
)
_BETWEEN = re.compile(r"""(?:[\s,;，、.'"`()\[\]]|and)*""")


class Span(Struct, frozen=True, gc=False):
    first: int  # this and `last` are positions
    last: int
    offset: int = 0  # where to start in the text of the first

    def __str__(self) -> str:
        start = source_id(self.first) + (f":{self.offset}" if self.offset else "")
        return f"{start}-{source_id(self.last)}" if self.last > self.first else start


def spans_in(what: str) -> list[Span]:
    """Returns an empty list unless the text is nothing but ids."""
    if not _BETWEEN.fullmatch(_SPAN.sub("", what)):
        return []
    spans = []
    for found in _SPAN.finditer(what):
        first, last = sorted(int(number) - 1 for number in (found["first"], found["last"] or found["first"]))
        spans.append(Span(first, last, int(found["offset"] or 0)))
    return list(dict.fromkeys(spans))

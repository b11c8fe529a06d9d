"""The lines of a file that say what is in it: definitions and headings."""

import re
from collections.abc import Iterator
from itertools import islice

from prefold_policies.compact.text.spans import Span, trimmed

MAX_LINES = 30
MAX_SEARCHED_CHARS = 60_000

# It begins with the line break, which `re` finds many times faster than it tries `^` at each character.
_DEFINITION = re.compile(
    r"\n[ +]*+(?:\d++[→\t:-])?[ \t]*+"
    r"((?:(?:export|default|pub|public|private|protected|static|async|abstract) )*+"
    r"(?:def|class|func|function|fn|type|interface|struct|enum|trait|impl|(?<=export )const|##+) [^\n]{3,160})(?=\n|\Z)"
)
_DATA_TYPE = re.compile(r"\b(?:type|interface|struct|enum) .*\{$")
_MEMBERS = re.compile(r"(?:\n[^\n{}]{0,100}){1,10}?\n[^\n{}]{0,12}\};?(?=\n|\Z)")  # if they are few


def definitions(text: str, start: int, end: int) -> Iterator[Span]:
    if end - start > MAX_SEARCHED_CHARS:
        end = text.rfind("\n", start, start + MAX_SEARCHED_CHARS)
    for found in islice(_DEFINITION.finditer(text, start, end), MAX_LINES):
        members = _MEMBERS.match(text, found.end(), end) if _DATA_TYPE.search(found[1]) else None
        yield trimmed(text, found.start(1), (members or found).end())

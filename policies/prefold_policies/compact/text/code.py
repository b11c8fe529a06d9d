"""Tells the lines that say what is in a file, its definitions and headings, from those that any file has."""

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
_IMPORT = (
    r"""(?:import\b|from \S+ import\b|package \w|use \w+::|using \w[\w.]*;|#include |#!/|\} from ['"]"""
    r"""|(?:const|let|var) [^=\n]{1,100}= require\(|(?:\w+ )?"[\w./@-]+"$)"""
)
_BOILERPLATE = re.compile(rf"[+-]?\s*{_IMPORT}")
# After the first import, lines that only list names or close a bracket belong to the imports too.
_PROLOGUE = re.compile(
    rf"(?:\s*+\+?(?:\d++[→\t])?[ \t]*+(?:{_IMPORT}[^\n]*+|(?:type )?\w++,$|[)}}]?$)\n){{1,300}}+", re.MULTILINE
)


def is_boilerplate(line: str) -> bool:
    return bool(_BOILERPLATE.match(line))


def past_boilerplate(text: str, start: int, end: int) -> int:
    """Returns where the code goes on after the imports that it starts with."""
    prologue = _PROLOGUE.match(text, start, end)
    return prologue.end() if prologue and "import" in prologue[0] else start


def definitions(text: str, start: int, end: int) -> Iterator[Span]:
    if end - start > MAX_SEARCHED_CHARS:
        end = text.rfind("\n", start, start + MAX_SEARCHED_CHARS)
    for found in islice(_DEFINITION.finditer(text, start, end), MAX_LINES):
        members = _MEMBERS.match(text, found.end(), end) if _DATA_TYPE.search(found[1]) else None
        yield trimmed(text, found.start(1), (members or found).end())

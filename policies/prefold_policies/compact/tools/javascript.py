"""Some clients have the model write a program that calls their tools. These are the pieces of such a program."""

import re

CALLS_TOOLS = re.compile(r"\btools\.\w+\(")
# One that is never closed matches too, so that no text is searched twice.
STRING = r"""(?:"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|`(?:[^`\\]++|\\.)*+`?)"""
COMMENT = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"

_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def unquoted(literal: str) -> str:
    """Halves of a surrogate pair are joined, and a lone one is replaced."""

    def character(escape: re.Match[str]) -> str:
        return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _CONTROLS.get(escape[1], escape[1])

    return _ESCAPE.sub(character, literal[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

"""`<prefold-document>` markers: which documents a text declares, and where each lies."""

import html
import re
from collections.abc import Iterator

from msgspec import Struct

from prefold_policies.prompt.conversation import DocumentRef

OUTDATED_FLAG = "outdated"

# Tool results are often JSON inside a string, where any punctuation may come escaped, and more than once.
_LESS, _GREATER, _EQUALS = r"(?:<|\\{1,4}u003c)", r"(?:>|\\{1,4}u003e)", r"(?:=|\\{1,4}u003d)"
_SLASH, _SPACE, _QUOTE = r"(?:\\{0,4}/)", r"(?:\s|\\{1,4}[nrt])", r"""(?:\\{0,7}["']|\\{1,4}u002[27])"""
# A quoted value may hold brackets. It stops short of the next marker, which keeps the search linear.
_QUOTED = rf"(?P<quote>{_QUOTE})(?:(?!{_LESS}{_SLASH}?prefold-document).)*?(?P=quote)"
_WELL_FORMED = rf"(?>{_SPACE}+[\w:.-]+(?:\s*{_EQUALS}\s*(?:{_QUOTED}|[\w:.-]+))?)*{_SPACE}*/?"
_TAG = re.compile(
    rf"{_LESS}(?P<closing>{_SLASH})?prefold-document(?![\w-])"
    rf"(?P<attributes>{_WELL_FORMED}|[^<>]{{0,2048}}?){_GREATER}",
    re.IGNORECASE | re.DOTALL,
)
# Every attribute is read, so that neither `chunk-id="7"` nor `url="?id=7"` is taken for the id.
_ATTRIBUTE = re.compile(
    r"""\\{1,4}[nrt]|(?P<name>[\w:.-]+)(?:\s*=\s*(?:(?P<quote>["'])(?P<quoted>.*?)(?P=quote)|(?P<bare>\S+)))?""",
    re.DOTALL,
)
_PLAIN, _ESCAPED = re.compile(r'=\s*"'), re.compile(r"""\\(?:u[0-9a-fA-F]{4}|["'/])""")
_JSON_ESCAPE = re.compile(r"""\\(?:u([0-9a-fA-F]{4})|([\\"'/]))""")
_JSON_DEPTH = 3
_ENTITY = re.compile(r"&#?\w+;")  # `html.unescape` needs no semicolon, and would spoil a URL's `&section=2`
_NEEDS_QUOTES = re.compile(r"""["'\u2018\u2019\u201c\u201d\\]""")
_FLAG = re.compile(rf"\s{OUTDATED_FLAG}$")


class MarkedDocument(Struct, frozen=True, gc=False):
    """`text[start:end]` is the document with its markers, and `text[body_start:body_end]` is what lies between."""

    document: DocumentRef
    start: int
    tag_end: int  # just before the opening marker's closing bracket
    body_start: int
    body_end: int
    end: int
    outdated: bool = False


def marked_documents(text: str) -> list[MarkedDocument]:
    """Every document in `text`, by start. Markers nest, and an unclosed one runs to the end."""
    if "old-" not in text and "OLD-" not in text:  # far quicker than the pattern
        return []
    found, opened = [], []
    for tag in _TAG.finditer(text):
        if not tag["closing"]:
            opened.append(tag)
        elif opened:
            found.append(_marked(opened.pop(), tag.start(), tag.end()))
    found += [_marked(tag, len(text), len(text)) for tag in opened]
    return sorted(found, key=lambda marked: marked.start)


def split_documents(text: str) -> Iterator[tuple[str, MarkedDocument | None]]:
    """`text` in order, as the speaker's own stretches (None) and the bodies of the outermost documents."""
    position = 0
    for marked in marked_documents(text):
        if marked.start >= position:
            yield text[position : marked.start], None
            yield text[marked.body_start : marked.body_end], marked
            position = marked.end
    yield text[position:], None


def _marked(tag: re.Match[str], body_end: int, end: int) -> MarkedDocument:
    attributes = _ATTRIBUTE.finditer(_out_of_json(tag["attributes"]))
    values = {found["name"].lower(): _value(found) for found in attributes if found["quote"] or found["bare"]}
    document = DocumentRef(values.get("id", ""), values.get("version"))
    outdated = bool(_FLAG.search(tag["attributes"]))
    return MarkedDocument(document, tag.start(), tag.end("attributes"), tag.end(), body_end, end, outdated)


def _out_of_json(attributes: str) -> str:
    """A bare double quote shows that no JSON string is left, so any backslash after that is the id's own."""
    for _ in range(_JSON_DEPTH):
        if _PLAIN.search(attributes) or not _ESCAPED.search(attributes):
            break
        attributes = _JSON_ESCAPE.sub(lambda found: found[2] or chr(int(found[1], 16)), attributes)
        attributes = attributes.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins surrogate pairs
    return attributes


def _value(attribute: re.Match[str]) -> str:
    """Empty if its quotes are curly or unclosed. The request is then refused, where a guess could miss a revocation."""
    value = _ENTITY.sub(lambda found: html.unescape(found[0]), attribute["bare"] or attribute["quoted"])
    return "" if attribute["bare"] and _NEEDS_QUOTES.search(value) else value.strip()

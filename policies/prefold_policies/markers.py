"""`<prefold-document>` markers: which documents a text declares, and where each lies."""

import html
import re
from collections.abc import Iterator

from msgspec import Struct

from prefold_policies.conversation import DocumentRef

OUTDATED_FLAG = "outdated"

# Tool results are often JSON inside a string, where quotes, slashes and angle brackets come escaped.
_LESS, _GREATER = r"(?:<|\\{1,4}u003c)", r"(?:>|\\{1,4}u003e)"
_TAG = re.compile(
    rf"{_LESS}(?P<closing>\\{{0,4}}/)?prefold-document(?![\w-])(?P<attributes>[^<>]{{0,2048}}?){_GREATER}",
    re.IGNORECASE,
)
_ATTRIBUTE = re.compile(
    r"""\b(?P<name>id|version)\s*=\s*(?:(?P<escape>\\*+)(?P<quote>["'])(?P<quoted>.*?)(?P=escape)(?P=quote)|(?P<bare>\S+))""",
    re.IGNORECASE | re.DOTALL,
)
_JSON_ESCAPE = re.compile(r"\\+u([0-9a-fA-F]{4})|\\+(/)")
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
    values = {found["name"].lower(): _value(found) for found in _ATTRIBUTE.finditer(tag["attributes"])}
    document = DocumentRef(values.get("id", ""), values.get("version"))
    outdated = bool(_FLAG.search(tag["attributes"]))
    return MarkedDocument(document, tag.start(), tag.end("attributes"), tag.end(), body_end, end, outdated)


def _value(attribute: re.Match[str]) -> str:
    value = attribute["bare"] or attribute["quoted"]
    if attribute["escape"]:
        value = _JSON_ESCAPE.sub(lambda found: found[2] or chr(int(found[1], 16)), value)
        value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins surrogate pairs
    return html.unescape(value).strip()

"""Finds the tags of `<prefold-document>` markers, however they are spelled, and the documents that each names."""

import html
import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from msgspec import Struct

from prefold_policies.prompt.item import DocumentRef

OUTDATED_FLAG = "outdated"
MAX_GUESSES = 4  # how many times `id=` is read in one broken tag

# Any text or JSON that holds a tag shows one of these. Each begins with a literal, so searching for it is quick.
_PLAIN_NAME, _ESCAPED_LETTER = re.compile(r"-(?<=(?i:prefold-))(?i:document)"), re.compile(r"\\u00(?:2[dD]|3\d|[4-7])")
_PLAIN_NAME_BYTES, _ESCAPED_LETTER_BYTES = (
    re.compile(each.pattern.encode()) for each in (_PLAIN_NAME, _ESCAPED_LETTER)
)


def escapable(character: str) -> str:
    """Tool results are often JSON inside a string, where any character may come escaped, and more than once."""
    # A search is quick only while each branch begins with a literal.
    codes = "|".join(sorted({f"{ord(case):04x}" for case in (character, character.upper())}))
    return rf"(?:{character}|\\\\{{0,7}}u(?:{codes}))"


_LESS, _GREATER, _EQUALS = map(escapable, "<>=")
_SLASH, _SPACE = rf"(?:\\{{0,8}}{escapable('/')})", r"(?:\s|\\{1,8}[nrt])"
_QUOTE = r"""(?:\\{0,7}["']|\\{1,4}u002[27])"""
_NAME = "".join(map(escapable, "prefold-document"))
_START = re.compile(rf"{_LESS}(?:(?P<closing>{_SLASH})|\s{{0,4}}){_NAME}(?![\w-])", re.IGNORECASE)
_VALUE = rf"(?:(?P<quote>{_QUOTE}).*?(?P=quote)|[\w:.-]+)"
_WELL_FORMED = re.compile(
    rf"(?P<attributes>(?>{_SPACE}+(?:[\w:.-]++\s*+{_EQUALS}\s*+{_VALUE}|{OUTDATED_FLAG}))*{_SPACE}*/?){_GREATER}",
    re.IGNORECASE | re.DOTALL,
)
_ANY_FORM = re.compile(rf"(?P<attributes>[^<>]{{0,2048}}?){_GREATER}", re.IGNORECASE)
# Every attribute is read, so that neither `chunk-id="7"` nor `url="?id=7"` is taken for the id.
_ATTRIBUTE = re.compile(
    r"""\\{1,8}[nrt]|(?P<name>[\w:.-]+)(?:\s*=\s*(?:(?P<quote>["'])(?P<quoted>.*?)(?P=quote)|(?P<bare>[\w:.-]+)))?""",
    re.DOTALL,
)
_PLAIN, _ESCAPED = re.compile(r'=\s*+"'), re.compile(r"""\\(?:u[0-9a-fA-F]{4}|["'/])""")
_JSON_ESCAPE = re.compile(r"""\\(?:u([0-9a-fA-F]{4})|([\\"'/]))""")
_JSON_DEPTH = 6
_ENTITY = re.compile(r"&#?\w{1,32};")  # `html.unescape` needs no semicolon, and would spoil a URL's `&section=2`
_FLAG = re.compile(rf"\s{OUTDATED_FLAG}$")
_FIT_ID = re.compile(r"[^\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ud800-\udfff]{1,1024}")

_MARKS = "\"'`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"  # whatever may have been meant as a quote
_ID = re.compile(rf"(?:(?<![\w?&-])|(?<=\\[nrt]))id\s*+[=:]\s*+(?:\\*+[{_MARKS}]|&quot;)?\s*+", re.IGNORECASE)
_VERSION = re.compile(rf"(?<![\w?&-])version\s*+=\s*+[{_MARKS}]([^{_MARKS}<>=]++)[{_MARKS}]", re.IGNORECASE)
_NEXT = r"(?:\s{0,8}/?>|[\s,;]{1,8}[\w:.-]{1,40}\s?=)"  # the tag's end, or another attribute
_TO_FIRST_QUOTE = re.compile(rf"[^{_MARKS}\n]{{1,1024}}+(?=[{_MARKS}](?!\w))")
_TO_LAST_QUOTE = re.compile(rf"[^\n]{{1,1024}}?(?=[{_MARKS}]{_NEXT})")
_TO_NEXT = re.compile(rf"[^<>\n]{{1,1024}}?(?=\\{{0,8}}[{_MARKS}]|&quot;|{_NEXT})")
_FIRST_WORD = re.compile(rf"[^{_MARKS}<>\\\s]{{1,1024}}")
_LIKELY_END = re.compile(rf"[{_MARKS}]\s?/?>|\Z")


class Tag(Struct, frozen=True, gc=False):
    start: int
    bracket: int  # where its closing bracket begins; `end` if it has none
    end: int
    closing: bool
    documents: tuple[DocumentRef, ...]  # for a doubtful tag, each that it may mean
    doubtful: bool = False
    outdated: bool = False


def may_hold_tags(text: str | bytes) -> bool:
    """A quick test that rules out most texts without looking for tags. Bytes must be JSON in UTF-8."""
    if isinstance(text, str):
        return bool(_PLAIN_NAME.search(text) or _ESCAPED_LETTER.search(text))
    return bool(_PLAIN_NAME_BYTES.search(text) or _ESCAPED_LETTER_BYTES.search(text))


def tags_in(text: str) -> Iterator[Tag]:
    """No tag is read past the start of the next, which keeps this linear."""
    if may_hold_tags(text):
        for name, following in pairwise(chain(_START.finditer(text), [None])):
            if name:
                yield _tag(text, name, following.start() if following else len(text))


def fit_id(text: str) -> str | None:
    """Less the space around it, or None if no document can have such an id or version."""
    return text if _FIT_ID.fullmatch(text := text.strip()) else None


def _tag(text: str, name: re.Match[str], limit: int) -> Tag:
    closing, well_formed = bool(name["closing"]), _WELL_FORMED.match(text, name.end(), limit)
    rest = well_formed or (None if closing else _ANY_FORM.match(text, name.end(), limit))
    bracket, end = (rest.end("attributes"), rest.end()) if rest else (name.end(), name.end())
    attributes = text[name.end() : bracket]
    documents, doubtful = _named(attributes) if well_formed and attributes else ((), True)
    if closing:
        return Tag(name.start(), bracket, end, closing, documents, doubtful=not well_formed)
    if doubtful and not (rest and not attributes.strip()):  # `<prefold-document>` is a mere mention
        documents = tuple(dict.fromkeys([*documents, *_guessed(_out_of_json(text[name.end() : limit]))]))
    return Tag(name.start(), bracket, end, closing, documents, doubtful, bool(_FLAG.search(attributes)))


def _named(attributes: str) -> tuple[tuple[DocumentRef, ...], bool]:
    """Returns the documents that well-formed attributes name, and whether they leave any doubt."""
    ids, versions = list[str | None](), list[str | None]()
    for found in _ATTRIBUTE.finditer(_out_of_json(attributes)):
        if (name := (found["name"] or "").lower()) in ("id", "version"):
            (ids if name == "id" else versions).append(_value(found["bare"] or found["quoted"] or ""))
    documents = tuple([DocumentRef(id, versions[-1] if versions else None) for id in ids if id])
    return documents, len(ids) != 1 or None in ids or None in versions


def _guessed(text: str) -> Iterator[DocumentRef]:
    """Yields each id that a broken tag may mean. A wrong guess withholds too much, but a missed one would leak."""
    if not (first := _ID.search(text)):
        return
    end = next(_LIKELY_END.finditer(text, first.end())).end()
    version = _value(found[1]) if (found := _VERSION.search(text, 0, end)) else None
    for attribute in islice(_ID.finditer(text, first.start(), end), MAX_GUESSES):
        patterns = (_TO_FIRST_QUOTE, _TO_LAST_QUOTE, _TO_NEXT, _FIRST_WORD)
        readings = [_value(found[0]) if (found := each.match(text, attribute.end())) else None for each in patterns]
        neatly_quoted = readings[0] and readings[0] == readings[1] and ">" not in readings[0]
        yield from (DocumentRef(id, version) for id in (readings[:1] if neatly_quoted else readings) if id)


def _out_of_json(attributes: str) -> str:
    """A bare double quote shows that no JSON string is left, so any backslash after that is the id's own."""
    for _ in range(_JSON_DEPTH):
        if not _ESCAPED.search(attributes) or _PLAIN.search(attributes):
            break
        attributes = _JSON_ESCAPE.sub(lambda found: found[2] or chr(int(found[1], 16)), attributes)
        attributes = attributes.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins surrogate pairs
    return attributes


def _value(spelled: str) -> str | None:
    return fit_id(_ENTITY.sub(lambda found: html.unescape(found[0]), spelled))

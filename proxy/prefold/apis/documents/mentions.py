"""Finds documents in JSON that is not read as items: other fields, other routes, and bodies that do not parse.

The JSON is searched as text, so neither its shape nor a mistake in it can hide a document.
"""

import codecs
import json
import re
from functools import cache

from msgspec import Struct

from prefold_policies.effort import spend
from prefold_policies.prompt.item import DocumentRef
from prefold_policies.prompt.tags import escapable, fit_id, may_hold_tags, tags_in

OVERLAP = 65_536  # characters: the longest tag that is sure to be read whole where two windows meet
SLACK = 16  # a window may begin inside an escape
SEARCHES_PER_COUNT = 8

_ESCAPE = r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])'
_ESCAPES = re.compile(rf"{_ESCAPE}(?:{_ESCAPE})*")
_COMMON_ESCAPES = {r"\n": "\n", r"\n\n": "\n\n", r"\"": '"'}


class Window(Struct, frozen=True):
    text: str
    is_last: bool = True


class Windows:
    """Decodes a body's pieces into overlapping texts. The first piece needs four bytes, to show the encoding."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self._overlap = ""

    def next(self, piece: bytes, is_last: bool) -> Window:
        self._decoder = self._decoder or codecs.getincrementaldecoder(json.detect_encoding(piece))("replace")
        text = self._overlap + self._decoder.decode(piece, is_last)
        self._overlap = text[-OVERLAP:]
        return Window(text, is_last)


class Mentions(Struct, frozen=True):
    documents: frozenset[DocumentRef] = frozenset()
    doubtful: bool = False
    garbled: bool = False  # some marker's id was not in the encoding that we took it for
    users: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.documents or self.doubtful or self.users)


def mentions_in(window: Window, id_keys: tuple[str, ...] = (), user_keys: tuple[str, ...] = ()) -> Mentions:
    """Finds markers. A field named in `id_keys` also declares a document, and one in `user_keys` names a user."""
    spend(len(window.text) // SEARCHES_PER_COUNT)
    documents, doubtful = set[DocumentRef](), False
    if may_hold_tags(window.text):
        spend(len(window.text))
        text = _unescaped(window.text)
        # A tag near the end may be cut short. The next window has it whole.
        later = "" if window.is_last else window.text[-OVERLAP:][SLACK:]
        limit = len(text) - len(_unescaped(later))
        for tag in tags_in(text):
            if tag.start < limit:
                documents.update(tag.documents)
                doubtful |= tag.doubtful
    garbled = any("\ufffd" in document.id for document in documents)
    documents.update(map(DocumentRef, _values(window.text, id_keys)))
    return Mentions(frozenset(documents), doubtful, garbled, frozenset(_values(window.text, user_keys)))


def _values(text: str, keys: tuple[str, ...]) -> list[str]:
    return [id for value in _field(keys).findall(text) if (id := fit_id(_unescaped(value)))] if keys else []


@cache
def _field(keys: tuple[str, ...]) -> re.Pattern[str]:
    names = "|".join("".join(map(escapable, key)) for key in keys)
    return re.compile(rf'"(?:{names})"\s*+:\s*+"((?:[^"\\]|\\.){{1,8192}})"', re.IGNORECASE)


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda found: _COMMON_ESCAPES.get(found[0]) or json.loads(f'"{found[0]}"'), text)

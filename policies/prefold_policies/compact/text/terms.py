"""What a stretch of text is about: its names, its numbers and the stems of its words."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

from prefold_policies.compact.text.cues import LANGUAGES, any_of

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Chinese characters

_STOP_WORDS = frozenset(word for language in LANGUAGES for word in language.stop_words.split())
_SUFFIX = re.compile(rf"(?<=\w{{3}}){any_of(suffix for language in LANGUAGES for suffix in language.suffixes)}$")
_ASCII_WORD = re.compile(r"[a-z0-9_]+")
_WORD = re.compile(rf"[^\W{UNSPACED}]+")
_UNSPACED_RUN = re.compile(rf"[{UNSPACED}]+")
_UNSPACED_STOP = re.compile(
    any_of(word for language in LANGUAGES if language.unspaced for word in language.stop_words.split())
)
# A path, a dotted name, or an identifier that is more than a plain word.
_NAME = re.compile(r"\b[A-Za-z]?+[a-z]*+(?:[A-Z_\d]|[./-](?=\w))\w*+(?:[./-]\w++)*+", re.ASCII)
MIN_NAME_CHARS, MAX_TERM_CHARS = 5, 48


def words_in(text: str) -> list[str]:
    """In lower case. Where words have no spaces between them, each pair of characters is one."""
    lowered = text.lower()
    return _ASCII_WORD.findall(lowered) if text.isascii() else _WORD.findall(lowered) + _pairs(lowered)


def terms_in(text: str, words: Iterable[str] | None = None) -> tuple[str, ...]:
    """In order and once each. `words` are those of `text`, if the caller has them."""
    if not text.isascii():
        words = words_in(_UNSPACED_STOP.sub(" ", text))
    terms = dict.fromkeys(map(_term, words_in(text) if words is None else words))
    terms.pop("", None)
    return tuple(terms)


def names_in(text: str) -> tuple[str, ...]:
    """What code and output are about. They are marked, so that they are not taken for words."""
    return tuple(dict.fromkeys(chain.from_iterable(map(_name, _NAME.findall(text)))))


def is_name(term: str) -> bool:
    return term[0] == "`"


@lru_cache(maxsize=32_768)
def _name(spelled: str) -> tuple[str, ...]:
    """The whole, and its last member, by which others may refer to it."""
    if len(spelled) < MIN_NAME_CHARS or spelled[0].isdigit():
        return ()
    last = spelled.rpartition("/" if "/" in spelled else ".")[2]
    return (f"`{spelled}", f"`{last}") if last != spelled and _NAME.fullmatch(last) else (f"`{spelled}",)


def _pairs(text: str) -> list[str]:
    return [run[at : at + 2] for run in _UNSPACED_RUN.findall(text) for at in range(max(1, len(run) - 1))]


@lru_cache(maxsize=32_768)
def _term(word: str) -> str:
    """Empty for a word that tells nothing. The cache also lets equal terms share one string."""
    if word in _STOP_WORDS or len(word) > MAX_TERM_CHARS:
        return ""
    if not (word.isascii() and word.isalpha()):
        return word if len(word) > 1 or word.isdigit() else ""
    if len(word) < 3:
        return ""
    stem = _SUFFIX.sub("", word)
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem

"""Tells what a text is about: its words, their stems, and the names of files and symbols in it."""

import re
import threading
import unicodedata
from functools import lru_cache
from itertools import chain

import Stemmer

from prefold_policies.compact.text.cues import LANGUAGES, any_of

# Thai and Lao, Myanmar, Khmer, kana, Han, and Hangul, whose particles join the word before them.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3"
MAX_WORD_CHARS = 80
MIN_NAME_CHARS = 5

_INDIC = r"\u0900-\u0963\u0966-\u0dff"  # Its vowel signs are not letters to `\w`.
_WORD = re.compile(rf"[\w{_INDIC}]{{1,{MAX_WORD_CHARS}}}")
_SIGNS_TO_SPACES = re.sub(rb"\W", b" ", bytes(range(256)))
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
_SEAM = re.compile(r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D{2})|(?<=\D{2})(?=\d)")
_ACCENT = re.compile(r"[\u0300-\u036f]")
_JSON_SPACE = re.compile(r"\\[nrt]")
# A path, a dotted name, or an identifier that is more than a plain word.
_NAME = re.compile(r"\b[A-Za-z]?+[a-z]*+(?:[A-Z_\d]|[./-](?=\w))\w*+(?:[./-]\w++)*+", re.ASCII)
# A figure with the word that it counts, or a run of capitalised words that does not start its sentence.
_PHRASE = re.compile(
    r"\d[\w:.,-]{0,20}(?: \w{1,3}\b){0,3}(?: \w{1,20})?|(?<=[\w,] )[A-Z]\w{1,20}(?: [A-Z]\w{1,20}){0,4}"
)

_SPACED_LANGUAGES = [language for language in LANGUAGES if not language.unspaced]
_UNSPACED_LANGUAGES = [language for language in LANGUAGES if language.unspaced]
_STOP_WORDS = frozenset(word for each in _SPACED_LANGUAGES for word in each.stop_words.split())
_SMALL_TALK = frozenset(word for each in _SPACED_LANGUAGES for word in each.small_talk.split())
_UNSPACED_STOP_WORD = re.compile(any_of(word for each in _UNSPACED_LANGUAGES for word in each.stop_words.split()))
_UNSPACED_SMALL_TALK = re.compile(any_of(word for each in _UNSPACED_LANGUAGES for word in each.small_talk.split()))

_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()  # A stemmer has state.


def words_in(text: str) -> list[str]:
    """Where a script has no spaces between its words, each pair of characters counts as one word."""
    text = _JSON_SPACE.sub(" ", text) if "\\" in text else text
    if text.isascii():
        words = text.encode().translate(_SIGNS_TO_SPACES).decode().split()  # This is twice as fast as the pattern.
        return words if not words or len(max(words, key=len)) <= MAX_WORD_CHARS else _WORD.findall(text)
    text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    if not _UNSPACED_RUN.search(text):
        return _WORD.findall(text)
    runs = _UNSPACED_RUN.findall(_UNSPACED_STOP_WORD.sub(" ", text))
    pairs = [run[at : at + 2] for run in runs for at in range(max(len(run) - 1, 1))]
    return _WORD.findall(_UNSPACED_RUN.sub(" ", text)) + pairs


@lru_cache(maxsize=16_384)
def terms_of(word: str) -> tuple[str, ...]:
    """Returns what a word is searched by: `maxRetries` and `MAX_RETRIES` both give max, retri and maxretri."""
    pieces = [piece.casefold() for piece in _SEAM.split(word) if piece]
    whole = ["".join(pieces)] if len(pieces) > 1 else []
    with _stemming:
        return tuple(_stemmer.stemWords([piece for piece in pieces + whole if piece not in _STOP_WORDS]))


def terms_in(text: str) -> list[str]:
    """Returns the terms of all its words, in order and as often as they come."""
    return [term for word in words_in(text) for term in terms_of(word)]


def subjects_in(text: str, words: list[str] | None = None) -> tuple[str, ...]:
    """Returns one term for each word that is not small talk. A caller that has the text's words may pass them."""
    if words is None or not text.isascii():
        words = words_in(text if text.isascii() else _UNSPACED_SMALL_TALK.sub(" ", text))
    subjects = dict.fromkeys(map(_subject, words))
    subjects.pop("", None)
    return tuple(subjects)


def names_in(text: str) -> tuple[str, ...]:
    """Returns its paths and identifiers. Each starts with a backtick, so that it cannot be taken for a word."""
    return tuple(dict.fromkeys(chain.from_iterable(map(_name, _NAME.findall(text)))))


def phrases_in(text: str) -> tuple[str, ...]:
    """Returns its dates, amounts and proper names, such as "14th of March", which may be new though no word is."""
    return tuple(dict.fromkeys([f"#{phrase.lower().rstrip('.,:')}" for phrase in _PHRASE.findall(text)]))


def is_name(term: str) -> bool:
    return term[0] == "`"


@lru_cache(maxsize=32_768)
def _subject(word: str) -> str:
    is_empty = word.casefold() in _SMALL_TALK or (len(word) == 1 and not word.isdigit())
    return "" if is_empty or not (terms := terms_of(word)) else terms[-1]


@lru_cache(maxsize=32_768)
def _name(spelled: str) -> tuple[str, ...]:
    """Returns the whole name and its last member, by which later turns may refer to it."""
    if len(spelled) < MIN_NAME_CHARS or spelled[0].isdigit():
        return ()
    last = spelled.rpartition("/" if "/" in spelled else ".")[2]
    return (f"`{spelled}", f"`{last}") if last != spelled and _NAME.fullmatch(last) else (f"`{spelled}",)

"""What a text is searched by: the stems of its words, its identifiers, and pairs of characters where words have no
spaces between them."""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

# Thai and Lao, Myanmar, Khmer, kana, Han, and Hangul, whose particles join the word before them.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3"
MAX_WORD_CHARS = 80

STOP_WORDS = frozenset(
    """
    a about am an and are as at be been being but by can could d did didn do does doesn don for from had has have he
    her here him his how i if in into is isn it its just ll m me my of on or our re s she should so t than that the
    their them then there these they this those to too us ve very was we were what when where which who whom why will
    with would you your
    """.split()
)

_INDIC = r"\u0900-\u0963\u0966-\u0dff"  # its vowel signs are no letters to `\w`
_WORD = re.compile(rf"[\w{_INDIC}]{{1,{MAX_WORD_CHARS}}}")
_ASCII_WORD = re.compile(rf"\w{{1,{MAX_WORD_CHARS}}}", re.ASCII)
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
_UNSPACED_STOP = re.compile("什么|怎么|[的了吗呢吧啊呀哦嗯啦么嘛是我你您他她它们这那请把就都也还很]")
_SEAM = re.compile(r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D{2})|(?<=\D{2})(?=\d)")
_ACCENT = re.compile(r"[\u0300-\u036f]")
_JSON_SPACE = re.compile(r"\\[nrt]")

_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()  # a stemmer has state


def terms_in(text: str) -> list[str]:
    """In order, and as often as they come."""
    return [term for word in words_in(text) for term in terms_of(word)]


def words_in(text: str) -> list[str]:
    text = _JSON_SPACE.sub(" ", text)
    if text.isascii():
        return _ASCII_WORD.findall(text)
    text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    runs = _UNSPACED_RUN.findall(_UNSPACED_STOP.sub(" ", text))
    pairs = [run[at : at + 2] for run in runs for at in range(max(len(run) - 1, 1))]
    return _WORD.findall(_UNSPACED_RUN.sub(" ", text)) + pairs


@lru_cache(maxsize=8192)
def terms_of(word: str) -> tuple[str, ...]:
    """`maxRetries` gives max, retri and maxretri, and so does `MAX_RETRIES`."""
    pieces = [piece.casefold() for piece in _SEAM.split(word) if piece]
    whole = ["".join(pieces)] if len(pieces) > 1 else []
    with _stemming:
        return tuple(_stemmer.stemWords([piece for piece in pieces + whole if piece not in STOP_WORDS]))

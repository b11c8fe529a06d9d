"""What a stretch of text is about: its names, and the stems of its words."""

import re
from functools import lru_cache

from prefold_policies.compact.ledger.cues import LANGUAGES, UNSPACED, any_of

_STOP_WORDS = frozenset(word for language in LANGUAGES for word in language.stop_words.split())
_SUFFIX = re.compile(rf"(?<=\w{{3}}){any_of(suffix for language in LANGUAGES for suffix in language.suffixes)}$")
_WORD = re.compile(rf"[^\W\d_{UNSPACED}]{{3,40}}")
_UNSPACED_RUN = re.compile(rf"[{UNSPACED}]{{2,}}")
_UNSPACED_STOP = re.compile(
    any_of(word for language in LANGUAGES if language.unspaced for word in language.stop_words.split())
)

# A path, an identifier or an id: more than a plain word, which may have a capital, and more than a small number.
_IDENTIFIER = re.compile(
    r"\b(?<!\\)(?=[\w./-]{4})(?!\d{1,4}\b(?![/-]\w)|_++\b|[a-z]\.[a-z]\.\W)"  # nor a rule of underscores, nor "e.g."
    r"[A-Z]?+[a-z]*+(?:\w|[./-](?=\w))\w*+(?:[./-]{1,2}\w++)*+",
    re.ASCII,
)
# In prose, numbers and capitalised words are names too, but not a lone word that opens a sentence or follows a comma.
_FIGURE_OR_PROPER = re.compile(
    r"\b\d++(?:[.,:/]\d++)*+|\b[A-Z][a-z]++(?: [A-Z][a-z]++)++|(?<=[^.!?:,\n] )[A-Z][A-Za-z]++\b", re.ASCII
)


def identifiers_in(text: str) -> list[str]:
    return _IDENTIFIER.findall(text)


def names_in(sentence: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_IDENTIFIER.findall(sentence) + _FIGURE_OR_PROPER.findall(sentence)))


def words_in(text: str) -> tuple[str, ...]:
    """Stems, in order and once each. Where words have no spaces between them, each pair of characters is a word."""
    words = [_stem(word) for word in _WORD.findall(text.lower()) if word not in _STOP_WORDS]
    if not text.isascii():
        for run in _UNSPACED_RUN.findall(_UNSPACED_STOP.sub(" ", text)):
            words += [run[at : at + 2] for at in range(len(run) - 1)]
    return tuple(dict.fromkeys(words))


@lru_cache(maxsize=16_384)
def _stem(word: str) -> str:
    stem = _SUFFIX.sub("", word)
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem

"""Finds the phrases that show what a sentence does. Each language has them in one data file."""

import re
import tomllib
from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from importlib.resources import files
from itertools import groupby

import msgspec
from msgspec import Struct


class Cue(IntEnum):
    """Each cue is one bit of a plain integer, since arithmetic on an IntFlag is many times slower."""

    PLAIN = 0
    BAN = 1 << 0
    BOUND = 1 << 1
    FLOOR = 1 << 2
    RULE = 1 << 3
    PERMIT = 1 << 4
    IDENTITY = 1 << 5
    PREFERENCE = 1 << 6
    REQUEST = 1 << 7
    CONDITION = 1 << 8
    CHANGE = 1 << 9
    REPLACEMENT = 1 << 10
    HEDGE = 1 << 11
    PENDING = 1 << 12
    CONCLUSION = 1 << 13
    FINAL = 1 << 14
    REJECTION = 1 << 15
    DONE = 1 << 16
    PROPOSAL = 1 << 17
    RISK = 1 << 18
    PLAN = 1 << 19
    YES = 1 << 20
    NO = 1 << 21
    QUESTION = 1 << 22
    QUALIFIER = 1 << 23
    ANAPHOR = 1 << 24
    PAUSE = 1 << 25
    CODE = 1 << 26  # it lies in a fence
    OPENS = 1 << 27  # it announces what follows


STANDING = Cue.BAN | Cue.RULE | Cue.PERMIT  # These hold beyond the request that they come with.
LIMITS = Cue.BOUND | Cue.FLOOR


class ValueWords(Struct, frozen=True, forbid_unknown_fields=True):
    dates: tuple[str, ...] = ()  # regular expressions, with optional groups named year, month and day
    months: tuple[str, ...] = ()
    numerals: dict[str, int] = {}
    units: dict[str, tuple[str, ...]] = {}


class Language(Struct, frozen=True, forbid_unknown_fields=True):
    cues: dict[str, tuple[str, ...]]
    stop_words: str = ""
    small_talk: str = ""
    unspaced: bool = False  # its script has no spaces between words
    answers: dict[str, tuple[str, ...]] = {}
    changes: tuple[str, ...] = ()  # regular expressions, with groups named subject and value
    abbreviations: tuple[str, ...] = ()
    values: ValueWords = ValueWords()


def any_of(phrases: Iterable[str]) -> str:
    """Returns a pattern for the longest of `phrases`. It is a trie, because `re` tries alternatives one by one."""
    ordered = sorted(set(phrases))
    branches = [
        re.escape(first) + any_of(phrase[1:] for phrase in group)
        for first, group in groupby(filter(None, ordered), key=lambda phrase: phrase[0])
    ]
    if not branches:
        return "" if ordered else "(?!)"
    optional = not ordered[0]
    return branches[0] if len(branches) == 1 and not optional else f"(?:{'|'.join(branches)}){'?' * optional}"


class Phrasebook:
    def __init__(self, language: Language) -> None:
        self._anywhere: dict[str, int] = {}
        self._opening: dict[str, int] = {}
        for name, phrases in language.cues.items():
            for phrase in phrases:
                table, words = (self._opening, phrase[1:]) if phrase[0] == "^" else (self._anywhere, phrase)
                table[words] = table.get(words, 0) | Cue[name.upper()]
        edge = "" if language.unspaced else r"\b"
        self._find = re.compile(f"{edge}{any_of(self._anywhere)}{edge}").findall
        self._open = re.compile(rf"[\W\d]{{0,6}}({any_of(self._opening)}){edge}").match

    def cues_in(self, lowered: str) -> int:
        found = 0
        for phrase in self._find(lowered):
            found |= self._anywhere[phrase]
        if opening := self._open(lowered):
            found |= self._opening[opening[1]]
        return found


LANGUAGES = tuple(
    msgspec.convert(tomllib.loads(file.read_text("utf-8")), Language)
    for file in sorted(files(__package__).joinpath("languages").iterdir(), key=lambda file: file.name)
    if file.name.endswith(".toml")
)
_CHANGES = [re.compile(form, re.IGNORECASE) for language in LANGUAGES for form in language.changes]


@cache
def _books(*, unspaced: bool) -> tuple[Phrasebook, ...]:
    """They are compiled at the first fold, since that would slow every start."""
    return tuple(Phrasebook(language) for language in LANGUAGES if language.unspaced == unspaced)


def cues_in(sentence: str) -> int:
    lowered = sentence.lower().replace("’", "'")
    found = int(Cue.QUESTION) if lowered.endswith(("?", "？")) else 0
    for book in _books(unspaced=False) + (() if lowered.isascii() else _books(unspaced=True)):
        found |= book.cues_in(lowered)
    return found


def is_only(answer: str, message: str) -> bool:
    """True if `message` says "yes", or "no", and nothing else."""
    said = message.lower().strip(" .!。！").replace(",", "").replace("，", "")
    return any(said in language.answers.get(answer, ()) for language in LANGUAGES)


def stated_change(message: str) -> tuple[str, str] | None:
    """Returns the subject and the new value, if all that `message` does is to change one."""
    found = next(filter(None, (form.fullmatch(message.rstrip(".!。！")) for form in _CHANGES)), None)
    return (found["subject"] or "", found["value"]) if found else None

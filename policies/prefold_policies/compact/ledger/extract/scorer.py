"""Estimates how likely a sentence is to be needed later, by a linear model that scorer.md describes.

The weights are integers, and the rest is arithmetic that every machine rounds alike, so replicas agree.
"""

import re
from collections.abc import Mapping
from enum import StrEnum, auto
from functools import cache, lru_cache
from importlib.resources import files
from itertools import repeat
from math import sqrt

import msgspec

UNIT = 100  # a weight of 1 in log-odds
BIAS = "@bias"

_NAME = re.compile(r"[a-z,] [A-Z][a-z]")
_FIGURE = re.compile(r"\d")


class Author(StrEnum):
    PERSON = auto()
    ASSISTANT = auto()


@cache
def _weights() -> Mapping[Author, Mapping[str, int]]:
    stored = files(__package__).joinpath("scorer.json").read_bytes()
    return msgspec.json.decode(stored, type=dict[Author, dict[str, int]])


def features(sentence: str, words: list[str], terms: int, cues: int) -> set[str]:
    """`words` are in lower case, and `terms` counts those of substance.

    Cues carry what is learned in one language over to another.
    """
    found = {*words, *_cue_features(cues), BIAS, f"@terms{min(terms, 12) // 2}", f"@end{sentence[-1]}"}
    if words:
        found.add(f"^{words[0]}")
        found.add(f"^{' '.join(words[:2])}")
    if _FIGURE.search(sentence):
        found.add("@figure")
    if _NAME.search(sentence):
        found.add("@name")
    if "`" in sentence:
        found.add("@code")
    return found


@lru_cache(maxsize=4096)
def _cue_features(cues: int) -> tuple[str, ...]:
    return tuple(f"@cue{bit}" for bit in range(cues.bit_length()) if cues >> bit & 1)


def likelihood(author: Author, found: set[str]) -> float:
    """Returns a number between 0 and 1. The curve is close to the logistic one, and needs no exponential."""
    odds = sum(map(_weights()[author].get, found, repeat(0))) / UNIT
    return 0.5 + 0.5 * odds / sqrt(odds * odds + 3)

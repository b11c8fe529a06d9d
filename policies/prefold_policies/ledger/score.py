"""How much an entry is worth, given what the prompt holds already."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from math import log
from typing import Protocol

from msgspec import Struct

from prefold_policies.conversation import Item, Role
from prefold_policies.ledger.cues import Cue
from prefold_policies.ledger.entries import Claim, Clause, Entry, Heading
from prefold_policies.ledger.passages import Voice
from prefold_policies.ledger.reading import Reading
from prefold_policies.policy.compaction import LedgerWeights

PRINTED = 0.25  # for a name in a tool's result
WRITTEN = 0.4  # in a message
PASSED = 0.7  # in a tool call, besides
WORD = 0.25
WORD_AT_WORK = 0.04  # the assistant's running commentary, between tool calls
CUED = 6.0  # what a cue adds, counted in words
FINAL = 4.0  # times that, for a result that is final or verified
REPORT = 2.0
ASKED = 6.0  # what the user asks for, or about
ASIDE = 0.3
STALE = 0.5  # the share of its worth that a name keeps when nothing has mentioned it since the start

_JOINT = re.compile(r"[./]")


class Evidence(Struct, frozen=True):
    """All that a scorer may know: the history up to the fold."""

    items: Sequence[Item]
    readings: Sequence[Reading]
    shown: Sequence[int]  # positions that stay in the prompt whole
    weights: LedgerWeights


class Scorer(Protocol):
    def worth(self, entry: Entry) -> float:
        """Must not rise after a call to `keep`."""

    def keep(self, entry: Entry) -> None:
        """The entry will be in the ledger."""


ScorerFactory = Callable[[Evidence], Scorer]


class DependenceScorer:
    """An entry is worth the names and words that it alone would keep in the prompt.

    A name counts for more the more turns came back to it, and a word the fewer turns share it.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._names, self._words = _name_worths(evidence), _word_worths(evidence)
        self._per_word = [WORD_AT_WORK if item.opens else WORD for item in evidence.items]
        self._kept: set[str] = set()
        weights = evidence.weights
        self._by_heading = {heading: getattr(weights, heading, 1.0) for heading in Heading}
        self._by_voice = {voice: getattr(weights, voice, 1.0) for voice in Voice}
        for position in evidence.shown:
            self._cover(evidence.readings[position].names, evidence.readings[position].words)

    def worth(self, entry: Entry) -> float:
        clause = entry.clause
        worth = sum(map(self._names.__getitem__, clause.names), 0.0)
        if clause.words or entry.claim < Claim.SCORED:
            if clause.text in self._kept:
                return 0.0
            worth += self._per_word[entry.position] * sum(map(self._words.__getitem__, clause.words))
            if entry.claim < Claim.SCORED:
                worth += CUED * self._per_word[entry.position] * (FINAL if clause.cues & Cue.FINAL else 1)
            elif clause.cues:
                worth *= _manner(clause)
        weight: float = self._by_heading[entry.heading] * self._by_voice[clause.origin.voice]
        return weight * worth

    def keep(self, entry: Entry) -> None:
        self._kept.add(entry.clause.text)
        self._cover(entry.clause.names, entry.clause.words)
        for name in entry.clause.names:
            if "." in name or "/" in name:
                self._cover(_pieces(name), ())

    def _cover(self, names: tuple[str, ...], words: tuple[str, ...]) -> None:
        self._names.update(dict.fromkeys(names, 0.0))
        self._words.update(dict.fromkeys(words, 0.0))


def _pieces(name: str) -> tuple[str, ...]:
    """The shorter names that a dotted name or a path shows as well."""
    joints = [joint.start() for joint in _JOINT.finditer(name)]
    return (*_JOINT.split(name), *(name[:at] for at in joints), *(name[at + 1 :] for at in joints))


def _manner(clause: Clause) -> float:
    """The factor for a plain fact, by what its sentence does."""
    cues = clause.cues
    if cues & (Cue.REQUEST | Cue.QUESTION) and clause.origin.voice is Voice.USER:
        return ASKED
    if cues & (Cue.PLAN | Cue.QUESTION) and clause.origin.voice is not Voice.USER:
        return ASIDE
    if cues & Cue.EVENT:
        return REPORT
    return ASIDE if cues & Cue.REMARK and not cues & Cue.SELF else 1.0


def _name_worths(evidence: Evidence) -> dict[str, float]:
    printed: Counter[str] = Counter()
    written: Counter[str] = Counter()
    used: Counter[str] = Counter()
    freshness: dict[str, float] = {}
    for position, (item, reading) in enumerate(zip(evidence.items, evidence.readings, strict=True)):
        (printed if item.role is Role.TOOL else written).update(reading.names)
        used.update(reading.passed)
        freshness.update(dict.fromkeys(reading.names, STALE + (1 - STALE) * position / len(evidence.items)))
    worths = dict.fromkeys(freshness, 0.0)
    for weight, counts in ((PRINTED, printed), (WRITTEN, written), (PASSED, used)):
        for name, count in counts.items():
            worths[name] += weight * (1 + log(count)) * freshness[name]
    return worths


def _word_worths(evidence: Evidence) -> dict[str, float]:
    counts: Counter[str] = Counter()
    for reading in evidence.readings:
        counts.update(reading.words)
    return {word: 1 / count for word, count in counts.items()}

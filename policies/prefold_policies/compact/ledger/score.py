"""How much an entry is worth, given what the prompt holds already."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from math import log
from typing import Protocol

from msgspec import Struct

from prefold_policies.compact.ledger.cues import Cue
from prefold_policies.compact.ledger.entries import Claim, Clause, Entry, Heading
from prefold_policies.compact.ledger.passages import Voice
from prefold_policies.compact.ledger.reading import Reading
from prefold_policies.policy.compaction import LedgerWeights
from prefold_policies.prompt.conversation import Item, Role

PRINTED = 0.25  # for a name in a tool's result
WRITTEN = 0.4  # in a message
PASSED = 1.5  # in a tool call, besides
WORD = 0.3
WORD_AT_WORK = 0.04  # the assistant's running commentary, between tool calls
WORD_RETURNED = 0.08  # a tool's output, unless it is a marked document
CUED = 6.0  # what a cue adds, counted in words
CASUAL = 0.05  # among first claims, it is what an entry adds that matters
FINAL = 24.0  # for a result that is final or verified
REPORT = 2.0
ASKED = 6.0  # what the user asks for, or about
ASIDE = 0.3
STALE = 0.3  # the share of its worth that a name keeps when nothing has mentioned it since the start

_FIRST, _SCORED = Claim.FIRST, Claim.SCORED  # looked up once: this is the innermost loop of a fold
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

    def worth_of_name(self, name: str) -> float:
        """Of a path or an identifier alone."""

    def keep(self, entry: Entry) -> None:
        """The entry will be in the ledger."""


ScorerFactory = Callable[[Evidence], Scorer]


class DependenceScorer:
    """An entry is worth the names and words that it alone would keep in the prompt.

    A name counts for more the more turns came back to it, and a word the fewer turns share it.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._names, self._words = _name_worths(evidence), _word_worths(evidence)
        self._per_word = list(map(_worth_of_a_word, evidence.items))
        self._kept: set[str] = set()
        weights = evidence.weights
        self._by_heading = {heading: getattr(weights, heading, 1.0) for heading in Heading}
        self._by_voice = {voice: getattr(weights, voice, 1.0) for voice in Voice}
        for position in evidence.shown:
            self._names.update(dict.fromkeys(evidence.readings[position].names, 0.0))
            self._words.update(dict.fromkeys(evidence.readings[position].words, 0.0))

    def worth(self, entry: Entry) -> float:
        clause = entry.clause
        worth = sum(map(self._names.__getitem__, clause.names), 0.0)
        if clause.words or entry.claim is not _SCORED:
            if clause.text in self._kept:
                return 0.0
            worth += self._per_word[entry.position] * sum(map(self._words.__getitem__, clause.words))
            if entry.claim is not _SCORED:
                cued = CASUAL if entry.claim is _FIRST else FINAL if clause.cues & Cue.FINAL else CUED
                worth += cued * self._per_word[entry.position]
            elif clause.cues:
                worth *= _manner(clause)
        weight: float = self._by_heading[entry.heading] * self._by_voice[clause.origin.voice]
        return weight * worth

    def worth_of_name(self, name: str) -> float:
        return self._names[name]

    def keep(self, entry: Entry) -> None:
        self._kept.add(entry.clause.text)
        for word in entry.clause.words:
            self._words[word] = 0.0
        for name in entry.clause.names:
            self._names[name] = 0.0
            for joint in _JOINT.finditer(name):  # a dotted name or a path shows its start and its end as well
                self._names[name[: joint.start()]] = self._names[name[joint.end() :]] = 0.0


def _worth_of_a_word(item: Item) -> float:
    if item.opens:
        return WORD_AT_WORK
    return WORD_RETURNED if item.closes and not item.documents else WORD


def _manner(clause: Clause) -> float:
    """The factor for a plain fact, by what its sentence does."""
    cues = clause.cues
    if cues & (Cue.REQUEST | Cue.QUESTION) and clause.origin.voice is Voice.USER:
        return ASKED if clause.names or len(clause.words) > 1 else 1.0  # "Any news?" sets no subject
    if cues & (Cue.PLAN | Cue.QUESTION) and clause.origin.voice is not Voice.USER:
        return ASIDE
    if cues & Cue.EVENT:
        return REPORT
    return ASIDE if cues & Cue.REMARK and not cues & Cue.SELF else 1.0


def _name_worths(evidence: Evidence) -> dict[str, float]:
    readings, length = evidence.readings, len(evidence.readings)
    from_tool = [item.role is Role.TOOL for item in evidence.items]
    printed = (reading.names for reading, tool in zip(readings, from_tool, strict=True) if tool)
    written = (reading.names for reading, tool in zip(readings, from_tool, strict=True) if not tool)
    last_at = {name: position for position, reading in enumerate(readings) for name in reading.names}
    worths = dict.fromkeys(last_at, 0.0)
    for weight, mentions in ((PRINTED, printed), (WRITTEN, written), (PASSED, (r.passed for r in readings))):
        for name, count in Counter(chain.from_iterable(mentions)).items():
            worths[name] += weight * (1 + log(count)) * (STALE + (1 - STALE) * last_at[name] / length)
    return worths


def _word_worths(evidence: Evidence) -> dict[str, float]:
    counts = Counter(chain.from_iterable(reading.words for reading in evidence.readings))
    return {word: 1 / count for word, count in counts.items()}

"""Judges prompts and replies, and adds the judgements up."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from msgspec import Struct

from prefold.offline.evaluation.cases import LabelledValue, ReaderQuestion

Z_95 = 1.959964

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")


class Measure(StrEnum):
    RETENTION = "retention"
    ACCURACY = "accuracy"
    RECOVERY = "recovery"


class Mark(Struct, frozen=True):
    measure: Measure
    type: str
    case: str
    language: str
    passed: bool
    subject: str  # The label or the question.
    reply: str | None = None


class Grade(Struct, frozen=True):
    passed: int
    total: int
    low: float  # This and `high` are Wilson's 95% interval.
    high: float


def plain(text: str) -> str:
    return _THOUSANDS.sub("", " ".join(unicodedata.normalize("NFKC", text).casefold().split()))


def is_retained(label: LabelledValue, prompt: str) -> bool:
    """`prompt` has already been through `plain`."""
    return all(_first([term], prompt) < math.inf for term in label.terms)


def is_right(question: ReaderQuestion, reply: str) -> bool:
    """Whichever is named first is the answer, so that a reader may go on to say why it avoids the other."""
    said = plain(reply)
    return _first(question.answers, said) < _first([*question.wrong, *question.ruled_out], said)


def _first(terms: Iterable[str], text: str) -> float:
    """Where the first of the terms stands, not counting those inside a longer word or number."""
    patterns = (
        r"(?<![a-z0-9])(?<!\d\.)" * (term[0].isascii() and term[0].isalnum())
        + re.escape(term)
        + r"(?![a-z0-9]|(?<=\d)\.0*[1-9])" * (term[-1].isascii() and term[-1].isalnum())
        for term in filter(None, map(plain, terms))
    )
    return min((found.start() for pattern in patterns if (found := re.search(pattern, text))), default=math.inf)


def score_of(outcomes: list[Mark]) -> Grade:
    passed, total = sum(outcome.passed for outcome in outcomes), len(outcomes)
    centre = (passed + Z_95**2 / 2) / (total + Z_95**2)
    spread = Z_95 * math.sqrt(passed * (total - passed) / total + Z_95**2 / 4) / (total + Z_95**2)
    return Grade(passed, total, round(max(0, centre - spread), 4), round(min(1, centre + spread), 4))


@dataclass
class Grades:
    """Collects the results of one strategy."""

    outcomes: list[Mark] = field(default_factory=list)
    prompts: int = 0
    tokens_sent: int = 0
    tokens_whole: int = 0
    over_budget: int = 0

    @property
    def compression(self) -> float:
        return self.tokens_whole / self.tokens_sent

    @property
    def failures(self) -> list[Mark]:
        return [outcome for outcome in self.outcomes if not outcome.passed]

    def score(self, measure: Measure) -> Grade | None:
        outcomes = [outcome for outcome in self.outcomes if outcome.measure is measure]
        return score_of(outcomes) if outcomes else None

    def scores_by(self, measure: Measure, attribute: str) -> dict[str, Grade]:
        groups: dict[str, list[Mark]] = {}
        for outcome in self.outcomes:
            if outcome.measure is measure and (name := getattr(outcome, attribute)):
                groups.setdefault(name, []).append(outcome)
        return {name: score_of(groups[name]) for name in sorted(groups)}

    def as_json(self) -> dict[str, Any]:
        measures = {
            measure.value: {
                "all": self.score(measure),
                "by_type": self.scores_by(measure, "type"),
                "by_language": self.scores_by(measure, "language"),
            }
            for measure in Measure
            if self.score(measure)
        }
        sizes = {"mean_tokens": round(self.tokens_sent / self.prompts), "compression": round(self.compression, 2)}
        return {**sizes, "over_budget": self.over_budget, **measures, "failures": self.failures}

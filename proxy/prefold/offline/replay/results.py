"""What a replay found. Its JSON is public."""

from collections import Counter
from enum import StrEnum

from msgspec import Struct, field, structs

from prefold.offline.replay.values import Skipped

FORMAT_VERSION = 1
MAX_LISTED_PROBLEMS = 1000


class Contender(StrEnum):
    DIRECT = "direct"
    WINDOW = "sliding_window"
    HALF = "drop_half"
    PREFOLD = "prefold"


class Score(Struct):
    input_tokens: int = 0
    cache_read_tokens: int = 0
    input_cost_usd: float = 0  # of the requests whose price is known
    over_budget: int = 0
    stated_values_kept: int = 0
    reused_names_kept: int = 0


class Results(Struct):
    conversations: int = 0
    requests: int = 0
    folds: int = 0
    stated_values: int = 0
    reused_names: int = 0
    models: Counter[str] = field(default_factory=Counter)
    unpriced_requests: int = 0
    scores: dict[Contender, Score] = field(default_factory=lambda: {strategy: Score() for strategy in Contender})
    notes: dict[str, None] = field(default_factory=dict)  # in order, each once
    skipped: int = 0
    problems: list[Skipped] = field(default_factory=list)

    def skip(self, problem: Skipped) -> None:
        self.skipped += 1
        if self.skipped <= MAX_LISTED_PROBLEMS:
            self.problems.append(problem)

    def figures(self, strategy: Contender) -> dict[str, float | None]:
        """None is unknown, or has nothing to measure."""
        score, direct = self.scores[strategy], self.scores[Contender.DIRECT]
        return {
            "input_cost_usd": round(score.input_cost_usd, 6) if self.unpriced_requests < self.requests else None,
            "cost_vs_direct": _share(score.input_cost_usd, direct.input_cost_usd),
            "input_tokens": score.input_tokens,
            "cached": _share(score.cache_read_tokens, score.input_tokens),
            "stated_values_kept": _share(score.stated_values_kept, self.stated_values),
            "reused_names_kept": _share(score.reused_names_kept, self.reused_names),
            "over_budget": score.over_budget,
        }

    def as_json(self) -> dict[str, object]:
        fields = {name: value for name, value in structs.asdict(self).items() if name != "scores"}
        strategies = {strategy.value: self.figures(strategy) for strategy in Contender}
        listed = {"notes": list(self.notes), "problems": list(map(structs.asdict, self.problems))}
        return {"version": FORMAT_VERSION, **fields, **listed, "strategies": strategies}


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None

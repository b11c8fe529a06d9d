"""What a replay found. Its JSON is public."""

import math
from array import array
from collections import Counter, defaultdict
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct, field, structs

from prefold.accounting.costs.prices import Tariff
from prefold.apis.replies.usage import Usage
from prefold.offline.replay.retention.matching import NeedsTally

FORMAT_VERSION = 1
MAX_LISTED = 1000  # The JSON lists this many problems, and this many files that are not logs.
ENOUGH_CONVERSATIONS = 10  # If fewer fold, they say little about the next ones.
LARGE_ERROR = 0.25  # If the simulated bill is further than this from the recorded one, every figure is rough.


class ReplayStrategy(StrEnum):
    DIRECT = "direct"
    WINDOW = "sliding_window"
    HALF = "drop_half"
    PREFOLD = "prefold"
    SUMMARISE = "summarise"


class ReportRow(NamedTuple):
    strategy: ReplayStrategy
    budget: int | None = None  # One of a sweep's budgets, or None for the policy's own.

    @property
    def is_judged(self) -> bool:
        """No model writes the summaries, so what they would keep is unknown."""
        return self.strategy is not ReplayStrategy.SUMMARISE


DIRECT, PREFOLD = ReportRow(ReplayStrategy.DIRECT), ReportRow(ReplayStrategy.PREFOLD)


class BadRecord(Struct, frozen=True):
    file: str
    line: int
    reason: str


class InputBill(Struct):
    requests: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    input_cost_usd: float = 0  # It covers the requests whose price is known.
    priced: int = 0

    def add(self, usage: Usage, tariff: Tariff | None, *, is_extra: bool = False) -> float:
        """Returns the cost. An extra call is not a logged request, and its output is billed too."""
        cost = tariff.costs(usage)[is_extra] if tariff else 0
        self.requests += not is_extra
        self.priced += bool(tariff and not is_extra)
        self.input_tokens += usage.input
        self.cache_read_tokens += usage.cache_read
        self.input_cost_usd = round(self.input_cost_usd + cost, 12)  # Rounding gives the same sum in any order.
        return cost

    def figures(self, direct: "InputBill") -> dict[str, float | None]:
        """A figure is None if it is unknown, or if there was nothing to measure."""
        cost = round(self.input_cost_usd, 9)  # Otherwise the order of the requests would decide half a millionth.
        return {
            "input_cost_usd": round(cost, 6) if self.priced else None,
            "cost_vs_direct": share(self.input_cost_usd, direct.input_cost_usd),
            "input_tokens": self.input_tokens,
            "cached": share(self.cache_read_tokens, self.input_tokens),
        }


class Score(InputBill):
    """One row's totals. The fields that end in `_in` go by the conversation's number."""

    over_budget: int = 0
    extra_calls: int = 0
    reused_names_kept: int = 0
    needs: NeedsTally = field(default_factory=NeedsTally)
    cost_in: "array[float]" = field(default_factory=lambda: array("d"))
    folds_in: Counter[int] = field(default_factory=Counter)
    stated_values_kept_in: Counter[int] = field(default_factory=Counter)

    @property
    def folds(self) -> int:
        return self.folds_in.total()

    def add_call(self, conversation: int, usage: Usage, tariff: Tariff | None, *, is_extra: bool = False) -> None:
        self.extra_calls += is_extra
        self.cost_in.extend([0] * (conversation + 1 - len(self.cost_in)))
        self.cost_in[conversation] += self.add(usage, tariff, is_extra=is_extra)


class Results(Struct):
    conversations: int = 0
    stated_values_in: Counter[int] = field(default_factory=Counter)
    reused_names: int = 0
    models: Counter[str] = field(default_factory=Counter)
    sources: Counter[str] = field(default_factory=Counter)
    scores: defaultdict[ReportRow, Score] = field(default_factory=lambda: defaultdict(Score))
    recorded: InputBill = field(default_factory=InputBill)
    simulated: InputBill = field(default_factory=InputBill)  # The requests in `recorded`, simulated going direct.
    notes: dict[str, None] = field(default_factory=dict)  # It serves as an ordered set.
    remarks: Counter[str] = field(default_factory=Counter)
    skipped: int = 0
    problems: list[BadRecord] = field(default_factory=list)
    ignored_files: list[str] = field(default_factory=list)

    @property
    def requests(self) -> int:
        return self.scores[DIRECT].requests

    @property
    def all_notes(self) -> list[str]:
        return [*self.notes, *(f"{remark}: {number:,}." for remark, number in self.remarks.items())]

    @property
    def error(self) -> float | None:
        """How far the simulated bill is from the recorded one, as a share of the recorded one."""
        recorded = self.recorded.input_cost_usd
        return share(self.simulated.input_cost_usd - recorded, recorded)

    def add_conversation(self) -> int:
        """Returns its number."""
        self.conversations += 1
        return self.conversations - 1

    def forget_last_request(self, conversation: int) -> None:
        """Drops the figures that are taken at a conversation's last request, when a later record continues it."""
        del self.stated_values_in[conversation]
        for score in self.scores.values():
            del score.folds_in[conversation], score.stated_values_kept_in[conversation]

    def skip(self, problem: BadRecord) -> None:
        self.skipped += 1
        if self.skipped <= MAX_LISTED:
            self.problems.append(problem)

    def figures(self, row: ReportRow) -> dict[str, float | None]:
        score, kept = self.scores[row], self.kept_by_measure(row)
        return score.figures(self.scores[DIRECT]) | {
            "needs_kept": score.needs.overall(),
            "stated_values_kept": kept["stated_values"],
            "reused_names_kept": kept["reused_names"],
            "over_budget": score.over_budget,
        }

    def kept_by_measure(self, row: ReportRow) -> dict[str, float | None]:
        """The share that the row kept of each kind of need, of the user's values, and of the reused names."""
        score = self.scores[row]
        kept = score.needs.by_kind() | {
            "stated_values": share(score.stated_values_kept_in.total(), self.stated_values_in.total()),
            "reused_names": share(score.reused_names_kept, self.reused_names),
        }
        return kept if row.is_judged else dict.fromkeys(kept)

    def weakest(self, row: ReportRow) -> tuple[str, float] | None:
        measured = [(name, kept) for name, kept in self.kept_by_measure(row).items() if kept is not None]
        return min(measured, key=lambda measure: measure[1], default=None)

    def cost_range(self, row: ReportRow) -> tuple[float, float] | None:
        """The lowest and the highest cost, relative to going direct, among the conversations that fold."""
        score, direct = self.scores[row], self.scores[DIRECT].cost_in
        ratios = [round(score.cost_in[number] / direct[number], 4) for number in score.folds_in if direct[number]]
        return (min(ratios), max(ratios)) if ratios else None

    def cost_interval(self, row: ReportRow) -> tuple[float, float] | None:
        """A 95% interval for the cost relative to going direct, had the conversations been others of the same kind."""
        score, direct = self.scores[row], self.scores[DIRECT]
        if (folded := len(score.folds_in)) < ENOUGH_CONVERSATIONS or not direct.input_cost_usd:
            return None
        # This is the standard error of a ratio of sums. Only conversations that fold add degrees of freedom.
        ratio = score.input_cost_usd / direct.input_cost_usd
        squares = sum((cost - ratio * base) ** 2 for cost, base in zip(score.cost_in, direct.cost_in, strict=True))
        students_t = 1.96 + 2.8 / (folded - 1)
        margin = students_t * math.sqrt(squares * folded / (folded - 1)) / direct.input_cost_usd
        return round(max(0, ratio - margin), 4), round(ratio + margin, 4)

    def row_as_json(self, row: ReportRow) -> dict[str, object]:
        score, weakest = self.scores[row], self.weakest(row)
        return {
            **self.figures(row),
            "needs_kept_by_kind": score.needs.by_kind(),
            "weakest": weakest and {"measure": weakest[0], "kept": weakest[1]},
            "folds": score.folds,
            "conversations_folded": len(score.folds_in),
            "cost_range": self.cost_range(row),
            "cost_interval": self.cost_interval(row),
            "extra_calls": score.extra_calls,
        }

    def as_json(self) -> dict[str, object]:
        recorded = self.recorded.figures(self.simulated) | {"requests": self.recorded.requests, "error": self.error}
        return {
            "version": FORMAT_VERSION,
            "conversations": self.conversations,
            "requests": self.requests,
            "folds": self.scores[PREFOLD].folds,
            "stated_values": self.stated_values_in.total(),
            "reused_names": self.reused_names,
            "models": self.models,
            "sources": self.sources,
            "unpriced_requests": self.requests - self.scores[DIRECT].priced,
            "notes": self.all_notes,
            "skipped": self.skipped,
            "problems": list(map(structs.asdict, self.problems)),
            "ignored_files": self.ignored_files[:MAX_LISTED],
            "strategies": {strategy.value: self.row_as_json(ReportRow(strategy)) for strategy in ReplayStrategy},
            "recorded": recorded | {"simulated": self.simulated.figures(self.simulated)}
            if recorded["requests"]
            else None,
        }


def share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None

"""What a replay found. Its JSON is public."""

from collections import Counter, defaultdict
from enum import StrEnum

from msgspec import Struct, field, structs

from prefold.accounting.costs.prices import Tariff
from prefold.apis.replies.usage import Usage
from prefold.offline.replay.handover import NeedsTally

FORMAT_VERSION = 1
MAX_LISTED = 1000  # problems, and files that are no logs


class Contender(StrEnum):
    DIRECT = "direct"
    WINDOW = "sliding_window"
    HALF = "drop_half"
    PREFOLD = "prefold"


Row = Contender | int  # or prefold at one of a sweep's budgets


class BadRecord(Struct, frozen=True):
    file: str
    line: int
    reason: str


class InputBill(Struct):
    requests: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    input_cost_usd: float = 0  # of the requests whose price is known
    priced: int = 0

    def add(self, usage: Usage, tariff: Tariff | None) -> None:
        self.requests += 1
        self.input_tokens += usage.input
        self.cache_read_tokens += usage.cache_read
        if tariff:
            self.priced += 1
            self.input_cost_usd = round(self.input_cost_usd + tariff.costs(usage)[0], 12)  # the same in any order

    def figures(self, direct: "InputBill") -> dict[str, float | None]:
        """None is unknown, or has nothing to measure."""
        cost = round(self.input_cost_usd, 9)  # or the order of the requests would decide half a millionth
        return {
            "input_cost_usd": round(cost, 6) if self.priced else None,
            "cost_vs_direct": share(self.input_cost_usd, direct.input_cost_usd),
            "input_tokens": self.input_tokens,
            "cached": share(self.cache_read_tokens, self.input_tokens),
        }


class Score(InputBill):
    over_budget: int = 0
    folds: int = 0
    stated_values_kept: int = 0
    reused_names_kept: int = 0
    needs: NeedsTally = field(default_factory=NeedsTally)


class Results(Struct):
    conversations: int = 0
    stated_values: int = 0
    reused_names: int = 0
    models: Counter[str] = field(default_factory=Counter)
    sources: Counter[str] = field(default_factory=Counter)
    scores: defaultdict[Row, Score] = field(default_factory=lambda: defaultdict(Score))
    recorded: InputBill = field(default_factory=InputBill)
    simulated: InputBill = field(default_factory=InputBill)  # the same requests, going direct
    notes: dict[str, None] = field(default_factory=dict)  # in order, each once
    remarks: Counter[str] = field(default_factory=Counter)
    skipped: int = 0
    problems: list[BadRecord] = field(default_factory=list)
    ignored_files: list[str] = field(default_factory=list)

    @property
    def requests(self) -> int:
        return self.scores[Contender.DIRECT].requests

    @property
    def folds(self) -> int:
        return self.scores[Contender.PREFOLD].folds

    @property
    def all_notes(self) -> list[str]:
        return [*self.notes, *(f"{remark}: {number:,}." for remark, number in self.remarks.items())]

    @property
    def error(self) -> float | None:
        """Of the simulated bill, as a share of the recorded one."""
        recorded = self.recorded.input_cost_usd
        return share(self.simulated.input_cost_usd - recorded, recorded)

    def skip(self, problem: BadRecord) -> None:
        self.skipped += 1
        if self.skipped <= MAX_LISTED:
            self.problems.append(problem)

    def figures(self, row: Row) -> dict[str, float | None]:
        score = self.scores[row]
        return score.figures(self.scores[Contender.DIRECT]) | {
            "needs_kept": score.needs.overall(),
            "stated_values_kept": share(score.stated_values_kept, self.stated_values),
            "reused_names_kept": share(score.reused_names_kept, self.reused_names),
            "over_budget": score.over_budget,
        }

    def row_as_json(self, row: Row) -> dict[str, object]:
        return {**self.figures(row), "needs_kept_by_kind": self.scores[row].needs.by_kind()}

    def kept(self, row: Row) -> float:
        """All, if there was nothing to look for."""
        return 1 if (kept := self.scores[row].needs.overall()) is None else kept

    def as_json(self) -> dict[str, object]:
        recorded = self.recorded.figures(self.simulated) | {"requests": self.recorded.requests, "error": self.error}
        return {
            "version": FORMAT_VERSION,
            "conversations": self.conversations,
            "requests": self.requests,
            "folds": self.folds,
            "stated_values": self.stated_values,
            "reused_names": self.reused_names,
            "models": self.models,
            "sources": self.sources,
            "unpriced_requests": self.requests - self.scores[Contender.DIRECT].priced,
            "notes": self.all_notes,
            "skipped": self.skipped,
            "problems": list(map(structs.asdict, self.problems)),
            "ignored_files": self.ignored_files[:MAX_LISTED],
            "strategies": {strategy.value: self.row_as_json(strategy) for strategy in Contender},
            "recorded": recorded | {"simulated": self.simulated.figures(self.simulated)}
            if recorded["requests"]
            else None,
        }


def share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None

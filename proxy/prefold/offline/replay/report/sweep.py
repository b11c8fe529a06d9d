"""Chooses the budgets that are worth trying on these logs, and recommends one of them."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

from prefold.offline.replay.play.parsing import ParsedLog
from prefold.offline.replay.report.evidence import doubts, findings
from prefold.offline.replay.report.results import DIRECT, PREFOLD, ReplayStrategy, ReportRow, Results

BUDGETS = 5
USUAL = 0.9  # The lowest budget holds this share of the heads, and the highest cuts prompts from this quantile on.
LEAST_ROOM = 1000
LEAST_SAVING = 0.02  # A smaller saving is lost in the simulation's error.
MOST_OVER_BUDGET = 0.05
ENOUGH_KEPT = 0.9
NEARLY_BEST = 0.75  # A share of the best saving.


class Sizes:
    """Counts the heads and the prompts of each size, in the model's tokens."""

    def __init__(self) -> None:
        self._heads: Counter[int] = Counter()
        self._prompts: Counter[int] = Counter()

    def add(self, log: ParsedLog, factor: float) -> None:
        for request in log.requests[0 if log.by_turns else -1 :]:
            if not request.logged.is_repeat:
                prompt = _rounded(log.tokens(request.end) * factor)
                self._prompts[prompt] += prompt  # Long prompts weigh more, since that is where the money goes.
                self._heads[_rounded(log.tokens(log.requests[0].end) * factor)] += 1

    def budgets(self) -> list[int]:
        """Spaces them by ratio, from one that leaves a little room after the head to one that seldom folds."""
        head, prompt = _quantile(self._heads), _quantile(self._prompts)
        low = max(head * 1.2 + LEAST_ROOM, prompt / 8)
        high = max(prompt * 0.8, low * 1.5)
        return sorted({_rounded(low * (high / low) ** (step / (BUDGETS - 1))) for step in range(BUDGETS)})


class Advice(Struct, frozen=True):
    budgets: Sequence[int]
    budget: int | None
    sentences: Sequence[str]
    setting: str = ""  # The budget, in a policy's YAML.
    doubts: Sequence[str] = ()  # If there are any, only a trial is recommended.

    @property
    def trial_line(self) -> str | None:
        return f"rules: [{{name: trial, match: {{share: 0.1}}, set: {self.setting}}}]" if self.setting else None

    @property
    def policy_line(self) -> str | None:
        """The policy that is recommended."""
        return f"defaults: {self.setting}" if self.setting and not self.doubts else self.trial_line

    @property
    def caution(self) -> str:
        return f"Only a trial is recommended, since {' and '.join(self.doubts)}." if self.doubts else ""

    def as_json(self, results: Results) -> dict[str, object]:
        rows = [
            {
                "budget": budget,
                **results.row_as_json(ReportRow(ReplayStrategy.PREFOLD, budget)),
                "summarise": results.row_as_json(ReportRow(ReplayStrategy.SUMMARISE, budget)),
            }
            for budget in self.budgets
        ]
        return {
            "sweep": rows,
            "recommended_budget": self.budget,
            "reason": " ".join([*self.sentences, self.caution]).strip(),
            "trial_only": bool(self.doubts),
            "policy_line": self.policy_line,
            "trial_line": self.trial_line,
        }


def advise(results: Results, budgets: Sequence[int]) -> Advice:
    def none_since(reason: str) -> Advice:
        return Advice(budgets, None, [reason])

    direct, ours = results.scores[DIRECT], results.scores[PREFOLD]
    if not direct.input_cost_usd:
        return none_since("No price is known for these models. --model, or a policy's `models`, gives one.")
    scores = {budget: results.scores[ReportRow(ReplayStrategy.PREFOLD, budget)] for budget in budgets}
    folding = [budget for budget in budgets if scores[budget].folds]
    if not folding:
        return none_since("These conversations are too short to fold.")
    # What ordering and cache marks save is not the budget's doing.
    without = direct.input_cost_usd if ours.folds else min(direct.input_cost_usd, ours.input_cost_usd)
    savings = {budget: 1 - scores[budget].input_cost_usd / without for budget in folding}
    paying = [budget for budget in folding if savings[budget] >= LEAST_SAVING]
    if not paying:
        return none_since(
            "A fold breaks the cache, and these conversations end before the shorter prompts have paid for that."
        )
    fitting = [budget for budget in paying if scores[budget].over_budget <= MOST_OVER_BUDGET * direct.requests]
    if not fitting:
        return none_since("Those that would pay are too small for many of these requests.")
    kept = {budget: 1 if (share := scores[budget].needs.overall()) is None else share for budget in fitting}
    budget, why = _choice(kept, savings)
    row, overflow = (
        ReportRow(ReplayStrategy.PREFOLD, budget),
        ", on_overflow: forward" if scores[budget].over_budget else "",
    )
    setting = f"{{budget: {{max_input_tokens: {budget}{overflow}}}}}"
    return Advice(budgets, budget, [*findings(results, row), why], setting, list(doubts(results, row)))


def _choice(kept: dict[int, float], savings: dict[int, float]) -> tuple[int, str]:
    """Takes the largest budget that keeps enough and saves nearly the most, and says why."""
    keeping = [budget for budget in kept if kept[budget] >= ENOUGH_KEPT]
    if not keeping:
        why = f"It keeps under {ENOUGH_KEPT:.0%} of what an agent needs, but no budget that pays keeps more."
        return max(reversed(kept), key=kept.__getitem__), why
    best = max(savings[budget] for budget in keeping)
    budget = max(budget for budget in keeping if savings[budget] >= NEARLY_BEST * best)
    if savings[budget] < best:
        return budget, "A lower budget saves a little more, but folds more often and keeps less text."
    if best < max(savings[each] for each in kept):
        return budget, f"A budget that saves more keeps under {ENOUGH_KEPT:.0%} of what an agent needs."
    return budget, "No other budget that fits these requests saves as much."


def _rounded(tokens: float) -> int:
    """Rounds to two significant digits."""
    return int(float(f"{tokens:.2g}"))


def _quantile(weights: Counter[int]) -> int:
    sizes, wanted = sorted(weights), USUAL * weights.total()
    reached = zip(sizes, accumulate(weights[size] for size in sizes), strict=True)
    return next((size for size, weight in reached if weight >= wanted), 0)

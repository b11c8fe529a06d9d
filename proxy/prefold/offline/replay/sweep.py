"""Chooses the budgets that are worth trying on these logs, and recommends one of them."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

from prefold.offline.replay.results import Contender, Results
from prefold.offline.replay.scripts import Script
from prefold.offline.wording import percent

BUDGETS = 5
USUAL = 0.9  # the quantile of heads that the lowest budget must hold, and of the prompts that the highest must cut
LEAST_ROOM = 1000
LEAST_SAVING = 0.02  # less than this is lost in the simulation's error
MOST_OVER_BUDGET = 0.05
ENOUGH_KEPT = 0.9
NEARLY_BEST = 0.75  # of the best saving


class Sizes:
    """How many requests have a head or a prompt of each size, in the model's tokens."""

    def __init__(self) -> None:
        self._heads: Counter[int] = Counter()
        self._prompts: Counter[int] = Counter()

    def add(self, script: Script, factor: float) -> None:
        history = script.whole.history
        outside = script.whole.tokens - history.tokens()
        for cue in script.cues[0 if script.by_turns else -1 :]:
            if not cue.sent.is_repeat:
                prompt = _rounded((outside + history.tokens(0, cue.end)) * factor)
                self._prompts[prompt] += prompt  # the long ones are where the money goes
                self._heads[_rounded((outside + history.tokens(0, script.cues[0].end)) * factor)] += 1

    def budgets(self) -> list[int]:
        """Evenly spaced by ratio, from one that leaves a little room after the head to one that seldom folds."""
        head, prompt = _quantile(self._heads), _quantile(self._prompts)
        low = max(head * 1.2 + LEAST_ROOM, prompt / 8)
        high = max(prompt * 0.8, low * 1.5)
        return sorted({_rounded(low * (high / low) ** (step / (BUDGETS - 1))) for step in range(BUDGETS)})


class Advice(Struct, frozen=True):
    budgets: Sequence[int]
    budget: int | None
    reason: str
    setting: str = ""  # in YAML

    @property
    def policy_line(self) -> str | None:
        return f"defaults: {self.setting}" if self.setting else None

    @property
    def trial_line(self) -> str:
        return f"rules: [{{name: trial, match: {{share: 0.1}}, set: {self.setting}}}]"

    def as_json(self, results: Results) -> dict[str, object]:
        rows = [
            {"budget": each, **results.row_as_json(each), "folds": results.scores[each].folds} for each in self.budgets
        ]
        return {
            "sweep": rows,
            "recommended_budget": self.budget,
            "reason": self.reason,
            "policy_line": self.policy_line,
        }


def advise(results: Results, budgets: Sequence[int]) -> Advice:
    direct, ours = results.scores[Contender.DIRECT], results.scores[Contender.PREFOLD]
    if not direct.input_cost_usd:
        return Advice(budgets, None, "No price is known for these models. --model, or a policy's `models`, gives one.")
    folding = [budget for budget in budgets if results.scores[budget].folds]
    if not folding:
        return Advice(budgets, None, "These conversations are too short to fold.")
    # What ordering and cache marks save is not the budget's doing.
    without = direct.input_cost_usd if ours.folds else min(direct.input_cost_usd, ours.input_cost_usd)
    savings = {budget: 1 - results.scores[budget].input_cost_usd / without for budget in folding}
    paying = [budget for budget in folding if savings[budget] >= LEAST_SAVING]
    if not paying:
        reason = "A fold breaks the cache, and these conversations end before the shorter prompts have paid for that."
        return Advice(budgets, None, reason)
    fitting = [budget for budget in paying if results.scores[budget].over_budget <= MOST_OVER_BUDGET * direct.requests]
    if not fitting:
        return Advice(budgets, None, "Those that would pay are too small for many of these requests.")
    budget, why = _choice(fitting, savings, results)
    score = results.scores[budget]
    saved, kept = percent(1 - score.input_cost_usd / direct.input_cost_usd), percent(score.needs.overall())
    keeps = f" and keeps {kept} of what an agent needs" if score.needs.wanted else ""
    reason = f"It saves {saved} of the input cost{keeps}. {why}"
    overflow = ", on_overflow: forward" if score.over_budget else ""
    return Advice(budgets, budget, reason, f"{{budget: {{max_input_tokens: {budget}{overflow}}}}}")


def _choice(budgets: list[int], savings: dict[int, float], results: Results) -> tuple[int, str]:
    keeping = [budget for budget in budgets if results.kept(budget) >= ENOUGH_KEPT]
    if not keeping:
        return max(reversed(budgets), key=results.kept), "That is little, but no budget that pays keeps more."
    best = max(savings[budget] for budget in keeping)
    budget = max(budget for budget in keeping if savings[budget] >= NEARLY_BEST * best)
    if savings[budget] < best:
        return budget, "A lower budget saves a little more, but folds more often and keeps less text."
    if best < max(savings[each] for each in budgets):
        return budget, f"A budget that saves more keeps under {ENOUGH_KEPT:.0%}."
    return budget, "No other budget that fits these requests saves as much."


def _rounded(tokens: float) -> int:
    """To two digits."""
    return int(float(f"{tokens:.2g}"))


def _quantile(weights: Counter[int]) -> int:
    sizes, wanted = sorted(weights), USUAL * weights.total()
    reached = zip(sizes, accumulate(weights[size] for size in sizes), strict=True)
    return next((size for size, weight in reached if weight >= wanted), 0)

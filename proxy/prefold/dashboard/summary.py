"""Sums the stored hourly totals by time, by tenant and model, and by cause."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from prefold.accounting.breaks import ADVICE, Cause
from prefold.accounting.tally import HOUR
from prefold_cache_keys.protocols import Totals


@dataclass(frozen=True, slots=True)
class Span:
    step: int
    count: int

    def starts(self, now: float) -> range:
        """When each step begins. The last is the one in progress."""
        end = (int(now) // self.step + 1) * self.step
        return range(end - self.count * self.step, end, self.step)


SPANS = {"24h": Span(HOUR, 24), "7d": Span(6 * HOUR, 28), "30d": Span(24 * HOUR, 30)}


def summary_of(totals: Totals, starts: range, only_tenant: str | None = None) -> dict[str, object]:
    """Sums take the names of the fields of `Figures`, and one that is zero is left out."""
    overall: Counter[str] = Counter()
    steps: list[Counter[str]] = [Counter() for _ in starts]
    groups: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    tenants = set()
    for (hour, *labels), sums in totals.items():
        tenants.add(tenant := labels[0])
        if only_tenant in (None, tenant):
            step = min((hour - starts.start) // starts.step, len(steps) - 1)  # another replica's clock may be ahead
            for counter in overall, steps[step], groups[tuple(labels)]:
                counter.update(sums)
    return {
        "totals": _figures(overall),
        "step_seconds": starts.step,
        "steps": [{"time": start, **_figures(sums)} for start, sums in zip(starts, steps, strict=True)],
        "tenants": sorted(tenants - {""}),
        "groups": [
            {"tenant": tenant, "model": model, **_figures(sums)}
            for (tenant, model), sums in sorted(groups.items(), key=lambda group: _weight(group[1]), reverse=True)
        ],
        "causes": _causes(overall),
    }


def _figures(sums: Counter[str]) -> dict[str, float]:
    return {name: value for name, value in sums.items() if "." not in name}


def _weight(sums: Counter[str]) -> tuple[float, ...]:
    return sums["cost_usd"], sums["input_tokens"], sums["requests"]


def _causes(sums: Counter[str]) -> list[dict[str, object]]:
    """The costliest first."""
    found = [
        (sums[f"break_cost_usd.{cause}"], sums[f"break_tokens.{cause}"], sums[f"breaks.{cause}"], cause)
        for cause in Cause
    ]
    return [
        {"cause": cause, "breaks": breaks, "tokens": tokens, "cost_usd": cost, "advice": ADVICE[cause]}
        for cost, tokens, breaks, cause in sorted(found, reverse=True)
        if breaks
    ]

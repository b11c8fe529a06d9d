"""Sums the stored totals of a period by time, by tenant and model, and by the cause of a break or failure."""

from collections import Counter, defaultdict
from typing import Any

from prefold.accounting.prefixes.breaks import ADVICE, Cause
from prefold.accounting.totals.tally import named
from prefold.dashboard.failures import explain
from prefold_cache_keys.protocols import Totals
from prefold_policies.policy.document import PolicyDocument

MAX_LINES = 12  # that vary, the costliest first


class Summary:
    """Sums take the names of the fields of `Figures`. One that is zero is left out."""

    def __init__(self, period: range, only_tenant: str | None) -> None:
        self.period, self.only_tenant = period, only_tenant
        self.overall: Counter[str] = Counter()
        self.key_requests: Counter[tuple[str, str]] = Counter()  # by tenant and key
        self.key_refusals: Counter[str] = Counter()
        self._steps: list[Counter[str]] = [Counter() for _ in period]
        self._groups: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._tenants: set[str] = set()

    def covers(self, tenant: str) -> bool:
        return self.only_tenant in (None, tenant)

    def add(self, totals: Totals) -> None:
        for (hour, tenant, model), sums in totals.items():
            self._tenants.add(tenant)
            if not tenant:  # A request that was refused for its key has no tenant.
                self.key_refusals.update(named(sums, "refused_keys"))
            if self.covers(tenant):
                self._steps[(hour - self.period.start) // self.period.step].update(sums)
                self._groups[tenant, model].update(sums)

    def finish(self, policy: PolicyDocument) -> dict[str, Any]:
        """Call it once, after the last `add`."""
        for (tenant, _), sums in self._groups.items():
            self.overall.update(sums)
            self.key_requests.update({(tenant, key): requests for key, requests in named(sums, "keys").items()})
        groups = sorted(self._groups.items(), key=lambda group: _weight(group[1]), reverse=True)
        return {
            "totals": _figures(self.overall),
            "step_seconds": self.period.step,
            "steps": [{"time": start, **_figures(sums)} for start, sums in zip(self.period, self._steps, strict=True)],
            "tenants": sorted(self._tenants.union(policy.tenants) - {""}),
            "groups": [{"tenant": tenant, "model": model, **_figures(sums)} for (tenant, model), sums in groups],
            "causes": _causes(self.overall),
            "varying_lines": _varying_lines(self.overall),
            "failures": [self._failure(*each) for each in Counter(named(self.overall, "failures")).most_common()],
        }

    def _failure(self, reason: str, requests: float) -> dict[str, object]:
        party, advice = explain(reason)
        counts = +Counter({labels: sums[f"failures.{reason}"] for labels, sums in self._groups.items()})
        groups = [{"tenant": tenant, "model": model, "requests": n} for (tenant, model), n in counts.most_common()]
        return {"reason": reason, "requests": requests, "by": party, "advice": advice, "groups": groups}


def _figures(sums: Counter[str]) -> dict[str, float]:
    return {name: value for name, value in sums.items() if "." not in name}


def _weight(sums: Counter[str]) -> tuple[float, ...]:
    return sums["cost_usd"], sums["input_tokens"], sums["requests"]


def _causes(sums: Counter[str]) -> list[dict[str, object]]:
    return [{"cause": cause, **cost, "advice": ADVICE[Cause(cause)]} for cause, cost in _costliest_first(sums, "")]


def _varying_lines(sums: Counter[str]) -> list[dict[str, object]]:
    return [{"line": line, **cost} for line, cost in _costliest_first(sums, "line_")[:MAX_LINES]]


def _costliest_first(sums: Counter[str], prefix: str) -> list[tuple[str, dict[str, float]]]:
    found = [
        (sums[f"{prefix}break_cost_usd.{name}"], sums[f"{prefix}break_tokens.{name}"], breaks, name)
        for name, breaks in named(sums, f"{prefix}breaks").items()
    ]
    return [
        (name, {"breaks": breaks, "tokens": tokens, "cost_usd": cost})
        for cost, tokens, breaks, name in sorted(found, reverse=True)
    ]

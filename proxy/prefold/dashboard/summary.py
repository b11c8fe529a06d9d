"""Sums the stored totals by time, by tenant and model, by cause, by key and by side of a trial."""

from collections import Counter, defaultdict
from typing import Any

from prefold.accounting.prefixes.breaks import ADVICE, Cause
from prefold.request.identity import KEY_ID_DIGITS
from prefold_cache_keys.protocols import Totals
from prefold_policies.policy.document import PolicyDocument


class Summary:
    """Sums take the names of the fields of `Figures`, and one that is zero is left out."""

    def __init__(self, period: range, only_tenant: str | None) -> None:
        self._period, self._only_tenant = period, only_tenant
        self._steps: list[Counter[str]] = [Counter() for _ in period]
        self._groups: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._tenants: set[str] = set()
        self._last_used: dict[tuple[str, str], int] = {}

    def add(self, totals: Totals) -> None:
        for key, sums in totals.items():
            hour, (tenant, model) = key[0], key[1:]
            self._tenants.add(tenant)
            if self._only_tenant in (None, tenant):
                self._steps[(hour - self._period.start) // self._period.step].update(sums)
                self._groups[tenant, model].update(sums)
                for key_id in _named(sums, "keys"):
                    self._last_used[tenant, key_id] = max(hour, self._last_used.get((tenant, key_id), 0))

    def as_json(self, policy: PolicyDocument) -> dict[str, Any]:
        overall: Counter[str] = Counter()
        for sums in self._steps:
            overall.update(sums)
        groups = sorted(self._groups.items(), key=lambda group: _weight(group[1]), reverse=True)
        failures = Counter(_named(overall, "failures")).most_common()
        return {
            "totals": _figures(overall),
            "step_seconds": self._period.step,
            "steps": [{"time": start, **_figures(sums)} for start, sums in zip(self._period, self._steps, strict=True)],
            "tenants": sorted(self._tenants.union(policy.tenants) - {""}),
            "groups": [{"tenant": tenant, "model": model, **_figures(sums)} for (tenant, model), sums in groups],
            "causes": _causes(overall),
            "failures": [{"reason": reason, "requests": requests} for reason, requests in failures],
            "keys": self._keys(policy),
            "trials": _trials(overall, policy),
        }

    def _keys(self, policy: PolicyDocument) -> list[dict[str, object]]:
        """Those that were used, and those that the policy lists: a rotation ends when the old one is only listed."""
        listed = {
            (name, digest[:KEY_ID_DIGITS])
            for name, tenant in policy.tenants.items()
            for digest in tenant.key_sha256
            if self._only_tenant in (None, name)
        }
        used: Counter[tuple[str, str]] = Counter()
        for (tenant, _), sums in self._groups.items():
            used.update({(tenant, key_id): requests for key_id, requests in _named(sums, "keys").items()})
        return [
            {
                "tenant": key[0],
                "key": key[1],
                "requests": used[key],
                "last_used": self._last_used.get(key),
                "listed": key in listed,
            }
            for key in sorted(listed.union(used))
        ]


def _figures(sums: Counter[str]) -> dict[str, float]:
    return {name: value for name, value in sums.items() if "." not in name}


def _named(sums: Any, kind: str) -> dict[str, Any]:
    return {name[len(kind) + 1 :]: value for name, value in sums.items() if name.startswith(f"{kind}.")}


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


def _trials(sums: Counter[str], policy: PolicyDocument) -> list[dict[str, object]]:
    """`share` is today's, and None for a rule that has gone."""
    shares = {name: rule.match.share for name, rule in zip(policy.rule_names, policy.rules, strict=True)}
    sides: defaultdict[str, dict[str, dict[str, float]]] = defaultdict(lambda: {"in": {}, "out": {}})
    for name, value in _named(sums, "trial").items():
        figure, side, rule = name.split(".", 2)
        sides[rule][side][figure] = value
    return [{"rule": rule, "share": shares.get(rule), **sides[rule]} for rule in sorted(sides)]

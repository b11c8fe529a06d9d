"""Sums a batch of postings, so that Prometheus and the store are touched once for many requests."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from prefold.accounting.postings import Posting
from prefold.accounting.totals.figures import Figures, summed

HOUR = 3600
DAY = 24 * HOUR
MAX_LINES = 100  # for each tenant, hour and worker

Labels = tuple[str, str, str]  # the tenant, the model and the API
Group = tuple[int, Labels]  # the Unix time at which an hour began, and the labels


def group_of(time: float, labels: Labels) -> Group:
    return int(time) // HOUR * HOUR, labels


def named(sums: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """The sums whose names begin with `kind` and a dot, by the rest of their names."""
    return {name[len(kind) + 1 :]: value for name, value in sums.items() if name.startswith(f"{kind}.")}


class LineQuota:
    """Bounds how many varying lines get sums of their own, since what clients send decides how many there are."""

    def __init__(self) -> None:
        self._hour = 0
        self._admitted: defaultdict[str, set[str]] = defaultdict(set)

    def admits(self, group: Group, line_id: str) -> bool:
        hour, (tenant, _, _) = group
        if hour > self._hour:
            self._hour = hour
            self._admitted.clear()
        if len(self._admitted[tenant]) < MAX_LINES:
            self._admitted[tenant].add(line_id)
        return line_id in self._admitted[tenant]


class Tally:
    def __init__(self) -> None:
        self._figures: defaultdict[Group, list[Figures]] = defaultdict(list)
        # These sums are only for the dashboard. Each name has a dot: breaks.fold, failures.401, keys.9f86d081.
        self.named: defaultdict[Group, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, group: Group, figures: Figures) -> None:
        self._figures[group].append(figures)

    def add_request(self, group: Group, posting: Posting, lines: LineQuota) -> None:
        self.add(group, posting.figures)
        delivery = posting.exchange.delivery
        if posting.key_id:
            self.named[group][f"{'keys' if posting.exchange.caller else 'refused_keys'}.{posting.key_id}"] += 1
        if posting.figures.failed_requests:
            self.named[group][f"failures.{delivery.status} {delivery.error or ''}".rstrip()] += 1
        if miss := posting.miss:
            is_line_listed = miss.line_id and lines.admits(group, miss.line_id)
            for name, value in ("breaks", 1), ("break_tokens", miss.tokens), ("break_cost_usd", miss.cost_usd):
                self.named[group][f"{name}.{miss.cause}"] += value or 0
                if is_line_listed:
                    self.named[group][f"line_{name}.{miss.line_id}"] += value or 0

    def sums(self) -> Mapping[Group, Mapping[str, float]]:
        return {group: summed(figures) for group, figures in self._figures.items()}

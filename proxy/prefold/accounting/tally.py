"""Sums a batch of entries, so that Prometheus and the store are touched once for many requests."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from prefold.accounting.books import Entry
from prefold.accounting.figures import Figures, summed

HOUR = 3600

Group = tuple[int, str, str, str]  # the hour, the tenant, the model and the API


class Tally:
    def __init__(self) -> None:
        self.entries: list[tuple[Group, Entry]] = []
        self._figures: defaultdict[Group, list[Figures]] = defaultdict(list)

    def add(self, tenant: str, model: str, entry: Entry) -> None:
        exchange = entry.exchange
        self.entries.append((self.add_figures(exchange.started, tenant, model, exchange.api, entry.figures), entry))

    def add_figures(self, time: float, tenant: str, model: str, api: str, figures: Figures) -> Group:
        group = int(time) // HOUR * HOUR, tenant, model, api
        self._figures[group].append(figures)
        return group

    def sums(self) -> Mapping[Group, Mapping[str, float]]:
        return {group: summed(figures) for group, figures in self._figures.items()}

    def misses(self) -> Mapping[Group, Mapping[str, float]]:
        """Under the names that the dashboard reads: breaks.fold, break_tokens.fold, break_cost_usd.fold."""
        sums: defaultdict[Group, Counter[str]] = defaultdict(Counter)
        for group, entry in self.entries:
            if miss := entry.miss:
                parts = {"breaks": 1, "break_tokens": miss.tokens or 0, "break_cost_usd": miss.cost_usd or 0}
                sums[group].update({f"{name}.{miss.cause}": value for name, value in parts.items()})
        return sums

"""Sums a batch of entries, so that Prometheus and the store are touched once for many requests."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from prefold.accounting.books import Miss
from prefold.accounting.figures import Figures, summed

HOUR = 3600

Labels = tuple[str, str, str]  # the tenant, the model and the API
Group = tuple[int, Labels]  # the hour too


class Tally:
    def __init__(self) -> None:
        self._figures: defaultdict[Group, list[Figures]] = defaultdict(list)
        # Under the names that the dashboard reads: breaks.fold, break_tokens.fold, break_cost_usd.fold.
        self.misses: defaultdict[Group, Counter[str]] = defaultdict(Counter)

    def add(self, time: float, labels: Labels, figures: Figures, miss: Miss | None = None) -> None:
        group = int(time) // HOUR * HOUR, labels
        self._figures[group].append(figures)
        if miss:
            parts = {"breaks": 1, "break_tokens": miss.tokens or 0, "break_cost_usd": miss.cost_usd or 0}
            self.misses[group].update({f"{name}.{miss.cause}": value for name, value in parts.items()})

    def sums(self) -> Mapping[Group, Mapping[str, float]]:
        return {group: summed(figures) for group, figures in self._figures.items()}

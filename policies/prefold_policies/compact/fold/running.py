"""Keeps a call in the prompt for as long as a result for it may follow.

A result can say that its call is still running, and the last one may come many folds later. The API refuses a
result whose call is gone.
"""

from collections.abc import Collection, Sequence
from typing import Self

from msgspec import Struct

from prefold_policies.prompt.item import Item, Role


class Running(Struct, frozen=True, gc=False):
    """The calls that are still running at a cut, and the rounds that stay in the prompt for them."""

    calls: frozenset[str] = frozenset()
    kept: tuple[tuple[int, ...], ...] = ()  # rounds that survive only for such calls
    answered: frozenset[str] = frozenset()  # calls with a result that survives for some other reason

    @property
    def positions(self) -> set[int]:
        return {at for kept in self.kept for at in kept}

    def past(self, items: Sequence[Item], whole: range, staying: Collection[int]) -> Self:
        """Returns the state after one more round, in which the items at `staying` survive in any case."""
        calls = self.calls
        for at in whole:
            calls = calls.difference(items[at].closes).union(items[at].running)
        if not (calls or self.calls):
            return self
        answered = self.answered.union(*(items[at].closes for at in staying))
        newest = tuple(at for at in whole if at not in staying and items[at].role in (Role.ASSISTANT, Role.TOOL))
        # A kept round may hold an older call's result, and so keep that call too.
        needed, kept = calls | answered, []
        for positions in (newest, *reversed(self.kept)):
            if any(needed.intersection(items[at].opens) for at in positions):
                kept.append(positions)
                needed = needed.union(*(items[at].closes for at in positions))
        return type(self)(calls, tuple(reversed(kept)), answered)

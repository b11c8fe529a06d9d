"""Keeps a caller who declares thousands of ids from holding up the store for everyone else."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from prefold_cache_keys.breaker import Breakers
from prefold_cache_keys.protocols import Snapshot, State
from prefold_cache_keys.scopes import Facet, Label

PAGE_LABELS = 200


class Query(Struct, frozen=True):
    """One call's share of a read. Its answer may leave out subjects, but if it is `large`, never the first."""

    labels: Sequence[Label]  # subjects first
    documents: str = "[]"  # the ids to look for among those subjects' denials, as JSON
    large: bool = False


async def read_in_pages(
    labels: Sequence[Label], breakers: Breakers, answer: Callable[[Query], Awaitable[Snapshot]]
) -> Snapshot:
    """Reads the states in one short call if it can, and otherwise a page at a time, taking turns with other reads."""
    left = sorted(labels, key=subjects_first)
    documents = msgspec.json.encode([label.id for label in labels if label.facet is Facet.DOCUMENT]).decode()
    states: dict[Label, State] = {}
    epoch, large = None, len(left) > PAGE_LABELS
    while left or epoch is None:
        page = left[:PAGE_LABELS]
        query = Query(page, documents if page and page[0].facet is Facet.SUBJECT else "[]", large)
        snapshot = await (breakers.large_reads if large else breakers.version_reads).call(partial(answer, query))
        states |= snapshot.states
        left[:PAGE_LABELS] = [label for label in page if label not in states]
        epoch, large = snapshot.epoch if epoch is None else epoch, True
    return Snapshot(epoch, states)


def subjects_first(label: Label) -> bool:
    return label.facet is not Facet.SUBJECT

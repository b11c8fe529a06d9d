"""Makes the newest round fit, as a last resort."""

from collections.abc import Iterator, Sequence

from prefold_policies.compact.trim import shortened
from prefold_policies.prompt.item import Item, total_tokens
from prefold_policies.workspace import Workspace

SMALLEST_RESULT = 60  # tokens: enough for the mark of a gap and a little on each side


def squeezed(items: Sequence[Item], sources: Sequence[str | None], tokens: int, workspace: Workspace) -> Iterator[Item]:
    """Cut the largest items down to one size, the greatest at which all fits in `tokens`.

    `sources` has the id that each item's gaps are to name, or None for an item that must stay whole.
    """
    sizes = sorted(item.tokens for item, source in zip(items, sources, strict=True) if source is not None)
    left, cap = tokens - total_tokens(items) + sum(sizes), 0
    for done, size in enumerate(sizes):
        cap = max(SMALLEST_RESULT, left // (len(sizes) - done))
        if size > cap:
            break
        left -= size
    for item, source in zip(items, sources, strict=True):
        yield item if source is None or item.tokens <= cap else shortened(item, cap, workspace, source)

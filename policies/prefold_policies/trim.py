"""Shortens tool results without rewording them."""

from collections.abc import Sequence

from prefold_policies.conversation import Item, Kind
from prefold_policies.workspace import Workspace


def trimmed(item: Item, room: int, workspace: Workspace) -> Item:
    return shortened(item, max(200, room // 8), workspace)


def shortened(item: Item, max_tokens: int, workspace: Workspace) -> Item:
    results = {i: part.text for i, part in enumerate(item.parts) if part.kind is Kind.RESULT and part.path}
    if item.tokens <= max_tokens or not results:
        return item
    keep = max(0, max_tokens - 30) // len(results)
    return workspace.editor.with_texts(item, {i: text[:keep] + "\n[cut]" for i, text in results.items()})


def without_repeats(items: Sequence[Item], workspace: Workspace) -> list[Item]:
    return list(items)

"""Adds cache marks for models that cache only at them, within the client's own marks, their limit and their order."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from msgspec import Struct

from prefold_policies.prompt.conversation import Tools
from prefold_policies.prompt.item import Item, Role
from prefold_policies.prompt.lazy_items import Items
from prefold_policies.workspace import Editor

TOOLS = -1  # the position of the tool list, which precedes every item
REACH = 4  # how many items back a mark may move to find one that can carry it


class Slots(Struct, frozen=True, gc=False):
    limit: int
    minimum_tokens: int
    final_mark: str | None  # the vendor's own mark at the very end takes a slot too


def marked(
    tools: Tools, items: Items, wanted: Sequence[int], frozen: range, slots: Slots, editor: Editor
) -> tuple[bytes, dict[int, Item]]:
    """Put a mark at or just before each position in `wanted`, most valuable first, while slots last.

    Returns the tools, and the items that got a mark. Those that have one already must be at hand.

    A mark makes the provider cache all that precedes it, and a later request reads an entry only if it has a mark at
    or shortly after the same place. So the prompt's end is marked to write, and the last request's end to read. Marks
    after the system text and the ledger are what a fold, or another conversation with the same head, falls back on.
    """
    lifetimes = {at: item.marks for at, item in items.at_hand() if item.marks}
    lifetimes[TOOLS] = tools.marks
    lifetimes[len(items)] = () if slots.final_mark is None else (slots.final_mark,)
    free = slots.limit - sum(map(len, lifetimes.values()))
    ends = enumerate(accumulate(items.sizes(), initial=tools.tokens), TOOLS)
    cacheable = next((at for at, end in ends if end >= slots.minimum_tokens), len(items))
    raw_tools, result = tools.raw, {}
    for position in wanted:
        for at in islice(_places_back_from(position, items), REACH):
            if free <= 0 or at in frozen or lifetimes.get(at) or at < cacheable:
                break
            # Longer lifetimes must come first, so ours copies that of the next mark. It costs nothing extra.
            lifetime = next((marks[0] for later, marks in sorted(lifetimes.items()) if later > at and marks), "")
            if at == TOOLS and (with_mark := editor.tools_with_mark(raw_tools, lifetime)):
                raw_tools = with_mark
            elif at != TOOLS and (item := editor.with_mark(items[at], lifetime)):
                result[at] = item
            else:
                continue
            lifetimes[at], free = (lifetime,), free - 1
            break
    return raw_tools, result


def _places_back_from(position: int, items: Items) -> Iterator[int]:
    """A call made from code, and its result, are never shown to the model, and the API refuses a mark on them."""
    for at in range(position, TOOLS, -1):
        item = items[at]
        if not (item.from_code or (item.closes and at and items[at - 1].from_code)):
            yield at
    yield TOOLS


def request_ends(items: Sequence[Item]) -> Iterator[int]:
    """Where this request ends, then where the one before it did, which is where the cache entry to read lies."""
    at_end = True
    for position in range(len(items) - 1, -1, -1):
        if items[position].role is Role.ASSISTANT:
            at_end = True
        elif at_end:
            at_end = False
            yield position

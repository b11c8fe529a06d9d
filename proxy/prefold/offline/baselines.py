"""The usual ways to keep a history under a budget, to compare prefold with.

Each returns the history items that it would send. All are given every advantage that is cheap to build: they keep
the system text, the tools, the first task and the newest exchange, and never part a tool call from its result.
`budget` is for the whole prompt, in the tokens that we count.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from msgspec import Struct

from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Kind, Part, Role
from prefold_policies.prompt.lazy_items import Items

SUMMARY_TOKENS = 4000  # Coding agents write about this much when they compact.
SUMMARY_SHARE = 0.25  # Under a small budget, a summary takes at most this share of the room.


class Summarised(Struct, frozen=True):
    items: Items
    count: int = 0  # How many summaries the conversation has needed so far.
    tokens: int = 0  # The size of each.
    replaced: Items = Items()  # If the newest summary was written for this very request, the history that it read.


def sliding_window(conversation: Conversation, budget: int) -> Items:
    """Keeps the newest turns that fit."""
    history = conversation.history
    start, room = _room(conversation, budget)
    return history.items[:start] + history.items[_cut(history, start, len(history.items), room) :]


def drop_half(conversation: Conversation, budget: int) -> Items:
    """Each time that the history outgrows its room, turns are dropped until it fills half of it."""
    history = conversation.history
    start, room = _room(conversation, budget)
    cut = max((cut for cut, _ in _cuts(history, start, room, room // 2)), default=start)
    return history.items[:start] + history.items[cut:]


def summarise(conversation: Conversation, budget: int) -> Summarised:
    """Each time that the history outgrows its room, a summary replaces all but the newest exchange.

    No model is called, so the summary has a size and no content.
    """
    history = conversation.history
    start, room = _room(conversation, budget)
    tokens = min(SUMMARY_TOKENS, int(room * SUMMARY_SHARE))

    def after(cut: int, end: int | None = None) -> Items:
        summary = Item(b"", Role.USER, (Part(Kind.TEXT, history.chain[cut].hex(), tokens=tokens),), tokens=tokens)
        return history.items[:start] + [summary] * (cut > start) + history.items[cut:end]

    cuts = [(start, 0), *_cuts(history, start, room, 0, tokens)]
    cut, trigger = cuts[-1]
    is_new = trigger and all(history.role(at) is not Role.ASSISTANT for at in range(trigger, len(history.items)))
    return Summarised(after(cut), len(cuts) - 1, tokens, after(cuts[-2][0], cut) if is_new else Items())


def _cuts(history: History, start: int, room: int, kept: int, summary: int = 0) -> Iterator[tuple[int, int]]:
    """Gives each cut that leaves `kept` tokens, with the length at which the history outgrew its room.

    From the first cut on, `summary` tokens of the room are taken.
    """
    cut = end = start
    while (end := max(end + 1, bisect_right(history.ends, history.ends[cut] + room))) <= len(history.items):
        is_request = end == len(history.items) or _is_boundary(history, end)
        if is_request and (later := _cut(history, cut, end, kept)) > cut:
            room, cut = room - summary * (cut == start), later
            yield cut, end


def _room(conversation: Conversation, budget: int) -> tuple[int, int]:
    """How many items are always kept, and the tokens left for those after them."""
    history = conversation.history
    start = history.user_turns[0] + 1 if history.user_turns else 0
    return start, max(0, budget - (conversation.tokens - history.tokens(start)))


def _cut(history: History, start: int, end: int, room: int) -> int:
    """The first boundary from which the items up to `end` fit, or else the last boundary there is."""
    fits = bisect_left(history.ends, history.ends[end] - room, start, end)
    if fits == start:
        return start
    candidates = (at for span in (range(fits, end), range(fits - 1, start, -1)) for at in span)
    return next((at for at in candidates if _is_boundary(history, at)), start)


def _is_boundary(history: History, at: int) -> bool:
    before, item = history.items[at - 1], history.items[at]
    continues = item.continues and before.role is Role.ASSISTANT
    return bool(history.settled[at]) and item.role is not Role.TOOL and not continues

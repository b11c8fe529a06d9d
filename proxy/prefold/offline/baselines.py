"""The two usual ways to keep a history under a budget, to compare prefold with.

Each returns the history items that it would send. Both are given every advantage that is cheap to build: they keep
the system text, the tools, the first task and the newest exchange, and never part a tool call from its result.
`budget` is for the whole prompt, in the tokens that we count.
"""

from bisect import bisect_left, bisect_right

from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Role
from prefold_policies.prompt.lazy_items import Items


def sliding_window(conversation: Conversation, budget: int) -> Items:
    """The newest turns that fit."""
    history = conversation.history
    start, room = _room(conversation, budget)
    return history.items[:start] + history.items[_cut(history, start, len(history.items), room) :]


def drop_half(conversation: Conversation, budget: int) -> Items:
    """Each time that the history outgrows its room, turns are dropped until it fills half of it."""
    history = conversation.history
    start, room = _room(conversation, budget)
    cut = end = start
    while (end := max(end + 1, bisect_right(history.ends, history.ends[cut] + room))) <= len(history.items):
        if end == len(history.items) or _is_boundary(history, end):
            cut = _cut(history, cut, end, room // 2)
    return history.items[:start] + history.items[cut:]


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

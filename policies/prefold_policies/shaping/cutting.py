"""Shares a budget out between the pinned head and the room for a fold, and finds the fold."""

from prefold_policies.compact.fold import Room, find_fold, fold_again
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Role, Survival, total_tokens
from prefold_policies.shaping.plan import Plan
from prefold_policies.shaping.reading_back import hint_at
from prefold_policies.workspace import Workspace

MAX_OPENING_ITEMS = 64
MAX_GREETING_ITEMS = 8
TAIL_FRAME = 24  # tokens around the tail
TAIL_STEP = 64


def find_cut(plan: Plan, has_block: bool, workspace: Workspace) -> None:
    history, budget, conversation = plan.history, plan.budget, plan.original
    if (limit := budget.fold_at) is None or conversation.server_held:
        return
    outside = conversation.tools.tokens + conversation.schema_tokens + total_tokens(plan.system)
    plan.excused = _excused(plan, limit - outside)
    tail = sum(map(workspace.tokenizer.count, plan.moved)) + len(plan.moved) + TAIL_FRAME if plan.moved else 0
    settings = plan.policy.settings
    # Where we remove stale reasoning ourselves, a fold must apply from the very request that triggers it.
    folds_early = settings.extraction.model and plan.bound and not conversation.traits.drops_stale_reasoning
    if outside + history.tokens() - plan.excused + tail <= limit * settings.fold.trigger and not folds_early:
        return
    start = _pinned(history, plan.frozen, limit - outside)
    head = outside + history.tokens(0, start) - plan.excused
    if head + tail >= limit:  # no fold can meet the budget, but one may still be needed to fit the window
        limit = budget.window_share or 0
        if head + tail >= limit:
            return
    block_share = settings.order.volatile_share if has_block else 0
    room = _room(plan, start, limit, head + _tail_reserve(tail, block_share, limit - head))
    length = len(history.items)
    if not conversation.traits.asks_compaction:
        fold = find_fold(history, room, workspace, until=length)
    else:  # the vendor should see all that the model last saw, and all that came since
        fold = find_fold(history, room, workspace, until=_previous_request(history))
        if budget.window and head + tail + fold.size(history, length) > budget.window:
            fold = fold_again(history, room, fold, length, workspace)
    if fold.number and fold.size(history, length) < history.tokens(start):
        plan.room, plan.fold = room, fold


def _room(plan: Plan, start: int, limit: int, taken: int) -> Room:
    settings = plan.policy.settings
    spare = settings.extraction.room(limit - taken)
    taken += spare
    left = limit - taken
    ceiling = max(int(limit * settings.fold.trigger) - taken, left // 2)
    # Above 70% of the budget folds come too often to pay, unless the head leaves no choice.
    well_below = max(int(limit * max(0.7, settings.fold.depth)) - taken, ceiling // 4)
    target = min(int(ceiling * settings.fold.depth), well_below)
    # Where reasoning is bound, recalls stay until the next fold, so they need room for more than one.
    recalls = 2 if plan.bound else 1
    recall = min(int(limit * settings.recall.share), left // (4 * recalls)) * settings.recall.enabled
    spares_turn, names_gaps = plan.policy.profile.signs_current_turn, bool(hint_at(plan, start))
    return Room(start, left, ceiling, target, recall, recalls, spares_turn, spare, names_gaps)


def _tail_reserve(tail: int, block_share: float, left: int) -> int:
    """Rounded up coarsely, because the cuts would move with every change in it."""
    step = max(int(left * block_share), TAIL_STEP)
    reserve = (tail // step + 1) * step if tail or block_share else 0
    return reserve if reserve <= left * 3 // 4 else tail


def _excused(plan: Plan, left: int) -> int:
    """A frozen region that the vendor ignores, or that leaves no room to work in, does not count."""
    if not plan.frozen:
        return 0
    earlier = plan.history.tokens(0, plan.frozen - 1)
    frozen = plan.history.tokens(0, plan.frozen)
    ignored = earlier if plan.original.traits.ignores_compacted else 0
    return frozen if frozen - ignored > left // 2 else ignored


def _pinned(history: History, frozen: int, left: int) -> int:
    """How many items belong to the head: what is frozen, or else the opening."""
    items, end = history.items, frozen
    if not frozen and history.user_turns and _opens_conversation(history, history.user_turns[0]):
        end = _end_of_opening(history, history.user_turns[0] + 1, left)
    # A compaction item may be the start of a reply, or be followed by the settings that go with it.
    while end < len(items) and (
        not history.settled[end] or (frozen and _follows_compaction(items[end - 1], items[end]))
    ):
        end += 1
    return end


def _end_of_opening(history: History, first: int, left: int) -> int:
    """All that precedes the assistant's first turn, as far as it fits in half of what the `first` items leave."""
    end, most = first, (left + history.tokens(0, first)) // 2
    while end < min(len(history.items), MAX_OPENING_ITEMS) and history.role(end) in (Role.USER, Role.SYSTEM):
        if history.tokens(0, end + 1) > most:
            break
        end += 1
    return end


def _opens_conversation(history: History, position: int) -> bool:
    """A greeting may come before the first task. A user who first speaks after real work has set none."""
    return position < MAX_GREETING_ITEMS and not any(item.opens for item in history.items[:position])


def _follows_compaction(before: Item, item: Item) -> bool:
    return before.survival is Survival.FREEZES and item.survival is Survival.STAYS


def _previous_request(history: History) -> int:
    """The history's length when the model last replied."""
    position = len(history.items)
    while position and history.items[position - 1].role is not Role.ASSISTANT:
        position -= 1
    while position and history.items[position - 1].role is Role.ASSISTANT:
        position -= 1
    return position

"""Shares a budget out between the pinned head, the tail, and the room that is left for the history."""

from prefold_policies.compact.fold import NO_BULK_LIMIT, Room
from prefold_policies.compact.notes.channels import SHELLS, Channel
from prefold_policies.compact.notes.reminder import ANNOUNCEMENT_TOKENS
from prefold_policies.policy.settings import Mode, Settings
from prefold_policies.prompt.history import Bulk, History
from prefold_policies.prompt.item import Item, Role, Survival
from prefold_policies.shaping.budget import Budget
from prefold_policies.shaping.notes import (
    channel_for,
    reminder_joins_results,
    reminder_threshold,
    usable_notes_end,
)
from prefold_policies.shaping.plan import Plan
from prefold_policies.shaping.reading_back import hint_at
from prefold_policies.workspace import Workspace

MAX_OPENING_ITEMS = 64
MAX_GREETING_ITEMS = 8
TAIL_FRAME = 24  # tokens around the tail
TAIL_STEP = 64

# The shares of the room that a fold leaves. A model that has lost less by it can be given a deeper one.
DEPTH, DEPTH_WITH_READING, DEPTH_WITH_NOTE = 0.45, 0.3, 0.2
MAX_DEPTH_OF_BUDGET = 0.7  # above this share of the whole budget, folds come too often to pay
# Where the head leaves less than this share of the budget, folds would come every few turns. So the ledger's usual
# share shrinks in step, down to a floor. It still grows for what people have asked for.
CRAMPED_ROOM, MIN_LEDGER_SCALE = 0.4, 0.3

BYTES_SHARE = 0.9  # of a limit in bytes; the rest allows for the client's spelling and its other fields
BYTES_STEPS = 32
MIN_BYTES_PER_TOKEN = 2
ANY_TOKENS = 10_000_000  # stands for the limit of a model whose window is unknown


def room_for(plan: Plan, has_block: bool, workspace: Workspace) -> Room | None:
    """Returns what the head and the tail leave for the history, or None if they leave nothing."""
    history, budget, settings = plan.history, plan.budget, plan.policy.settings
    limit, outside, tail = budget.fold_at or ANY_TOKENS, plan.tokens_outside_history, tail_tokens(plan, workspace)
    start = _pinned(history, plan.frozen, limit - outside)
    head = outside + history.tokens(0, start) - excused_tokens(plan, limit - outside)
    # Where the head alone passes the budget, a fold may still be needed to fit the window.
    limits = (limit, budget.window_share, budget.window)
    if not (usable := next((each for each in limits if each and each > head + tail), None)):
        return None
    channel = channel_for(plan, start, workspace) if usable == budget.fold_at else None
    block_share = settings.order.volatile_share if has_block else 0
    return _room(plan, start, usable, head + _tail_reserve(tail, block_share, usable - head), channel)


def tail_tokens(plan: Plan, workspace: Workspace) -> int:
    return sum(map(workspace.tokenizer.count, plan.moved)) + len(plan.moved) + TAIL_FRAME if plan.moved else 0


def trigger_share(settings: Settings) -> float:
    """The share of the budget past which a prompt is folded."""
    return 1 if settings.mode is Mode.POLICY_ONLY else settings.fold.trigger


def _room(plan: Plan, start: int, limit: int, taken: int, channel: Channel | None) -> Room:
    """`taken` is what the head and the tail need of `limit`."""
    settings, budget = plan.policy.settings, plan.budget
    if budget.max_bytes:  # the ledger is sized in tokens, and has to fit a small limit in bytes too
        limit = min(limit, taken + budget.max_bytes // MIN_BYTES_PER_TOKEN)
    spare = settings.extraction.room(limit - taken) if plan.optimises else 0
    is_announced = bool(channel) and reminder_joins_results(plan)
    taken += spare + ANNOUNCEMENT_TOKENS * is_announced
    left = limit - taken
    ceiling = max(int(limit * trigger_share(settings)) - taken, left // 2)

    def target(usual_depth: float) -> int:
        depth = settings.fold.depth or usual_depth
        well_below = max(int(limit * max(MAX_DEPTH_OF_BUDGET, depth)) - taken, ceiling // 4)
        return min(int(ceiling * depth), well_below)

    # Where reasoning is bound, recalled excerpts stay until the next fold, so there must be room for more than one.
    recalls, may_recall = 2 if plan.bound else 1, settings.recall.enabled and plan.optimises and budget.fold_at
    can_read_back = bool(hint_at(plan, start))
    return Room(
        start=start,
        limit=left,
        ceiling=ceiling,
        target=target(DEPTH_WITH_READING if can_read_back else DEPTH),
        target_with_note=target(DEPTH_WITH_NOTE),
        bulk=_bulk_room(plan, start),
        ledger_scale=max(MIN_LEDGER_SCALE, min(1, left / (limit * CRAMPED_ROOM))),
        recall=min(int(limit * settings.recall.share), left // (4 * recalls)) if may_recall else 0,
        recalls=recalls,
        spare_current_turn=plan.policy.profile.signs_current_turn,
        spare=spare,
        names_gaps=can_read_back,
        notes_before=usable_notes_end(plan),
        remind_at=reminder_threshold(ceiling, taken) if channel else None,
        # The declared tool announces reminders itself. With a shell, the model first hears of them beside the ledger.
        remind_from_fold=int(is_announced and channel in SHELLS),
    )


def bulk_limit(budget: Budget) -> Bulk:
    size = int(budget.max_bytes * BYTES_SHARE) if budget.max_bytes else NO_BULK_LIMIT.size
    return Bulk(size, budget.max_images or NO_BULK_LIMIT.images)


def _bulk_room(plan: Plan, start: int) -> Bulk:
    """What the head leaves of each limit. A limit that the head already passes is ignored, as no fold can help."""
    limit, head = bulk_limit(plan.budget), plan.original.head_bulk(start)
    # The size is rounded, so that a line of system text that changes with each request does not move the cuts.
    step = limit.size // BYTES_STEPS + 1
    size = limit.size - (head.size // step + 1) * step
    images = limit.images - head.images
    return Bulk(size if size > 0 else NO_BULK_LIMIT.size, images if images >= 0 else NO_BULK_LIMIT.images)


def _tail_reserve(tail: int, block_share: float, left: int) -> int:
    """The room for the tail is rounded up coarsely, because the cuts would move with every change in it."""
    step = max(int(left * block_share), TAIL_STEP)
    reserve = (tail // step + 1) * step if tail or block_share else 0
    return reserve if reserve <= left * 3 // 4 else tail


def excused_tokens(plan: Plan, left: int) -> int:
    """The tokens of a frozen region that do not count, because the vendor ignores them or they leave no room."""
    if not plan.frozen:
        return 0
    earlier = plan.history.tokens(0, plan.frozen - 1)
    frozen = plan.history.tokens(0, plan.frozen)
    ignored = earlier if plan.original.traits.ignores_compacted else 0
    return frozen if frozen - ignored > left // 2 else ignored


def _pinned(history: History, frozen: int, left: int) -> int:
    """Counts the history items that belong to the head: those that are frozen, or else the opening."""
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
    """The opening runs to the first reply, as far as it fits in half of the room that the `first` items leave."""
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

"""Decides whether a prompt needs a fold or a reminder, and puts them in the plan."""

from prefold_policies.compact.fold import find_fold, fold_again
from prefold_policies.compact.notes.rounds import round_at
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.shaping.budget import Budget
from prefold_policies.shaping.notes import (
    channel_for,
    reminder_at,
)
from prefold_policies.shaping.plan import Plan
from prefold_policies.shaping.room import ANY_TOKENS, bulk_limit, excused_tokens, room_for, tail_tokens, trigger_share
from prefold_policies.workspace import Workspace


def exceeds_limits(plan: Plan) -> bool:
    """True if the prompt, as planned so far, passes the limit in tokens, in bytes or in images."""
    too_long = plan.budget.fold_at and plan.tokens_outside_history + plan.history.tokens() > plan.budget.fold_at
    return bool(too_long) or not plan.original.bulk.fits(bulk_limit(plan.budget))


def is_far_from_a_fold(conversation: Conversation, tokens: int, budget: Budget, settings: Settings) -> bool:
    """A quick test that a prompt of this size needs neither a fold nor a reminder."""
    if not conversation.bulk.fits(bulk_limit(budget)):
        return False
    if not budget.fold_at:
        return True
    has_tools = conversation.tools.names or any(item.loads for item in conversation.system)
    if has_tools and settings.notes.enabled:
        return 2 * tokens < budget.fold_at * trigger_share(settings) and not settings.order.volatile_blocks
    return tokens < budget.fold_at * trigger_share(settings)


def find_cut(plan: Plan, has_block: bool, workspace: Workspace) -> None:
    """Sets the plan's fold and its reminder, if it needs either. `has_block` means that a volatile block has moved."""
    history, budget, conversation, settings = plan.history, plan.budget, plan.original, plan.policy.settings
    if conversation.server_held:
        return
    limit, length = budget.fold_at or ANY_TOKENS, len(history.items)
    outside = plan.tokens_outside_history
    plan.excused = excused_tokens(plan, limit - outside)
    tail = tail_tokens(plan, workspace)
    total = outside + history.tokens() - plan.excused + tail
    # Room is set aside for these two, so the walk may find a fold or a reminder in a prompt of any size.
    extracts = bool(settings.extraction.model) and plan.optimises
    if not (has_block or extracts) and is_far_from_a_fold(conversation, total, budget, settings):
        return

    if not (room := room_for(plan, has_block, workspace)):
        return
    start = room.start
    head = outside + history.tokens(0, start) - plan.excused
    is_bulky = not conversation.bulk.fits(bulk_limit(budget))
    # Where we remove stale reasoning ourselves, a fold must apply from the very request that triggers it.
    folds_early = extracts and plan.bound and not conversation.traits.drops_stale_reasoning
    if total <= limit * trigger_share(settings) and not (is_bulky or folds_early or room.remind_at):
        return

    # For its compaction, the vendor should see all that the model last saw, and all that came since.
    compacts = conversation.traits.asks_compaction and history.last_reply_end
    until = round_at(history, history.last_reply_end - 1).start if compacts else length
    fold, reminder = find_fold(history, room, workspace, until=max(until, start))
    if conversation.traits.asks_compaction:
        overflows = budget.window and head + tail + fold.size(history, length) > budget.window
        if overflows or not fold.bulk_at(history, length).fits(room.bulk):
            fold, reminder = fold_again(history, room, fold, length, workspace), None
    # A fold that saves nothing is skipped, unless it may be the one that ends a reminder.
    if fold.number and (is_bulky or room.remind_at or fold.size(history, length) < history.tokens(start)):
        plan.room, plan.fold = room, fold
    if reminder and (channel := channel_for(plan, start, workspace)):
        plan.reminder = reminder_at(plan, reminder, channel, room.ceiling)

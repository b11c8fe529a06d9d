"""The first half of shaping: withhold, order, and find the cut."""

from bisect import bisect_left

from msgspec import Struct

from prefold_policies.compact.fold import Fold, Room, find_fold, fold_again
from prefold_policies.compact.protect import is_protected
from prefold_policies.compact.trim import shortened
from prefold_policies.effort import spend
from prefold_policies.enforce.withhold import Standing, outdated_notices, withhold
from prefold_policies.order.volatile import separate
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Conversation, History, Item, Role, Survival, tool_names, total_tokens
from prefold_policies.shaping.budget import Budget, budget_for
from prefold_policies.shaping.outcomes import Action
from prefold_policies.workspace import Workspace

PINNED_USER_MESSAGES = 3  # agents send their environment and rules as user messages ahead of the task
MAX_GREETING_ITEMS = 8
TAIL_FRAME = 24  # tokens around the tail
TAIL_STEP = 64
ITEM_EFFORT = 16  # planning and rendering copy and walk the list of items a few times


class Plan(Struct):
    """The conversation as the policy leaves it before any fold, and the fold to apply."""

    original: Conversation
    policy: EffectivePolicy
    standing: Standing
    budget: Budget
    bound: bool  # reasoning is bound to the prefix
    frozen: int  # how many history items a vendor's compaction froze
    system: tuple[Item, ...]
    tools: bytes
    history: History
    tainted: int = 0  # how many history items lead up to the last reply to withheld text
    moved: tuple[str, ...] = ()
    volatile_in_head: bool = False
    excused: int = 0  # tokens in the frozen region that do not count against the budget
    room: Room | None = None
    fold: Fold | None = None
    actions: tuple[Action, ...] = ()

    @property
    def was_optimised(self) -> bool:
        """Optimisation is off, but may have changed this conversation's earlier requests."""
        settings, conversation = self.policy.settings, self.original
        if settings.mode is not Mode.POLICY_ONLY:
            return False
        enforced = budget_for(conversation, self.policy, None, in_any_mode=True).fold_at
        outgrown = enforced is not None and conversation.tokens > enforced * settings.fold.trigger
        return outgrown or conversation.tools.canonical != conversation.tools.raw

    @property
    def folded(self) -> list[int]:
        """The positions that leave the prompt."""
        if not (self.room and self.fold):
            return []
        return sorted(set(range(self.room.start, self.fold.cut)).difference(self.fold.survivors))


def plan_prompt(
    conversation: Conversation,
    policy: EffectivePolicy,
    standing: Standing,
    asked_budget: int | None,
    workspace: Workspace,
) -> Plan:
    history = conversation.history
    spend(ITEM_EFFORT * len(history.items))
    plan = Plan(
        original=conversation,
        policy=policy,
        standing=standing,
        budget=budget_for(conversation, policy, asked_budget),
        bound=conversation.traits.reasons and conversation.api in policy.profile.binds_reasoning_on,
        frozen=max([at + 1 for at in history.notable if history.items[at].survival is Survival.FREEZES], default=0),
        system=conversation.system,
        tools=conversation.tools.raw,
        history=history,
    )
    optimise = policy.settings.mode is not Mode.POLICY_ONLY
    _withhold(plan, workspace)
    has_block = optimise and _order(plan, workspace)
    _instruct(plan, workspace)
    if optimise:
        _cap_results(plan, workspace)
        _find_cut(plan, has_block, workspace)
    return plan


def _withhold(plan: Plan, workspace: Workspace) -> None:
    if plan.standing:
        cleared, plan.tainted = withhold(plan.original, plan.standing, plan.frozen, workspace.editor)
        plan.system, plan.history = cleared.system, cleared.history
        if not plan.bound:
            plan.moved += outdated_notices(plan.original, plan.standing)
        plan.actions += (Action.WITHHOLD,) * bool(plan.standing.withheld) + (Action.FLAG_OUTDATED,) * bool(
            plan.standing.outdated
        )


def _order(plan: Plan, workspace: Workspace) -> bool:
    """Returns whether the tail needs room for blocks, and not only for lines."""
    order, tools = plan.policy.settings.order, plan.original.tools
    # A conversation may have begun without us. Sorting its tools is safe only if stale reasoning can be dropped.
    if order.tools and tools.canonical != tools.raw and (plan.original.traits.drops_stale_reasoning or not plan.bound):
        plan.tools = tools.canonical
        plan.actions += (Action.ORDER_TOOLS,)
    if not order.volatile:
        return False
    system, has_block = [], bool(order.volatile_blocks)
    # The vendor would keep a tail in the history that it holds, or sign reasoning over it.
    immovable = plan.bound or plan.original.server_held
    for item in plan.system:
        # A bare date breaks the cache once a day, which is less than a tail after every tool result would cost.
        separated = separate(item, workspace, dates=not tools.tokens)
        if immovable or (plan.frozen and not item.field):
            plan.volatile_in_head |= separated.stable.digest != item.digest
            system.append(item)
        else:
            plan.moved += separated.moved
            has_block |= separated.has_block
            system.append(separated.stable)
    if tuple(system) != plan.system:
        plan.system = tuple(system)
        plan.actions += (Action.MOVE_VOLATILE,)
    return has_block and not immovable


def _instruct(plan: Plan, workspace: Workspace) -> None:
    if plan.policy.preamble:
        plan.system = workspace.editor.with_preamble(plan.system, plan.policy.preamble)
        plan.actions += (Action.INSTRUCTIONS,)


def _cap_results(plan: Plan, workspace: Workspace) -> None:
    settings, items = plan.policy.settings, plan.history.items
    if (cap := settings.trim.max_result_tokens) is None:
        return
    names, cap = tool_names(items), plan.budget.counted(cap)

    def capped(item: Item) -> Item:
        oversized = item.closes and item.tokens > cap and not is_protected(item, names, settings.protect)
        return shortened(item, cap, workspace) if oversized else item

    forms = (*items[: plan.frozen], *map(capped, items[plan.frozen :]))
    if forms != items:
        plan.history = History().extended(forms)
        plan.actions += (Action.CAP_RESULTS,)


def _find_cut(plan: Plan, has_block: bool, workspace: Workspace) -> None:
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
    start = _pinned(history, plan.frozen)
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
    return Room(start, left, ceiling, target, recall, recalls, plan.policy.profile.signs_current_turn, spare)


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


def _pinned(history: History, frozen: int) -> int:
    """How many items belong to the head: what is frozen, or else all up to the first task."""
    items, end = history.items, frozen
    if not frozen and history.user_turns and _opens_conversation(history, history.user_turns[0]):
        end = history.user_turns[0] + 1
        for position in history.user_turns[1:PINNED_USER_MESSAGES]:
            if all(item.role is Role.SYSTEM for item in items[end:position]):
                end = position + 1
    # A compaction item may be the start of a reply, or be followed by the settings that go with it.
    while end < len(items) and (
        not history.settled[end] or (frozen and _follows_compaction(items[end - 1], items[end]))
    ):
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


def user_turns_after(history: History, position: int) -> tuple[int, ...]:
    return history.user_turns[bisect_left(history.user_turns, position) :]

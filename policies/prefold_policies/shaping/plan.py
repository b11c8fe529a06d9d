"""The first half of shaping: withhold, order, and find the cut."""

from bisect import bisect_left
from collections.abc import Sequence

from msgspec import Struct

from prefold_policies.compact.fold import Fold, Room
from prefold_policies.compact.protect import is_protected
from prefold_policies.compact.readback.rounds import quoted_in
from prefold_policies.compact.trim import shortened
from prefold_policies.effort import spend
from prefold_policies.enforce.withhold import Standing, outdated_notices, withhold
from prefold_policies.order.volatile import separate
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Survival, source_id, tool_names
from prefold_policies.shaping.budget import Budget, budget_for
from prefold_policies.shaping.cutting import find_cut
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.reading_back import answer_asks, hint_at
from prefold_policies.workspace import Workspace

ITEM_EFFORT = 4  # planning and rendering copy and walk the list of items a few times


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
    reads: int = 0  # how many asks are answered for the first time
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
        return outgrown or any(note.asks for note in conversation.history.notes)

    @property
    def may_sort_tools(self) -> bool:
        """A conversation may have begun without us, so sorting makes bound reasoning stale.

        That is worth a new setting in the request only where the policy's instructions need it anyway.
        """
        traits = self.original.traits
        needs_setting = traits.must_ask_to_drop and not self.policy.preamble
        return not self.bound or (traits.drops_stale_reasoning and not needs_setting)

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
        frozen=max([at + 1 for at, note in history.noted() if note.survival is Survival.FREEZES], default=0),
        system=conversation.system,
        tools=conversation.tools.raw,
        history=history,
    )
    optimise = policy.settings.mode is not Mode.POLICY_ONLY
    _withhold(plan, workspace)
    has_block = optimise and _order(plan, workspace)
    _instruct(plan, workspace)
    if optimise:
        uncapped = plan.history
        _cap_results(plan, workspace)
        answer_asks(plan, uncapped, workspace)
        find_cut(plan, has_block, workspace)
    return plan


def _withhold(plan: Plan, workspace: Workspace) -> None:
    if plan.standing:
        read_back = quoted_in(plan.history)
        cleared, plan.tainted = withhold(plan.original, plan.standing, plan.frozen, workspace, read_back)
        plan.system, plan.history = cleared.system, cleared.history
        if not plan.bound:
            plan.moved += outdated_notices(plan.original, plan.standing)
        plan.actions += (Action.WITHHOLD,) * bool(plan.standing.withheld) + (Action.FLAG_OUTDATED,) * bool(
            plan.standing.outdated
        )


def _order(plan: Plan, workspace: Workspace) -> bool:
    """Returns whether the tail needs room for blocks, and not only for lines."""
    order, tools = plan.policy.settings.order, plan.original.tools
    if order.tools and tools.canonical != tools.raw and plan.may_sort_tools:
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
    settings, history = plan.policy.settings, plan.history
    if (cap := settings.trim.max_result_tokens) is None:
        return
    cap, forms, names_gaps = plan.budget.counted(cap), {}, bool(hint_at(plan, 0))
    names = tool_names(history.items) if settings.protect.tools else {}
    for at, tokens in enumerate(history.items[plan.frozen :].sizes(), plan.frozen):
        if tokens > cap and (item := history.items[at]).closes and not is_protected(item, names, settings.protect):
            forms[at] = shortened(item, cap, workspace, source_id(at) if names_gaps else "")
    if forms := {at: form for at, form in forms.items() if form != history.items[at]}:
        plan.history = history.replaced(forms)
        plan.actions += (Action.CAP_RESULTS,)


def user_turns_after(history: History, position: int) -> Sequence[int]:
    return history.user_turns[bisect_left(history.user_turns, position) :]

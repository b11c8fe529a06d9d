"""The first half of shaping: withhold, order, and find the cut."""

from functools import partial

from prefold_policies.compact.protect import is_protected
from prefold_policies.compact.speakers.passages import as_native
from prefold_policies.compact.trim import shortened
from prefold_policies.effort import spend
from prefold_policies.enforce.withhold import DocumentStatus, outdated_notices, withhold_documents
from prefold_policies.order.volatile import separate
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.item import Survival, source_id, tool_names
from prefold_policies.shaping.budget import budget_for
from prefold_policies.shaping.cutting import exceeds_limits, find_cut
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.plan import Plan
from prefold_policies.shaping.reading_back import answer_asks, hint_at
from prefold_policies.shaping.room import room_for
from prefold_policies.workspace import Workspace

ITEM_EFFORT = 4  # planning and rendering copy and walk the list of items a few times


def plan_prompt(
    conversation: Conversation,
    policy: EffectivePolicy,
    document_status: DocumentStatus,
    asked_budget: int | None,
    workspace: Workspace,
) -> Plan:
    history = conversation.history
    spend(ITEM_EFFORT * len(history.items))
    plan = Plan(
        original=conversation,
        policy=policy,
        document_status=document_status,
        budget=budget_for(conversation, policy, asked_budget),
        bound=conversation.traits.reasons and conversation.api in policy.profile.binds_reasoning_on,
        frozen=max([at + 1 for at, outline in history.outlined() if outline.survival is Survival.FREEZES], default=0),
        system=conversation.system,
        tools=conversation.tools.raw,
        history=history,
    )
    _withhold(plan, workspace)
    has_block = plan.optimises and _order(plan, workspace)
    _instruct(plan, workspace)
    # With optimisation off, a prompt is left alone until the model could no longer take it.
    if plan.optimises or exceeds_limits(plan):
        uncapped = plan.quotable
        _cap_results(plan, workspace)
        answer_asks(plan, uncapped, workspace, partial(room_for, plan, has_block, workspace))
        find_cut(plan, has_block, workspace)
    return plan


def _withhold(plan: Plan, workspace: Workspace) -> None:
    if plan.document_status:
        plan.withholding = cleared = withhold_documents(plan.original, plan.document_status, plan.frozen, workspace)
        plan.system, plan.history = cleared.system, cleared.history
        if not plan.bound:
            plan.moved += outdated_notices(plan.original, plan.document_status)
        plan.actions += (Action.WITHHOLD,) * bool(plan.document_status.withheld) + (Action.FLAG_OUTDATED,) * bool(
            plan.document_status.outdated
        )


def _order(plan: Plan, workspace: Workspace) -> bool:
    """Sorts the tools and moves volatile text. Returns True if a whole block may move, and not only lines."""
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
    if (cap := settings.trim.max_result_tokens) is None or not plan.optimises:
        return
    cap, forms, names_gaps = plan.budget.counted(cap), {}, bool(hint_at(plan, 0))
    names = tool_names(history.items) if settings.protect.tools else {}
    for at, tokens in enumerate(history.items[plan.frozen :].sizes(), plan.frozen):
        if tokens > cap and (item := as_native(history, at)).closes and not is_protected(item, names, settings.protect):
            forms[at] = shortened(item, cap, workspace, source_id(at) if names_gaps else "")
    if forms := {at: form for at, form in forms.items() if form.raw != history.items[at].raw}:
        plan.history = history.replaced(forms)
        plan.actions += (Action.CAP_RESULTS,)

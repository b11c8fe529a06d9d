"""A short cut for the commonest request, which no step would change. Tests check it against full shaping."""

from prefold_policies.enforce.withhold import DocumentStatus
from prefold_policies.order.volatile import separate
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.item import digest_of
from prefold_policies.shaping.budget import budget_for
from prefold_policies.shaping.cutting import is_far_from_a_fold
from prefold_policies.shaping.shaped import Layout, Shaped
from prefold_policies.workspace import Workspace

_ALL_FIT = DocumentStatus()


def untouched(
    conversation: Conversation, policy: EffectivePolicy, asked_budget: int | None, workspace: Workspace
) -> Shaped | None:
    """Returns None if any step might have work to do. The request must have no withheld or outdated document."""
    settings, history, tools = policy.settings, conversation.history, conversation.tools
    if policy.preamble or settings.trim.max_result_tokens or settings.extraction.model or policy.learned.stale_until:
        return None
    if settings.mode is Mode.POLICY_ONLY or history.notable or conversation.traits.server_held:
        return None
    budget, total = budget_for(conversation, policy, asked_budget), conversation.tokens
    if budget.vendor_threshold or not is_far_from_a_fold(conversation, total, budget, settings):
        return None
    if tools.canonical != tools.raw:
        return None
    if conversation.api in policy.profile.marks_on and total >= budget.counted(policy.profile.cache_minimum):
        return None
    for item in conversation.system:
        if separate(item, workspace, dates=not tools.tokens).stable.digest != item.digest:
            return None
    head = budget.estimate(total - history.tokens())
    return Shaped(
        system=conversation.system,
        tools=tools.raw,
        items=history.items,
        changed=False,
        layout=Layout(head, 0, budget.estimate(total) - head, 0),
        bulk=conversation.bulk,
        budget=budget.in_force,
        system_digest=digest_of(b"".join([item.digest for item in conversation.system])),
        document_status=_ALL_FIT,
        bound=conversation.traits.reasons and conversation.api in policy.profile.binds_reasoning_on,
    )

"""How large one request's prompt may be."""

import math

from msgspec import Struct

from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Conversation

WINDOW_SHARE = 0.8


class Budget(Struct, frozen=True, gc=False):
    """Sizes are in the tokens that we count, except those that say otherwise."""

    factor: float
    explicit: int | None = None  # in the model's tokens: the operator's or the caller's hard cap
    window: int | None = None  # what the model can take beside its output
    window_share: int | None = None
    fold_at: int | None = None
    vendor_threshold: int | None = None  # in the model's tokens: where the vendor compacts in our place

    @property
    def in_force(self) -> int | None:
        """In the model's tokens, whether explicit or taken from its window."""
        return self.explicit or (self.fold_at and self.estimate(self.fold_at))

    def counted(self, model_tokens: int) -> int:
        return int(model_tokens / self.factor)

    def estimate(self, counted: int) -> int:
        """In the model's tokens."""
        return math.ceil(counted * self.factor)


def budget_for(
    conversation: Conversation, policy: EffectivePolicy, asked: int | None, *, in_any_mode: bool = False
) -> Budget:
    settings, profile, traits = policy.settings, policy.profile, conversation.traits
    factor = profile.token_factor
    if settings.mode is Mode.POLICY_ONLY and not in_any_mode:
        return Budget(factor)
    explicit = _least(settings.budget.max_input_tokens, asked)
    window = share = None
    if profile.window:
        window = profile.window - traits.output_limit if traits.output_limit < profile.window else profile.window
        share = min(window, int(profile.window * WINDOW_SHARE))
    fold_at, threshold = _least(explicit, share), None
    offered = conversation.api in profile.compacts_on and traits.compaction_minimum is not None
    if settings.fold.by == "vendor" and offered and fold_at and fold_at >= (traits.compaction_minimum or 0):
        fold_at, threshold = window, fold_at

    def counted(tokens: int | None) -> int | None:
        return tokens and max(1, int(tokens / factor))

    return Budget(factor, explicit, counted(window), counted(share), counted(fold_at), threshold)


def _least(first: int | None, second: int | None) -> int | None:
    return min(first, second) if first and second else first or second

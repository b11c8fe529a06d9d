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
        window = _beside_output(profile.window, traits.output_limit)
        share = prompt_room(profile.window, traits.output_limit)
    fold_at, threshold = _least(explicit, share), None
    offered = conversation.api in profile.compacts_on and traits.compaction_minimum is not None
    if settings.fold.by == "vendor" and offered and fold_at and fold_at >= (traits.compaction_minimum or 0):
        fold_at, threshold = window, fold_at

    def counted(tokens: int | None) -> int | None:
        return tokens and max(1, int(tokens / factor))

    return Budget(factor, explicit, counted(window), counted(share), counted(fold_at), threshold)


def prompt_room(window: int, output_limit: int) -> int:
    """The size past which a model's window calls for a fold."""
    return min(_beside_output(window, output_limit), int(window * WINDOW_SHARE))


def _beside_output(window: int, output_limit: int) -> int:
    return window - output_limit if output_limit < window else window


def _least(first: int | None, second: int | None) -> int | None:
    return min(first, second) if first and second else first or second

"""How large one request's prompt may be."""

import math

from msgspec import Struct

from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Conversation

WINDOW_SHARE = 0.8
# Many clients ask for nearly the whole window as their output limit, and then use little of it.
MIN_PROMPT_SHARE = 0.25


class Budget(Struct, frozen=True, gc=False):
    """Sizes are in the tokens that we count, except those that say otherwise."""

    factor: float  # the model's tokens for each one that we count, according to its profile
    explicit: int | None = None  # in the model's tokens: the operator's or the caller's hard cap
    window: int | None = None  # what the model can take beside its output
    window_share: int | None = None
    fold_at: int | None = None
    vendor_threshold: int | None = None  # in the model's tokens: where the vendor compacts in our place
    in_force: int | None = None  # in the model's tokens: the explicit budget, or else the one that its window gives
    density: float = 1.0  # how much more than that estimate the upstream has counted in this conversation
    max_bytes: int | None = None  # of the whole request body
    max_images: int | None = None

    def counted(self, model_tokens: int) -> int:
        """The most that we may count if the upstream is to count no more than this."""
        return int(model_tokens / (self.factor * self.density))

    def estimate(self, counted: int) -> int:
        """In the model's tokens. The density is left out, so that a lesson never makes us refuse a request."""
        return math.ceil(counted * self.factor)


def budget_for(
    conversation: Conversation, policy: EffectivePolicy, asked: int | None, *, in_any_mode: bool = False
) -> Budget:
    """With `in_any_mode`, the budget that would hold if the policy were enforced."""
    settings, profile, traits, learned = policy.settings, policy.profile, conversation.traits, policy.learned
    factor = profile.token_factor
    if policy.after_failure and not in_any_mode:
        return Budget(factor)
    optimises = in_any_mode or settings.mode is not Mode.POLICY_ONLY
    explicit = least(settings.budget.max_input_tokens, asked) if optimises else None
    window = share = None
    if profile.window:
        window = share = beside_output(profile.window, traits.output_limit)
        if optimises:
            share = min(window, int(profile.window * WINDOW_SHARE))
    fold_at, threshold = least(explicit, share), None
    offered = optimises and conversation.api in profile.compacts_on and traits.compaction_minimum is not None
    if settings.fold.by == "vendor" and offered and fold_at and fold_at >= (traits.compaction_minimum or 0):
        fold_at, threshold = window, fold_at

    def counted(tokens: int | None, density: float = learned.density) -> int | None:
        return tokens and max(1, int(tokens / (factor * density)))

    ceiling = counted(learned.ceiling, 1)
    return Budget(
        factor,
        explicit,
        window=least(counted(window), ceiling),
        window_share=counted(share),
        fold_at=least(counted(fold_at), ceiling),
        vendor_threshold=threshold,
        in_force=explicit or least(fold_at, learned.ceiling),
        density=learned.density,
        max_bytes=profile.max_request_bytes,
        max_images=profile.max_images,
    )


def beside_output(window: int, output_limit: int) -> int:
    """The largest prompt that leaves the reply its room."""
    return max(window - output_limit, int(window * MIN_PROMPT_SHARE)) if output_limit < window else window


def least(first: int | None, second: int | None) -> int | None:
    """The tighter of two limits, either of which may be unset."""
    return min(first, second) if first and second else first or second

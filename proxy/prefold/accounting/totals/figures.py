"""The numbers that add up over requests, for Prometheus and the dashboard alike."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import astuple


class Figures(Struct, gc=False):
    """Money is in US dollars, and covers only requests whose usage and price are both known."""

    requests: int = 0
    failed_requests: int = 0  # refused by us or the upstream, or cut off by anyone but the client
    continuations: int = 0  # requests that were compared with the one before them
    short_prompts: int = 0  # below the provider's minimum for caching
    unread_prefixes: int = 0  # requests that repeated a prefix long enough to cache, and had no cache read reported
    unknown_usage: int = 0
    unpriced_requests: int = 0
    response_cache_hits: int = 0
    guard_blocks: int = 0
    folds: int = 0
    reads: int = 0  # of earlier turns, by the model
    reminders: int = 0  # that asked the model for a hand-over note
    notes: int = 0
    constraints_dropped: int = 0

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    extraction_tokens: int = 0
    direct_input_tokens: int = 0
    vendor_held_input_tokens: int = 0  # of requests whose history the vendor holds, where no budget reaches it
    received_tokens: int = 0
    sent_tokens: int = 0
    drift_estimated_tokens: int = 0
    drift_reported_tokens: int = 0

    # For models with no price: input tokens that the server did not take from its cache.
    unpriced_processed_tokens: int = 0
    unpriced_direct_processed_tokens: int = 0
    unpriced_past_window: int = 0  # requests that would not have fitted the model's window as the client sent them

    cost_usd: float = 0
    direct_cost_usd: float = 0
    input_cost_usd: float = 0
    direct_input_cost_usd: float = 0
    tidy_input_cost_usd: float = 0
    extraction_cost_usd: float = 0
    marks_cost_usd: float = 0  # what prefold's own cache marks added to the requests that they made dearer
    marks_saved_usd: float = 0

    observed_input_tokens: int = 0
    observed_enforced_input_tokens: int = 0
    observed_cost_usd: float = 0
    observed_enforced_cost_usd: float = 0


def summed(figures: Iterable[Figures]) -> dict[str, float]:
    columns = zip(*map(astuple, figures), strict=True)
    return dict(zip(Figures.__struct_fields__, map(sum, columns), strict=False))

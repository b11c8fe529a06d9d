"""Settings for model-assisted extraction."""

from pydantic import Field

from prefold_policies.section import Section


class ExtractionSettings(Section):
    model: str | None = Field(None, description="A model that proposes ledger entries; rules alone if unset.")
    upstream: str | None = Field(
        None, description="The name in `upstreams` that serves it. If unset, the request's own upstream and key."
    )
    summaries: bool = Field(True, description="Let the model also sum up narrative that holds no values or rules.")
    share: float = Field(
        0.1, gt=0, le=0.3, description="The share of the room after the pinned head that is set aside for its entries."
    )
    max_tokens: int = Field(2000, gt=0, description="The most that is set aside for them under a large budget.")
    start_at: float = Field(
        0.5, ge=0, le=1, description="Start once the prompt passes this share of the size at which it is folded."
    )
    batch_tokens: int = Field(4000, ge=100, le=32_000, description="The history that one call reads, at most about.")
    max_output_tokens: int = Field(2000, ge=50, description="The limit on one call's reply, reasoning included.")
    timeout_seconds: float = Field(60, gt=0, description="A call that takes longer is given up.")
    concurrency: int = Field(4, gt=0, le=256, description="The most calls that one worker has open.")
    max_tokens_per_hour: int = Field(
        2_000_000, ge=0, description="The cap on spend: input and output tokens, for each tenant on each worker."
    )
    ttl_seconds: int = Field(7 * 86_400, gt=0, description="How long results and the choice of ledger are stored.")

    def room(self, left: int) -> int:
        """Returns the tokens to set aside for the model's entries, out of those that are `left` after the head."""
        return min(int(left * self.share), self.max_tokens) if self.model else 0

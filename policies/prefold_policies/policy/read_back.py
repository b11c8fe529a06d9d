"""Settings for letting the model read earlier turns back."""

from pydantic import Field

from prefold_policies.section import Section


class ReadBackSettings(Section):
    enabled: bool = Field(True, description="Answer the model's requests for earlier turns, and tell it how to ask.")
    share: float = Field(0.125, gt=0, le=0.25, description="The share of the budget that one answer may use.")
    max_tokens: int = Field(8000, ge=200, description="No answer is longer, whatever the budget.")

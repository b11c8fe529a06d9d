"""Settings for model-assisted extraction."""

from pydantic import Field

from prefold_policies.policy.section import Section


class ExtractionSettings(Section):
    model: str | None = Field(None, description="A model that proposes ledger entries; rules alone if unset.")

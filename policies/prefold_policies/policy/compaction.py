"""Settings for what happens when a history outgrows its budget."""

import re
from typing import Literal

from pydantic import Field

from prefold_policies.policy.section import Section


class FoldSettings(Section):
    by: Literal["prefold", "vendor"] = Field(
        "prefold", description="`vendor` asks the provider to compact, where it offers that, instead of folding."
    )
    trigger: float = Field(1.0, gt=0, le=1, description="Fold when the prompt passes this share of the budget.")
    depth: float = Field(0.5, gt=0, lt=1, description="Fold down to about this share of the budget.")


class LedgerSettings(Section):
    constraint_cues: tuple[re.Pattern[str], ...] = Field(
        (), description="Regular expressions: a user's sentence that matches one is a constraint."
    )


class TrimSettings(Section):
    enabled: bool = Field(True, description="Shorten repeats and oversized tool results at a fold.")
    max_result_tokens: int | None = Field(
        None, ge=50, description="Shorten each tool result to this size as it arrives, fold or no fold."
    )


class RecallSettings(Section):
    enabled: bool = Field(True, description="Quote folded turns that match the newest user message.")
    share: float = Field(0.06, gt=0, le=0.25, description="The share of the budget that recall may use.")


class ProtectSettings(Section):
    tools: tuple[str, ...] = Field((), description="Tools whose results are never trimmed or folded; `*` matches.")
    roles: tuple[Literal["system", "user", "assistant", "tool"], ...] = Field(
        (), description="Roles whose messages are never trimmed or folded."
    )
    patterns: tuple[re.Pattern[str], ...] = Field(
        (), description="Regular expressions: a message that matches one is never trimmed or folded."
    )

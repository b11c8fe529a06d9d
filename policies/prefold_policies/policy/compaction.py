"""Settings for what happens when a history outgrows its budget."""

import re
from typing import Literal

from pydantic import Field

from prefold_policies.section import NamePattern, Section


class FoldSettings(Section):
    by: Literal["prefold", "vendor"] = Field(
        "prefold", description="`vendor` asks the provider to compact, where it offers that, instead of folding."
    )
    trigger: float = Field(1.0, gt=0, le=1, description="Fold when the prompt passes this share of the budget.")
    depth: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Fold down to about this share of the room. If unset: 0.45, or 0.3 where the model can read back, "
        "or 0.2 after a hand-over note.",
    )


class LedgerWeights(Section):
    """An entry's score is multiplied by the weight of its type and by that of its speaker."""

    constraints: float = Field(2.0, ge=0, description="Limits, bans, amounts, dates, authorisations and preferences.")
    open_questions: float = Field(1.5, ge=0, description="What is unanswered, unconfirmed or still to verify.")
    progress: float = Field(1.0, ge=0, description="Reports of what is done.")
    conclusions: float = Field(1.5, ge=0, description="Final and intermediate results.")
    rejected: float = Field(1.5, ge=0, description="Failed attempts, counter-examples and options ruled out.")
    facts: float = Field(1.0, ge=0, description="Everything else.")
    user: float = Field(2.5, ge=0, description="What the user wrote.")
    assistant: float = Field(1.0, ge=0, description="What the assistant wrote.")
    reasoning: float = Field(0.8, ge=0, description="The assistant's readable reasoning.")
    call: float = Field(1.0, ge=0, description="The arguments of tool calls.")
    tool: float = Field(1.0, ge=0, description="Tool results.")
    document: float = Field(1.0, ge=0, description="Attached and marked documents.")


class ToolKinds(Section):
    """Names of your own tools, by what they do; `*` matches. The tools of the common agents are known already."""

    read: tuple[NamePattern, ...] = Field((), description="Shows a file, which can be read again.")
    search: tuple[NamePattern, ...] = Field((), description="Finds or lists what can be found again.")
    edit: tuple[NamePattern, ...] = Field((), description="Changes a file.")
    shell: tuple[NamePattern, ...] = Field((), description="Runs a command, whose last outcome is kept.")
    todo: tuple[NamePattern, ...] = Field((), description="Writes the to-do list; the newest is kept whole.")
    plan: tuple[NamePattern, ...] = Field((), description="Presents a plan; the newest is kept whole, with its answer.")
    question: tuple[NamePattern, ...] = Field((), description="Asks the user, whose answer is kept whole.")
    instructions: tuple[NamePattern, ...] = Field((), description="Loads instructions, which are kept whole.")
    delegate: tuple[NamePattern, ...] = Field((), description="Returns another agent's report.")
    quiet: tuple[NamePattern, ...] = Field((), description="Leaves nothing worth keeping.")
    other: tuple[NamePattern, ...] = Field((), description="Is none of these, whatever its name suggests.")


class LedgerSettings(Section):
    share: float = Field(
        0.4, gt=0, le=0.9, description="The ledger's usual share of what the budget leaves after the pinned head."
    )
    usual_tokens: int = Field(
        12_500,
        gt=0,
        description="Where `share` would give more, the ledger keeps to this size, or a tenth of the room.",
    )
    max_share: float = Field(
        0.8, gt=0, le=0.9, description="The share that the ledger may grow to when what people said needs it."
    )
    excerpt_share: float = Field(
        0.25,
        ge=0,
        le=0.9,
        description="The most that lines of files that were only read may take of the ledger; 0 is none.",
    )
    threshold: float = Field(
        0.1, gt=0, description="An entry that scores less is left out. A finding that is all new scores about 1."
    )
    weights: LedgerWeights = LedgerWeights()
    tools: ToolKinds = ToolKinds()
    constraint_cues: tuple[re.Pattern[str], ...] = Field(
        (), description="Regular expressions: a user's sentence that matches one is a constraint."
    )


class TrimSettings(Section):
    enabled: bool = Field(True, description="Shorten repeats and oversized tool results at a fold.")
    result_share: float = Field(
        0.2,
        gt=0,
        le=1,
        description="At a fold, an older result loses its middle if it takes more of the room than this.",
    )
    min_result_tokens: int = Field(400, ge=50, description="A result this small is not shortened at a fold.")
    max_result_tokens: int | None = Field(
        None, ge=50, description="Shorten each tool result to this size as it arrives, fold or no fold."
    )


class RecallSettings(Section):
    enabled: bool = Field(True, description="Quote folded turns that match the newest user message.")
    share: float = Field(0.08, gt=0, le=0.25, description="The share of the budget that recall may use.")


class NoteSettings(Section):
    enabled: bool = Field(
        True, description="Ask the model for a hand-over note shortly before a fold, and keep it in the ledger."
    )


class ProtectSettings(Section):
    tools: tuple[NamePattern, ...] = Field(
        (), description="Tools whose results are never trimmed or folded; `*` matches."
    )
    roles: tuple[Literal["system", "user", "assistant", "tool"], ...] = Field(
        (), description="Roles whose messages are never trimmed or folded."
    )
    patterns: tuple[re.Pattern[str], ...] = Field(
        (), description="Regular expressions: a message that matches one is never trimmed or folded."
    )

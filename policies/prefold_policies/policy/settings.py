"""Everything that `defaults` and a rule's `set` can say."""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from prefold_policies.policy.compaction import (
    FoldSettings,
    LedgerSettings,
    NoteSettings,
    ProtectSettings,
    RecallSettings,
    TrimSettings,
)
from prefold_policies.policy.extraction import ExtractionSettings
from prefold_policies.policy.read_back import ReadBackSettings
from prefold_policies.policy.sources import DocumentSettings
from prefold_policies.section import NamePattern, Section

# A request's path is matched without its final slash.
RoutePattern = Annotated[str, Field(pattern=r"^[/*]\S*$"), AfterValidator(lambda path: path.rstrip("/") or "/")]


class Mode(StrEnum):
    ENFORCE = "enforce"
    OBSERVE = "observe"
    POLICY_ONLY = "policy_only"


class BudgetSettings(Section):
    max_input_tokens: int | None = Field(
        None, gt=0, description="A hard cap on the prompt. If unset, prefold folds at 80% of the model's window."
    )
    on_overflow: Literal["reject", "forward"] = Field(
        "reject", description="What happens to a prompt that cannot be made to fit `max_input_tokens`."
    )


class VolatileBlock(Section):
    start: str = Field(min_length=1, description="The text that opens the block, such as `<context>`.")
    end: str | None = Field(None, min_length=1, description="The text that closes it; else it runs to the end.")


class OrderSettings(Section):
    tools: bool = Field(True, description="Sort tools by name and normalise their key order.")
    volatile: bool = Field(True, description="Move volatile system lines and blocks to the tail.")
    volatile_lines: tuple[re.Pattern[str], ...] = Field(
        (), description="Regular expressions for further system lines that change with each request."
    )
    volatile_blocks: tuple[VolatileBlock, ...] = Field(
        (), description="Further blocks of system text that change with each request."
    )
    volatile_share: float = Field(
        0.35, gt=0, le=0.75, description="Room kept for volatile blocks, so that their size does not move the folds."
    )
    breakpoints: bool = Field(True, description="Add cache marks, where the model caches only at marks.")


class ResponseCacheSettings(Section):
    enabled: bool = Field(False, description="Answer an exact repeat from the store.")
    ttl_seconds: int = Field(3600, gt=0, description="How long a reply is kept.")
    max_bytes: int = Field(1_048_576, gt=0, description="A longer reply is not stored.")


class AuditSettings(Section):
    store_text: bool = Field(False, description="Store the ledger and each turn, not only ids and counts.")
    retention_days: float = Field(7, gt=0, description="How long records and text are kept.")
    max_text_mib: float = Field(1024, gt=0, description="Stored text for one tenant; the oldest goes first.")


class ProviderStorageSettings(Section):
    store: Literal["allow", "forbid"] = Field("allow", description="Whether the provider may store the exchange.")
    server_history: Literal["allow", "forbid"] = Field(
        "allow", description="Whether a request may build on history that the provider holds."
    )
    long_cache_retention: Literal["allow", "forbid"] = Field(
        "allow", description="Whether a request may ask the provider to cache its prompt for longer than usual."
    )

    @property
    def forbids(self) -> bool:
        return "forbid" in (self.store, self.server_history, self.long_cache_retention)


class CacheSaltSettings(Section):
    send: Literal["auto", "always", "never"] = Field(
        "auto", description="`auto` sends `cache_salt` where the policy has `tenants` and the server takes it."
    )
    scope: Literal["tenant", "principal"] = Field("tenant", description="Who shares one prefix cache on the server.")


class Guard(Section):
    tool: NamePattern = Field(description="The tool's name; `*` matches.")
    arguments: dict[str, Any] | bool = Field(description="A JSON Schema that the arguments must satisfy.")


class Settings(Section):
    mode: Mode = Field(
        Mode.ENFORCE,
        description="`observe` forwards unchanged and reports; `policy_only` keeps the rules and folds at the window.",
    )
    instructions: str = Field("", description="Text placed in the stable prefix of every prompt.")
    reference_files: tuple[str, ...] = Field(
        (), description="UTF-8 files, relative to the policy file, placed after the instructions."
    )
    allowed_models: tuple[NamePattern, ...] | None = Field(None, description="The only models allowed; `*` matches.")
    require_principal: bool = Field(False, description="Refuse a request that names no principal.")
    principal_from_body: bool = Field(
        False,
        description="Without `Prefold-Principal`, take the body's `user`, `safety_identifier` or `metadata.user_id`.",
    )
    open_routes: tuple[RoutePattern, ...] = Field(
        (),
        description="Further paths to relay, with a held key too, though the policy cannot apply there; `*` matches.",
    )
    ask_for_usage: bool = Field(
        True, description="Ask for token usage on Chat streams that do not. Turn it off for a server that refuses."
    )
    guards: tuple[Guard, ...] = Field((), description="Checks on tool calls. Guards from all matching rules add up.")
    budget: BudgetSettings = BudgetSettings()
    order: OrderSettings = OrderSettings()
    fold: FoldSettings = FoldSettings()
    ledger: LedgerSettings = LedgerSettings()
    trim: TrimSettings = TrimSettings()
    recall: RecallSettings = RecallSettings()
    read_back: ReadBackSettings = ReadBackSettings()
    notes: NoteSettings = NoteSettings()
    protect: ProtectSettings = ProtectSettings()
    extraction: ExtractionSettings = ExtractionSettings()
    documents: DocumentSettings = DocumentSettings()
    response_cache: ResponseCacheSettings = ResponseCacheSettings()
    cache_salt: CacheSaltSettings = CacheSaltSettings()
    audit: AuditSettings = AuditSettings()
    provider_storage: ProviderStorageSettings = ProviderStorageSettings()

    @property
    def restricts(self) -> bool:
        """Whether any of this must fail closed: a request that prefold cannot read may not be forwarded."""
        return self.restricts_in_any_mode or bool(self.budget.max_input_tokens and self.mode is not Mode.POLICY_ONLY)

    @property
    def restricts_in_any_mode(self) -> bool:
        """The same, without the budget, which `policy_only` turns off."""
        return bool(
            self.allowed_models is not None
            or self.guards
            or self.instructions
            or self.reference_files
            or self.provider_storage.forbids
        )

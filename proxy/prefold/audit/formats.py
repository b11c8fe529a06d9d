"""What the audit trail stores. A history is a list of pages, each a list of turns; both are keyed by their content."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from prefold_cache_keys.protocols import Record, StoreUnavailable
from prefold_policies.enforce.withhold import WITHHELD_NOTICE, Standing, withhold_text
from prefold_policies.prompt.conversation import DocumentRef, Kind, Role

FORMAT = 1
PAGE_TURNS = 32


class Passage(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    text: str = ""
    tool: str = ""


class Turn(Struct, frozen=True):
    role: Role
    parts: list[Passage]

    def without(self, withheld: frozenset[DocumentRef]) -> "Turn":
        """For a turn that holds or answers the withheld text. An answer may quote it, so goes whole."""
        if self.role is Role.ASSISTANT:
            return Turn(self.role, [Passage(Kind.TEXT, WITHHELD_NOTICE)])
        standing = Standing(withheld)
        return Turn(self.role, [replace(part, text=withhold_text(part.text, standing)) for part in self.parts])


class DocumentUse(Struct, frozen=True):
    document: DocumentRef
    positions: list[int] | None  # of the turns that hold or answer it; None where no marker shows that


class StoredText(Struct, frozen=True):
    turns: int
    pages: list[str]
    ledger: str | None
    subjects: list[str]
    documents: list[DocumentUse]


class Payload(Struct, frozen=True, omit_defaults=True, gc=False):
    format: int
    fields: dict[str, Any]
    text: StoredText | None = None


class _Versioned(Struct):
    format: int


def payload_of(record: Record) -> Payload:
    found = msgspec.json.decode(record.payload, type=_Versioned).format
    if found > FORMAT:
        raise StoreUnavailable(f"record {record.id} has format {found}, from a later prefold; this one reads {FORMAT}")
    return msgspec.json.decode(record.payload, type=Payload)

"""What the audit trail stores. A history is a list of pages, each a list of turns; both are keyed by their content."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from prefold_cache_keys.protocols import Record, StoreUnavailable
from prefold_policies.enforce.dependants import dependants, holders_behind
from prefold_policies.enforce.notices import WITHHELD_NOTICE, withhold_texts
from prefold_policies.prompt.item import DocumentRef, Kind, Role

FORMAT = 1
PAGE_TURNS = 32

_ROLES = {role[0]: role for role in Role}


class Passage(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    text: str = ""
    tool: str = ""


class Turn(Struct, frozen=True, omit_defaults=True):
    role: Role
    parts: list[Passage]
    unlocated: tuple[str, ...] = ()  # the ids of documents that it holds, though no marker in its parts shows where

    def without(self, withheld: frozenset[DocumentRef]) -> "Turn":
        """For a turn that holds or answers the withheld text. An answer may quote it, so goes whole."""
        if self.role is Role.ASSISTANT or any(document.id in self.unlocated for document in withheld):
            return Turn(self.role, [Passage(Kind.TEXT, WITHHELD_NOTICE)])
        texts = withhold_texts([part.text for part in self.parts], withheld)
        return Turn(self.role, [replace(part, text=text) for part, text in zip(self.parts, texts, strict=True)])


class DocumentUse(Struct, frozen=True):
    """With neither list, nothing shows which turns hold it."""

    document: DocumentRef
    positions: list[int] | None  # only in older records: of the turns that hold or answer it
    holders: list[int] | None = None  # of the turns that hold it

    @property
    def is_located(self) -> bool:
        return self.positions is not None or self.holders is not None


class StoredText(Struct, frozen=True):
    turns: int
    pages: list[str]
    ledger: str | None
    subjects: list[str]
    documents: list[DocumentUse]
    roles: str = ""  # the initial of each turn's, if there are documents
    read_back: dict[int, list[tuple[int, int]]] = {}  # what each answer to a read may quote
    varying_line: str = ""

    def dependants_of(self, uses: list[DocumentUse]) -> set[int]:
        holders = {position for use in uses for position in use.holders or ()}
        found = dependants((_ROLES[initial] for initial in self.roles), holders, self.read_back)
        return found.union(*(use.positions or () for use in uses))

    def behind(self, position: int, uses: list[DocumentUse]) -> list[DocumentUse]:
        """Those of `uses` that the turn holds or answers."""
        roles = [_ROLES[initial] for initial in self.roles[: position + 1]]
        sources = holders_behind(roles, self.read_back)
        return [use for use in uses if position in (use.positions or ()) or not sources.isdisjoint(use.holders or ())]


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

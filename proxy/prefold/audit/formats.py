"""The formats that the audit trail stores.

A history is a list of pages, and each page is a list of turns. Both are keyed by their content, so a longer history
stores only what is new.
"""

from typing import Any, Self

import msgspec
from msgspec import Struct

from prefold_cache_keys.protocols import Record, StoreUnavailable
from prefold_policies.prompt.item import DocumentRef, Item, Kind, Part, Role
from prefold_policies.prompt.markers import marking_of
from prefold_policies.prompt.provenance import Provenance

FORMAT = 1
PAGE_TURNS = 32


class Passage(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    text: str = ""
    tool: str = ""
    call_id: str = ""
    failed: bool = False
    withheld: bool = False

    @classmethod
    def of(cls, part: Part) -> Self:
        call_id = part.ref if part.kind in (Kind.CALL, Kind.RESULT) else ""
        return cls(part.kind, part.text, part.tool, call_id, part.failed, part.withheld)

    def as_part(self) -> Part:
        return Part(self.kind, self.text, tool=self.tool, ref=self.call_id, failed=self.failed, withheld=self.withheld)


class Turn(Struct, frozen=True, omit_defaults=True):
    role: Role
    parts: list[Passage]
    unlocated: tuple[str, ...] = ()  # the ids of documents that it holds, though no marker in its parts shows where

    @classmethod
    def of(cls, item: Item) -> Self:
        return cls(item.role, list(map(Passage.of, item.parts)), item.provenance.unlocated if item.provenance else ())

    def as_item(self) -> Item:
        """Returns as much of the original item as withholding needs."""
        parts = [passage.as_part() for passage in self.parts]
        documents = tuple(marking_of([part.text for part in parts]).documents)
        return Item(b"", self.role, tuple(parts), documents=documents, provenance=Provenance(self.unlocated))


class DocumentUse(Struct, frozen=True):
    """Where a request had a document. With neither list, nothing shows which turns hold it."""

    document: DocumentRef
    positions: list[int] | None  # only the first release wrote this: the turns that hold or answer the document
    holders: list[int] | None = None  # the turns that hold it
    was_withheld: bool | None = None  # if so, nothing that depends on it was stored; None in older records

    @property
    def is_located(self) -> bool:
        return self.positions is not None or self.holders is not None


class StoredText(Struct, frozen=True):
    turns: int
    pages: list[str]
    ledger: str | None
    subjects: list[str]
    documents: list[DocumentUse]
    read_back: dict[int, list[tuple[int, int]]] = {}  # what each answer to a read may quote
    varying_line: str = ""
    system_documents: str | None = None  # a turn with the documents of the system text, to find their copies by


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

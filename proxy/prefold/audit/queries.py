"""Reads the audit trail as today's revocations and denials allow."""

import re
from collections.abc import Sequence, Set
from typing import Any

import msgspec
import structlog

from prefold.audit.formats import PAGE_TURNS, DocumentUse, StoredText, Turn, payload_of
from prefold.errors import Refusal
from prefold.request.versions import labels_to_read, standing_of
from prefold_cache_keys.protocols import Record
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.stores import Stores
from prefold_policies.prompt.item import DocumentRef, source_id

_LABELS_A_READ = 1000
_SOURCE_ID = re.compile(r"m([1-9]\d{0,8})", re.ASCII)

log = structlog.get_logger()


async def summaries_of(stores: Stores, records: Sequence[Record]) -> list[dict[str, Any]]:
    """Ids and counts alone. A record's documents include those that its chunks belong to."""
    revoked = await _revoked_among(stores, {name for record in records for name in record.documents})
    return [
        {
            "id": record.id,
            **payload_of(record).fields,
            "revoked_documents": sorted(revoked.intersection(record.documents)),
        }
        for record in records
    ]


async def withheld_documents(stores: Stores, separators: Set[str], record: Record) -> list[str]:
    """Returns the ids of the documents that a reader of this record's text may not see today. It reads no text."""
    text = payload_of(record).text
    return sorted({use.document.id for use in await _withheld(stores, separators, text)}) if text else []


async def read_request(stores: Stores, separators: Set[str], record: Record, reader: str | None) -> dict[str, Any]:
    [found], text = await summaries_of(stores, [record]), payload_of(record).text
    if text is None:
        return found
    if text.varying_line:
        found["varying_line"] = text.varying_line
        log.info("audit_text_read", request_id=record.id, what="varying_line", tenant=record.tenant, reader=reader)
    withheld, ledger = await _withheld(stores, separators, text), None
    if text.ledger and all(use.is_located for use in withheld):
        [stored] = await stores.records.get_texts(record.tenant, [text.ledger])
        if stored:
            sources = set(map(source_id, text.dependants_of(withheld)))
            ledger = _ledger_without(msgspec.json.decode(stored), sources)
            log.info("audit_text_read", request_id=record.id, what="ledger", tenant=record.tenant, reader=reader)
    names = sorted({use.document.id for use in withheld})
    return {**found, "ledger": ledger, "sources": text.turns, "withheld_documents": names}


async def read_source(
    stores: Stores, separators: Set[str], record: Record, source: str, reader: str | None
) -> dict[str, Any]:
    text = payload_of(record).text
    if text is None:
        raise Refusal(404, "text_not_stored", "No text was stored for this request. `audit.store_text` turns that on.")
    number = _SOURCE_ID.fullmatch(source)
    if not number or int(number[1]) > text.turns:
        raise Refusal(404, "source_not_found", f"{source[:80]!r} is not one of this request's {text.turns} sources.")
    position, withheld = int(number[1]) - 1, await _withheld(stores, separators, text)
    for use in withheld:
        if not use.is_located:
            message = f"Document {use.document.id!r} was revoked or denied, and no marker shows which turns hold it."
            raise Refusal(403, "document_revoked", message)
    turn = await _turn(stores, record, text, position)
    if here := frozenset(use.document for use in text.behind(position, withheld)):
        turn = turn.without(here)
    log.info("audit_text_read", request_id=record.id, what=source, tenant=record.tenant, reader=reader)
    return {
        "source_id": source,
        "role": turn.role,
        "text": "\n".join(part.text for part in turn.parts if part.text),
        "parts": turn.parts,
        "withheld_documents": sorted({document.id for document in here}),
    }


async def _revoked_among(stores: Stores, documents: set[str]) -> set[str]:
    labels, revoked = [Label(Facet.DOCUMENT, name) for name in documents], set()
    for start in range(0, len(labels), _LABELS_A_READ):
        snapshot = await stores.versions.read(labels[start : start + _LABELS_A_READ])
        revoked |= {label.id for label, state in snapshot.states.items() if state.revoked}
    return revoked


async def _withheld(stores: Stores, separators: Set[str], text: StoredText) -> list[DocumentUse]:
    if not text.documents:
        return []
    documents = [use.document for use in text.documents]
    withheld: set[DocumentRef] = set()
    for separator in separators or [None]:
        snapshot = await stores.versions.read(labels_to_read(documents, text.subjects, separator))
        withheld |= standing_of(documents, snapshot, separator).withheld
    return [use for use in text.documents if use.document in withheld]


async def _turn(stores: Stores, record: Record, text: StoredText, position: int) -> Turn:
    page_number, place = divmod(position, PAGE_TURNS)
    [stored] = await stores.records.get_texts(record.tenant, [text.pages[page_number]])
    if stored:
        [stored] = await stores.records.get_texts(record.tenant, [msgspec.json.decode(stored)[place]])
    if not stored:
        raise Refusal(404, "text_not_stored", "This turn was purged, or gave way to newer text.")
    return msgspec.json.decode(stored, type=Turn)


def _ledger_without(ledger: dict[str, Any], sources: set[str]) -> dict[str, Any]:
    """Drops each entry that cites one of `sources`, whatever its section."""
    for section in ledger.values():
        if isinstance(section, list):
            section[:] = [entry for entry in section if sources.isdisjoint(entry.get("source_ids", ()))]
    return ledger

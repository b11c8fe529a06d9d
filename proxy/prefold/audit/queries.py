"""Reads the audit trail as today's revocations and denials allow."""

import asyncio
import re
from collections.abc import Iterable, Sequence, Set
from itertools import groupby
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from prefold.audit.formats import PAGE_TURNS, DocumentUse, Passage, StoredText, Turn, payload_of
from prefold.audit.redaction import StoredTurns, redacted
from prefold.errors import Refusal
from prefold.request.versions import labels_to_read, standing_of
from prefold_cache_keys.protocols import Record
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.stores import Stores
from prefold_policies.enforce.dependants import SYSTEM_TEXT
from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.prompt.item import DocumentRef, source_id

_LABELS_A_READ = 1000
_SOURCE_ID = re.compile(r"m([1-9]\d{0,8})", re.ASCII)

log = structlog.get_logger()


async def summaries_of(stores: Stores, records: Sequence[Record]) -> list[dict[str, Any]]:
    """Returns each record's ids and counts, and no text. Its documents include those that its chunks belong to."""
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
    return _ids(await _withheld(stores, separators, text)) if text else []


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
            changed = await _redacted(stores, record, text, withheld, text.turns)
            ledger = _ledger_without(msgspec.json.decode(stored), set(map(source_id, changed)))
            log.info("audit_text_read", request_id=record.id, what="ledger", tenant=record.tenant, reader=reader)
    return {**found, "ledger": ledger, "sources": text.turns, "withheld_documents": _ids(withheld)}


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
    turn = (await _turns(stores, record, text, range(position, position + 1)))[position]
    if turn is None:
        raise Refusal(404, "text_not_stored", "This turn was purged, or gave way to newer text.")
    # Only the next turn shows whether a reply's text made a call.
    changed = await _redacted(stores, record, text, withheld, min(position + 2, text.turns))
    parts = _with_notice(changed.get(position, turn).parts)
    lost_text = position in changed or any(WITHHELD_NOTICE in part.text for part in parts)
    log.info("audit_text_read", request_id=record.id, what=source, tenant=record.tenant, reader=reader)
    return {
        "source_id": source,
        "role": turn.role,
        "text": "\n".join(part.text for part in parts if part.text),
        "parts": parts,
        "withheld_documents": _ids(_causes(position, withheld)) if lost_text else [],
    }


def _ids(uses: Iterable[DocumentUse]) -> list[str]:
    return sorted({use.document.id for use in uses})


def _causes(position: int, withheld: list[DocumentUse]) -> list[DocumentUse]:
    """Returns the documents that a turn holds or, if it holds none, those that came before it."""
    held = [use for use in withheld if position in (use.holders or use.positions or ())]
    return held or [use for use in withheld if min(use.holders or use.positions or [SYSTEM_TEXT]) < position]


def _with_notice(parts: list[Passage]) -> list[Passage]:
    """One notice stands for all the withheld parts of a turn."""
    first = next((part for part in parts if part.withheld), None)
    return [replace(part, text=WITHHELD_NOTICE) if part is first else part for part in parts]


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


async def _redacted(
    stores: Stores, record: Record, text: StoredText, withheld: list[DocumentUse], length: int
) -> dict[int, Turn]:
    """Returns the new form of each of the first `length` turns that has to change."""
    if not (uses := [use for use in withheld if not use.was_withheld]):
        return {}
    turns = await _turns(stores, record, text, range(length))
    [system] = (
        await stores.records.get_texts(record.tenant, [text.system_documents]) if text.system_documents else [None]
    )
    return await asyncio.to_thread(redacted, {SYSTEM_TEXT: _decoded(system), **turns}, text, uses)


async def _turns(stores: Stores, record: Record, text: StoredText, positions: range) -> StoredTurns:
    turns: StoredTurns = dict.fromkeys(positions)
    for number, group in groupby(positions, lambda position: position // PAGE_TURNS):
        [page] = await stores.records.get_texts(record.tenant, [text.pages[number]])
        if page:
            keys, wanted = msgspec.json.decode(page), list(group)
            stored = await stores.records.get_texts(record.tenant, [keys[at % PAGE_TURNS] for at in wanted])
            turns.update(zip(wanted, map(_decoded, stored), strict=True))
    return turns


def _decoded(stored: bytes | None) -> Turn | None:
    return msgspec.json.decode(stored, type=Turn) if stored else None


def _ledger_without(ledger: dict[str, Any], sources: set[str]) -> dict[str, Any]:
    """Drops each entry that cites one of `sources`, whatever its section."""

    def may_stay(entry: dict[str, Any]) -> bool:
        return sources.isdisjoint([*entry.get("source_ids", ()), entry.get("source_id")])

    for name, section in ledger.items():
        if isinstance(section, list):
            ledger[name] = list(filter(may_stay, section))
        elif isinstance(section, dict) and not may_stay(section):
            ledger[name] = None
    return ledger

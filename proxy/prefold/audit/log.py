"""Writes the audit trail, off the reply's path."""

from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from prefold.audit.formats import FORMAT, PAGE_TURNS, DocumentUse, Passage, Payload, StoredText, Turn
from prefold.request.exchange import Exchange
from prefold.request.versions import MAX_DOCUMENTS, MAX_PARENTS, subjects_of, unmarked
from prefold_cache_keys.keys import framed
from prefold_cache_keys.protocols import Record, RecordStore
from prefold_cache_keys.scopes import MAX_ID_CHARS, with_parents
from prefold_policies.compact.ledger import WrittenLedger
from prefold_policies.compact.readback.rounds import quoted_in
from prefold_policies.enforce.notices import marked_texts
from prefold_policies.enforce.withhold import declared_by, outlines_of
from prefold_policies.memo import Memo
from prefold_policies.policy.settings import AuditSettings
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import DocumentRef, Item, Kind, Role, digest_of

DAY = 86_400
REFRESH_SECONDS = 3600  # text still in use is written again this often, and may outlive its records by as much
MEMO_BYTES = 8 * 2**20
BATCH_TEXTS, BATCH_BYTES = 500, 4 * 2**20

_DEFAULTS = AuditSettings()
_encode = msgspec.json.Encoder().encode


class Shelf(Struct, frozen=True):
    """Says under which tenant text is stored, and until when. A process writes each text to one shelf only once."""

    tenant: str
    epoch: str
    expires: float
    max_bytes: int


class Filing(Struct, frozen=True):
    """All that the audit trail may keep of one request."""

    exchange: Exchange
    fields: dict[str, object]
    tags: tuple[str, ...]
    varying_line: str  # prompt text, so kept only with the rest of it


class AuditLog:
    def __init__(self, records: RecordStore) -> None:
        self._records = records
        self._shelved = Memo(MEMO_BYTES)

    async def write(self, filings: Sequence[Filing]) -> None:
        """Raises StoreUnavailable. Records go first, so that no text is stored which a purge could not find."""
        records = []
        epochs: dict[str, str] = {}
        batches: dict[Shelf, _NewTexts] = {}
        for filing in filings:
            exchange = filing.exchange
            settings, text = exchange.policy.settings.audit if exchange.policy else _DEFAULTS, None
            if settings.store_text and _has_text(exchange):
                shelf = await self._shelf(exchange, settings, epochs)
                text = batches.setdefault(shelf, _NewTexts(shelf, self._shelved)).add(exchange)
                if filing.varying_line and not exchange.documents:  # the line might be a document's
                    text = replace(text, varying_line=filing.varying_line)
            records.append(_record(exchange, settings, Payload(FORMAT, filing.fields, text), filing.tags))
        await self._records.add(records)
        for shelf, new in batches.items():
            for texts in _in_batches(new.texts):
                await self._records.put_texts(shelf.tenant, texts, shelf.expires, shelf.max_bytes)
                for key in texts:
                    self._shelved.put((shelf, key), True)

    async def _shelf(self, exchange: Exchange, settings: AuditSettings, epochs: dict[str, str]) -> Shelf:
        assert exchange.caller
        tenant, retention = exchange.caller.tenant, settings.retention_days * DAY
        if tenant not in epochs:
            epochs[tenant] = await self._records.text_epoch(tenant)
        period = min(REFRESH_SECONDS, retention / 10)
        expires = (exchange.started // period + 1) * period + retention
        return Shelf(tenant, epochs[tenant], expires, int(settings.max_text_mib * 2**20))


class _NewTexts:
    """Collects what a shelf lacks. Keys sort turns before pages, so that a page outlasts the turns that it lists."""

    def __init__(self, shelf: Shelf, shelved: Memo) -> None:
        self.texts: dict[str, bytes] = {}
        self._shelf = shelf
        self._shelved = shelved

    def add(self, exchange: Exchange) -> StoredText:
        """What was withheld from the model is not stored, or a client that resends it would undo a purge."""
        conversation, shaped = exchange.conversation, exchange.shaped
        assert conversation and exchange.caller and exchange.policy
        settings, system, history = exchange.policy.settings, conversation.system, conversation.history
        withheld = shaped.document_status.withheld if shaped else frozenset()
        if shaped and (withholding := shaped.withholding) and withheld:
            system, history = withholding.system, withholding.quotable(withholding.history, settings.ledger.tools)
        holders = _holders(conversation, settings.documents.native_ids)
        located = [DocumentUse(document, None, at, document in withheld) for document, at in holders.items()]
        return StoredText(
            turns=len(history.items),
            pages=[self._page(history, start) for start in range(0, len(history.items), PAGE_TURNS)],
            ledger=self._ledger(shaped.ledger) if shaped and shaped.ledger else None,
            subjects=subjects_of(exchange.caller),
            documents=[
                *located,
                *(DocumentUse(each, None) for each in unmarked(exchange.documents, frozenset(holders))),
            ],
            read_back=quoted_in(conversation.history) if holders else {},
            system_documents=self._system_documents(system),
        )

    def _page(self, history: History, start: int) -> str:
        items = history.items[start : start + PAGE_TURNS]
        key = "p" + history.chain[start + len(items)].hex()
        if self._lacks(key):
            self.texts[key] = _encode(list(map(self._turn, items)))
        return key

    def _turn(self, item: Item) -> str:
        key = "m" + item.digest.hex()
        if self._lacks(key):
            self.texts[key] = _encode(Turn.of(item))
        return key

    def _system_documents(self, system: Sequence[Item]) -> str | None:
        """Only the marked documents of the system text are stored, so that their copies can be found later."""
        if not (holders := [item for item in system if item.documents]):
            return None
        key = "m" + digest_of(b"".join([b"system", *(item.digest for item in holders)])).hex()
        if self._lacks(key):
            texts = (text for item in holders for text in marked_texts(item, item.documents))
            self.texts[key] = _encode(Turn(Role.SYSTEM, [Passage(Kind.TEXT, text) for text in texts]))
        return key

    def _ledger(self, written: WrittenLedger) -> str:
        key = "l" + digest_of(framed((written.input_version, written.packed_text))).hex()
        if self._lacks(key):
            self.texts[key] = written.ledger.model_dump_json().encode()
        return key

    def _lacks(self, key: str) -> bool:
        return key not in self.texts and not self._shelved.get((self._shelf, key))


def _holders(conversation: Conversation, native_ids: bool) -> dict[DocumentRef, list[int]]:
    holders: dict[DocumentRef, list[int]] = {}
    for position, outline in outlines_of(conversation):
        for document in declared_by(outline, native_ids):
            holders.setdefault(document, []).append(position)
    return holders


def _has_text(exchange: Exchange) -> bool:
    """A request that was refused before its documents were withheld may hold revoked text."""
    checked = not exchange.documents or exchange.shaped is not None or exchange.from_cache
    return checked and exchange.conversation is not None and exchange.caller is not None


def _record(exchange: Exchange, settings: AuditSettings, payload: Payload, tags: tuple[str, ...]) -> Record:
    caller = exchange.caller
    return Record(
        exchange.id,
        exchange.started,
        exchange.started + settings.retention_days * DAY,
        caller.tenant if caller else "",
        caller.principal if caller else None,
        _document_ids(exchange) if exchange.documents else (),
        _encode(payload),
        has_text=payload.text is not None,
        tags=tags,
    )


def _document_ids(exchange: Exchange) -> tuple[str, ...]:
    """Returns the ids to file a record under, with their parents.

    A refused request may have had too many, so they are capped.
    """
    separator = exchange.policy.settings.documents.chunk_separator if exchange.policy else None
    declared = (document.id[:MAX_ID_CHARS] for document in islice(exchange.documents, MAX_DOCUMENTS))
    ids = (name for document in declared for name in with_parents(document, separator))
    return tuple(sorted(set(islice(ids, MAX_DOCUMENTS + MAX_PARENTS))))


def _in_batches(texts: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
    batch, size = {}, 0
    for key, text in texts.items():
        batch[key], size = text, size + len(text)
        if size >= BATCH_BYTES or len(batch) >= BATCH_TEXTS:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch

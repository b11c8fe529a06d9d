"""Deletes all that is stored for a principal, a document or a tenant."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence, Set

import msgspec

from prefold.audit.formats import payload_of
from prefold_cache_keys.protocols import Record, RecordStore
from prefold_cache_keys.scopes import Facet, Label, with_parents
from prefold_cache_keys.stores import Stores

BATCH = 500


async def purge(stores: Stores, separators: Set[str], label: Label) -> dict[str, int]:
    """Returns how much was deleted.

    What refers to a thing is deleted after it, so a purge that fails midway can be repeated.
    """
    counts = Counter(await _purge(stores, label))
    if label.facet is Facet.DOCUMENT and separators:
        for chunk in await _chunks_left(stores.records, separators, label.id):
            counts.update(await _purge(stores, Label(Facet.DOCUMENT, chunk)))
    return dict(counts)


async def _purge(stores: Stores, label: Label) -> dict[str, int]:
    records = stores.records
    counts = {"requests": 0, "texts": 0, "cached_values": await stores.values.purge(label)}
    async for page in _pages(records, label):
        counts["texts"] += await _delete_texts(records, page)
        counts["requests"] += await records.delete(page)
    if label.facet is Facet.TENANT:  # and the text that has outlived its records
        counts["texts"] += await records.delete_texts(label.id, None)
    return counts


async def _chunks_left(store: RecordStore, separators: Set[str], parent: str) -> set[str]:
    """A record from before the separator was set is filed under its chunks alone, so only a scan finds it."""
    return {
        name
        async for page in _pages(store, None)
        for record in page
        for name in record.documents
        if name.startswith(parent) and any(parent in with_parents(name, separator) for separator in separators)
    }


async def _pages(store: RecordStore, label: Label | None) -> AsyncIterator[list[Record]]:
    cursor = None
    while True:
        page = await store.find(label, BATCH, cursor)
        yield page.records
        if not (cursor := page.next):
            return


async def _delete_texts(store: RecordStore, records: Sequence[Record]) -> int:
    """A turn that someone else in the tenant also sent goes too; their next request stores it again."""
    others: dict[str, set[str]] = defaultdict(set)
    pages: dict[str, set[str]] = defaultdict(set)
    for record in records:
        if text := payload_of(record).text:
            pages[record.tenant].update(text.pages)
            others[record.tenant].update(filter(None, [text.ledger, text.system_documents]))
    count = 0
    for tenant, keys in pages.items():
        listed = filter(None, await store.get_texts(tenant, list(keys)))
        turns = {turn for page in listed for turn in msgspec.json.decode(page)}
        count += await store.delete_texts(tenant, [*turns, *others[tenant]])
        await store.delete_texts(tenant, list(keys))
    return count

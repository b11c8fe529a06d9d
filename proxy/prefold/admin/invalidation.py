"""The routes that set and read versions, revocations and denials."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import structlog
from aiohttp.web import Request

from prefold.admin.bodies import (
    MAX_DENIED,
    Batch,
    Document,
    DocumentUpdate,
    Export,
    Permission,
    PermissionUpdate,
    parse,
    wildcard_warnings,
)
from prefold.errors import Refusal
from prefold_cache_keys.protocols import Change, State, TooManyDenials
from prefold_cache_keys.scopes import BadId, Facet, Label, parse_id
from prefold_cache_keys.stores import Stores

LOAD_BATCH = 1000

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Invalidation:
    stores: Stores
    on_invalidation: Callable[[str, int], None]

    async def get_document(self, request: Request) -> Document:
        name = _id_in(request)
        return Document.of(name, await self._state(Label(Facet.DOCUMENT, name)))

    async def put_document(self, request: Request) -> dict[str, object]:
        return await self._change_document(parse(DocumentUpdate, await request.read()).change(_id_in(request)), request)

    async def revoke_document(self, request: Request) -> dict[str, object]:
        return await self._change_document(Change(Label(Facet.DOCUMENT, _id_in(request)), revoked=True), request)

    async def get_permission(self, request: Request) -> Permission:
        subject = _id_in(request)
        return Permission.of(subject, await self._state(Label(Facet.SUBJECT, subject)))

    async def put_permission(self, request: Request) -> dict[str, object]:
        change = parse(PermissionUpdate, await request.read()).change(_id_in(request))
        lifted = await self._write([change], request, MAX_DENIED)
        state = await self.get_permission(request)
        return state.model_dump() | _remarks([change], lifted.get(state.subject))

    async def batch(self, request: Request) -> dict[str, object]:
        batch = await asyncio.to_thread(parse, Batch, await request.read())
        changes = await asyncio.to_thread(batch.changes)
        lifted = await self._write(changes, request, MAX_DENIED)
        return {"documents": len(batch.documents), "permissions": len(batch.permissions), **_remarks(changes, lifted)}

    async def export(self, _: Request) -> Export:
        return await asyncio.to_thread(Export.of, await self.stores.versions.export())

    async def load(self, request: Request) -> dict[str, int]:
        export = await asyncio.to_thread(parse, Export, await request.read())
        saved, changed = await asyncio.to_thread(export.states), 0
        for start in range(0, len(saved), LOAD_BATCH):
            some = saved[start : start + LOAD_BATCH]
            held = await self.stores.versions.export([label for label, _ in some])
            changes = [change for label, state in some if (change := _lost(label, state, held.get(label, State())))]
            await self._write(changes, request)
            changed += len(changes)
        return {"documents": len(export.documents), "permissions": len(export.permissions), "changed": changed}

    async def _change_document(self, change: Change, request: Request) -> dict[str, object]:
        await self._write([change], request)
        return (await self.get_document(request)).model_dump() | _remarks([change])

    async def _state(self, label: Label) -> State:
        return (await self.stores.versions.export([label])).get(label, State())

    async def _write(
        self, changes: Sequence[Change], request: Request, max_denied: int | None = None
    ) -> dict[str, list[str]]:
        """Returns the denials that were lifted, by subject."""
        if not changes:
            return {}
        try:
            lifted = await self.stores.versions.write(changes, max_denied)
        except TooManyDenials as error:
            message = f"Nothing was changed. {str(error)[:80]!r} would be denied more than {max_denied} documents."
            raise Refusal(400, "too_many_denials", message) from None
        self.stores.breakers.resume()
        for kind, count in Counter(map(_kind, changes)).items():
            self.on_invalidation(kind, count)
            first = next(change.label.id for change in changes if _kind(change) == kind)
            log.info("invalidated", kind=kind, count=count, first=first, by=request.remote)
        return {label.id: sorted(documents) for label, documents in lifted.items()}


def _remarks(changes: Sequence[Change], lifted: object = None) -> dict[str, object]:
    """Points out what the caller may not have meant. A field is there only if it has something to say."""
    ids = (name for each in changes for name in (each.label.id, *(each.denied or ()), *each.deny, *each.allow))
    return ({"lifted": lifted} if lifted else {}) | wildcard_warnings(ids)


def _lost(label: Label, saved: State, held: State) -> Change | None:
    """Finds what an export has and the store lacks.

    Loading an old export lifts no revocation and takes back no version.
    """
    change = Change(
        label,
        version=saved.version if held.version is None else None,
        revoked=True if saved.revoked and not held.revoked else None,
        deny=saved.denied - held.denied,
    )
    return None if change == Change(label) else change


def _kind(change: Change) -> str:
    if change.label.facet is Facet.SUBJECT:
        return "permission"
    return "revocation" if change.revoked else "document"


def _id_in(request: Request) -> str:
    """Reads the id from the raw path, since the router lets bytes that are not UTF-8 pass as text."""
    if query := request.rel_url.raw_query_string:  # ignoring it would change another document, or every version
        message = f"This route takes no query, but got {query[:80]!r}. In an id, write ? as %3F."
        raise Refusal(400, "invalid_id", message)
    try:
        return parse_id(request.rel_url.raw_path.split("/", 3)[3])
    except BadId as error:
        raise Refusal(400, "invalid_id", f"The id {error}.") from None

"""The routes that list, show and purge past requests."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import structlog
from aiohttp.web import Request

from prefold.accounting.output.record import Incident, RecordTag
from prefold.accounting.prefixes.breaks import Cause
from prefold.admin.bodies import wildcard_warnings
from prefold.admin.queries import PERIOD_NAMES, bad_query, check_names, label_in, limit_in, times_in
from prefold.audit.purge import purge
from prefold.audit.queries import read_request, read_source, summaries_of, withheld_documents
from prefold.config.policy_file import PolicyFile
from prefold.errors import Refusal
from prefold_cache_keys.protocols import Record, cursor_at
from prefold_cache_keys.scopes import Facet, Label
from prefold_cache_keys.stores import Stores

SETTLE_SECONDS = 0.6  # for other workers and replicas to record the requests that they have finished

_FILTERS = (Facet.PRINCIPAL, Facet.DOCUMENT, Facet.TENANT)
_CHOICES = {RecordTag.CAUSE: tuple(Cause), RecordTag.EVENT: tuple(Incident)}
_CURSOR = re.compile(r"\d{16}:[!-~]{1,128}", re.ASCII)

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Requests:
    stores: Stores
    policy_file: PolicyFile
    flush: Callable[[], Awaitable[None]]

    async def find(self, request: Request) -> dict[str, Any]:
        label = _filter_in(request, "limit", "cursor", *RecordTag, *PERIOD_NAMES)
        limit, cursor = limit_in(request.query), request.query.get("cursor")
        if cursor and not _CURSOR.fullmatch(cursor):
            raise bad_query("`cursor` must be the `next` of an earlier page.")
        tags, (since, until) = _tags_in(request), times_in(request.query)
        if until and not cursor:
            cursor = cursor_at(until)
        await self.flush()
        page = await self.stores.records.find(label, limit, cursor, tags, since)
        return {"requests": await summaries_of(self.stores, page.records), "next": page.next}

    async def show(self, request: Request) -> dict[str, Any]:
        return await read_request(self.stores, self._separators(), await self._record(request), request.remote)

    async def access(self, request: Request) -> dict[str, Any]:
        """Holds no text and logs no read, so an open panel can poll it to learn of a revocation or a purge."""
        record = await self._record(request)
        return {"withheld_documents": await withheld_documents(self.stores, self._separators(), record)}

    async def source(self, request: Request) -> dict[str, Any]:
        record, source = await self._record(request), request.match_info["source"]
        return await read_source(self.stores, self._separators(), record, source, request.remote)

    async def purge(self, request: Request) -> dict[str, Any]:
        label = _filter_in(request)
        if label is None:
            raise bad_query("Say what to purge: give `principal`, `document` or `tenant`.")
        await asyncio.sleep(SETTLE_SECONDS)
        await self.flush()
        counts = await purge(self.stores, self._separators(), label)
        log.info("purged", facet=label.facet.value, digest=label.digest, by=request.remote, **counts)
        return {"purged": counts, **wildcard_warnings([label.id])}

    def _separators(self) -> set[str]:
        """The chunk separators of every rule, since ids belong to the whole organisation."""
        document = self.policy_file.current.document
        sections = [document.defaults, *(rule.set for rule in document.rules)]
        return {separator for settings in sections if (separator := settings.documents.chunk_separator)}

    async def _record(self, request: Request) -> Record:
        request_id = request.match_info["id"]
        for wait in (0, SETTLE_SECONDS) if request_id.isascii() else ():
            await asyncio.sleep(wait)
            await self.flush()
            if record := await self.stores.records.get(request_id):
                return record
        raise Refusal(404, "request_not_found", f"There is no record of a request {request_id[:80]!r}.")


def _filter_in(request: Request, *other_names: str) -> Label | None:
    check_names(request.query, *_FILTERS, *other_names)
    labels = [label for facet in _FILTERS if (label := label_in(request.query, facet))]
    if len(labels) > 1:
        raise bad_query("Give only one of `principal`, `document` and `tenant`, once.")
    return labels[0] if labels else None


def _tags_in(request: Request) -> list[str]:
    given = [(RecordTag(name), value.strip()) for name, value in request.query.items() if name in tuple(RecordTag)]
    for tag, value in given:
        if not (value and value.isprintable()):
            raise bad_query(f"`{tag}` must be text on one line.")
        if tag in _CHOICES and value not in _CHOICES[tag]:
            raise bad_query(f"`{tag}` must be one of {', '.join(_CHOICES[tag])}.")
    return [tag.of(value) for tag, value in given]

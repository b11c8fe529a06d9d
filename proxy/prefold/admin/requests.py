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
from prefold.admin.periods import PERIOD_NAMES, bad_query, period_in
from prefold.audit.purge import purge
from prefold.audit.queries import read_request, read_source, summaries_of
from prefold.config.policy_file import PolicyFile
from prefold.errors import Refusal
from prefold_cache_keys.protocols import Record, cursor_at
from prefold_cache_keys.scopes import BadId, Facet, Label, check_id
from prefold_cache_keys.stores import Stores

DEFAULT_LIMIT, MAX_LIMIT = 100, 1000
SETTLE_SECONDS = 0.6  # for other workers and replicas to record the requests that they have finished

_FILTERS = (Facet.PRINCIPAL, Facet.DOCUMENT, Facet.TENANT)
_CHOICES = {RecordTag.CAUSE: tuple(Cause), RecordTag.EVENT: tuple(Incident)}
_CURSOR = re.compile(r"\d{16}:[!-~]{1,128}", re.ASCII)
_LIMIT = re.compile(r"[1-9]\d{0,3}", re.ASCII)

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Requests:
    stores: Stores
    policy_file: PolicyFile
    flush: Callable[[], Awaitable[None]]

    async def find(self, request: Request) -> dict[str, Any]:
        label = _filter_in(request, "limit", "cursor", *RecordTag, *PERIOD_NAMES)
        limit, cursor = request.query.get("limit", str(DEFAULT_LIMIT)), request.query.get("cursor")
        if not _LIMIT.fullmatch(limit) or int(limit) > MAX_LIMIT:
            raise bad_query(f"`limit` must be a whole number from 1 to {MAX_LIMIT}.")
        if cursor and not _CURSOR.fullmatch(cursor):
            raise bad_query("`cursor` must be the `next` of an earlier page.")
        tags, since = _tags_in(request), 0
        if any(name in request.query for name in PERIOD_NAMES):
            period = period_in(request.query)
            since, cursor = period.start, cursor or cursor_at(period.stop)
        await self.flush()
        page = await self.stores.records.find(label, int(limit), cursor, tags, since)
        return {"requests": await summaries_of(self.stores, page.records), "next": page.next}

    async def show(self, request: Request) -> dict[str, Any]:
        return await read_request(self.stores, self._separators(), await self._record(request), request.remote)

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
        """Of every rule, since ids belong to the whole organisation."""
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
    """A misspelt or second filter is refused: ignoring it would list or purge more than was meant."""
    filters = [(name, value) for name, value in request.query.items() if name not in other_names]
    for name, _ in filters:
        if name not in _FILTERS:
            raise bad_query(f"{name[:80]!r} is not one of {', '.join([*_FILTERS, *other_names])}.")
    if len(filters) > 1:
        raise bad_query("Give only one of `principal`, `document` and `tenant`, once.")
    if not filters:
        return None
    [(name, value)] = filters
    try:
        check_id(value)
    except BadId as error:
        raise bad_query(f"The {name} {error}.") from None
    return Label(Facet(name), value)


def _tags_in(request: Request) -> list[str]:
    given = [(RecordTag(name), value.strip()) for name, value in request.query.items() if name in tuple(RecordTag)]
    if len(given) > len(dict(given)):
        raise bad_query("Give each filter once.")
    for tag, value in given:
        if not (value and value.isprintable()):
            raise bad_query(f"`{tag}` must be text on one line.")
        if tag in _CHOICES and value not in _CHOICES[tag]:
            raise bad_query(f"`{tag}` must be one of {', '.join(_CHOICES[tag])}.")
    return [tag.of(value) for tag, value in given]

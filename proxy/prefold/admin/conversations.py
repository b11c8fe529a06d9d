"""The route that lists conversations.

It adds up audit records when it is asked. So it costs a request nothing, and a purge or an expiry needs no second step.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from aiohttp.web import Request
from msgspec import Struct, field

from prefold.accounting.postings import is_failure
from prefold.admin.queries import bad_query, check_names, label_in, limit_in, times_in
from prefold.apis.common.routes import Purpose
from prefold_cache_keys.protocols import Record, cursor_at
from prefold_cache_keys.scopes import Facet
from prefold_cache_keys.stores import Stores

MAX_REQUESTS = 200_000  # that one answer covers, the newest first
MAX_MODELS = 5  # that are named for one conversation
PAGE = 1000

_BILLED = (Purpose.GENERATE, Purpose.COMPACT)


class _Cost(Struct, gc=False):
    usd: float
    direct_usd: float


class _Prompt(Struct, gc=False):
    new_fold: bool = False


class _Fields(Struct, gc=False):
    """The few fields of a record that the list needs. Decoding only these is several times quicker."""

    status: int
    error: str | None = None
    conversation: str | None = None  # Release b174e65 recorded none.
    purpose: str = Purpose.GENERATE
    model: str = ""
    prompt: _Prompt | None = None
    cost: _Cost | None = None


class _StoredRecord(Struct, gc=False):
    fields: _Fields


_decode = msgspec.json.Decoder(_StoredRecord).decode


class ListedConversation(Struct):
    """Its requests in the period. The costs are None if none of them has a known cost."""

    id: str
    tenant: str
    principal: str | None
    first: float
    last: float
    models: list[str] = field(default_factory=list)
    turns: int = 0
    failed_requests: int = 0
    uncosted_requests: int = 0  # answered, but with an unknown price or no reported usage
    folds: int = 0
    cost_usd: float | None = None
    direct_cost_usd: float | None = None

    def add(self, time: float, fields: _Fields) -> None:
        failed = is_failure(fields.status, fields.error)
        self.first = min(self.first, time)
        self.turns += 1
        self.failed_requests += failed
        self.folds += bool(fields.prompt and fields.prompt.new_fold)
        if fields.cost:
            self.cost_usd = (self.cost_usd or 0) + fields.cost.usd
            self.direct_cost_usd = (self.direct_cost_usd or 0) + fields.cost.direct_usd
        else:
            self.uncosted_requests += not failed
        if fields.model not in self.models and len(self.models) < MAX_MODELS:
            self.models.append(fields.model)


_ORDERS: dict[str, Callable[[ListedConversation], tuple[float, ...]]] = {
    "time": lambda each: (each.last,),
    "cost": lambda each: (each.cost_usd or 0, each.turns, each.last),
    "turns": lambda each: (each.turns, each.last),
}


@dataclass(frozen=True, slots=True)
class Conversations:
    stores: Stores
    flush: Callable[[], Awaitable[None]]

    async def find(self, request: Request) -> dict[str, Any]:
        query = request.query
        check_names(query, "principal", "tenant", "span", "from", "to", "sort", "limit", "cursor")
        principal, tenant = (label_in(query, facet) for facet in (Facet.PRINCIPAL, Facet.TENANT))
        limit, (since, until), skipped = limit_in(query), times_in(query), query.get("cursor") or "0"
        if (order := _ORDERS.get(query.get("sort", "time"))) is None:
            raise bad_query(f"`sort` must be one of {', '.join(_ORDERS)}.")
        if not (skipped.isascii() and skipped.isdigit() and len(skipped) < 10):
            raise bad_query("`cursor` must be the `next` of an earlier page.")
        await self.flush()
        found: dict[tuple[str, str | None, str], ListedConversation] = {}
        cursor, truncated_at = cursor_at(until) if until else None, None
        for _ in range(MAX_REQUESTS // PAGE):
            page = await self.stores.records.find(principal or tenant, PAGE, cursor, since=since)
            await asyncio.to_thread(_add, page.records, found, query.get("tenant"))
            if not (cursor := page.next):
                break
        else:
            truncated_at = page.records[-1].time
        ranked, end = await asyncio.to_thread(lambda: sorted(found.values(), key=order)[::-1]), int(skipped) + limit
        return {
            "conversations": ranked[int(skipped) : end],
            "total": len(ranked),
            "next": str(end) if end < len(ranked) else None,
            "truncated_at": truncated_at,
        }


def _add(
    records: Sequence[Record], found: dict[tuple[str, str | None, str], ListedConversation], tenant: str | None
) -> None:
    """Takes the newest records first. People who use the same id are kept apart."""
    for record in records:
        fields = _decode(record.payload).fields
        if fields.conversation and fields.purpose in _BILLED and tenant in (None, record.tenant):
            key = record.tenant, record.principal, fields.conversation
            if key not in found:
                found[key] = ListedConversation(fields.conversation, *key[:2], record.time, record.time)
            found[key].add(record.time, fields)

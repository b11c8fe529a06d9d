"""The dashboard's data, read from the totals in the store."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from aiohttp.web import Request

from prefold.accounting.totals.archive import totals_by_day
from prefold.accounting.totals.tally import DAY
from prefold.admin.periods import PERIOD_NAMES, bad_query, period_in
from prefold.config.policy_file import PolicyFile
from prefold.dashboard.costs import HEADER, rows_of
from prefold.dashboard.summary import Summary
from prefold_cache_keys.protocols import RecordStore, Totals


@dataclass(frozen=True, slots=True)
class Reports:
    records: RecordStore
    policy_file: PolicyFile
    flush: Callable[[], Awaitable[None]]

    async def summary(self, request: Request) -> dict[str, Any]:
        period = period_in(request.query)
        summary = Summary(period, request.query.get("tenant"))
        async for totals in self._totals(period):
            await asyncio.to_thread(summary.add, totals)
        return await asyncio.to_thread(summary.as_json, self.policy_file.current.document)

    async def costs(self, request: Request) -> str:
        for name in request.query.keys() - {*PERIOD_NAMES, "tenant"}:  # a misspelt one would change the sums unseen
            raise bad_query(f"{name[:80]!r} is not one of {', '.join(PERIOD_NAMES)}, tenant.")
        period, tenant = period_in(request.query), request.query.get("tenant")
        return HEADER + "".join([await asyncio.to_thread(rows_of, day, tenant) async for day in self._totals(period)])

    async def _totals(self, period: range) -> AsyncIterator[Totals]:
        await self.flush()
        if period.step >= DAY:
            async for totals in totals_by_day(self.records, range(period.start, period.stop, DAY)):
                yield totals
        else:
            for day in range(period.start // DAY * DAY, period.stop, DAY):
                yield await self.records.totals(max(day, period.start), min(day + DAY, period.stop))

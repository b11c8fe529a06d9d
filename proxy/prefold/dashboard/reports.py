"""The dashboard's data, read from the totals in the store."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from aiohttp.web import Request

from prefold.accounting.totals.archive import totals_by_day
from prefold.accounting.totals.tally import DAY, named
from prefold.admin.queries import PERIOD_NAMES, check_names, period_in
from prefold.config.policy_file import PolicyFile
from prefold.dashboard.costs import HEADER, file_name, rows_of
from prefold.dashboard.keys import key_rows
from prefold.dashboard.summary import Summary
from prefold.dashboard.trials import older_trial_cards, trial_card
from prefold_cache_keys.protocols import RecordStore, Totals
from prefold_policies.policy.policy import Policy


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
        policy = self.policy_file.current
        found = await asyncio.to_thread(summary.finish, policy.document)
        keys = await key_rows(self.records, summary, policy.document)
        return {**found, "keys": keys, "trials": await self._trials(summary, policy)}

    async def costs(self, request: Request) -> tuple[str, str]:
        """The name and the text of the CSV file. It covers the whole of each UTC day that the period touches."""
        check_names(request.query, *PERIOD_NAMES, "tenant")
        period, tenant = period_in(request.query), request.query.get("tenant")
        days = range(period.start // DAY * DAY, period.stop, DAY)
        rows = [await asyncio.to_thread(rows_of, day, tenant) async for day in self._totals(days)]
        return file_name(days, tenant), HEADER + "".join(rows)

    async def _trials(self, summary: Summary, policy: Policy) -> list[dict[str, Any]]:
        """A conversation belongs to the period in which it began, with all of its turns."""
        cards = []
        for name in named(summary.overall, "trials"):
            conversations = await self.records.trial(name, summary.period.start, summary.period.stop)
            if card := await asyncio.to_thread(trial_card, name, conversations, policy, summary.only_tenant):
                cards.append(card)
        cards.sort(key=lambda card: (card["rule"], -card["first"]))
        return cards + older_trial_cards(named(summary.overall, "trial"), policy)

    async def _totals(self, period: range) -> AsyncIterator[Totals]:
        await self.flush()
        if period.step >= DAY:
            async for totals in totals_by_day(self.records, range(period.start, period.stop, DAY)):
                yield totals
        else:
            for day in range(period.start // DAY * DAY, period.stop, DAY):
                yield await self.records.totals(max(day, period.start), min(day + DAY, period.stop))

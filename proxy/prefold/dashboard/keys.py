"""When each tenant's key was last used or refused, so that an operator can finish a rotation."""

import time
from collections.abc import Mapping

from prefold.accounting.output.record import RecordTag
from prefold.accounting.totals.archive import totals_by_day
from prefold.accounting.totals.last_seen import Event, Sighting, read_sightings, write_sightings
from prefold.accounting.totals.tally import DAY
from prefold.dashboard.summary import Summary, named
from prefold.request.identity import KEY_ID_DIGITS
from prefold_cache_keys.protocols import DAYS_SECONDS, RecordStore
from prefold_cache_keys.scopes import Facet, Label
from prefold_policies.policy.document import PolicyDocument

_MIGRATED = Sighting("migrated", "keys", "")


async def key_rows(records: RecordStore, summary: Summary, policy: PolicyDocument) -> list[dict[str, object]]:
    """The keys that the policy lists, and removed ones that were seen since the period began.

    The counts are for the period. The times are the latest of all, whatever the period.
    """
    listed = {(name, digest[:KEY_ID_DIGITS]) for name, tenant in policy.tenants.items() for digest in tenant.key_sha256}
    if not (listed or summary.key_requests):
        return []
    seen = await read_sightings(records)
    if _MIGRATED not in seen:
        await write_sightings(records, {**await _uses_in_totals(records), _MIGRATED: time.time()})
        seen = await read_sightings(records)
    recent = {
        (each.tenant, each.name)
        for each, at in seen.items()
        if each.event in (Event.KEY_USED, Event.KEY_REFUSED) and at >= summary.period.start
    }
    return [
        {
            "tenant": tenant,
            "key": key,
            "requests": summary.key_requests[tenant, key],
            "refused": summary.key_refusals[key],
            "last_used": seen.get(Sighting(Event.KEY_USED, key, tenant)),
            "last_refused": seen.get(Sighting(Event.KEY_REFUSED, key, tenant)),
            "listed": (tenant, key) in listed,
        }
        for tenant, key in sorted(listed.union(recent, summary.key_requests))
        if summary.covers(tenant)
    ]


async def _uses_in_totals(records: RecordStore) -> Mapping[Sighting, float]:
    """Release d8a2a73 only counted each key's requests by the hour. Its newest record, if kept, gives the time."""
    today, uses = int(time.time()) // DAY * DAY, dict[Sighting, float]()
    async for totals in totals_by_day(records, range(today - DAYS_SECONDS + DAY, today + DAY, DAY)):
        for (hour, tenant, _), sums in sorted(totals.items()):
            uses |= {Sighting(Event.KEY_USED, key, tenant): hour for key in named(sums, "keys")}
    for use, at in uses.items():
        page = await records.find(Label(Facet.TENANT, use.tenant), 1, tags=[RecordTag.KEY.of(use.name)], since=at)
        uses[use] = int(page.records[0].time) if page.records else at
    return uses

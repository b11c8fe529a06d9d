"""When each tenant's key was last used or refused, so that an operator can finish a rotation."""

from prefold.accounting.totals.last_seen import Seen, Sighting, read_sightings
from prefold.dashboard.summary import Summary
from prefold.request.identity import KEY_ID_DIGITS
from prefold_cache_keys.protocols import RecordStore
from prefold_policies.policy.document import PolicyDocument


async def key_rows(records: RecordStore, summary: Summary, policy: PolicyDocument) -> list[dict[str, object]]:
    """The keys that the policy lists, and removed ones that were seen since the period began.

    The counts are for the period. The times are the latest of all, whatever the period.
    """
    listed = {(name, digest[:KEY_ID_DIGITS]) for name, tenant in policy.tenants.items() for digest in tenant.key_sha256}
    if not (listed or summary.key_requests):
        return []
    seen = await read_sightings(records)
    recent = {
        (each.tenant, each.name)
        for each, at in seen.items()
        if each.event in (Seen.KEY_USED, Seen.KEY_REFUSED) and at >= summary.period.start
    }
    return [
        {
            "tenant": tenant,
            "key": key,
            "requests": summary.key_requests[tenant, key],
            "refused": summary.key_refusals[key],
            "last_used": seen.get(Sighting(Seen.KEY_USED, key, tenant)),
            "last_refused": seen.get(Sighting(Seen.KEY_REFUSED, key, tenant)),
            "listed": (tenant, key) in listed,
        }
        for tenant, key in sorted(listed.union(recent, summary.key_requests))
        if summary.covers(tenant)
    ]

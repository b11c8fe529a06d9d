"""Settles, once for each fold and for all replicas, which findings its ledger holds."""

import asyncio

from msgspec import Struct

from prefold.extraction.keys import FindingKeys, decoded, encoded
from prefold.request.caller import Caller
from prefold_cache_keys.protocols import StoreUnavailable, ValueStore
from prefold_policies.memo import Memo
from prefold_policies.proposals.findings import Findings, merged
from prefold_policies.proposals.question import batches
from prefold_policies.shaping.plan import Plan
from prefold_policies.shaping.render import fold_key
from prefold_policies.workspace import Workspace


class _Choice(Struct, frozen=True):
    findings: Findings
    key: str | None = None  # None if it was made while the versions could not be read
    stored: bool = False


class Choices:
    """A ledger is a pure function of its fold and these findings, so storing them fixes its text.

    Each worker also remembers what it last sent, so that an outage of the store does not change the prefix. That is
    safe without the versions: the findings are about the very text that the request holds once it is withheld from.
    """

    def __init__(self, values: ValueStore, memo: Memo) -> None:
        self._values, self._sent = values, memo

    async def settle(self, caller: Caller, plan: Plan, keys: FindingKeys | None, workspace: Workspace) -> Findings:
        fold = (caller, plan.policy.profile.vocabulary, *fold_key(plan, workspace))
        choice: _Choice | None = self._sent.get(fold)
        key = keys.of_choice() if keys else None
        if choice and (not key or (choice.key == key and choice.stored)):
            return choice.findings
        if keys and key:
            still_valid = choice.findings if choice and choice.key in (None, key) else None
            choice = await self._agree(keys, key, still_valid)
        else:
            choice = _Choice(Findings())
        if not choice.stored and (meanwhile := self._sent.get(fold)) and meanwhile.key == key:
            choice = meanwhile
        self._sent.put(fold, choice, 100 * len(choice.findings.pointers) + 1000 * len(choice.findings.summaries))
        return choice.findings

    async def _agree(self, keys: FindingKeys, key: str, sent: Findings | None) -> _Choice:
        plan, offer = keys.plan, sent or Findings()
        assert plan.fold
        try:
            if sent is None:
                folded = [batch for batch in batches(plan, plan.fold.trigger) if batch.start < plan.fold.cut]
                chosen, *found = await self._values.get_many([key, *await asyncio.to_thread(keys.of_batches, folded)])
                if chosen:
                    return _Choice(decoded(chosen), key, stored=True)
                offer = merged(map(decoded, found))
            ttl = plan.policy.settings.extraction.ttl_seconds
            chosen = await self._values.put_if_absent(key, encoded(offer), ttl, keys.tags)
        except StoreUnavailable:
            return _Choice(offer, key)
        return _Choice(decoded(chosen), key, stored=True)

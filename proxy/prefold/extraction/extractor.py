"""The extractor's two parts in a request: findings for its fold, and reading ahead for the next one."""

from dataclasses import dataclass

from aiohttp import web

from prefold.accounting import Accountant
from prefold.extraction.choices import Choices
from prefold.extraction.endpoint import named_endpoint, own_endpoint
from prefold.extraction.keys import FindingKeys
from prefold.extraction.reader import BackgroundReader, Job
from prefold.flow.shaping import fail_open
from prefold.request.exchange import Exchange
from prefold.upstream.sender import Sender
from prefold_cache_keys.protocols import Snapshot
from prefold_cache_keys.stores import Stores
from prefold_policies.memo import Memo
from prefold_policies.policy.policy import Policy
from prefold_policies.prompt.conversation import Api
from prefold_policies.proposals.findings import Findings
from prefold_policies.proposals.question import batches
from prefold_policies.shaping.plan import Plan
from prefold_policies.workspace import Workspace

MEMO_BYTES = 16 * 2**20


class Extractor:
    def __init__(self, stores: Stores, upstream: Sender, accountant: Accountant) -> None:
        memo = Memo(MEMO_BYTES)
        self.choices = Choices(stores.values, memo)
        self.reader = BackgroundReader(stores, upstream, accountant, memo)


@dataclass(slots=True)
class Assistance:
    """For one request. A fault of ours here leaves it with the rules' ledger."""

    extractor: Extractor
    exchange: Exchange
    snapshot: Snapshot | None
    planned: tuple[FindingKeys, Workspace] | None = None

    async def findings_for(self, plan: Plan, workspace: Workspace) -> Findings:
        keys = FindingKeys(self.exchange, self.snapshot, plan) if self.snapshot else None
        self.planned = (keys, workspace) if keys else None
        if not (plan.fold and plan.fold.allowance):
            return Findings()
        try:
            return await self.extractor.choices.settle(self.exchange, plan, keys, workspace)
        except Exception as error:
            fail_open(self.exchange, "extraction", error)
            return Findings()

    def read_ahead(self, policy: Policy, request: web.BaseRequest) -> None:
        """Once the upstream has accepted the request, so that a caller with a bad key cannot make us spend."""
        if self.planned:
            try:
                self._start(policy, request, *self.planned)
            except Exception as error:
                fail_open(self.exchange, "extraction", error)

    def _start(self, policy: Policy, request: web.BaseRequest, keys: FindingKeys, workspace: Workspace) -> None:
        plan, settings, caller = keys.plan, workspace.settings, self.exchange.caller
        model, name = settings.extraction.model, settings.extraction.upstream
        assert caller and model
        if plan.budget.fold_at is None or plan.original.server_held:
            return
        is_near = plan.original.tokens >= plan.budget.fold_at * settings.fold.trigger * settings.extraction.start_at
        if is_near and (full := batches(plan, len(plan.history.items))):
            endpoint = named_endpoint(policy, name) if name else own_endpoint(request, self.exchange)
            priced_as = policy.resolve(caller.tenant, None, model, Api.CHAT).priced_as
            self.extractor.reader.start(Job(keys, full, endpoint, priced_as, workspace))

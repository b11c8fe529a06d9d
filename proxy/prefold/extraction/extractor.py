"""The extractor's two parts in a request: findings for its fold, and reading ahead for the next one."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from prefold.accounting import Accountant
from prefold.engine.shaper import Inputs, Shaper
from prefold.extraction.choices import Choices
from prefold.extraction.endpoint import named_endpoint, own_endpoint
from prefold.extraction.keys import FindingKeys
from prefold.extraction.reader import BackgroundReader, Job
from prefold.request.call import Call
from prefold.request.caller import Destination
from prefold.request.report import Report, Stage
from prefold.request.versions import Checked
from prefold.upstream.sender import Sender
from prefold_cache_keys.stores import Stores
from prefold_policies.enforce.withhold import CannotWithhold
from prefold_policies.memo import Memo
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Api
from prefold_policies.proposals.findings import Findings
from prefold_policies.proposals.question import batches
from prefold_policies.shaping.plan import Plan
from prefold_policies.workspace import Workspace

MEMO_BYTES = 16 * 2**20

Runner = Callable[[Callable[[], Plan]], Awaitable[Plan]]


class Extractor:
    def __init__(self, stores: Stores, upstream: Sender, accountant: Accountant) -> None:
        memo = Memo(MEMO_BYTES)
        self.choices = Choices(stores.values, memo)
        self.reader = BackgroundReader(stores, upstream, accountant, memo)

    def assist(
        self, request_id: str, call: Call, destination: Destination, checked: Checked, report: Report
    ) -> "Assistance | None":
        settings = call.effective.settings
        if settings.extraction.model and settings.mode is Mode.ENFORCE:
            return Assistance(self, settings.extraction.model, request_id, call, destination, checked, report)
        return None


@dataclass(slots=True)
class Assistance:
    """The model extractor's help for one request. After a fault of ours, the request gets the rules' ledger."""

    extractor: Extractor
    model: str
    request_id: str
    call: Call
    destination: Destination
    checked: Checked
    report: Report
    planned: tuple[FindingKeys, Workspace] | None = None

    async def findings_for(self, shaper: Shaper, inputs: Inputs, run: Runner) -> Findings:
        try:
            plan = await run(partial(shaper.plan, inputs))
            return await self._settle(plan, shaper.workspace(self.call.api, inputs.policy))
        except CannotWithhold:  # shaping will refuse the request
            return Findings()
        except Exception as error:
            self.report.fail_open(Stage.EXTRACTION, error)
            return Findings()

    def read_ahead(self, request: web.BaseRequest) -> None:
        """Starts background reading.

        Call it once the upstream has accepted the request, so that a bad key cannot make us spend.
        """
        if self.planned:
            try:
                self._start(request, *self.planned)
            except Exception as error:
                self.report.fail_open(Stage.EXTRACTION, error)

    async def _settle(self, plan: Plan, workspace: Workspace) -> Findings:
        keys, checked = None, self.checked
        if checked.snapshot:
            keys = FindingKeys(self.call, self.destination, checked.documents, checked.snapshot, plan)
            self.planned = keys, workspace
        if not (plan.fold and plan.fold.allowance):
            return Findings()
        return await self.extractor.choices.settle(self.call.caller, plan, keys, workspace)

    def _start(self, request: web.BaseRequest, keys: FindingKeys, workspace: Workspace) -> None:
        plan, settings, call = keys.plan, workspace.settings, self.call
        if plan.budget.fold_at is None or plan.original.server_held:
            return
        is_near = plan.original.tokens >= plan.budget.fold_at * settings.fold.trigger * settings.extraction.start_at
        if is_near and (full := batches(plan, len(plan.history.items))):
            name = settings.extraction.upstream
            endpoint = named_endpoint(call.policy, name) if name else own_endpoint(request, call, self.destination)
            priced_as = call.policy.resolve(call.caller.tenant, None, self.model, Api.CHAT).priced_as
            self.extractor.reader.start(Job(self.request_id, keys, full, endpoint, self.model, priced_as, workspace))

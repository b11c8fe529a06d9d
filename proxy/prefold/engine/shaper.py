"""The memos that make a warm request cheap, and the one place where a conversation is read and shaped."""

from msgspec import Struct

from prefold.apis.adapter import Adapter
from prefold.apis.common.format import PromptFormat
from prefold.apis.common.routes import Route
from prefold.apis.registry import APIS, wire_of
from prefold.apis.routing.paths import reply_route
from prefold_policies.enforce.withhold import DocumentStatus
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.prompt.conversation import Api, Conversation
from prefold_policies.proposals.findings import Findings, ledger_with
from prefold_policies.shaping.plan import Plan
from prefold_policies.shaping.planning import plan_prompt
from prefold_policies.shaping.render import render_prompt
from prefold_policies.shaping.shaped import Shaped
from prefold_policies.shaping.untouched import untouched
from prefold_policies.workspace import Memos, Workspace

DEFAULT_MEMO_BYTES = 160 * 2**20


class Inputs(Struct, frozen=True):
    """All that a shaped prompt depends on."""

    conversation: Conversation
    policy: EffectivePolicy
    document_status: DocumentStatus = DocumentStatus()
    asked_budget: int | None = None
    findings: Findings = Findings()  # a model extractor's


class Shaper:
    """Reads and shapes requests in any API. Threads may share one."""

    def __init__(self, memo_bytes: int = DEFAULT_MEMO_BYTES) -> None:
        self.memos = Memos.within(memo_bytes)
        self._by_format: dict[PromptFormat, Adapter] = {}
        self.adapters = {api: self.adapter_of(wire.format) for api, wire in APIS.items()}

    def adapter_of(self, format: PromptFormat) -> Adapter:
        return self._by_format.get(format) or self._by_format.setdefault(format, Adapter(format, self.memos))

    def adapter_for(self, route: Route, api: Api, policy: EffectivePolicy) -> Adapter:
        """Returns the adapter for the form of the API that this route's host and the policy's model take."""
        return self.adapter_of(wire_of(route, api).format.for_model(policy.profile))

    def read(self, api: Api, body: bytes, model: str, policy: EffectivePolicy) -> Conversation:
        """Reads a request without checking access, for the offline commands."""
        route = reply_route(api)
        adapter = self.adapter_for(route, api, policy)
        return adapter.read(adapter.split(body), route, model, policy.profile)

    def workspace(self, api: Api, policy: EffectivePolicy) -> Workspace:
        reader = self.adapter_of(APIS[api].format.for_model(policy.profile)).reader(policy.profile)
        return Workspace(policy.settings, reader.tokenizer, reader, self.memos)

    def plan(self, inputs: Inputs) -> Plan:
        """A model extractor needs this first, to know which turns leave."""
        workspace = self.workspace(inputs.conversation.api, inputs.policy)
        return plan_prompt(inputs.conversation, inputs.policy, inputs.document_status, inputs.asked_budget, workspace)

    def shape(self, inputs: Inputs) -> Shaped:
        conversation, policy = inputs.conversation, inputs.policy
        workspace = self.workspace(conversation.api, policy)
        if not inputs.document_status and (shaped := untouched(conversation, policy, inputs.asked_budget, workspace)):
            return shaped
        plan = self.plan(inputs)
        return render_prompt(plan, ledger_with(inputs.findings, plan, workspace), workspace)

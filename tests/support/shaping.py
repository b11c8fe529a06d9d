"""Shapes requests through the real adapters with no server around them, for tests that need hundreds."""

import json

from prefold.apis.registry import make_adapters
from prefold.apis.routes import route_of
from prefold_policies.enforce.withhold import Standing
from prefold_policies.memo import Memo
from prefold_policies.policy.document import PolicyDocument
from prefold_policies.policy.policy import Policy
from prefold_policies.prompt.conversation import Api
from prefold_policies.shaping.plan import plan_prompt
from prefold_policies.shaping.render import ledger_for, render_prompt
from prefold_policies.shaping.untouched import untouched
from prefold_policies.workspace import Workspace
from tests.support import wire


class Shaping:
    """Each instance has memos of its own, as a fresh process would."""

    def __init__(self, budget=None, *, memo_bytes=1 << 26, **defaults):
        defaults |= {"budget": {"max_input_tokens": budget}} if budget else {}
        self.policy = Policy(PolicyDocument.model_validate({"version": 1, "defaults": defaults}))
        self.memo = Memo(memo_bytes)
        self.adapters = make_adapters(self.memo, self.memo)

    def send(self, api, body):
        """Sets `shaped`, `outgoing` and `conversation`, and returns the forwarded request."""
        api = Api(api)
        adapter, route = self.adapters[api], route_of("POST", wire.PATHS[api])
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        split = adapter.splitter.split(content, adapter.splitter.find_beginning(content))
        model = route.model or str(split.fields.value("model"))
        policy = self.policy.resolve("default", None, model, api)
        reader = adapter.reader(policy.profile.vocabulary)
        workspace = Workspace(policy.settings, reader.tokenizer, reader, self.memo)
        self.conversation = adapter.read(split, route, model, policy.profile.vocabulary)
        plan = plan_prompt(self.conversation, policy, Standing(), None, workspace)
        self.shaped = render_prompt(plan, ledger_for(plan, workspace), workspace)
        assert untouched(self.conversation, policy, None, workspace) in (None, self.shaped)
        self.outgoing = adapter.write(split, route, self.conversation, self.shaped, policy.settings)
        return json.loads(self.outgoing.body)

    def history(self, api, turns, **fields):
        return self.send(api, wire.request(api, turns, **fields))[wire.HISTORY[Api(api)]]

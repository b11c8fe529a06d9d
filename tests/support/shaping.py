"""Shapes requests through the engine's own phases with no server around them, for tests that need hundreds."""

import json

from prefold.apis.routing.paths import route_of
from prefold.engine.admitting import open_call, read_prompt
from prefold.engine.preparing import inputs_of, prepare
from prefold.engine.shaper import Shaper
from prefold.request.caller import Caller
from prefold.request.report import Report
from prefold_policies.enforce.withhold import DocumentStatus
from prefold_policies.policy.document import PolicyDocument
from prefold_policies.policy.policy import Policy
from prefold_policies.prompt.conversation import Api
from tests.support import wire

ALL_FIT = DocumentStatus()


class Shaping:
    """Each instance has memos of its own, as a fresh process would. A prompt over its budget is not refused."""

    def __init__(self, budget=None, *, memo_bytes=1 << 27, **defaults):
        defaults |= {"budget": {"max_input_tokens": budget, "on_overflow": "forward"}} if budget else {}
        defaults = {"audit": {"store_text": True}} | defaults  # Only then does a ledger keep its typed record.
        self.policy = Policy(PolicyDocument.model_validate({"version": 1, "defaults": defaults}))
        self.shaper = Shaper(memo_bytes)

    def send(self, api, body, document_status=ALL_FIT):
        """Sets `shaped`, `outgoing` and `conversation`, and returns the forwarded request."""
        api, report = Api(api), Report()
        path = wire.PATHS[api]
        if api is Api.CONVERSE and isinstance(body, dict) and "model" in body:  # it belongs in the URL
            path, body = f"/model/{body['model']}/converse", {key: body[key] for key in body if key != "model"}
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        route = route_of("POST", path)
        opened = open_call(self.shaper, self.policy, Caller("default", ""), route, api, content)
        prompt = read_prompt(self.shaper, opened, report)
        assert prompt, report
        prepared = prepare(self.shaper, prompt, inputs_of(prompt, document_status), report, ask_for_usage=True)
        assert not report.faults, report.faults
        if prepared.refusal:
            raise prepared.refusal
        self.conversation, self.shaped, self.outgoing = prompt.conversation, prepared.shaped, prepared.outgoing
        return json.loads(self.outgoing.body)

    def history(self, api, turns, **fields):
        return self.send(api, wire.request(api, turns, **fields))[wire.HISTORY[Api(api)]]

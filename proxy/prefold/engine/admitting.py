"""Reads a request's body as a prompt, and checks that the policy lets it through."""

import math

from msgspec import Struct

from prefold.apis.common.rawjson import TooDeep, Unreadable
from prefold.apis.common.routes import Route
from prefold.apis.parsing.split import Split
from prefold.apis.registry import wire_of
from prefold.apis.routing.paths import route_for_body
from prefold.engine.declaring import Declared, declared_in
from prefold.engine.shaper import Shaper
from prefold.errors import Refusal, not_enforced
from prefold.request.access import admit
from prefold.request.body_principal import wants_body_principal, with_body_principal
from prefold.request.call import Call, in_conversation, resolve
from prefold.request.caller import Caller
from prefold.request.report import Report, Stage
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Api, Conversation
from prefold_policies.shaping.outcomes import Caution


class Opened(Struct, frozen=True):
    """A body, read just far enough to know which policy applies."""

    call: Call
    body: bytes
    split: Split | Exception


class Prompt(Struct, frozen=True):
    call: Call
    split: Split
    conversation: Conversation  # as the client sent it
    tokens: int  # our estimate, in the model's tokens
    declared: Declared


def open_call(shaper: Shaper, policy: Policy, caller: Caller, route: Route, api: Api, body: bytes) -> Opened:
    route = route_for_body(route, body)
    api = route.api or api
    adapter = shaper.adapter_of(wire_of(route, api).format)
    try:
        split = adapter.split_on(route, body)
        others = tuple(adapter.format.other_models(split.fields)) if policy.restricts else ()
        call = resolve(policy, caller, route, api, split.fields.model, others)
        return Opened(with_body_principal(call, split.fields) if wants_body_principal(call) else call, body, split)
    except Exception as error:  # the policy decides later whether this refuses the request
        return Opened(resolve(policy, caller, route, api), body, error)


def read_prompt(shaper: Shaper, opened: Opened, report: Report) -> Prompt | None:
    """Returns None for a body that cannot be read but may be forwarded as it came, once its documents are checked."""
    call, split = opened.call, opened.split
    if isinstance(split, Exception):
        _admit_unread(opened, split, report)
        admit(call, report)
        return None
    admit(call, report)
    profile = call.effective.profile
    try:
        adapter = shaper.adapter_for(call.route, call.api, call.effective)
        conversation = adapter.read(split, call.route, call.model, profile)
        call = in_conversation(call, split.fields, conversation)
        native_ids = call.effective.settings.documents.native_ids
        declared = declared_in(adapter.format, split, conversation, native_ids, shaper.memos.items)
    except Exception as error:
        _admit_unread(opened, error, report)
        return None
    if opened.call.observed and not call.observed:  # the conversation is in a trial that enforces
        admit(call, report)
    if declared.doubtful:
        report.warn(Caution.DOUBTFUL_MARKER)
    return Prompt(call, split, conversation, math.ceil(conversation.tokens * profile.token_factor), declared)


def note_failure(step: Stage, error: Exception, report: Report) -> Refusal:
    """Returns what to answer if the policy cannot do without that step. A malformed body is no fault of ours."""
    if isinstance(error, Unreadable):
        report.warn(Caution.UNREADABLE_BODY)
        return Refusal(400, "unreadable_body", f"The policy cannot be applied: {error}.")
    report.fail_open(step, error)
    return not_enforced()


def _admit_unread(opened: Opened, error: Exception, report: Report) -> None:
    if isinstance(error, Refusal):
        raise error
    if isinstance(error, TooDeep):
        raise Refusal(400, "nesting_too_deep", f"prefold cannot read the body: {error}.") from None
    refusal = note_failure(Stage.READ, error, report)
    call, caller = opened.call, opened.call.caller
    has_own_budget = caller.budget and call.effective.settings.mode is not Mode.POLICY_ONLY
    if call.policy.may_restrict(caller.tenant, caller.principal) or has_own_budget:
        report.refuse(call, refusal)

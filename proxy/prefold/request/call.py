"""One call, once it is known who makes it and for which model."""

from msgspec import Struct
from msgspec.structs import replace

from prefold.apis.common.format import Fields
from prefold.apis.common.routes import Route
from prefold.apis.parsing.conversation_ids import cache_key_in, id_in_body
from prefold.request.caller import Caller
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.policy import MAX_MODEL_NAME, Policy
from prefold_policies.policy.settings import Mode
from prefold_policies.policy.share import name_by_opening
from prefold_policies.prompt.conversation import Api, Conversation


class Call(Struct, frozen=True):
    caller: Caller
    route: Route
    api: Api
    model: str  # the URL's, or else the body's
    policy: Policy  # the whole of it, as it stood when the call began
    effective: EffectivePolicy
    observed: bool  # forwarded unchanged, whatever the policy would do
    body_model: str = ""
    other_models: tuple[str, ...] = ()  # those that it may fall back on, or call as a tool
    conversation_name: str | None = None  # known once the prompt is read


def resolve(
    policy: Policy, caller: Caller, route: Route, api: Api, body_model: str = "", other_models: tuple[str, ...] = ()
) -> Call:
    model = (route.model or body_model)[:MAX_MODEL_NAME]
    effective = policy.resolve(caller.tenant, caller.principal, model, api)
    observed = effective.settings.mode is Mode.OBSERVE
    return Call(caller, route, api, model, policy, effective, observed, body_model, other_models)


def in_conversation(call: Call, fields: Fields, conversation: Conversation) -> Call:
    caller = call.caller
    name = caller.conversation_id or id_in_body(fields)
    if not name and not conversation.server_held:  # else the opening is with the vendor
        name = name_by_opening(conversation.history, caller.tenant, caller.principal, cache_key_in(fields))
    return named(call, name)


def named(call: Call, name: str | None) -> Call:
    """Returns the call with its conversation's name, under the rules whose share that conversation is in."""
    if not call.effective.trials:
        return replace(call, conversation_name=name)
    effective = call.policy.resolve(call.caller.tenant, call.caller.principal, call.model, call.api, name)
    return replace(call, conversation_name=name, effective=effective, observed=effective.settings.mode is Mode.OBSERVE)

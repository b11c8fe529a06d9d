"""One call, once it is known who makes it and for which model."""

from msgspec import Struct

from prefold.apis.routes import Route
from prefold.request.caller import Caller
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.policy import MAX_MODEL_NAME, Policy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Api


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


def resolve(
    policy: Policy, caller: Caller, route: Route, api: Api, body_model: str = "", other_models: tuple[str, ...] = ()
) -> Call:
    model = (route.model or body_model)[:MAX_MODEL_NAME]
    effective = policy.resolve(caller.tenant, caller.principal, model, api)
    observed = effective.settings.mode is Mode.OBSERVE
    return Call(caller, route, api, model, policy, effective, observed, body_model, other_models)

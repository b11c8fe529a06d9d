"""Whether the policy lets a call through, and where it goes."""

from prefold.apis.routes import Purpose, Route
from prefold.errors import Refusal
from prefold.request import reach
from prefold.request.caller import Caller, Destination
from prefold_policies.policy.document import Upstream
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.matching import matches
from prefold_policies.policy.policy import MAX_MODEL_NAME, Policy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Api

_VENDORS = {
    Api.CHAT: "https://api.openai.com",
    Api.RESPONSES: "https://api.openai.com",
    Api.MESSAGES: "https://api.anthropic.com",
    Api.GEMINI: "https://generativelanguage.googleapis.com",
}
_USUAL_KEY_HEADERS = {Api.MESSAGES: "x-api-key", Api.GEMINI: "x-goog-api-key"}
# Takes the place of a prefold key on its way to an upstream that needs none.
_NO_KEY = ("authorization", "Bearer none")


def admit(policy: Policy, caller: Caller, route: Route, api: Api, model: str, effective: EffectivePolicy) -> None:
    """`model` is the one that the body names. Observe mode only reports what this refuses."""
    if route.purpose is Purpose.LIST_MODELS:
        return
    if effective.settings.require_principal and caller.principal is None:
        raise Refusal(400, "principal_required", "The policy requires a Prefold-Principal header.")
    if not policy.restricts:
        return
    if route.purpose is Purpose.OTHER:
        _admit_unread(policy, caller, route, model, effective)
    elif not (model or route.model):
        check_model(policy, effective, "")  # the upstream would choose one
    for name in filter(None, (route.model, model)):
        check_model(policy, effective, name)
    if model and route.model:
        by_url, by_body = (policy.resolve(caller.tenant, caller.principal, name, api) for name in (route.model, model))
        if by_url.rules != by_body.rules:
            message = "The URL and the body name models that the policy treats differently. Name the same one in both."
            raise Refusal(400, "ambiguous_model", message)


def check_model(policy: Policy, effective: EffectivePolicy, model: str) -> None:
    if len(model) > MAX_MODEL_NAME:
        raise Refusal(400, "invalid_model", f"A model's name has at most {MAX_MODEL_NAME} characters.")
    allowed = effective.settings.allowed_models
    if allowed is not None and not policy.is_one_of(model, allowed):
        subject = f"the model {model!a}" if model else "a request that names no model"
        message = f"The policy does not allow {subject}. Allowed: {', '.join(allowed) or 'none'}."
        raise Refusal(403, "model_not_allowed", message)


def destination(
    policy: Policy, caller: Caller, route: Route, api: Api, model: str, default_upstream: str | None
) -> Destination:
    """Depends on the policy and the request alone, so a conversation stays with the account that signed its state."""
    model = route.model or model
    chosen = _chosen(policy, caller, route, api, model)
    upstream = policy.document.upstreams[chosen] if chosen else None
    base_url = upstream.url if upstream else default_upstream or _VENDORS[api]
    holds_key = bool(upstream and upstream.api_key_env)
    if not (holds_key or caller.shows_prefold_key):
        return Destination(base_url)

    if not reach.is_inference(route) and not _is_open(
        route, policy.resolve(caller.tenant, caller.principal, model, api)
    ):
        raise _closed("A prefold key opens only the inference, counting and model-list routes")
    if upstream and holds_key:
        return Destination(base_url, _key_header(upstream, route, api, policy.provider_keys[chosen]))
    if base_url in _VENDORS.values():
        message = "prefold holds no provider key for this call. Send your own, with the prefold key in Prefold-Key."
        raise Refusal(401, "provider_key_required", message)
    return Destination(base_url, _NO_KEY)


def rehearse(policy: Policy, tenant: str, principal: str | None, model: str, api: Api) -> str:
    """In words, what would become of such a request for a reply."""
    caller = Caller(tenant, "", known=tenant in policy.document.tenants, principal=principal)
    route = Route(Purpose.GENERATE, "POST", "", "", api)
    effective = policy.resolve(tenant, principal, model, api)
    try:
        chosen = _chosen(policy, caller, route, api, model)
        if effective.settings.mode is not Mode.OBSERVE:
            admit(policy, caller, route, api, model, effective)
    except Refusal as refusal:
        return f"refused with {refusal.status} {refusal.code}: {refusal.message}"
    return f"sent to the upstream {chosen}" if chosen else "sent to --upstream, or else to the API's vendor"


def _admit_unread(policy: Policy, caller: Caller, route: Route, model: str, effective: EffectivePolicy) -> None:
    if _is_open(route, effective):
        return
    if policy.may_restrict(caller.tenant, caller.principal) and reach.carries_prompts(route):
        raise _closed("prefold cannot apply the policy to prompts on this route")
    if policy.may_guard(caller.tenant, caller.principal) and reach.returns_replies(route):
        raise _closed("prefold cannot apply the policy's guards to replies on this route")
    if effective.settings.allowed_models is not None and not (model or route.model) and reach.runs_a_model(route):
        raise _closed("prefold cannot tell which model this request would use")


def _is_open(route: Route, effective: EffectivePolicy) -> bool:
    return matches(effective.settings.open_routes, route.path) and reach.is_plainly_spelled(route)


def _closed(reason: str) -> Refusal:
    return Refusal(403, "route_not_allowed", f"{reason}. The policy's `open_routes` can allow it.")


def _chosen(policy: Policy, caller: Caller, route: Route, api: Api, model: str) -> str:
    """The name of the tenant's first upstream that serves the call; empty if the caller has none of its own."""
    names = policy.document.tenants[caller.tenant].upstream if caller.known else ()
    if not names:
        return ""
    # A route that belongs to no one API, such as the model list, suits any API of the same vendor.
    apis = {api} if route.api else {other for other in Api if _VENDORS[other] == _VENDORS[api]}
    for name in names:
        upstream = policy.document.upstreams[name]
        if (upstream.apis is None or apis.intersection(upstream.apis)) and (
            upstream.models is None or not model or policy.is_one_of(model, upstream.models)
        ):
            return name
    raise Refusal(403, "no_upstream", f"None of this tenant's upstreams serves that model on the {api} API.")


def _key_header(upstream: Upstream, route: Route, api: Api, key: str) -> tuple[str, str]:
    is_azure = ".azure." in upstream.url or "/deployments/" in route.path
    name = upstream.api_key_header or _USUAL_KEY_HEADERS.get(api, "api-key" if is_azure else "authorization")
    return name, f"Bearer {key}" if name == "authorization" else key

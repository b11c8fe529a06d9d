"""Decides whether the policy lets a call through, and where the call goes."""

from prefold.apis.common.routes import Purpose, Route
from prefold.apis.registry import APIS, HOSTED, VENDORS, cloud_at, default_url, key_header_for
from prefold.apis.routing import reach
from prefold.apis.routing.paths import reply_route
from prefold.errors import Refusal
from prefold.request.call import Call, named, resolve
from prefold.request.caller import Caller, Destination
from prefold.request.identity import unusable_signature
from prefold.request.report import Report
from prefold_policies.policy.document import Upstream
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.matching import matches
from prefold_policies.policy.policy import MAX_MODEL_NAME, Policy
from prefold_policies.prompt.conversation import Api

# Takes the place of a prefold key on its way to an upstream that needs none.
_NO_KEY = ("authorization", "Bearer none")


def admit(call: Call, report: Report) -> None:
    try:
        _check_call(call)
        for other in call.other_models:
            _check_model(call.policy, call.effective, other)
    except Refusal as refusal:
        report.refuse(call, refusal)


def _check_call(call: Call) -> None:
    policy, caller, route, model, effective = call.policy, call.caller, call.route, call.body_model, call.effective
    if route.purpose is Purpose.LIST_MODELS:
        return
    if effective.settings.require_principal and caller.principal is None:
        raise Refusal(400, "principal_required", "The policy requires a Prefold-Principal header.")
    if not policy.restricts:
        return
    if route.purpose is Purpose.OTHER:
        _admit_unread(call)
    elif not (model or route.model):
        _check_model(policy, effective, "")  # the upstream would choose one
    for name in filter(None, (route.model, model)):
        _check_model(policy, effective, name)
    if model and route.model:
        by_url, by_body = (
            policy.resolve(caller.tenant, caller.principal, name, call.api) for name in (route.model, model)
        )
        if by_url.rules != by_body.rules:
            message = "The URL and the body name models that the policy treats differently. Name the same one in both."
            raise Refusal(400, "ambiguous_model", message)


def _check_model(policy: Policy, effective: EffectivePolicy, model: str) -> None:
    if len(model) > MAX_MODEL_NAME:
        raise Refusal(400, "invalid_model", f"A model's name has at most {MAX_MODEL_NAME} characters.")
    allowed = effective.settings.allowed_models
    if allowed is not None and not policy.is_one_of(model, allowed):
        subject = f"the model {model!a}" if model else "a request that names no model"
        message = f"The policy does not allow {subject}. Allowed: {', '.join(allowed) or 'none'}."
        raise Refusal(403, "model_not_allowed", message)


def destination_of(call: Call, default_upstream: str | None) -> Destination:
    """Uses only the policy and the request, so that a conversation stays with the account that signed its state."""
    policy, caller, route, chosen = call.policy, call.caller, call.route, _chosen(call)
    upstream = policy.document.upstreams[chosen] if chosen else None
    base_url = upstream.url if upstream else default_upstream or default_url(route, call.api)
    holds_key = bool(upstream and upstream.holds_credentials)
    if caller.signs and not holds_key:
        raise unusable_signature()
    if not (holds_key or caller.shows_prefold_key):
        return Destination(base_url)

    if not reach.is_inference(route) and not _is_open(route, call.effective):
        raise _closed(route, "A prefold key opens only the inference, counting and model-list routes")
    if upstream and upstream.credentials:
        return Destination(base_url, _NO_KEY, upstream.credentials)
    if upstream and holds_key:
        return Destination(base_url, _key_header(upstream, call, policy.provider_keys[chosen]))
    if cloud_at(base_url) or any(base_url == vendor.url for vendor in VENDORS):
        message = "prefold holds no provider key for this call. Send your own, with the prefold key in Prefold-Key."
        raise Refusal(401, "provider_key_required", message)
    return Destination(base_url, _NO_KEY)


def rehearse(policy: Policy, tenant: str, principal: str | None, model: str, api: Api, conversation: str | None) -> str:
    """Says in words what would become of such a request, for `prefold policy explain`."""
    caller = Caller(tenant, "", known=tenant in policy.document.tenants, principal=principal)
    call = named(resolve(policy, caller, reply_route(api), api, model), conversation)
    try:
        chosen = _chosen(call)
        admit(call, Report())
    except Refusal as refusal:
        return f"refused with {refusal.status} {refusal.code}: {refusal.message}"
    return f"sent to the upstream {chosen}" if chosen else "sent to --upstream, or else to the API's vendor"


def _admit_unread(call: Call) -> None:
    policy, caller, route, effective = call.policy, call.caller, call.route, call.effective
    if _is_open(route, effective):
        return
    if policy.may_restrict(caller.tenant, caller.principal) and reach.carries_prompts(route):
        raise _closed(route, "prefold cannot apply the policy to prompts on this route")
    if policy.may_guard(caller.tenant, caller.principal) and reach.returns_replies(route):
        raise _closed(route, "prefold cannot apply the policy's guards to replies on this route")
    if effective.settings.allowed_models is not None and not call.model and reach.runs_a_model(route):
        raise _closed(route, "prefold cannot tell which model this request would use")


def _is_open(route: Route, effective: EffectivePolicy) -> bool:
    return matches(effective.settings.open_routes, route.path) and reach.is_plainly_spelled(route)


def _closed(route: Route, reason: str) -> Refusal:
    sentences = (f"{reason}.", reach.why_unshaped(route), "The policy's `open_routes` can allow it.")
    return Refusal(403, "route_not_allowed", " ".join(filter(None, sentences)))


def _chosen(call: Call) -> str:
    """Names the tenant's first upstream that serves the call. Returns "" if the caller has none of its own."""
    policy, caller, api, model = call.policy, call.caller, call.api, call.model
    names = policy.document.tenants[caller.tenant].upstream if caller.known else ()
    if not names:
        return ""
    # A route that belongs to no one API, such as the model list, suits any API of the same vendor.
    apis = {api} if call.route.api else {other for other in Api if APIS[other].vendor is APIS[api].vendor}
    upstreams = policy.document.upstreams
    if len(names) > 1 and (call.route.cloud or any(hosted is api for _, hosted in HOSTED)):
        # One model may be at its vendor and in a cloud, under routes that the other does not have.
        names = tuple(sorted(names, key=lambda name: _cloud_of(upstreams[name]) != call.route.cloud))
    for name in names:
        upstream = upstreams[name]
        if (upstream.apis is None or apis.intersection(upstream.apis)) and (
            upstream.models is None or not model or policy.is_one_of(model, upstream.models)
        ):
            return name
    raise Refusal(403, "no_upstream", f"None of this tenant's upstreams serves that model on the {api} API.")


def _cloud_of(upstream: Upstream) -> str:
    return upstream.credentials or cloud_at(upstream.url)


def _key_header(upstream: Upstream, call: Call, key: str) -> tuple[str, str]:
    name = upstream.api_key_header or key_header_for(call.route, call.api, upstream.url)
    return name, f"Bearer {key}" if name == "authorization" else key

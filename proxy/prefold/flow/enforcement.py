"""The steps that every kind of route shares: resolving the policy, and deciding what a refusal comes to."""

from prefold.errors import Refusal
from prefold.request.access import admit, check_model, destination
from prefold.request.exchange import Exchange
from prefold.request.versions import Checked, check_versions
from prefold_cache_keys.protocols import VersionStore
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.policy import MAX_MODEL_NAME, Policy
from prefold_policies.policy.settings import Mode


def resolve(policy: Policy, exchange: Exchange, models: list[str], default_upstream: str | None) -> EffectivePolicy:
    """`models` are those that the body names, its own first. Sets the exchange's model, policy and destination."""
    caller, route, api = exchange.caller, exchange.route, exchange.api
    assert caller
    model, *others = models or [""]
    exchange.model = (route.model or model)[:MAX_MODEL_NAME]
    exchange.policy = effective = policy.resolve(caller.tenant, caller.principal, exchange.model, api)
    exchange.observed = effective.settings.mode is Mode.OBSERVE
    exchange.destination = destination(policy, caller, route, api, model, default_upstream)
    try:
        admit(policy, caller, route, api, model, effective)
        for other in others:
            check_model(policy, effective, other)
    except Refusal as refusal:
        enforce(exchange, refusal)
    return effective


async def enforce_versions(store: VersionStore, exchange: Exchange) -> Checked:
    """In observe mode, a request that would be refused goes on with nothing checked."""
    try:
        return await check_versions(store, exchange)
    except Refusal as refusal:
        enforce(exchange, refusal)
    return Checked()


def enforce(exchange: Exchange, refusal: Refusal) -> None:
    """Raise it, or in observe mode only report it."""
    if not exchange.observed:
        raise refusal
    exchange.warnings.append(f"would_refuse_{refusal.code}")

"""Prices one reply, both as it was billed and as it would have been with a different prompt."""

from msgspec import Struct

from prefold.accounting.costs.prices import Tariff, tariff_of
from prefold.apis.replies.usage import Usage
from prefold.request.call import Call
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.policy import MAX_MODEL_NAME


class Bill(Struct, frozen=True, gc=False):
    tariff: Tariff
    reported: Usage
    advice_input: float = 0  # Advisor models are taken to cost the same with either prompt.
    advice: float = 0

    def costs(self, usage: Usage) -> tuple[float, float]:
        """Returns the cost of the input alone, and the total cost."""
        of_input, in_all = self.tariff.costs(usage, None if usage is self.reported else self.reported)
        return of_input + self.advice_input, in_all + self.advice

    def miss_cost(self, tokens: int) -> float:
        return self.tariff.miss_cost(self.reported, tokens)


def bill_for(call: Call, usage: Usage, time: float, cloud: str = "") -> Bill | None:
    """Returns None if the price of any model that ran is unknown."""
    tariff = _tariff(call.effective, call.model, time, usage.billing.service if usage.billing else "", cloud)
    advice_input = advice = 0.0
    for each in usage.billing.advice if usage.billing else ():
        effective = call.policy.resolve(call.caller.tenant, call.caller.principal, each.model, call.api)
        if not (advisors := _tariff(effective, each.model, time, "", cloud)):
            return None
        of_input, in_all = advisors.costs(each.usage)
        advice_input, advice = advice_input + of_input, advice + in_all
    return Bill(tariff, usage, advice_input, advice) if tariff else None


def _tariff(effective: EffectivePolicy, model: str, time: float, service: str, cloud: str) -> Tariff | None:
    return tariff_of((effective.priced_as or model)[:MAX_MODEL_NAME], time, effective.profile.price, service, cloud)

"""Says who failed a request, and what an operator should check."""

from typing import Literal

Party = Literal["prefold", "upstream"]

_CONNECTION = "Check the upstream's address, the network on the way to it, and its status page."
_TOO_LARGE = "The request passes one of prefold's limits on size. Its error message names the limit."
_OUR_FAULT = "This is a fault in prefold. Its log tells where."
_DOCUMENT = "The request names a document that was revoked, denied or replaced. The application must stop sending it."
_FAULTS_OF_UPSTREAM = {
    "upstream_unreachable": _CONNECTION,
    "upstream_interrupted": _CONNECTION,
    "upstream_timeout": "It was silent for longer than --idle-timeout. Check its load and its status page.",
}
_REFUSALS = {
    "invalid_api_key": "No tenant has this key. Check the client's key against key_sha256 in the policy.",
    "provider_key_required": "The client must send its provider's key too, or the policy's upstream must hold one.",
    "model_not_allowed": "Check the model's name against allowed_models in the policy.",
    "route_not_allowed": "The policy cannot be enforced on this route. If it is needed, list it under open_routes.",
    "principal_required": "The policy sets require_principal, so the client must send Prefold-Principal.",
    "provider_storage_forbidden": "The request asks for something that the policy's provider_storage forbids.",
    "context_length_exceeded": "The prompt could not be made to fit its budget. Raise the budget.",
    "no_upstream": "No upstream serves this API or model. Check the tenant's upstream in the policy.",
    "cloud_credentials_unavailable": "Check the cloud credentials in prefold's environment.",
    "store_unavailable": "Check prefold's store. Requests that declare documents need it.",
    "overloaded": "Too many bytes were in flight at once. Add replicas, or raise --max-in-flight-mib.",
    "document_revoked": _DOCUMENT,
    "document_outdated": _DOCUMENT,
    "request_too_large": _TOO_LARGE,
    "too_many_items": _TOO_LARGE,
    "internal_error": _OUR_FAULT,
    "policy_not_enforced": _OUR_FAULT,
}
_STATUSES = {
    401: "Check the provider's key: the client's own, or the one that the policy's upstream holds.",
    402: "Check the balance of the provider's account.",
    403: "Check that the provider's key may use this model, from this region.",
    404: "Check the model's name and the upstream's address.",
    413: "The request is larger than the upstream accepts. A smaller budget would shrink it.",
    429: "Check the rate limits and the quota of the provider's account.",
}
_SEE_MESSAGE = "The error message that the client received gives the cause."


def explain(reason: str) -> tuple[Party, str]:
    """`reason` is a status, followed by prefold's error code unless the upstream's own answer was passed on."""
    status, _, code = reason.partition(" ")
    if code in _FAULTS_OF_UPSTREAM:
        return "upstream", _FAULTS_OF_UPSTREAM[code]
    if code:
        return "prefold", _REFUSALS.get(code, _SEE_MESSAGE)
    if int(status) >= 500:
        return "upstream", "It is failing or overloaded. Check its status page or its log."
    return "upstream", _STATUSES.get(int(status), _SEE_MESSAGE)

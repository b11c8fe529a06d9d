"""Who is calling, told from a request's key and its `Prefold-*` headers."""

import difflib
import hashlib
import secrets
from collections.abc import Sequence

from msgspec.structs import replace
from multidict import CIMultiDictProxy, MultiMapping

from prefold.caller import Caller
from prefold.errors import Refusal
from prefold_cache_keys.scopes import BadId, parse_id, parse_versioned_ids
from prefold_policies.conversation import DocumentRef
from prefold_policies.policy.document import DEFAULT_TENANT
from prefold_policies.policy.policy import Policy

KEY_PREFIX = "prefold_sk_"
KEY_HEADERS = frozenset({"authorization", "x-api-key", "api-key", "x-goog-api-key"})
KEY_PARAMETER = "key"

_OUR_PREFIXES = ("prefold-", "x-prefold-")
_OUR_FIELDS = ("key", "principal", "permissions", "documents", "budget")
# Some upstreams let these replace the method or the model that the policy was applied to.
_OVERRIDING_HEADERS = frozenset({"x-http-method-override", "x-http-method", "x-method-override"})
_OVERRIDING_PARAMETERS = ("$httpMethod", "$method", "_method", "model")


def new_key() -> str:
    return KEY_PREFIX + secrets.token_hex(24)


def hash_of(key: str) -> str:
    return hashlib.sha256(key.encode("utf-8", "surrogateescape")).hexdigest()


def identify(policy: Policy, headers: CIMultiDictProxy[str], query: MultiMapping[str]) -> Caller:
    keys = {*query.getall(KEY_PARAMETER, ())}
    ours: dict[str, list[str]] = {}
    overrides = [name for name in _OVERRIDING_PARAMETERS if name in query] if query else []
    for spelled, value in headers.items():
        name = spelled.lower()
        if name in KEY_HEADERS:
            keys.add(value[7:].strip() if value[:7].lower() == "bearer " else value.strip())
        elif name.startswith(_OUR_PREFIXES):
            ours.setdefault(name.partition("prefold-")[2], []).append(value.strip())
        elif name in _OVERRIDING_HEADERS:
            overrides.append(name)
    keys.discard("")

    caller = _authenticated(policy, keys, ours.get("key", ()))
    if overrides and (caller.known or policy.restricts):
        raise Refusal(400, "override_not_allowed", f"The policy does not allow `{overrides[0]}` on a request.")
    return _with_declarations(caller, ours) if ours else caller


def _authenticated(policy: Policy, keys: set[str], prefold_keys: Sequence[str]) -> Caller:
    """`keys` came in the APIs' own headers, which may be forwarded; `Prefold-Key` never is."""
    hashes, tenants, shows_prefold_key = [], set(), False
    for key in keys.union(prefold_keys):
        hashes.append(hash_of(key))
        is_ours = key.startswith(KEY_PREFIX) or key in prefold_keys
        if tenant := policy.tenant_by_key.get(hashes[-1]):
            tenants.add(tenant)
            shows_prefold_key |= key in keys and (is_ours or tenant in policy.tenants_with_held_keys)
        elif is_ours:  # revoked or mistyped: not one to pass on to a provider
            raise Refusal(401, "invalid_api_key", "This prefold key belongs to no tenant in the policy.")
    if len(tenants) > 1:
        raise Refusal(401, "invalid_api_key", "The request carries the keys of two tenants.")
    if not tenants and not policy.admits_unknown_keys:
        reason = "This key belongs to no tenant in prefold's policy." if keys else "The request carries no API key."
        raise Refusal(401, "invalid_api_key", reason)
    # Every key counts towards the credential, since we cannot know which of them the upstream will read.
    credential = hashes[0] if len(hashes) == 1 else hash_of(" ".join(sorted(hashes)))
    if not tenants:
        return Caller(DEFAULT_TENANT, credential)
    return Caller(tenants.pop(), credential, known=True, shows_prefold_key=shows_prefold_key)


def _with_declarations(caller: Caller, ours: dict[str, list[str]]) -> Caller:
    for field in ours:
        # Ignoring `Prefold-Document` would cache an answer that no invalidation reaches.
        if field not in _OUR_FIELDS and (meant := difflib.get_close_matches(field[:20], _OUR_FIELDS, 1, 0.8)):
            raise _bad_header(meant[0], "is misspelt")
    return replace(
        caller,
        principal=_principal(ours["principal"]) if "principal" in ours else None,
        permissions=_versioned_ids(ours, "permissions"),
        documents=tuple(DocumentRef(*each) for each in _versioned_ids(ours, "documents")),
        budget=min(map(_budget, ours["budget"])) if "budget" in ours else None,
    )


def _principal(values: list[str]) -> str:
    try:
        principal, *others = set(map(parse_id, values))
    except BadId as error:
        raise _bad_header("principal", f"is not valid: {error}") from None
    if others:
        raise _bad_header("principal", "is given twice, with different values")
    return principal


def _versioned_ids(ours: dict[str, list[str]], field: str) -> tuple[tuple[str, str | None], ...]:
    try:
        return parse_versioned_ids(",".join(ours[field])) if field in ours else ()
    except BadId as error:
        raise _bad_header(field, f"is not valid: {error}") from None


def _budget(value: str) -> int:
    if not (value.isascii() and value.isdigit() and len(value) < 10 and int(value)):
        raise _bad_header("budget", "must be a whole number of tokens, from 1 to 999999999")
    return int(value)


def _bad_header(field: str, fault: str) -> Refusal:
    return Refusal(400, "invalid_header", f"The header Prefold-{field.title()} {fault}.")

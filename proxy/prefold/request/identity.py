"""Tells who is calling, from a request's key and its `Prefold-*` headers."""

import difflib
import hashlib
import re
import secrets
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import starmap

from msgspec.structs import replace
from multidict import CIMultiDictProxy, MultiMapping

from prefold.apis.parsing.conversation_ids import id_in_headers
from prefold.apis.registry import KEY_HEADERS, KEY_PARAMETERS, SIGNATURE_SCHEMES
from prefold.errors import Refusal
from prefold.request.caller import Caller
from prefold_cache_keys.scopes import BadId, parse_id, parse_versioned_ids
from prefold_policies.policy.document import DEFAULT_TENANT
from prefold_policies.policy.policy import Policy
from prefold_policies.prompt.item import DocumentRef

KEY_PREFIX = "prefold_sk_"
KEY_ID_DIGITS = 8

_OUR_PREFIXES = ("prefold-", "x-prefold-")
_OUR_FIELDS = ("key", "principal", "permissions", "documents", "budget")
# AWS's SDKs always sign over plain HTTP, and a signature names its access key id. A prefold key can be that id.
_KEY_AS_SIGNER = re.compile(rf"Credential=({KEY_PREFIX}[^/,\s]*)")
# Some upstreams let these replace the method or the model that the policy was applied to.
_OVERRIDING_HEADERS = ("X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override")
_OVERRIDING_PARAMETERS = ("$httpMethod", "$method", "_method", "model")


class UnknownKey(Refusal):
    """Refuses a request whose keys belong to no tenant. The ids let the dashboard show a removed key in use."""

    def __init__(self, message: str, keys: Iterable[str]) -> None:
        super().__init__(401, "invalid_api_key", message)
        self.key_ids = tuple(hash_of(key)[:KEY_ID_DIGITS] for key in keys)


def new_key() -> str:
    return KEY_PREFIX + secrets.token_hex(24)


@lru_cache(maxsize=1024)
def hash_of(key: str) -> str:
    return hashlib.sha256(key.encode("utf-8", "surrogateescape")).hexdigest()


def identify(policy: Policy, headers: CIMultiDictProxy[str], query: MultiMapping[str]) -> Caller:
    keys = {_bare(value) for name in KEY_HEADERS if name in headers for value in headers.getall(name)}
    if query:
        keys.update(key for name in KEY_PARAMETERS for key in query.getall(name, ()))
    keys.discard("")
    # One look at all the names together spares most requests a walk through them.
    names = " ".join(headers).lower()
    ours = _our_fields(headers) if "prefold-" in names else {}
    if headers.get("authorization", "").startswith(SIGNATURE_SCHEMES):
        prefold_keys = [*ours.get("key", ()), *_KEY_AS_SIGNER.findall(headers["authorization"])]
        if not prefold_keys:
            raise unusable_signature()
        keys.discard(_bare(headers["authorization"]))  # it differs each time, and is never forwarded
        caller = replace(_authenticated(policy, keys, prefold_keys), signs=True)
    else:
        caller = _authenticated(policy, keys, ours.get("key", ()))
    if (query or "-method" in names) and (caller.known or policy.restricts):
        _refuse_overrides(headers, query)
    if conversation_id := id_in_headers(headers, names):
        caller = replace(caller, conversation_id=conversation_id)
    return _with_declarations(caller, ours) if ours else caller


def unusable_signature() -> Refusal:
    return Refusal(
        400,
        "signed_request",
        "A SigV4 signature covers the host and the body, so it cannot pass through prefold. Send a Bedrock API key "
        "instead (AWS_BEARER_TOKEN_BEDROCK), or give the upstream `credentials: aws` and use a prefold key as the "
        "access key id.",
    )


def _bare(value: str) -> str:
    return (value[7:] if value[:7].lower() == "bearer " else value).strip()


def _our_fields(headers: CIMultiDictProxy[str]) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for spelled, value in headers.items():
        if "prefold-" in (name := spelled.lower()) and name.startswith(_OUR_PREFIXES):
            fields.setdefault(name.partition("prefold-")[2], []).append(value.strip())
    return fields


def _refuse_overrides(headers: CIMultiDictProxy[str], query: MultiMapping[str]) -> None:
    for names, given in ((_OVERRIDING_HEADERS, headers), (_OVERRIDING_PARAMETERS, query)):
        for name in names:
            if name in given:
                raise Refusal(400, "override_not_allowed", f"The policy does not allow `{name}` on a request.")


def _authenticated(policy: Policy, keys: set[str], prefold_keys: Sequence[str]) -> Caller:
    """Finds the tenant. `keys` came in the APIs' own headers and may be forwarded, but `prefold_keys` never are."""
    hashes, listed, tenants, shows_prefold_key = [], [], set(), False
    for key in keys.union(prefold_keys):
        hashes.append(hash_of(key))
        is_ours = KEY_PREFIX in key or key in prefold_keys
        if tenant := policy.tenant_by_key.get(hashes[-1]):
            tenants.add(tenant)
            listed.append(hashes[-1])
            shows_prefold_key |= key in keys and (is_ours or tenant in policy.tenants_with_held_keys)
        elif is_ours:  # revoked or mistyped: not one to pass on to a provider
            raise UnknownKey("This prefold key belongs to no tenant in the policy.", [key])
    if len(tenants) > 1:
        raise Refusal(401, "invalid_api_key", "The request carries the keys of two tenants.")
    if not tenants and not policy.admits_unknown_keys:
        reason = "This key belongs to no tenant in prefold's policy." if keys else "The request carries no API key."
        raise UnknownKey(reason, keys)
    # Every key counts towards the credential, since we cannot know which of them the upstream will read.
    credential = hashes[0] if len(hashes) == 1 else hash_of(" ".join(sorted(hashes)))
    if not tenants:
        return Caller(DEFAULT_TENANT, credential)
    key_id = min(listed)[:KEY_ID_DIGITS]
    return Caller(tenants.pop(), credential, known=True, shows_prefold_key=shows_prefold_key, key_id=key_id)


def _with_declarations(caller: Caller, ours: dict[str, list[str]]) -> Caller:
    for field in ours:
        # Ignoring `Prefold-Document` would cache an answer that no invalidation reaches.
        if field not in _OUR_FIELDS and (meant := difflib.get_close_matches(field[:20], _OUR_FIELDS, 1, 0.8)):
            raise _bad_header(meant[0], "is misspelt")
    return replace(
        caller,
        principal=_principal(ours["principal"]) if "principal" in ours else None,
        permissions=_versioned_ids(ours, "permissions"),
        documents=tuple(starmap(DocumentRef, _versioned_ids(ours, "documents"))),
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

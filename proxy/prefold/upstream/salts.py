"""Keeps tenants apart in a server's prefix cache.

vLLM and SGLang share one cache among all callers, so the time to the first token shows whether someone else has sent
the same words. They mix the request's `cache_salt` into their cache keys, and callers with other salts share nothing.
"""

import hmac
import secrets

from prefold.apis.common.format import Fields
from prefold.apis.common.rawjson import dumps, with_members
from prefold.request.call import Call
from prefold_policies.prompt.conversation import Api

FIELD = "cache_salt"
SALTED_APIS = (Api.CHAT, Api.RESPONSES, Api.MESSAGES)


class Salts:
    def __init__(self, secret: str | None) -> None:
        """Replicas need the same `secret` to share the server's cache. Without one, this worker makes its own."""
        key = secret.encode(errors="surrogateescape") if secret else secrets.token_bytes(32)
        self._key = hmac.digest(key, FIELD.encode(), "sha256")

    def salted(self, body: bytes, fields: Fields, call: Call) -> bytes:
        """The client's own salt is mixed in, so it can narrow its share of the cache but never reach another's."""
        caller, by_principal = call.caller, call.effective.settings.cache_salt.scope == "principal"
        # Callers whose keys the policy does not list all have one tenant's name, and need not trust each other.
        owner = [caller.tenant, "" if caller.known else caller.credential, caller.principal if by_principal else None]
        salt = dumps(hmac.digest(self._key, ascii([*owner, fields.value(FIELD)]).encode(), "sha256").hex())
        if FIELD in fields or not fields:
            return with_members(body, {FIELD: salt})
        return b'%b,"%b":%b}' % (body.rstrip()[:-1], FIELD.encode(), salt)

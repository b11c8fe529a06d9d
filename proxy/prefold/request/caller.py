"""Who is calling, and where the call goes."""

from msgspec import Struct

from prefold_policies.prompt.item import DocumentRef


class Caller(Struct, frozen=True):
    tenant: str  # "default" where the policy names no tenants, or lets an unknown key through
    credential: str  # a SHA-256 of what the client authenticated with; never the key itself
    known: bool = False  # the key is a tenant's
    principal: str | None = None
    permissions: tuple[tuple[str, str | None], ...] = ()  # subject and declared version
    documents: tuple[DocumentRef, ...] = ()  # declared by header
    budget: int | None = None
    shows_prefold_key: bool = False  # an API's own auth header holds a key that is for prefold alone
    signs: bool = False  # the client signed the whole request, for prefold's own address
    key_id: str | None = None  # which of the tenant's keys: the start of the hash that the policy lists
    conversation_id: str | None = None  # the client's own


class Destination(Struct, frozen=True):
    base_url: str
    # The header that carries a key which the proxy holds. It replaces every credential that the client sent.
    held_key: tuple[str, str] | None = None
    signed_for: str | None = None  # the cloud whose credentials then take that key's place

    def __repr__(self) -> str:
        return f"Destination({self.base_url!r})"

"""Cache keys: canonical, framed and versioned, so that all replicas agree and no two scopes collide."""

import hashlib
from collections.abc import Iterable

from msgspec import Struct

from prefold_cache_keys.protocols import Snapshot

KEY_FORMAT = 1

Field = str | bytes | None | Iterable["Field"]
VersionedIds = Iterable[tuple[str, str | None]]


class Scope(Struct, frozen=True, kw_only=True):
    """All that a stored value depends on, besides the request. No field has a default: a guess would leak."""

    tenant: str
    credential: str
    principal: str | None
    permissions: VersionedIds  # as the request declared them
    documents: VersionedIds
    snapshot: Snapshot  # as the store held them, before the work began
    policy_version: str
    generator_version: str
    upstream: str


def key_of(kind: str, scope: Scope, *request: Field) -> str:
    """Returns the key of a stored value. `kind` names what is stored and its format's version, such as "reply1"."""
    states = scope.snapshot.states
    fields = (
        scope.tenant,
        scope.credential,
        scope.principal,
        _unordered(scope.permissions),
        _unordered(scope.documents),
        scope.snapshot.epoch,
        _unordered((label.facet, label.id, state.generation) for label, state in states.items()),
        scope.policy_version,
        scope.generator_version,
        scope.upstream,
        request,
    )
    return f"{kind}:{KEY_FORMAT}:{hashlib.sha256(framed(fields)).hexdigest()}"


def framed(field: Field) -> bytes:
    """Encodes the fields with their types and lengths, so that no boundary between two can shift."""
    if field is None:
        return b"-"
    if isinstance(field, str):
        field = field.encode(errors="surrogatepass")
    if isinstance(field, bytes):
        return b"%d:%b" % (len(field), field)
    return b"[%b]" % b"".join(map(framed, field))


def _unordered(fields: Iterable[Field]) -> list[bytes]:
    return sorted(set(map(framed, fields)))

"""Answers an exact repeat of a request from the store."""

import asyncio
import hashlib
import re
import time
from enum import StrEnum
from importlib.metadata import version

import msgspec
from aiohttp.web import BaseRequest
from msgspec import Struct

from prefold.apis.usage import Usage
from prefold.request.exchange import Exchange
from prefold.request.identity import KEY_HEADERS, KEY_PARAMETER
from prefold.request.versions import Checked, scope_of
from prefold_cache_keys.keys import Field, key_of
from prefold_cache_keys.protocols import StoreUnavailable, ValueStore
from prefold_cache_keys.scopes import labels_of
from prefold_policies.compact.ledger import GENERATOR_VERSION

REPLY_FORMAT = "reply1"  # part of the key, so that no release reads another's format
THREAD_BYTES = 2**20  # a longer body is hashed off the event loop

# Every other header is part of the key, so one that we have never heard of can cost a hit but not cause a wrong one.
UNKEYED_HEADERS = KEY_HEADERS | {  # the key holds a digest of the credentials
    *("host", "connection", "keep-alive", "te", "expect", "user-agent", "cache-control", "pragma", "date"),
    *("content-length", "content-encoding", "transfer-encoding", "accept-encoding"),
    *("via", "forwarded", "x-real-ip", "traceparent", "tracestate", "baggage", "b3", "sentry-trace"),
    *("x-request-id", "x-client-request-id", "x-correlation-id", "x-ms-client-request-id", "idempotency-key"),
    *("x-amzn-trace-id", "x-cloud-trace-context", "x-goog-api-client", "x-server-timeout"),
}
UNKEYED_PREFIXES = ("prefold-", "x-prefold-", "x-stainless-", "x-forwarded-", "x-b3-", "x-envoy-", "x-datadog-")

_MAX_AGE = re.compile(r'max-age\s*=\s*"?(\d{1,10})')


class Reason(StrEnum):
    """Why a lookup ended as it did. A reply that is then unfit to store replaces a miss's reason with its own."""

    FOUND = "found"
    NOT_FOUND = "not_found"
    TOO_OLD = "too_old"
    WITHHELD = "withheld_documents"
    TOO_LARGE = "too_large"
    NO_STORE = "no_store"
    NO_CACHE = "no_cache"
    SERVER_HISTORY = "server_history"
    STORE_DOWN = "store_unavailable"


class StoredReply(Struct, frozen=True):
    content_type: str
    body: bytes
    usage: Usage | None
    stored_at: float


class Lookup(Struct, frozen=True):
    reply: StoredReply | None = None
    key: str | None = None  # to store the upstream's reply under; made from versions read before the work began

    @property
    def storable(self) -> bool:
        return self.key is not None


class ResponseCache:
    def __init__(self, values: ValueStore) -> None:
        self._values = values
        self._generator = f"{version('prefold')} {GENERATOR_VERSION}"  # another may shape a request differently
        self._decode = msgspec.msgpack.Decoder(StoredReply).decode

    async def lookup(self, exchange: Exchange, checked: Checked, request: BaseRequest, body: bytes) -> Lookup:
        control = ",".join(request.headers.getall("Cache-Control", ())).lower()
        if "no-store" in control:
            return _ended(exchange, "bypass", Reason.NO_STORE)
        if (conversation := exchange.conversation) and (conversation.server_held or conversation.traits.starts_thread):
            return _ended(exchange, "bypass", Reason.SERVER_HISTORY)
        if checked.snapshot is None:
            return _ended(exchange, "bypass", Reason.STORE_DOWN)
        if checked.standing.withheld:
            return _ended(exchange, "miss", Reason.WITHHELD)
        digest = _sha256(body) if len(body) < THREAD_BYTES else await asyncio.to_thread(_sha256, body)
        scope = scope_of(exchange, checked.snapshot, self._generator)
        key = key_of(REPLY_FORMAT, scope, *_envelope(exchange, request), digest)
        if "no-cache" in control:
            return _ended(exchange, "bypass", Reason.NO_CACHE, key)
        return await self._fetch(exchange, key, _MAX_AGE.search(control))

    async def store(
        self, lookup: Lookup, exchange: Exchange, content_type: str, body: bytes, unfit: str | None
    ) -> None:
        if lookup.key is None:
            return
        assert exchange.caller and exchange.policy
        caller, settings = exchange.caller, exchange.policy.settings.response_cache
        if unfit or len(body) > settings.max_bytes:
            exchange.cache_reason = unfit or Reason.TOO_LARGE
            return
        value = msgspec.msgpack.encode(StoredReply(content_type, body, exchange.usage, time.time()))
        tags = labels_of(caller.tenant, caller.principal, {document.id for document in exchange.documents})
        try:
            await self._values.put(lookup.key, value, settings.ttl_seconds, tags)
        except StoreUnavailable:
            exchange.cache_reason = Reason.STORE_DOWN

    async def _fetch(self, exchange: Exchange, key: str, max_age: re.Match[str] | None) -> Lookup:
        try:
            reply = self._decode(await self._values.get(key) or b"")
        except StoreUnavailable:
            return _ended(exchange, "bypass", Reason.STORE_DOWN)
        except msgspec.DecodeError:  # absent, or damaged and about to be replaced
            return _ended(exchange, "miss", Reason.NOT_FOUND, key)
        if max_age and abs(time.time() - reply.stored_at) >= int(max_age[1]):
            return _ended(exchange, "miss", Reason.TOO_OLD, key)
        exchange.cache, exchange.cache_reason, exchange.usage = "hit", Reason.FOUND, reply.usage
        return Lookup(reply)


def _ended(exchange: Exchange, outcome: str, reason: Reason, key: str | None = None) -> Lookup:
    exchange.cache, exchange.cache_reason = outcome, reason
    return Lookup(key=key)


def _envelope(exchange: Exchange, request: BaseRequest) -> tuple[Field, ...]:
    """All of the request but its body. Sorting by name alone keeps the order of repeated headers."""
    assert exchange.caller and exchange.destination
    headers = [
        (name, value)
        for spelled, value in request.headers.items()
        if (name := spelled.lower()) not in UNKEYED_HEADERS and not name.startswith(UNKEYED_PREFIXES)
    ]
    return (
        request.rel_url.raw_path,
        [pair for pair in request.query.items() if pair[0] != KEY_PARAMETER],
        sorted(headers, key=lambda header: header[0]),
        str(exchange.caller.budget),
        exchange.destination.held_key,
    )


def _sha256(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()

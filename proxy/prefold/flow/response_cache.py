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

from prefold.apis.registry import KEY_HEADERS, KEY_PARAMETERS
from prefold.apis.replies.usage import Usage
from prefold.engine.admitting import Prompt
from prefold.request.caller import Destination
from prefold.request.exchange import CacheOutcome, CacheResult
from prefold.request.versions import Checked, scope_of, tags_of
from prefold_cache_keys.keys import Field, key_of
from prefold_cache_keys.protocols import StoreUnavailable, ValueStore
from prefold_cache_keys.scopes import Label
from prefold_policies.compact.ledger import GENERATOR_VERSION
from prefold_policies.policy.settings import ResponseCacheSettings

REPLY_FORMAT = "reply1"  # part of the key, so that no release reads another's format
THREAD_BYTES = 2**20  # a longer body is hashed off the event loop

# Every other header is part of the key, so one that we have never heard of can cost a hit but not cause a wrong one.
UNKEYED_HEADERS = KEY_HEADERS | {  # the key holds a digest of the credentials
    *("host", "connection", "keep-alive", "te", "expect", "user-agent", "cache-control", "pragma", "date"),
    *("content-length", "content-encoding", "transfer-encoding", "accept-encoding"),
    *("via", "forwarded", "x-real-ip", "traceparent", "tracestate", "baggage", "b3", "sentry-trace"),
    *("x-request-id", "x-client-request-id", "x-correlation-id", "x-ms-client-request-id", "idempotency-key"),
    *("x-amzn-trace-id", "x-cloud-trace-context", "x-goog-api-client", "x-server-timeout"),
    *("x-amz-date", "x-amz-security-token", "amz-sdk-invocation-id", "amz-sdk-request"),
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
    STATUS = "status"
    STORE_DOWN = "store_unavailable"


class StoredReply(Struct, frozen=True):
    content_type: str
    body: bytes
    usage: Usage | None
    stored_at: float


class Slot(Struct, frozen=True):
    """Where the upstream's reply may be stored. Its key is made from versions read before the work began."""

    key: str
    tags: list[Label]
    settings: ResponseCacheSettings


class Lookup(Struct, frozen=True):
    result: CacheResult = CacheResult()
    reply: StoredReply | None = None
    slot: Slot | None = None


class ResponseCache:
    def __init__(self, values: ValueStore) -> None:
        self._values = values
        self._generator = f"{version('prefold')} {GENERATOR_VERSION}"  # another may shape a request differently
        self._decode = msgspec.msgpack.Decoder(StoredReply).decode

    async def lookup(
        self, prompt: Prompt, destination: Destination, checked: Checked, request: BaseRequest, body: bytes
    ) -> Lookup:
        call, caller, conversation = prompt.call, prompt.call.caller, prompt.conversation
        control = ",".join(request.headers.getall("Cache-Control", ())).lower()
        if "no-store" in control:
            return _bypass(Reason.NO_STORE)
        if conversation.server_held or conversation.traits.starts_thread:
            return _bypass(Reason.SERVER_HISTORY)
        if checked.snapshot is None:
            return _bypass(Reason.STORE_DOWN)
        if checked.document_status.withheld:
            return _miss(Reason.WITHHELD)
        digest = _sha256(body) if len(body) < THREAD_BYTES else await asyncio.to_thread(_sha256, body)
        scope = scope_of(call, destination, checked.documents, checked.snapshot, self._generator)
        key = key_of(REPLY_FORMAT, scope, *_envelope(request), str(caller.budget), destination.held_key, digest)
        slot = Slot(key, tags_of(call, checked.documents), call.effective.settings.response_cache)
        if "no-cache" in control:
            return _bypass(Reason.NO_CACHE, slot)
        return await self._fetch(slot, _MAX_AGE.search(control))

    async def store(self, slot: Slot, content_type: str, body: bytes, usage: Usage | None) -> Reason | None:
        """Returns why the reply was not stored, if it was not."""
        if len(body) > slot.settings.max_bytes:
            return Reason.TOO_LARGE
        value = msgspec.msgpack.encode(StoredReply(content_type, body, usage, time.time()))
        try:
            await self._values.put(slot.key, value, slot.settings.ttl_seconds, slot.tags)
        except StoreUnavailable:
            return Reason.STORE_DOWN
        return None

    async def _fetch(self, slot: Slot, max_age: re.Match[str] | None) -> Lookup:
        try:
            reply = self._decode(await self._values.get(slot.key) or b"")
        except StoreUnavailable:
            return _bypass(Reason.STORE_DOWN)
        except msgspec.DecodeError:  # absent, or damaged and about to be replaced
            return _miss(Reason.NOT_FOUND, slot)
        if max_age and abs(time.time() - reply.stored_at) >= int(max_age[1]):
            return _miss(Reason.TOO_OLD, slot)
        return Lookup(CacheResult(CacheOutcome.HIT, Reason.FOUND), reply)


def _bypass(reason: Reason, slot: Slot | None = None) -> Lookup:
    return Lookup(CacheResult(CacheOutcome.BYPASS, reason), slot=slot)


def _miss(reason: Reason, slot: Slot | None = None) -> Lookup:
    return Lookup(CacheResult(CacheOutcome.MISS, reason), slot=slot)


def _envelope(request: BaseRequest) -> tuple[Field, ...]:
    """Returns all of the request but its body. Sorting by name alone keeps the order of repeated headers."""
    headers = [
        (name, value)
        for spelled, value in request.headers.items()
        if (name := spelled.lower()) not in UNKEYED_HEADERS and not name.startswith(UNKEYED_PREFIXES)
    ]
    return (
        request.rel_url.raw_path,
        [pair for pair in request.query.items() if pair[0] not in KEY_PARAMETERS],
        sorted(headers, key=lambda header: header[0]),
    )


def _sha256(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()

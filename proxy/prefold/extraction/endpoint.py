"""Calls a model of our own accord, at any server that speaks OpenAI's Chat Completions."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Struct
from yarl import URL

from prefold.apis.chat.reply import REPLIES
from prefold.apis.registry import APIS, CREDENTIAL_HEADERS
from prefold.apis.replies.usage import Usage
from prefold.errors import Refusal
from prefold.request.call import Call
from prefold.request.caller import Destination
from prefold.upstream.client import BROKEN
from prefold.upstream.headers import headers_for
from prefold.upstream.sender import Sender
from prefold.upstream.urls import url_for
from prefold_policies.policy.policy import Policy
from prefold_policies.prompt.conversation import Api

MAX_REPLY_BYTES = 2**20


class CallFailed(Exception):
    """Its message is a code, such as `timeout` or `status_401`."""

    def __init__(self, code: str, *, billable: bool = True) -> None:
        super().__init__(code)
        self.billable = billable  # the model may have run


class Completion(Struct, frozen=True):
    text: str
    whole: bool  # the model stopped of itself, and called no tool
    usage: Usage | None


class _Message(Struct):
    content: str | None = None
    tool_calls: list[Any] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Reply(Struct):
    choices: list[_Choice]


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: URL
    headers: Mapping[str, str] = field(repr=False)
    signed_for: str | None = None

    async def complete(self, upstream: Sender, request: Mapping[str, object], seconds: float) -> Completion:
        headers, body = {**self.headers, "Content-Type": "application/json"}, bytearray()
        try:
            async with (
                asyncio.timeout(seconds),
                await upstream.send(
                    "POST", self.url, headers, msgspec.json.encode(request), decode=True, signed_for=self.signed_for
                ) as reply,
            ):
                if reply.status != 200:
                    raise CallFailed(f"status_{reply.status}", billable=False)
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise CallFailed("reply_too_large")
            choice, *_ = msgspec.json.decode(body, type=_Reply).choices
        except TimeoutError:
            raise CallFailed("timeout") from None
        except Refusal as refusal:
            raise CallFailed(refusal.code, billable=refusal.code != "upstream_unreachable") from None
        except (*BROKEN, ValueError, RecursionError):
            raise CallFailed("unreadable_reply") from None
        whole = choice.finish_reason in ("stop", None) and not choice.message.tool_calls
        return Completion(choice.message.content or "", whole, REPLIES.usage([bytes(body)]))


def endpoint_at(base_url: str, key: str | None, header: str | None = None) -> Endpoint:
    name = header or "authorization"
    headers = {name: f"Bearer {key}" if name == "authorization" else key} if key else {}
    return Endpoint(url_for(Destination(base_url), APIS[Api.CHAT].vendor.chat_path, ""), headers)


def named_endpoint(policy: Policy, name: str) -> Endpoint:
    """Returns the endpoint that the policy names.

    It gets the key that the policy holds for it, and never the caller's.
    """
    upstream = policy.document.upstreams[name]
    endpoint = endpoint_at(upstream.url, policy.provider_keys.get(name), upstream.api_key_header)
    return replace(endpoint, signed_for=upstream.credentials)


def own_endpoint(request: web.BaseRequest, call: Call, destination: Destination) -> Endpoint:
    """Returns the request's own upstream, with the credential that the request itself is forwarded with."""
    vendor, forwarded = APIS[call.api].vendor, headers_for(request, destination)
    headers = {name: forwarded[name] for name in CREDENTIAL_HEADERS if name in forwarded}
    in_query = request.query.get(vendor.key_parameter) if vendor.key_parameter and not destination.held_key else None
    if key := headers.get(vendor.key_header) or in_query:
        headers.setdefault("authorization", f"Bearer {key}")  # as each vendor's compatible endpoint expects it
        if vendor.key_parameter:  # that endpoint takes the key in one place only
            headers.pop(vendor.key_header, None)
    root = "/openai" if call.route.path.startswith("/openai/") else ""
    return Endpoint(url_for(destination, root + vendor.chat_path, ""), headers, destination.signed_for)

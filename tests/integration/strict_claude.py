"""A scripted Claude that refuses, in Anthropic's words, whatever Anthropic would."""

import hashlib
import json
from itertools import groupby

from aiohttp import web

from prefold_policies.prompt.conversation import Api
from tests.integration.agents import signature_of
from tests.support.wire import check_structure, without_marks

BETA = "thinking-binding-controls-2026-08-01"


class StrictClaude:
    """An upstream handler around a `NoteReader`. With `binds`, each signature covers all that came before it."""

    def __init__(self, script, *, binds, knows_block_binding=True):
        self._script, self._binds, self._knows_block_binding = script, binds, knows_block_binding
        self._prefixes = {}  # by signature
        self.refusals = []
        self.kept_last_thinking = []  # for each answered request

    async def __call__(self, request, received):
        body = received.json
        valid = {signature: self._prefixes[signature] == prefix for signature, prefix in _signed(body)}
        if complaint := _malformed(body) or self._unbound(body, request.headers.get("anthropic-beta", ""), valid):
            self.refusals.append(complaint)
            error = {"type": "invalid_request_error", "message": complaint}
            return web.json_response({"type": "error", "error": error}, status=400)
        number = len(self._prefixes)
        self.kept_last_thinking.append(valid.get(signature_of(number - 1), False))
        self._prefixes[signature_of(number)] = _prefix(body, len(body["messages"]))
        return await self._script(request, received)

    def _unbound(self, body, betas, valid):
        binding = body.get("thinking", {}).get("block_binding")
        if binding and not (self._knows_block_binding and BETA in betas):
            return "thinking.adaptive.block_binding: Extra inputs are not permitted"
        drops = binding and binding["prefix_mismatch_behavior"] == "drop_block"
        stale = self._binds and not drops and not all(valid.values())
        return stale and "Invalid `signature` in `thinking` block. The block is bound to a different conversation"


def _blocks(message):
    return message["content"] if isinstance(message.get("content"), list) else []


def _signed(body):
    for at, message in enumerate(body["messages"]):
        yield from ((block["signature"], _prefix(body, at)) for block in _blocks(message) if "signature" in block)


def _prefix(body, length):
    said = [
        (message["role"], [block for block in _blocks(message) if "signature" not in block] or message["content"])
        for message in body["messages"][:length]
    ]
    prefix = [body["tools"], body["system"], [[role, content] for role, content in said]]
    return hashlib.sha256(json.dumps(without_marks(prefix), sort_keys=True).encode()).hexdigest()


def _malformed(body):
    messages = body["messages"]
    blocks = [*body["tools"], *body["system"], *(block for message in messages for block in _blocks(message)), body]
    lifetimes = [block["cache_control"].get("ttl", "5m") for block in blocks if "cache_control" in block]
    if len(lifetimes) > 4:
        return "A maximum of 4 blocks with cache_control may be provided."
    if lifetimes != sorted(lifetimes):
        return "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"
    roles = [None, *(role for role, _ in groupby(message["role"] for message in messages)), "assistant"]
    if any(
        role == "system" and (roles[at - 1], roles[at + 1]) != ("user", "assistant") for at, role in enumerate(roles)
    ):
        return "A system message must follow a user turn, and be last or be followed by an assistant turn."
    try:
        return check_structure(Api.MESSAGES, body)
    except AssertionError as error:
        return str(error)

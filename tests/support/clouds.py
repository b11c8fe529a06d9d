"""Bedrock and Vertex on loopback. Each refuses what the real one does, in its words."""

import base64
import hashlib
import hmac
import json
import re
from functools import cache
from itertools import chain
from urllib.parse import quote, unquote

from aiohttp import web
from botocore.session import Session
from botocore.validate import validate_parameters

from prefold.request.identity import hash_of, new_key
from tests.support.replies import EVENT_STREAM, frame, reply_body, reply_events
from tests.support.watching import bodies_in
from tests.support.wire import check_structure

BINDING_BETA = "thinking-binding-controls-2026-08-01"
AWS_KEY_ID, AWS_SECRET, AWS_REGION = "AKIDMADEUP", "made-up-secret", "eu-west-3"
KEY = new_key()


def holding(url, cloud, **defaults):
    tenants = {"team": {"key_sha256": hash_of(KEY), "upstream": "cloud"}}
    return {"upstreams": {"cloud": {"url": url, "credentials": cloud}}, "tenants": tenants, "defaults": defaults}


def reply_frames(**reply):
    """Bedrock pads each chunk with `p`."""
    events = [json.dumps(body).encode() for body in bodies_in(b"".join(reply_events("messages", **reply)))]
    payloads = [json.dumps({"bytes": base64.b64encode(event).decode(), "p": "abcdef"}).encode() for event in events]
    return [frame(each, event_type="chunk", content_type="application/json", message_type="event") for each in payloads]


def _complaint(body, betas):
    if "model" in body:
        return "model: Extra inputs are not permitted"
    if "anthropic_version" not in body:
        return "anthropic_version: Field required"
    if "block_binding" in body.get("thinking", {}) and BINDING_BETA not in betas:
        return "thinking.block_binding: Extra inputs are not permitted"
    check_structure("messages", body)
    return None


def _converse_complaint(model, body):
    """The shape is checked against AWS's own description of the API."""
    validate_parameters(body | {"modelId": model}, _converse_shape())
    check_structure("converse", body)
    tools, contents = body.get("toolConfig", {}).get("tools", []), [each["content"] for each in body["messages"]]
    marked = [
        blocks for blocks in (tools, body.get("system", []), *contents) for block in blocks if "cachePoint" in block
    ]
    beside_tools = any("tool" in key for blocks in marked for block in blocks for key in block)
    if len(marked) > 4 or (marked and "claude" not in model and (beside_tools or "nova" not in model)):
        return "Malformed input request: extraneous key [cachePoint] is not permitted"
    if "llama" in model and any({"toolResult", "text"} <= {*chain(*blocks)} for blocks in contents):
        return "Conversation blocks and tool result blocks cannot be provided in the same turn."
    if ":prompt/" in model and "system" in body:
        return "A prompt resource cannot be used with `system`."
    fields = body.get("additionalModelRequestFields", {})
    if "block_binding" in fields.get("thinking", {}) and BINDING_BETA not in fields.get("anthropic_beta", ()):
        return "thinking.block_binding: Extra inputs are not permitted"
    return None


@cache
def _converse_shape():
    return Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


async def _streamed(request, content_type, pieces):
    response = web.StreamResponse(headers={"Content-Type": content_type})
    await response.prepare(request)
    for piece in pieces:
        await response.write(piece)
    return response


class Bedrock:
    """A `handler` for the recording upstream. `frames` replaces a streamed reply's."""

    def __init__(self):
        self.reply, self.frames = {}, None

    async def __call__(self, request, received):
        if received.headers["Authorization"].startswith("AWS4") and not _is_signed(received):
            return web.json_response({"message": "The request signature we calculated does not match"}, status=403)
        if "/converse" in received.path or "converse" in received.json.get("input", ()):
            return await self._converse(request, received)
        if "claude" not in received.path and "anthropic_version" not in received.json:
            return web.json_response({"inputTokens": 7})
        counts = received.path.endswith("/count-tokens")
        body = counted_in(received) if counts else received.json
        complaint = "stream: Extra inputs are not permitted" if "stream" in body else None
        if complaint := complaint or _complaint(body, body.get("anthropic_beta", ())):
            return web.json_response({"message": complaint}, status=400)
        if received.path.endswith("-stream"):
            return await _streamed(request, EVENT_STREAM, self.frames or reply_frames(**self.reply))
        return web.json_response({"inputTokens": 7} if counts else reply_body("messages", **self.reply))

    async def _converse(self, request, received):
        body = received.json.get("input", {}).get("converse") or received.json
        if complaint := _converse_complaint(unquote(received.path.split("/")[2]), body):
            return web.json_response({"message": complaint, "__type": "ValidationException"}, status=400)
        if received.path.endswith("-stream"):
            return await _streamed(request, EVENT_STREAM, self.frames or reply_events("converse", **self.reply))
        return web.json_response(
            {"inputTokens": 7} if "input" in received.json else reply_body("converse", **self.reply)
        )


class Vertex:
    def __init__(self):
        self.reply = {}

    async def __call__(self, request, received):
        body = received.json
        if "count-tokens" in received.path:
            return web.json_response({"input_tokens": 7}, status=200 if "model" in body else 400)
        if complaint := _complaint(body, received.headers.get("anthropic-beta", "")):
            error = {"type": "invalid_request_error", "message": complaint}
            return web.json_response({"type": "error", "error": error}, status=400)
        if body.get("stream"):
            return await _streamed(request, "text/event-stream", reply_events("messages", **self.reply))
        return web.json_response(reply_body("messages", **self.reply))


def counted_in(received):
    return json.loads(base64.b64decode(received.json["input"]["invokeModel"]["body"]))


def _is_signed(received):
    """Signature Version 4, worked out from what arrived."""
    headers = received.headers
    names, signature = re.search(r"SignedHeaders=(\S+), Signature=(\w+)", headers["Authorization"]).groups()
    scope = [headers["X-Amz-Date"][:8], AWS_REGION, "bedrock", "aws4_request"]
    lines = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(received.path), "", lines, names, hashlib.sha256(received.body).hexdigest()])
    text = ["AWS4-HMAC-SHA256", headers["X-Amz-Date"], "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{AWS_SECRET}".encode()
    for part in (*scope, "\n".join(text)):
        key = hmac.digest(key, part.encode(), "sha256")
    uncovered = {name.lower() for name in headers if name.lower().startswith("x-amz-")} - set(names.split(";"))
    return key.hex() == signature and not uncovered

"""Reads a request's body or a list of messages, perhaps inside a logger's own wrapper."""

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_text
from prefold.apis.common.rawjson import Unreadable, members
from prefold.apis.common.routes import Purpose
from prefold.apis.routing.paths import route_of
from prefold.apis.routing.sniffing import HISTORY_FIELDS, api_of, body_around
from prefold.offline.replay.recording import NotALog, Recording

MAX_WRAPPERS = 4

_WRAPPERS = ("body", "request", "request_body", "params")
_URLS = ("url", "path", "endpoint")


def holds_request(fields: Fields) -> bool:
    """A wrapper alone is not enough, since Claude Code logs a request's settings under `params` with no history."""
    wrapped = _wrapped(fields) or b""
    return _has_history(fields) or any(f'"{name}"'.encode() in wrapped for name in HISTORY_FIELDS)


def is_message(raw: bytes) -> bool:
    names = members(raw).keys() if raw.startswith(b"{") else {}.keys()
    return not names.isdisjoint(("role", "parts", "type")) and names.isdisjoint((*HISTORY_FIELDS, *_WRAPPERS))


def recording_of(line: int, raw: bytes) -> Recording:
    api, model = None, ""
    for _ in range(MAX_WRAPPERS + 1):
        if raw.startswith(b"[") and any(name in raw for name in (b'"role"', b'"parts"', b'"call_id"')):
            raw = body_around(raw)
        if not raw.startswith(b"{"):
            break
        fields = Fields(members(raw))
        route = route_of("POST", as_text(fields.value(*_URLS)).partition("?")[0])
        api, model = route.api or api, route.model or as_text(fields.value("model", "modelId")).strip() or model
        if route.purpose is Purpose.COUNT:
            raise Unreadable("this request only counts tokens")
        if not _has_history(fields) and (wrapped := _wrapped(fields)):
            raw = wrapped
        elif route.path.endswith(("/embeddings", "/moderations")) or "embedding" in model:
            raise Unreadable("this request is not one for a reply")
        elif told := api_of(fields, model):
            return Recording(line, api or told, model, raw)
        elif "role" in fields:
            raise NotALog("this is a single message; put a conversation's messages in one list")
        else:
            break
    raise NotALog("no `messages`, `input` or `contents` here, nor in a `body` or `request`")


def _has_history(fields: Fields) -> bool:
    return any(fields.get(name, b"").startswith(b"[") for name in HISTORY_FIELDS)


def _wrapped(fields: Fields) -> bytes | None:
    for name in _WRAPPERS:
        raw = fields.get(name, b"")
        if raw.startswith(b'"'):  # Many loggers keep the body as a string.
            raw = as_text(fields.value(name)).strip().encode()
        if raw.startswith((b"{", b"[")):
            return raw
    return None

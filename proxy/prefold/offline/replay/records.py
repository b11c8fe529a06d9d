"""Finds the request in each logged value, and tells which API it is for."""

import io
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from prefold.apis.format import Fields
from prefold.apis.parts import as_text
from prefold.apis.rawjson import Unreadable, element_spans, members, object_of
from prefold.apis.routes import Purpose
from prefold.apis.routing import route_of
from prefold.offline.replay.values import JsonValue, Skipped, values_in
from prefold_policies.prompt.conversation import Api

MAX_WRAPPERS = 4

_WRAPPERS = ("body", "request", "request_body", "params")
_URLS = ("url", "path", "endpoint")
_HISTORIES = {"contents": Api.GEMINI, "input": Api.RESPONSES}


def _block_of(*types: str) -> re.Pattern[bytes]:
    """Prompt text cannot match, since its quotes are escaped."""
    return re.compile(rb'"type"\s*:\s*"(?:%b)"' % "|".join(types).encode())


_MESSAGES_BLOCK = _block_of("tool_use", "tool_result", "thinking", "redacted_thinking")
_RESPONSES_BLOCK = _block_of("input_text", "output_text", "function_call", "custom_tool_call", "reasoning")
_CHAT_MESSAGE = re.compile(rb'"role"\s*:\s*"(?:system|developer|tool|function)"|"tool_calls"\s*:')


class Recording(Struct, frozen=True):
    line: int
    api: Api
    model: str  # empty if the log names none
    body: bytes
    progress: float = 1  # through the array that holds it


def records_in(file: io.BufferedReader) -> Iterator[Recording | Skipped]:
    for found in values_in(file):
        if isinstance(found, Skipped):
            yield found
            continue
        try:
            entries = _entries(found)
        except Unreadable as error:
            yield Skipped(found.line, str(error))
            continue
        for number, entry in enumerate(entries, 1):
            try:
                yield replace(_record(entry), progress=number / len(entries))
            except Unreadable as error:
                yield Skipped(entry.line, str(error))


def _entries(value: JsonValue) -> list[JsonValue]:
    """The records in an array, unless it is a list of messages, which is one record."""
    raw, line, position, entries = value.raw, value.line, 0, []
    if not raw.startswith(b"["):
        return [value]
    for start, end in element_spans(raw):
        line, position = line + raw.count(b"\n", position, start), start
        entries.append(JsonValue(line, raw[start:end]))
    return entries if entries and not _is_message(entries[0].raw) else [value]


def _is_message(raw: bytes) -> bool:
    names = members(raw).keys() if raw.startswith(b"{") else {}.keys()
    return not names.isdisjoint(("role", "parts", "type")) and names.isdisjoint(("messages", *_HISTORIES, *_WRAPPERS))


def _record(value: JsonValue) -> Recording:
    raw, api, model = value.raw, None, ""
    for _ in range(MAX_WRAPPERS + 1):
        raw = _as_body(raw) if raw.startswith(b"[") else raw
        if not raw.startswith(b"{"):
            break
        fields = Fields(members(raw))
        route = route_of("POST", as_text(fields.value(*_URLS)).partition("?")[0])
        api, model = route.api or api, route.model or as_text(fields.value("model")).strip() or model
        if route.purpose is Purpose.COUNT:
            raise Unreadable("this request only counts tokens")
        if not _has_history(fields) and (wrapped := _wrapped(fields)):
            raw = wrapped
        elif route.path.endswith(("/embeddings", "/moderations")) or "embedding" in model:
            raise Unreadable("this request is not one for a reply")
        elif told := _api_of(fields, model):
            return Recording(value.line, api or told, model, raw)
        elif "role" in fields:
            raise Unreadable("this is a single message; put a conversation's messages in one list")
        else:
            break
    raise Unreadable("no `messages`, `input` or `contents` here, nor in a `body` or `request`")


def _has_history(fields: Fields) -> bool:
    return any(fields.get(name, b"").startswith(b"[") for name in ("messages", *_HISTORIES))


def _wrapped(fields: Fields) -> bytes | None:
    for name in _WRAPPERS:
        raw = fields.get(name, b"")
        if raw.startswith(b'"'):  # many loggers keep the body as a string
            raw = as_text(fields.value(name)).strip().encode()
        if raw.startswith((b"{", b"[")):
            return raw
    return None


def _as_body(messages: bytes) -> bytes:
    if (spans := element_spans(messages)) and "parts" in members(messages[slice(*spans[0])]):
        return object_of({"contents": messages})
    is_responses = _RESPONSES_BLOCK.search(messages) and not _MESSAGES_BLOCK.search(messages)
    return object_of({"input" if is_responses else "messages": messages})


def _api_of(fields: Fields, model: str) -> Api | None:
    if (messages := fields.get("messages")) is None:
        return next((api for name, api in _HISTORIES.items() if name in fields), None)
    if "system" in fields or b'"input_schema"' in fields.get("tools", b"") or _MESSAGES_BLOCK.search(messages):
        return Api.MESSAGES
    is_chat = "claude" not in model.lower() or "tools" in fields or _CHAT_MESSAGE.search(messages)
    return Api.CHAT if is_chat else Api.MESSAGES

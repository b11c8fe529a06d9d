"""Reads and edits Gemini requests, whose keys are in camel or snake case, and whose lists may be single objects."""

from contextlib import suppress
from typing import Any

from prefold.apis.common import parts
from prefold.apis.common.format import Draft, Fields, PromptFormat, forbidden
from prefold.apis.common.media import AUDIO, FILE, file_part, media_part
from prefold.apis.common.parts import as_count, as_dict, as_text, opaque_part, text_part, with_outcome
from prefold.apis.common.rawjson import (
    Unreadable,
    array_of,
    dumps,
    edited,
    elements,
    loads,
    members,
    object_of,
    with_members,
)
from prefold.apis.common.routes import Purpose, Route
from prefold.apis.gemini.refusals import REFUSALS
from prefold_policies.prompt.conversation import Api, Traits
from prefold_policies.prompt.item import Item, JsonPath, Kind, Part, Role, Survival
from prefold_policies.shaping.outcomes import Action

_SYSTEM = ("systemInstruction", "system_instruction")
_CALL = ("functionCall", "function_call")
_RESPONSE = ("functionResponse", "function_response")
_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")
_SERVER_PARTS = (
    *("executableCode", "executable_code", "codeExecutionResult", "code_execution_result"),
    *("toolCall", "tool_call", "toolResponse", "tool_response"),
    *("audioTranscription", "audio_transcription"),
)
_RESOLUTION = ("mediaResolution", "media_resolution")
_LEVEL_TOKENS = {"LOW": 280, "MEDIUM": 560, "HIGH": 1120, "ULTRA_HIGH": 2240}  # for an image or a page of any size


class GeminiFormat(PromptFormat):
    api = Api.GEMINI
    refusals = REFUSALS
    history_field = "contents"
    system_fields = _SYSTEM
    schema_fields = ("generationConfig", "generation_config")
    envelope = ("generateContentRequest", "generate_content_request")

    def as_array(self, history: bytes) -> bytes:
        return array_of([history]) if history.startswith(b"{") else history

    def read_item(self, raw: bytes, value: dict[str, Any]) -> Item:
        found, opens, closes, unknown = _read_parts(value, ())
        speaks = as_text(value.get("role")).lower() in ("model", "assistant")
        return Item(
            raw,
            Role.ASSISTANT if speaks else Role.TOOL if closes else Role.USER,
            found,
            opens=opens,
            closes=closes,
            survival=Survival.STAYS_WITH_ROUND if unknown else Survival.LEAVES,
            continues=speaks,  # the SDK's chats record a streamed reply as many turns
        )

    def read_system(self, raw: bytes, name: str, value: Any) -> Item:
        return Item(raw, Role.SYSTEM, _read_parts(as_dict(value), (name,))[0], field=name)

    def traits(self, fields: Fields, route: Route, last: Item | None) -> Traits:
        config = as_dict(fields.value(*self.schema_fields))
        return Traits(
            output_limit=as_count(config.get("maxOutputTokens") or config.get("max_output_tokens")),
            reasons=True,
            server_held=bool(fields.value("cachedContent", "cached_content")),
            forced_tools=_forced_tools(as_dict(fields.value("toolConfig", "tool_config"))),
        )

    def amend(self, draft: Draft) -> None:
        held, storage = draft.conversation.server_held, draft.settings.provider_storage
        if held and "forbid" in (storage.server_history, storage.long_cache_retention):
            raise forbidden("cached content; send the whole conversation")
        if storage.store == "forbid" and draft.fields.value("store"):
            draft.changes["store"] = b"false"
            draft.actions.append(Action.NO_STORE)
        if held and _SYSTEM[0] in draft.changes and not draft.conversation.system:
            # Cached content allows no system text beside it, so the policy's goes first in the history.
            ours = with_members(draft.changes.pop(_SYSTEM[0]), {"role": b'"user"'})
            draft.changes[self.history_field] = array_of([ours, *(item.raw for item in draft.shaped.items)])

    def envelope_for(self, draft: Draft) -> str | None:
        """Outside Vertex, the counting route accepts system text only inside a whole request."""
        bare_count = draft.route.purpose is Purpose.COUNT and "/publishers/" not in draft.route.path
        if bare_count and _SYSTEM[0] in draft.changes and not draft.conversation.system:
            draft.changes["model"] = dumps(f"models/{draft.route.model}")
            return self.envelope[0]
        return None

    def spelled(self, path: JsonPath, text: str) -> bytes:
        """A function's response has to stay an object."""
        if path[-1] != "response" or path[-2] == "response":
            return dumps(text)
        with suppress(Unreadable):
            if isinstance(loads(text.encode()), dict):
                return text.encode()
        return dumps({"output": text})

    def user_message(self, text: str) -> bytes:
        return dumps({"role": "user", "parts": [{"text": text}]})

    def joined(self, first: bytes, second: bytes) -> list[bytes]:
        return [with_members(first, {"parts": array_of(_raw_parts(first) + _raw_parts(second))})]

    def with_tail(self, item: Item, text: str, *, lasting: bool) -> list[bytes]:
        """Beside a tool's result, user text would end the model's turn. So there it joins the result."""
        for part in reversed(item.parts):
            if part.kind is Kind.RESULT and part.path:
                response = part.path[: part.path.index("response") + 1]
                return [edited(item.raw, response, lambda raw: with_members(raw, {"prefold_context": dumps(text)}))]
        return self.joined(item.raw, self.user_message(text))

    def with_preamble(self, first: Item | None, text: str) -> list[tuple[bytes, str]]:
        name = first.field if first else _SYSTEM[0]
        theirs = members(first.raw)[name] if first else b"{}"
        if theirs.startswith(b'"'):  # the SDKs' shorthand, which some gateways take
            theirs = object_of({"parts": object_of({"text": theirs})})
        system = with_members(theirs, {"parts": array_of([dumps({"text": text}), *_raw_parts(theirs)])})
        return [(object_of({name: system}), name)]


def _forced_tools(tool_config: dict[str, Any]) -> tuple[str, ...] | None:
    config = as_dict(tool_config.get("functionCallingConfig") or tool_config.get("function_calling_config"))
    names = parts.as_list(config.get("allowedFunctionNames") or config.get("allowed_function_names"))
    return tuple(map(as_text, names)) or {"NONE": (), "ANY": ("*",)}.get(as_text(config.get("mode")).upper())


def _raw_parts(content: bytes) -> list[bytes]:
    raw = members(content).get("parts", b"[]")
    return elements(raw) if raw.startswith(b"[") else [raw]


def _key_in(part: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if part.get(key) is not None), None)


def _read_parts(
    content: dict[str, Any], root: JsonPath
) -> tuple[tuple[Part, ...], tuple[str, ...], tuple[str, ...], bool]:
    """Returns the parts, the calls made, the calls answered, and whether any part is of an unknown kind."""
    listed = content.get("parts", [])
    located = (
        [((*root, "parts", at), part) for at, part in enumerate(listed)]
        if isinstance(listed, list)
        else [((*root, "parts"), listed)]
    )
    found, opens, closes, unknown = [], [], [], False
    for path, value in located:
        part = as_dict(value)
        signature = part.get("thoughtSignature") or part.get("thought_signature")
        if signature:
            found.append(opaque_part(signature, kind=Kind.SIGNED))
        if isinstance(text := part.get("text"), str):
            found.append(Part(Kind.REASONING if part.get("thought") else Kind.TEXT, text, (*path, "text")))
        elif key := _key_in(part, _CALL):
            # Calls are paired by name: ids are optional, and a client may give them to the results alone.
            opens.append(name := as_text(as_dict(part[key]).get("name")))
            found.append(text_part(Kind.CALL, as_dict(part[key]).get("args", {}), (), name, name))
        elif key := _key_in(part, _RESPONSE):
            closes.append(as_text(as_dict(part[key]).get("name")))
            found += _read_response(as_dict(part[key]), (*path, key), closes[-1])
        elif _key_in(part, _MEDIA):
            found.append(_read_media(part))
        elif not signature or _key_in(part, _SERVER_PARTS):
            found.append(opaque_part(value))
            unknown = unknown or not _key_in(part, _SERVER_PARTS)
    return tuple(found), tuple(opens), tuple(closes), unknown


def _read_response(response: dict[str, Any], path: JsonPath, name: str) -> list[Part]:
    values = as_dict(response.get("response"))
    if len(values) == 1:  # usually {"output": ...}
        [(key, value)] = values.items()
        result = text_part(Kind.RESULT, value, (*path, "response", key), name, name)
    else:
        result = text_part(
            Kind.RESULT, values, (*path, "response") if response.get("response") == values else (), name, name
        )
    media = [_read_media(as_dict(part)) for part in parts.as_list(response.get("parts"))]
    return with_outcome([result, *media], failed=bool(values.get("error")))


def _read_media(part: dict[str, Any]) -> Part:
    media, resolution = (as_dict(part.get(_key_in(part, keys) or "")) for keys in (_MEDIA, _RESOLUTION))
    asked = _LEVEL_TOKENS.get(as_text(resolution.get("level")).upper().removeprefix("MEDIA_RESOLUTION_"))
    match as_text(media.get("mimeType") or media.get("mime_type")).partition("/")[0]:
        case "image":
            return media_part(media, asked or _LEVEL_TOKENS["HIGH"], is_image=True)
        case "audio":
            return media_part(media, AUDIO)
        case "video":
            return media_part(media, FILE)
    return file_part(media, media.get("data"), asked or _LEVEL_TOKENS["MEDIUM"])

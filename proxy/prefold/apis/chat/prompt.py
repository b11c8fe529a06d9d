"""Reads and edits Chat Completions requests."""

from typing import Any

from prefold.apis.chat.refusals import REFUSALS
from prefold.apis.common.format import Draft, Fields, PromptFormat
from prefold.apis.common.openai import ROLES, OpenAIFormat, read_content
from prefold.apis.common.parts import (
    as_count,
    as_dict,
    as_list,
    as_text,
    forced_tools,
    marks_in,
    opaque_part,
    text_part,
    with_cache_control,
)
from prefold.apis.common.rawjson import array_of, loads, members, object_of, with_members
from prefold.apis.common.routes import Route
from prefold_policies.prompt.conversation import Api, Traits
from prefold_policies.prompt.item import Item, JsonPath, Kind, Part, Role, Survival
from prefold_policies.prompt.models import ModelProfile

_ROLES = ROLES | {"tool": Role.TOOL, "function": Role.TOOL}
_READABLE_REASONING = ("reasoning_content", "reasoning")
_SIGNED_REASONING = ("reasoning_details", "thinking_blocks")
_REASONING_SETTINGS = ("reasoning", "reasoning_effort", "thinking")
_REASONING_OFF = ("none", {"effort": "none"}, {"enabled": False}, {"type": "disabled"})


class ChatFormat(OpenAIFormat):
    api = Api.CHAT
    refusals = REFUSALS
    history_field = "messages"
    schema_fields = ("response_format", "functions")
    markable_types = frozenset({"text", "image_url", "file", "input_audio"})
    stores_by_default = False

    def read_item(self, raw: bytes, value: dict[str, Any]) -> Item:
        role, content = _ROLES.get(as_text(value.get("role"))), value.get("content")
        marks = marks_in(*as_list(content), *as_list(value.get("tool_calls")), value)
        if role is None:
            return Item(raw, Role.SYSTEM, (opaque_part(value),), survival=Survival.STAYS_WITH_ROUND)
        name, answers = as_text(value.get("name")), role is Role.TOOL
        call_id = as_text(value.get("tool_call_id")) or name if answers else ""
        parts, unknown = read_content(content, ("content",), Kind.RESULT if answers else Kind.TEXT, call_id or name)
        calls = _calls(value) if role is Role.ASSISTANT else []
        if role is Role.ASSISTANT:
            parts = [*_reasoning(value), *parts, *calls]
        if name:
            parts.append(opaque_part(name))
        opens, closes = tuple([call.ref for call in calls]), (call_id,) if answers else ()
        survival = Survival.STAYS_WITH_ROUND if unknown else Survival.LEAVES
        return Item(raw, role, tuple(parts), opens=opens, closes=closes, survival=survival, marks=marks)

    def traits(self, fields: Fields, route: Route, last: Item | None) -> Traits:
        return Traits(
            output_limit=as_count(fields.value("max_completion_tokens", "max_tokens")),
            reasons=fields.value(*_REASONING_SETTINGS) not in _REASONING_OFF,
            drops_stale_reasoning=False,
            forced_tools=forced_tools(fields.value("tool_choice", "function_call")),
            final_mark=self.final_mark(fields),
        )

    def amend(self, draft: Draft) -> None:
        self.limit_storage(draft)
        if draft.ask_for_usage and draft.fields.get("stream") == b"true":
            options = draft.fields.value("stream_options")
            if options is None or (isinstance(options, dict) and not options.get("include_usage")):
                spelled = draft.fields["stream_options"] if options else b"{}"
                draft.changes["stream_options"] = with_members(spelled, {"include_usage": b"true"})
                draft.hides_usage = True

    def for_model(self, profile: ModelProfile) -> PromptFormat:
        return _WITH_CACHE_CONTROL if profile.chat_mark == "cache_control" else self

    def with_preamble(self, first: Item | None, text: str) -> list[tuple[bytes, str]]:
        """Joins the text to the first system message, because some chat templates allow only one."""
        ours = self.system_message(text)
        return [(raw, "") for raw in (self.joined(ours, first.raw) if first else [ours])]

    def with_mark(self, item: Item, lifetime: str) -> bytes | None:
        return None if item.role is Role.ASSISTANT else self.marked(item.raw, "content", lifetime)

    def without_reasoning(self, raw: bytes) -> bytes:
        return object_of({key: value for key, value in members(raw).items() if key not in _SIGNED_REASONING})


class _CacheControlFormat(ChatFormat):
    """Uses Anthropic's cache marks, for a gateway that passes them on. Only what is marked is then cached."""

    def final_mark(self, fields: Fields) -> str | None:
        return next(iter(marks_in({"cache_control": fields.value("cache_control")})), None)

    def marked(self, raw: bytes, key: str, lifetime: str) -> bytes | None:
        message = members(raw)
        blocks = self.blocks(message.get(key, b"null"))
        if not blocks or not as_text(as_dict(loads(blocks[-1])).get("text")).strip():
            return None
        return object_of(message | {key: array_of([*blocks[:-1], with_cache_control(blocks[-1], lifetime)])})


_WITH_CACHE_CONTROL = _CacheControlFormat()


def _reasoning(message: dict[str, Any]) -> list[Part]:
    signed = [opaque_part(message[key], kind=Kind.SIGNED) for key in _SIGNED_REASONING if message.get(key)]
    # Beside signed reasoning, the readable field is a copy of it.
    readable = [Part(Kind.REASONING, message[key], (key,)) for key in _READABLE_REASONING if as_text(message.get(key))]
    return signed or readable


def _calls(message: dict[str, Any]) -> list[Part]:
    calls = []
    for index, call in enumerate(map(as_dict, as_list(message.get("tool_calls")))):
        kind, key = ("custom", "input") if "custom" in call else ("function", "arguments")
        calls.append(_call(as_dict(call.get(kind)), ("tool_calls", index, kind, key), as_text(call.get("id"))))
    if legacy := as_dict(message.get("function_call")):
        calls.append(_call(legacy, ("function_call", "arguments"), ""))
    return calls


def _call(function: dict[str, Any], path: JsonPath, call_id: str) -> Part:
    name = as_text(function.get("name"))
    return text_part(Kind.CALL, function.get(str(path[-1])), path, name, call_id or name)

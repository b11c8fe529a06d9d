"""Reads and edits Converse requests.

A model's own settings travel in `additionalModelRequestFields`. Claude's are spelled there as they are in a Messages
request to Bedrock, so that format reads and changes them for this one.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from prefold.apis.bedrock.prompt import BedrockFormat
from prefold.apis.common.format import Draft, Fields, PromptFormat, forbidden
from prefold.apis.common.parts import as_count, as_dict, as_list, as_text
from prefold.apis.common.rawjson import (
    Unreadable,
    array_of,
    concatenated,
    dumps,
    edited,
    elements,
    loads,
    members,
    object_of,
    with_members,
)
from prefold.apis.common.refusals import Extra
from prefold.apis.common.routes import Purpose, Route
from prefold.apis.converse.blocks import is_signed, read_message
from prefold.apis.messages.prompt import MessagesFormat
from prefold_policies.prompt.conversation import Api, Traits
from prefold_policies.prompt.item import Item, JsonPath, Role
from prefold_policies.prompt.models import ModelProfile

_TOOL_CONFIG, _MODEL_FIELDS = "toolConfig", "additionalModelRequestFields"
_SETTINGS = ("thinking", "anthropic_beta")  # model fields that we may change, and that hold no prompt text
_ROLES = {"user": Role.USER, "assistant": Role.ASSISTANT}
_CLAUDE = BedrockFormat()


class ConverseFormat(PromptFormat):
    api = Api.CONVERSE
    refusals = dataclasses.replace(
        _CLAUDE.refusals, extras={**_CLAUDE.refusals.extras, Extra.MARKS: r"cache.?point|cache_control|prompt caching"}
    )
    history_field = "messages"
    system_fields = ("system",)
    schema_fields = (_TOOL_CONFIG, _MODEL_FIELDS, "outputConfig", "promptVariables")
    account_fields = (("projectIdentifier",), *((_MODEL_FIELDS, *path) for path in _CLAUDE.account_fields))
    tool_prompt_tokens = _CLAUDE.tool_prompt_tokens

    def __init__(self, *, marks_tools: bool = True) -> None:
        self._marks_tools = marks_tools

    def for_model(self, profile: ModelProfile) -> PromptFormat:
        return self if profile.marks_tools else _MARKS_NO_TOOLS

    def unpacked(self, route: Route, body: bytes) -> bytes:
        if route.purpose is not Purpose.COUNT:
            return body
        if request := _members_of(members(body).get("input")).get("converse"):
            return request
        raise Unreadable("it has no `input.converse`")

    def repacked(self, route: Route, original: bytes, body: bytes) -> bytes:
        return edited(original, ("input", "converse"), lambda _: body) if route.purpose is Purpose.COUNT else body

    def flattened(self, fields: Fields) -> Fields:
        flat = Fields(fields)
        flat["tools"] = _members_of(flat.pop(_TOOL_CONFIG, None)).get("tools", b"")
        # The other model fields may hold the vendor's own tools, so they count against the budget.
        rest = {name: raw for name, raw in _members_of(flat.pop(_MODEL_FIELDS, None)).items() if name not in _SETTINGS}
        flat |= {_MODEL_FIELDS: object_of(rest)} if rest else {}
        return flat

    def read_item(self, raw: bytes, value: dict[str, Any]) -> Item:
        return read_message(raw, _ROLES.get(as_text(value.get("role")), Role.SYSTEM), "content", value.get("content"))

    def read_system(self, raw: bytes, name: str, value: Any) -> Item:
        return read_message(raw, Role.SYSTEM, name, value, field=name)

    def traits(self, fields: Fields, route: Route, last: Item | None) -> Traits:
        return replace(
            MessagesFormat.traits(_CLAUDE, _members_of(fields.get(_MODEL_FIELDS)), route, last),
            output_limit=as_count(as_dict(fields.value("inferenceConfig")).get("maxTokens")),
            server_held=":prompt/" in route.model,  # a stored prompt, whose messages come before the request's
            compaction_minimum=None,
            forced_tools=_forced_tools(_members_of(fields.get(_TOOL_CONFIG)).value("toolChoice")),
        )

    def other_models(self, fields: Fields) -> Iterator[str]:
        return _CLAUDE.other_models(_members_of(fields.get(_MODEL_FIELDS)))

    def amend(self, draft: Draft) -> None:
        changes, fields = draft.changes, draft.fields
        if "tools" in changes:
            changes[_TOOL_CONFIG] = with_members(fields[_TOOL_CONFIG], {"tools": changes.pop("tools")})
        if draft.conversation.server_held:
            self._amend_stored_prompt(draft)
        inner = replace(draft, fields=_members_of(fields.get(_MODEL_FIELDS)), changes={})  # it shares the actions
        _CLAUDE.amend(inner)
        if inner.changes:
            changes[_MODEL_FIELDS] = object_of(inner.fields | inner.changes)
        draft.headers = inner.headers

    def _amend_stored_prompt(self, draft: Draft) -> None:
        """Bedrock takes no system text beside a stored prompt, so the policy's instructions open the messages."""
        if draft.settings.provider_storage.server_history == "forbid":
            raise forbidden("stored prompts; send the whole conversation")
        if "system" in draft.changes and not draft.conversation.system:
            ours, items = object_of({"role": b'"user"', "content": draft.changes.pop("system")}), draft.shaped.items
            joins = bool(items) and items[0].role is Role.USER
            first = self.joined(ours, items[0].raw) if joins else [ours]
            draft.changes[self.history_field] = array_of([*first, *items[int(joins) :].spelled()])

    def spelled(self, path: JsonPath, text: str) -> bytes:
        """The path ends at an empty result's content, at a `json` block, or else at a string."""
        block = {"text": text}
        return dumps([block] if path[-1] == "content" else block if isinstance(path[-1], int) else text)

    def blocks(self, content: bytes) -> list[bytes]:
        return [object_of({"text": content})] if content.startswith(b'"') else super().blocks(content)

    def user_message(self, text: str) -> bytes:
        return dumps({"role": "user", "content": [{"text": text}]})

    def joined_content(self, first: bytes, second: bytes) -> bytes:
        return array_of(self.blocks(first) + self.blocks(second))

    def with_tail(self, item: Item, text: str, *, lasting: bool) -> list[bytes]:
        """Several models refuse text beside a tool's result, so it joins the result unless that is cached."""
        blocks = as_list(as_dict(loads(item.raw)).get("content"))
        while blocks and "cachePoint" in as_dict(blocks[-1]):
            blocks.pop()
        path: JsonPath = ("content", len(blocks) - 1, "toolResult")
        match [] if item.marks and not lasting else blocks:
            case [*_, {"toolResult": {"content": [*before, {"text": str()}]}}]:
                path += ("content", len(before), "text")
                return [edited(item.raw, path, lambda theirs: concatenated(theirs, dumps(text)))]
            case [*_, {"toolResult": {"content": list(inner)}}] if not any("searchResult" in as_dict(b) for b in inner):
                return [edited(item.raw, path, lambda result: self.with_text_added(result, text))]
        return self.joined(item.raw, self.user_message(text))

    def with_preamble(self, first: Item | None, text: str) -> list[tuple[bytes, str]]:
        theirs = members(first.raw)["system"] if first and first.field else b"null"
        system = object_of({"system": self.joined_content(dumps(text), theirs)})
        return [(system, "system"), *([(first.raw, "")] if first and not first.field else [])]

    def with_mark(self, item: Item, lifetime: str) -> bytes | None:
        """Bedrock refuses a cache point straight after reasoning, blank text and some documents."""
        message, key = members(item.raw), item.field or "content"
        blocks = self.blocks(message.get(key, b"null"))
        last = as_dict(loads(blocks[-1])) if blocks else {}
        fits = as_text(last.get("text")).strip() or not last.keys().isdisjoint(("toolUse", "toolResult", "image"))
        if not fits or ((item.opens or item.closes) and not self._marks_tools):
            return None
        return object_of(message | {key: array_of([*blocks, _cache_point(lifetime)])})

    def tools_with_mark(self, tools: bytes, lifetime: str) -> bytes | None:
        listed = elements(tools) if tools.startswith(b"[") and self._marks_tools else []
        return array_of([*listed, _cache_point(lifetime)]) if listed else None

    def without_reasoning(self, raw: bytes) -> bytes:
        def unsigned(content: bytes) -> bytes:
            kept = [block for block in self.blocks(content) if not is_signed(loads(block))]
            return array_of(kept or self.blocks(b'"(thinking omitted)"'))

        return edited(raw, ("content",), unsigned)


_MARKS_NO_TOOLS = ConverseFormat(marks_tools=False)


def _members_of(raw: bytes | None) -> Fields:
    return Fields(members(raw) if raw and raw.startswith(b"{") else {})


def _forced_tools(choice: Any) -> tuple[str, ...] | None:
    match choice:
        case {"tool": {"name": str(name)}}:
            return (name,)
        case {"any": _}:
            return ("*",)
    return None


def _cache_point(lifetime: str) -> bytes:
    return dumps({"cachePoint": {"type": "default"} | ({"ttl": lifetime} if lifetime else {})})

"""Reads and edits Responses requests."""

from typing import Any

from prefold.apis.common.format import Draft, Fields, PromptFormat, forbidden
from prefold.apis.common.openai import ROLES, OpenAIFormat, read_content, read_media
from prefold.apis.common.parts import (
    as_count,
    as_dict,
    as_list,
    as_text,
    forced_tools,
    marks_in,
    opaque_part,
    text_part,
    with_outcome,
)
from prefold.apis.common.rawjson import array_of, concatenated, dumps, elements, loads, members, object_of
from prefold.apis.common.routes import Purpose, Route
from prefold.apis.parsing.tools import SHELL, names_of, runs_locally
from prefold.apis.responses.refusals import REFUSALS
from prefold_policies.prompt.conversation import Api, Traits
from prefold_policies.prompt.item import Item, Kind, Part, Role, Survival
from prefold_policies.prompt.models import ModelProfile
from prefold_policies.shaping.outcomes import Action

COMPACTION_MINIMUM = 1000

_READABLE_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
_PAIRED_CALLS = {
    *("computer_call", "shell_call", "local_shell_call", "apply_patch_call", "clock_call", "program"),
    *("video_metadata_call", "video_read_call", "multi_agent_call"),
}
_OUTPUTS = {f"{call}_output" for call in (*_READABLE_CALLS, *_PAIRED_CALLS)}
_SERVER_CALLS = {"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call"}


class ResponsesFormat(OpenAIFormat):
    api = Api.RESPONSES
    refusals = REFUSALS
    history_field = "input"
    system_fields = ("instructions",)
    schema_fields = ("text",)
    text_type = "input_text"
    markable_types = frozenset({"input_text", "input_image", "input_file", "input_audio"})
    stores_by_default = True

    def as_array(self, history: bytes) -> bytes:
        if history.startswith(b'"'):
            return array_of([object_of({"role": b'"user"', "content": history})])
        return b"[]" if history == b"null" else history

    def read_item(self, raw: bytes, value: dict[str, Any]) -> Item:
        item_type, role = as_text(value.get("type")), ROLES.get(as_text(value.get("role")))
        call_id = as_text(value.get("call_id"))
        if role and item_type in ("", "message"):
            return _message(raw, role, value.get("content"))
        if key := _READABLE_CALLS.get(item_type):
            call = text_part(Kind.CALL, value.get(key), (key,), as_text(value.get("name")), call_id)
            # An asynchronous call may be answered many turns later, and must still be there then.
            survival = Survival.STAYS_WITH_ROUND if value.get("async") else Survival.LEAVES
            return Item(raw, Role.ASSISTANT, (call,), opens=(call_id,), survival=survival, continues=True)
        if item_type in ("shell_call", "local_shell_call") and runs_locally(value):
            call = text_part(Kind.CALL, value.get("action"), (), SHELL, call_id)
            return Item(raw, Role.ASSISTANT, (call,), opens=(call_id,), continues=True)
        if item_type == "apply_patch_call":
            call = text_part(Kind.CALL, value.get("operation"), (), "apply_patch", call_id)
            return Item(raw, Role.ASSISTANT, (call,), opens=(call_id,), continues=True)
        if item_type in _OUTPUTS:
            return _output(raw, value, call_id or as_text(value.get("id")))
        if item_type == "agent_message":
            return _agent_message(raw, value)
        return _opaque(raw, value, item_type, call_id)

    def read_system(self, raw: bytes, name: str, value: Any) -> Item:
        return Item(raw, Role.SYSTEM, tuple(read_content(value, (name,), Kind.TEXT)[0]), field=name)

    def traits(self, fields: Fields, route: Route, last: Item | None) -> Traits:
        triggered = last is not None and b"compaction_trigger" in last.raw and _type_of(last) == "compaction_trigger"
        return Traits(
            output_limit=as_count(fields.value("max_output_tokens")),
            reasons=as_dict(fields.value("reasoning")).get("effort") != "none",
            server_held=any(fields.value(name) for name in ("previous_response_id", "conversation", "prompt")),
            asks_compaction=triggered or route.purpose is Purpose.COMPACT,
            compaction_minimum=COMPACTION_MINIMUM,
            forced_tools=forced_tools(fields.value("tool_choice")),
            final_mark=self.final_mark(fields),
        )

    def amend(self, draft: Draft) -> None:
        if draft.conversation.server_held and draft.settings.provider_storage.server_history == "forbid":
            raise forbidden("history that the provider holds; send the whole conversation")
        if draft.settings.guards and draft.fields.value("background"):
            raise forbidden("background responses, whose tool calls its guards would not see", "guard_not_enforceable")
        self.limit_storage(draft)
        generates = draft.route.purpose is Purpose.GENERATE and not draft.conversation.traits.asks_compaction
        if (threshold := draft.shaped.vendor_threshold) and generates:
            _ask_for_compaction(draft, threshold)

    def for_model(self, profile: ModelProfile) -> PromptFormat:
        return _WITH_SEPARATE_TAILS if self.api in profile.system_turns_on else self

    def system_message(self, text: str) -> bytes:
        return dumps({"role": "developer", "content": text})

    def with_tail(self, item: Item, text: str, *, lasting: bool) -> list[bytes]:
        """A chat template may refuse two user messages in a row, or a system message that is not the first."""
        key = "content" if item.role is Role.USER else "output"
        value = members(item.raw).get(key, b"null")
        if value.startswith((b'"', b"[")) and _type_of(item) != "shell_call_output":
            return [self.with_text_added(item.raw, text, key)]
        return [item.raw, self.system_message(text)]

    def with_preamble(self, first: Item | None, text: str) -> list[tuple[bytes, str]]:
        """Puts the text in `instructions`, which neither a stored response nor a compaction carries forward."""
        theirs = members(first.raw)["instructions"] if first and first.field else b""
        ours = concatenated(dumps(text), theirs) if theirs.startswith(b'"') else dumps(text)
        kept = [(first.raw, "")] if first and not first.field else []
        return [(object_of({"instructions": ours}), "instructions"), *kept]

    def with_mark(self, item: Item, lifetime: str) -> bytes | None:
        if item.field or item.role is Role.ASSISTANT:
            return None
        key = {"": "content", "message": "content", "function_call_output": "output"}.get(_type_of(item))
        return self.marked(item.raw, key, lifetime) if key else None


class _SeparateTailsFormat(ResponsesFormat):
    """Adds a tail as its own message. OpenAI's cache looks for each message's end, which joining would hide."""

    def with_tail(self, item: Item, text: str, *, lasting: bool) -> list[bytes]:
        """After a tool's output it is system text, because a user message would end the model's reasoning."""
        return [item.raw, self.user_message(text) if item.role is Role.USER else self.system_message(text)]


_WITH_SEPARATE_TAILS = _SeparateTailsFormat()


def _type_of(item: Item) -> str:
    return as_text(as_dict(loads(item.raw)).get("type"))


def _message(raw: bytes, role: Role, content: Any) -> Item:
    parts, unknown = read_content(content, ("content",), Kind.TEXT)
    survival = Survival.STAYS_WITH_ROUND if unknown else Survival.LEAVES
    marks = marks_in(*as_list(content))
    return Item(raw, role, tuple(parts), survival=survival, continues=role is Role.ASSISTANT, marks=marks)


def _agent_message(raw: bytes, value: dict[str, Any]) -> Item:
    """Reads another agent's words, which have no more authority than a tool's."""
    content = value.get("content")
    addresses = opaque_part([value.get("author"), value.get("recipient")])
    parts = read_content(content, ("content",), Kind.DOCUMENT)[0]
    return Item(raw, Role.TOOL, (*parts, addresses), marks=marks_in(*as_list(content)))


def _output(raw: bytes, value: dict[str, Any], call_id: str) -> Item:
    output = value.get("output")
    if value["type"] == "shell_call_output":
        parts = [part for at, run in enumerate(as_list(output)) for part in _shell_run(as_dict(run), at, call_id)]
    elif isinstance(output, str | list):
        parts = read_content(output, ("output",), Kind.RESULT, call_id)[0]
    else:
        parts = [read_media(as_dict(output)) or opaque_part(value)]
    parts = with_outcome(parts, failed=value.get("status") in ("failed", "incomplete"))
    return Item(raw, Role.TOOL, tuple(parts), closes=(call_id,), marks=marks_in(*as_list(output)))


def _shell_run(run: dict[str, Any], index: int, call_id: str) -> list[Part]:
    streams = [key for key in ("stdout", "stderr") if as_text(run.get(key))]
    outcome = as_dict(run.get("outcome"))
    parts = [Part(Kind.RESULT, run[key], ("output", index, key), ref=call_id) for key in streams]
    return with_outcome(parts, failed=bool(outcome.get("exit_code")) or outcome.get("type") == "timeout")


def _opaque(raw: bytes, value: dict[str, Any], item_type: str, call_id: str) -> Item:
    parts = (opaque_part(value, kind=Kind.SIGNED if item_type == "reasoning" else Kind.OPAQUE),)
    ids = (call_id,) if call_id else ()
    if item_type == "reasoning" or item_type in _SERVER_CALLS:
        return Item(raw, Role.ASSISTANT, parts, continues=True)
    if item_type == "program":
        return Item(raw, Role.ASSISTANT, parts, holds=ids, continues=True)
    if item_type in _PAIRED_CALLS:
        return Item(raw, Role.ASSISTANT, parts, opens=ids, continues=True)
    if item_type == "mcp_approval_request":
        return Item(raw, Role.ASSISTANT, parts, opens=(as_text(value.get("id")),), continues=True)
    if item_type == "mcp_approval_response":
        return Item(raw, Role.TOOL, parts, closes=(as_text(value.get("approval_request_id")),))
    if item_type == "compaction":
        return Item(raw, Role.ASSISTANT, parts, survival=Survival.FREEZES)
    if item_type == "item_reference" or (not item_type and "id" in value):
        return Item(raw, Role.ASSISTANT, parts, continues=True, unseen=True)
    if item_type == "current_time_reminder":
        return Item(raw, Role.SYSTEM, parts)
    # A tool search changes the tools from there on. It and any unknown call need their reasoning and their output.
    if item_type.endswith("_call"):
        return Item(raw, Role.ASSISTANT, parts, survival=Survival.STAYS_WITH_ROUND, continues=True)
    survival = Survival.STAYS_WITH_ROUND if item_type.endswith("_output") else Survival.STAYS
    loaded = names_of(value.get("tools")) if item_type in ("additional_tools", "tool_search_output") else ()
    return Item(raw, Role.SYSTEM, parts, survival=survival, loads=loaded)


def _ask_for_compaction(draft: Draft, threshold: int) -> None:
    """The client's own request for compaction stands, unless it would come later than the policy's."""
    entries = elements(draft.fields["context_management"]) if as_list(draft.fields.value("context_management")) else []
    others = [entry for entry in entries if as_dict(loads(entry)).get("type") != "compaction"]
    theirs = [as_count(loads(entry).get("compact_threshold")) for entry in entries if entry not in others]
    if not (theirs and 0 < theirs[0] <= threshold):
        ours = dumps({"type": "compaction", "compact_threshold": threshold})
        draft.changes["context_management"] = array_of([*others, ours])
        draft.actions.append(Action.VENDOR_COMPACTION)

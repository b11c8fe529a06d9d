"""Reads and edits Anthropic Messages requests."""

from collections.abc import Iterator
from typing import Any

from prefold.apis.common.format import Draft, Fields, PromptFormat, forbidden
from prefold.apis.common.parts import as_count, as_dict, as_list, as_text, forced_tools, marks_in, with_cache_control
from prefold.apis.common.rawjson import (
    array_of,
    concatenated,
    dumps,
    edited,
    loads,
    members,
    object_of,
)
from prefold.apis.common.routes import Purpose, Route
from prefold.apis.messages.blocks import SIGNED_TYPES, read_message
from prefold.apis.messages.refusals import REFUSALS
from prefold_policies.order.tools import is_deferred
from prefold_policies.prompt.conversation import Api, Traits
from prefold_policies.prompt.item import Item, Kind, Role
from prefold_policies.shaping.outcomes import Action

COMPACTION_MINIMUM = 50_000
COMPACTION_EDIT = "compact_20260112"
COMPACTION_BETA = "compact-2026-01-12"
BINDING_BETA = "thinking-binding-controls-2026-08-01"

_ROLES = {"user": Role.USER, "assistant": Role.ASSISTANT}
_MARKABLE = {"text", "image", "document", "search_result", "tool_use", "tool_result"}


class MessagesFormat(PromptFormat):
    api = Api.MESSAGES
    refusals = REFUSALS
    history_field = "messages"
    system_fields = ("system",)
    schema_fields = ("output_config", "output_format")
    tool_prompt_tokens = 300

    def read_item(self, raw: bytes, value: dict[str, Any]) -> Item:
        role = _ROLES.get(as_text(value.get("role")), Role.SYSTEM)
        return read_message(raw, role, "content", value.get("content"), positional=bool(value.get("output_config")))

    def read_system(self, raw: bytes, name: str, value: Any) -> Item:
        return read_message(raw, Role.SYSTEM, name, value, field=name)

    def traits(self, fields: Fields, route: Route, last: Item | None) -> Traits:
        settings = as_dict(fields.value("thinking"))
        thinking, binding = settings.get("type"), as_dict(settings.get("block_binding"))
        thread = as_dict(fields.value("thread")).get("type")
        return Traits(
            output_limit=as_count(fields.value("max_tokens")),
            reasons=thinking != "disabled",
            drops_stale_reasoning=thinking not in ("disabled", "between_tools"),
            must_ask_to_drop=binding.get("prefix_mismatch_behavior") != "drop_block",
            server_held=thread == "continue",
            starts_thread=thread == "create",
            asks_compaction=bool(fields.value("compaction")),
            compaction_minimum=COMPACTION_MINIMUM,
            ignores_compacted=True,
            system_precedes_reply=True,
            forced_tools=forced_tools(fields.value("tool_choice")),
            final_mark=next(iter(marks_in({"cache_control": fields.value("cache_control")})), None),
        )

    def other_models(self, fields: Fields) -> Iterator[str]:
        yield from super().other_models(fields)
        if b'"model"' in fields.get("tools", b"") or b"\\u" in fields.get("tools", b""):
            yield from filter(None, (as_text(as_dict(tool).get("model")) for tool in as_list(fields.value("tools"))))

    def amend(self, draft: Draft) -> None:
        storage, traits = draft.settings.provider_storage, draft.conversation.traits
        if "forbid" in (storage.store, storage.server_history) and draft.fields.value("thread"):
            raise forbidden("threads", "thread_unsupported_request")  # on this code the SDK resends the whole history
        if storage.long_cache_retention == "forbid" and "1h" in (*draft.conversation.marks, traits.final_mark):
            raise forbidden("long cache retention")
        if traits.server_held and "system" not in draft.fields:
            draft.changes.pop("system", None)  # the thread has it from its first request, and refuses another
        if draft.shaped.unbinds and traits.drops_stale_reasoning:
            _let_stale_thinking_drop(draft)
        if (threshold := draft.shaped.vendor_threshold) and draft.route.purpose is Purpose.GENERATE:
            _ask_for_compaction(draft, threshold)

    def joined_content(self, first: bytes, second: bytes) -> bytes:
        """Keeps the two as separate blocks, because a cache entry can end only where a block does."""
        return array_of(self.blocks(first) + self.blocks(second))

    def with_tail(self, item: Item, text: str, *, lasting: bool) -> list[bytes]:
        """Text after a result ends the model's turn on some servers, so it joins the result.

        Text for one request only stays out of a marked result, or it would be cached with that result.
        """
        blocks = self.blocks(members(item.raw).get("content", b"null"))
        if blocks and (lasting or not item.marks) and _is_plain_result(as_dict(loads(blocks[-1]))):
            return [edited(item.raw, ("content", len(blocks) - 1), lambda result: self.with_text_added(result, text))]
        return self.joined(item.raw, self.user_message(text))

    def with_preamble(self, first: Item | None, text: str) -> list[tuple[bytes, str]]:
        theirs = members(first.raw)["system"] if first and first.field else b"null"
        if theirs.startswith(b'"'):
            system = concatenated(dumps(text), theirs)
        else:  # Claude Code's first block is recognised only while it is first
            blocks = self.blocks(theirs)
            system = array_of([*blocks[:1], *self.blocks(dumps(text)), *blocks[1:]])
        return [(object_of({"system": system}), "system"), *([(first.raw, "")] if first and not first.field else [])]

    def with_mark(self, item: Item, lifetime: str) -> bytes | None:
        message, key = members(item.raw), item.field or "content"
        blocks = self.blocks(message.get(key, b"null"))
        last = as_dict(loads(blocks[-1])) if blocks else {}
        is_blank = last.get("type") == "text" and not as_text(last.get("text")).strip()
        if as_text(last.get("type")) not in _MARKABLE or is_blank or "clear_at" in message:
            return None
        return object_of(message | {key: array_of([*blocks[:-1], with_cache_control(blocks[-1], lifetime)])})

    def tools_with_mark(self, tools: bytes, lifetime: str) -> bytes | None:
        listed = as_list(loads(tools or b"[]"))
        loaded = [at for at, tool in enumerate(listed) if as_dict(tool) and not is_deferred(tool)]
        return edited(tools, (loaded[-1],), lambda tool: with_cache_control(tool, lifetime)) if loaded else None

    def without_reasoning(self, raw: bytes) -> bytes:
        def unsigned(content: bytes) -> bytes:
            kept = [block for block in self.blocks(content) if as_dict(loads(block)).get("type") not in SIGNED_TYPES]
            return array_of(kept or self.blocks(b'"(thinking omitted)"'))

        return edited(raw, ("content",), unsigned)


def _is_plain_result(block: dict[str, Any]) -> bool:
    """True if text may be added to the result. Search results and tool references cannot be mixed with text."""
    inner = (as_dict(each).get("type") for each in as_list(block.get("content")))
    return block.get("type") == "tool_result" and all(kind in ("text", "image") for kind in inner)


def _let_stale_thinking_drop(draft: Draft) -> None:
    """Asks the API to discard thinking that was signed over another prefix, instead of answering 400."""
    thinking = as_dict(draft.fields.value("thinking"))
    signed = (part.kind is Kind.SIGNED for item in reversed(draft.shaped.items) for part in item.parts)
    if (not thinking or "thread" in draft.fields) and not any(signed):
        return  # a default, or a thread's fixed settings, is worth changing only once there is thinking to lose
    binding = as_dict(thinking.get("block_binding")) | {"prefix_mismatch_behavior": "drop_block"}
    draft.changes["thinking"] = dumps((thinking or {"type": "adaptive"}) | {"block_binding": binding})
    draft.headers.append(("anthropic-beta", BINDING_BETA))
    draft.actions.append(Action.DROP_STALE_REASONING)


def _ask_for_compaction(draft: Draft, threshold: int) -> None:
    """The client's own request for compaction stands, unless it would come later than the policy's."""
    if draft.conversation.traits.asks_compaction:
        return
    management = as_dict(draft.fields.value("context_management"))
    edits = [as_dict(edit) for edit in as_list(management.get("edits"))]
    theirs = next((edit for edit in edits if edit.get("type") == COMPACTION_EDIT), {})
    if not 0 < as_count(as_dict(theirs.get("trigger")).get("value")) <= threshold:
        ours = theirs | {"type": COMPACTION_EDIT, "trigger": {"type": "input_tokens", "value": threshold}}
        edits = [*(edit for edit in edits if edit is not theirs), ours]
        draft.changes["context_management"] = dumps(management | {"edits": edits})
        draft.headers.append(("anthropic-beta", COMPACTION_BETA))
        draft.actions.append(Action.VENDOR_COMPACTION)

"""Reads the content blocks of a Converse message. A block is an object whose one key says what it is."""

from typing import Any

from prefold.apis.common.blocks import BlockReader
from prefold.apis.common.media import AUDIO, FILE, file_part, image_part, media_part
from prefold.apis.common.parts import EMPTY, as_dict, as_list, as_text, marks_in, opaque_part, text_part, with_outcome
from prefold_policies.prompt.item import Item, JsonPath, Kind, Part, Role, Survival

SERVER_CALL = "server_tool_use"  # the `type` of a call that Bedrock runs itself

_PATCH_PIXELS = 28


def read_message(raw: bytes, role: Role, key: str, content: Any, *, field: str = "") -> Item:
    blocks = _Blocks(role)
    blocks.read(content, (key,), Kind.TEXT)
    return blocks.item(raw, field)


def is_signed(block: Any) -> bool:
    """True for reasoning that has to go back unchanged. Some models' reasoning is plain text with no signature."""
    reasoning = as_dict(as_dict(block).get("reasoningContent"))
    return bool(reasoning.get("redactedContent") or as_dict(reasoning.get("reasoningText")).get("signature"))


class _Blocks(BlockReader):
    def read(self, content: Any, path: JsonPath, kind: Kind, ref: str = "") -> None:
        if not isinstance(content, list) and content is not None:
            self.parts.append(opaque_part(content))
        for index, block in enumerate(as_list(content)):
            self._read_block(block, (*path, index), kind, ref)

    def _read_block(self, block: Any, path: JsonPath, kind: Kind, ref: str) -> None:
        if len(as_dict(block)) != 1:
            self._read_unknown(block)
            return
        match block:
            case {"cachePoint": dict()}:
                self.marks += marks_in(block)
            case {"text": str(text)}:
                self.parts.append(Part(kind, text, (*path, "text"), ref=ref))
            case {"json": value} if kind is Kind.RESULT:  # an edit turns the whole block into a text block
                self.parts.append(text_part(kind, value, path, ref=ref))
            case {"toolUse": dict(call)}:
                self._read_call(call)
            case {"toolResult": dict(result)}:
                self._read_result(result, (*path, "toolResult", "content"))
            case {"reasoningContent": {"reasoningText": {"text": str(text)}}} if not is_signed(block):
                self.parts.append(Part(Kind.REASONING, text, (*path, "reasoningContent", "reasoningText", "text")))
            case {"reasoningContent": _}:
                self.parts.append(opaque_part(block, kind=Kind.SIGNED))
            case {"guardContent": {"text": {"text": str(text)} as guarded}}:
                # Text that shaping moved out of the system text would escape the guardrail. Documents never move.
                quoted = self.role is Role.SYSTEM or "grounding_source" in as_list(guarded.get("qualifiers"))
                self.parts.append(
                    Part(Kind.DOCUMENT if quoted else kind, text, (*path, "guardContent", "text", "text"))
                )
            case {"citationsContent": dict(cited)}:
                self.read(cited.get("content"), (*path, "citationsContent", "content"), kind)
            case {"searchResult": dict(found)}:
                self.read(found.get("content"), (*path, "searchResult", "content"), Kind.DOCUMENT)
            case {"document": dict(document)}:
                self._read_document(document, (*path, "document"))
            case {"image": dict(image)} | {"guardContent": {"image": dict(image)}}:
                self.parts.append(image_part(block, as_dict(image.get("source")).get("bytes"), _PATCH_PIXELS))
            case {"audio": _} | {"video": _}:
                self.parts.append(media_part(block, AUDIO if "audio" in block else FILE))
            case {"toolAddition": {"tool": {"name": str(name)}}}:
                self.loads.append(name)
                self._read_unknown(block)
            case _:
                self._read_unknown(block)

    def _read_call(self, call: dict[str, Any]) -> None:
        call_id = as_text(call.get("toolUseId"))
        if call.get("type") == SERVER_CALL:
            self.holds.append(call_id)
            self.parts.append(opaque_part(call))
        else:
            self.opens.append(call_id)
            self.parts.append(text_part(Kind.CALL, call.get("input"), (), as_text(call.get("name")), call_id))

    def _read_result(self, result: dict[str, Any], path: JsonPath) -> None:
        first, call_id = len(self.parts), as_text(result.get("toolUseId"))
        self.closes.append(call_id)
        if self.role is Role.ASSISTANT:  # Bedrock ran the tool, and wrote this itself
            self.parts.append(opaque_part(result))
        elif result.get("content") in EMPTY:
            self.parts.append(Part(Kind.RESULT, "", path, ref=call_id))
        else:
            self.read(result.get("content"), path, Kind.RESULT, call_id)
        self.parts[first:] = with_outcome(self.parts[first:], failed=result.get("status") == "error")

    def _read_document(self, document: dict[str, Any], path: JsonPath) -> None:
        if context := as_text(document.get("context")):
            self.parts.append(Part(Kind.DOCUMENT, context, (*path, "context")))
        match document.get("source"):
            case {"text": str(text)}:
                self.parts.append(Part(Kind.DOCUMENT, text, (*path, "source", "text")))
            case {"content": content}:
                self.read(content, (*path, "source", "content"), Kind.DOCUMENT)
            case source:
                self.parts.append(file_part(document, as_dict(source).get("bytes")))

    def _read_unknown(self, block: Any) -> None:
        """The block changes the set of tools, or we do not know what it does. Either way a fold must keep it."""
        self.parts.append(opaque_part(block))
        self.survival = Survival.STAYS_WITH_ROUND

"""Reads the content blocks of an Anthropic message."""

from typing import Any

from prefold.apis.common.blocks import BlockReader
from prefold.apis.common.media import file_part, image_part
from prefold.apis.common.parts import EMPTY, as_dict, as_list, as_text, marks_in, opaque_part, text_part, with_outcome
from prefold_policies.prompt.item import Item, JsonPath, Kind, Part, Role, Survival

SIGNED_TYPES = ("thinking", "redacted_thinking")

_ATTRIBUTION = "x-anthropic-billing-header"  # Claude Code's first system block, which must arrive unchanged
_PATCH_PIXELS = 28
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_ORDINARY = (*SIGNED_TYPES, *_SERVER_CALLS, "text", "browser_state")


def read_message(raw: bytes, role: Role, key: str, content: Any, *, field: str = "", positional: bool = False) -> Item:
    blocks = _Blocks(role)
    if positional:
        blocks.survival = Survival.STAYS_WITH_ROUND
    blocks.read(content, (key,), Kind.TEXT)
    return blocks.item(raw, field)


class _Blocks(BlockReader):
    def read(self, content: Any, path: JsonPath, kind: Kind, ref: str = "") -> None:
        if isinstance(content, str) and content:
            self.parts.append(Part(kind, content, path, ref=ref))
        elif isinstance(content, dict):
            self.parts.append(opaque_part(content))
        for index, block in enumerate(as_list(content)):
            self._read_block(as_dict(block), (*path, index), kind, ref)
            self.marks += marks_in(block)

    def _read_block(self, block: dict[str, Any], path: JsonPath, kind: Kind, ref: str) -> None:
        match as_text(block.get("type")):
            case "text" if not as_text(block.get("text")).startswith(_ATTRIBUTION) or path != ("system", 0):
                self.parts.append(
                    text_part(kind, block.get("text"), (*path, "text") if "text" in block else (), ref=ref)
                )
            case "tool_use":
                self.opens.append(call_id := as_text(block.get("id")))
                self.from_code |= as_dict(block.get("caller")).get("type", "direct") != "direct"
                self.parts.append(text_part(Kind.CALL, block.get("input"), (), as_text(block.get("name")), call_id))
            case "tool_result":
                self.closes.append(call_id := as_text(block.get("tool_use_id")))
                if block.get("status") == "running":
                    self.running.append(call_id)
                self._read_result(block, (*path, "content"), call_id)
            case "search_result":
                self.read(block.get("content"), (*path, "content"), Kind.DOCUMENT)
            case "document":
                self._read_document(block, (*path, "source"))
            case "image":
                self.parts.append(image_part(block, as_dict(block.get("source")).get("data"), _PATCH_PIXELS))
            case block_type:
                self._read_opaque(block, block_type)

    def _read_result(self, block: dict[str, Any], path: JsonPath, call_id: str) -> None:
        first = len(self.parts)
        self.read(block.get("content"), path, Kind.RESULT, call_id)
        if block.get("content") in EMPTY:
            self.parts.append(Part(Kind.RESULT, "", path, ref=call_id))
        self.parts[first:] = with_outcome(self.parts[first:], failed=block.get("is_error") is True)

    def _read_document(self, block: dict[str, Any], path: JsonPath) -> None:
        source = as_dict(block.get("source"))
        if key := {"text": "data", "content": "content"}.get(as_text(source.get("type"))):
            self.read(source.get(key), (*path, key), Kind.DOCUMENT)
        else:
            self.parts.append(file_part(block, source.get("data")))

    def _read_opaque(self, block: dict[str, Any], block_type: str) -> None:
        self.parts.append(opaque_part(block, kind=Kind.SIGNED if block_type in SIGNED_TYPES else Kind.OPAQUE))
        self.loads += _tools_loaded_by(block)
        if block_type in _SERVER_CALLS:
            self.holds.append(as_text(block.get("id")))
        elif block_type.endswith("_tool_result"):
            self.closes.append(as_text(block.get("tool_use_id")))
        leaves = block_type in _ORDINARY or block_type.endswith("_tool_result")
        if block_type == "compaction":
            if block.get("content") is not None or block.get("encrypted_content"):  # else the compaction failed
                self.survival = Survival.FREEZES
        elif (not leaves or block_type == "tool_search_tool_result") and self.survival is Survival.LEAVES:
            self.survival = Survival.STAYS_WITH_ROUND  # it loads a tool, or we do not know what it does


def _tools_loaded_by(block: dict[str, Any]) -> list[str]:
    match block:
        case {"type": "tool_reference", "tool_name": str(name)}:
            return [name]
        case {"type": "tool_addition", "tool": {"name": str(name)} | {"server_name": str(name)}}:
            return [name]
        case {"type": "tool_search_tool_result", "content": {"tool_references": list(references)}}:
            return [name for reference in references for name in _tools_loaded_by(as_dict(reference))]
    return []

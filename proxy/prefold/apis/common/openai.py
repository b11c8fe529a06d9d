"""Holds what Chat Completions and Responses share: their vendor, content blocks, cache marks and storage settings."""

from typing import Any, ClassVar

from prefold.apis.common import parts
from prefold.apis.common.description import Vendor
from prefold.apis.common.format import Draft, Fields, PromptFormat, forbidden
from prefold.apis.common.media import AUDIO, FILE, file_part, image_part, media_part
from prefold.apis.common.parts import EMPTY, as_dict, opaque_part
from prefold.apis.common.rawjson import array_of, dumps, loads, members, object_of, with_members
from prefold.apis.common.routes import Purpose
from prefold_policies.prompt.item import JsonPath, Kind, Part, Role
from prefold_policies.shaping.outcomes import Action

OPENAI = Vendor(
    "OpenAI",
    "https://api.openai.com",
    key_header="authorization",
    url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    url_version="/v1",
    account_headers=("openai-organization", "openai-project"),
)
AZURE_KEY_HEADER = "api-key"
AZURE_MODEL = r"/(?:deployments|engines)/([^/]+)/"

ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}

_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_PATCH_PIXELS = 32
_DETAIL_TOKENS = {"low": 256, "high": 2500}  # at most
_REASONING = ("thinking", "redacted_thinking", "reasoning")  # some servers put theirs among the content
_LONG_LIFETIMES = {"1h", "12h", "24h"}


def read_content(content: Any, path: JsonPath, kind: Kind, ref: str = "") -> tuple[list[Part], bool]:
    """Returns the parts of a string or a list of blocks, and whether any block has an unknown type."""
    if kind is Kind.RESULT and content in EMPTY:
        return [Part(kind, "", path, ref=ref)], False
    if isinstance(content, str):
        return [Part(kind, content, path, ref=ref)] if content else [], False
    if not isinstance(content, list):
        return [] if content is None else [opaque_part(content)], False
    found, unknown = [], False
    for index, block in enumerate(content):
        block_type = parts.as_text(as_dict(block).get("type"))
        if (key := _TEXT_KEYS.get(block_type)) and isinstance(block.get(key), str):
            found.append(Part(kind, block[key], (*path, index, key), ref=ref))
        elif media := read_media(as_dict(block)):
            found.append(media)
        else:
            found.append(opaque_part(block))
            unknown = unknown or block_type not in _REASONING
    return found, unknown


def read_media(block: dict[str, Any]) -> Part | None:
    """Reads a media block of either API. Chat nests in an object what Responses puts in the block itself."""
    match block.get("type"):
        case "image_url" | "input_image" | "computer_screenshot":
            image = block | as_dict(block.get("image_url"))
            most = _DETAIL_TOKENS.get(parts.as_text(image.get("detail")))
            return image_part(block, image.get("url") or image.get("image_url"), _PATCH_PIXELS, most)
        case "file" | "input_file":
            return file_part(block, (block | as_dict(block.get("file"))).get("file_data"))
        case "video_url" | "input_video":
            return media_part(block, FILE)
        case "input_audio" | "audio_url":
            return media_part(block, AUDIO)
    return None


def is_azure(base_url: str, path: str) -> bool:
    return ".azure." in base_url or "/deployments/" in path


class OpenAIFormat(PromptFormat):
    markable_types: ClassVar[frozenset[str]]
    stores_by_default: ClassVar[bool]

    def final_mark(self, fields: Fields) -> str | None:
        return None if as_dict(fields.value("prompt_cache_options")).get("mode") == "explicit" else ""

    def marked(self, raw: bytes, key: str, lifetime: str) -> bytes | None:
        message = members(raw)
        blocks = self.blocks(message.get(key, b"null"))
        if not blocks or parts.as_text(as_dict(loads(blocks[-1])).get("type")) not in self.markable_types:
            return None
        mark = {"mode": "explicit", "ttl": lifetime} if lifetime else {"mode": "explicit"}
        blocks[-1] = with_members(blocks[-1], {"prompt_cache_breakpoint": dumps(mark)})
        return object_of(message | {key: array_of(blocks)})

    def limit_storage(self, draft: Draft) -> None:
        storage, fields = draft.settings.provider_storage, draft.fields
        if storage.store == "forbid" and draft.route.purpose is Purpose.GENERATE:
            if fields.value("conversation") or fields.value("background"):
                raise forbidden("storing this exchange with the provider")
            stores = fields.value("store")
            if stores or (stores is None and self.stores_by_default):
                draft.changes["store"] = b"false"
                draft.actions.append(Action.NO_STORE)
        if storage.long_cache_retention == "forbid":
            asked = (fields.value("prompt_cache_retention"), as_dict(fields.value("prompt_cache_options")).get("ttl"))
            if _LONG_LIFETIMES.intersection([*map(parts.as_text, asked), *draft.conversation.marks]):
                raise forbidden("long cache retention")

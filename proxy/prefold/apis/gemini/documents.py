"""Finds files and other media in a Gemini turn or system instruction."""

from collections.abc import Iterator
from typing import Any

from prefold.apis.common.attachments import Attachment, DocumentFields, Withdrawal, blocks_at, kept
from prefold.apis.common.parts import as_dict
from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.prompt.item import JsonPath

SYSTEM_KEYS = ("systemInstruction", "system_instruction")
RESPONSE_KEYS = ("functionResponse", "function_response")
MEDIA_KEYS = ("inlineData", "inline_data", "fileData", "file_data")
_ID_KEYS = ("fileUri", "file_uri")


def _attachments(content: dict[str, Any], root: JsonPath = ()) -> Iterator[Attachment]:
    lone = content.get("parts")
    for path, part in [((*root, "parts"), lone)] if isinstance(lone, dict) else blocks_at(content, root, "parts"):
        if media := [as_dict(part[key]) for key in MEDIA_KEYS if part.get(key)]:
            notice = {"text": WITHHELD_NOTICE} | kept(part, "thoughtSignature", "thought_signature")
            in_result = bool(root) and root[-1] in RESPONSE_KEYS  # whose parts are media alone
            ids = tuple([each.get(key) for each in media for key in _ID_KEYS])
            yield Attachment(path, ids, Withdrawal.LEAVES_WITH_LIST if in_result else notice)
        else:
            yield from _within(part, path, RESPONSE_KEYS)
    yield from _within(content, root, SYSTEM_KEYS)


def _within(value: dict[str, Any], path: JsonPath, keys: tuple[str, ...]) -> Iterator[Attachment]:
    for key in keys:
        if key in value:
            yield from _attachments(as_dict(value[key]), (*path, key))


DOCUMENTS = DocumentFields(_attachments, _ID_KEYS)

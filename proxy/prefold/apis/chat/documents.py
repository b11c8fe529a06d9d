"""Finds files and other media in a Chat Completions message."""

from collections.abc import Iterator
from typing import Any

from prefold.apis.common.attachments import Attachment, DocumentFields, blocks_at, kept
from prefold.apis.common.parts import MARK_KEYS, as_dict
from prefold_policies.enforce.notices import WITHHELD_NOTICE

_MEDIA = ("file", "image_url", "input_audio", "audio_url", "video_url")
_ID_KEYS = ("filename", "file_id")


def _attachments(message: dict[str, Any]) -> Iterator[Attachment]:
    for path, block in blocks_at(message, (), "content"):
        if block.get("type") in _MEDIA:
            stand_in = {"type": "text", "text": WITHHELD_NOTICE} | kept(block, *MARK_KEYS)
            yield Attachment(path, tuple(map(as_dict(block.get("file")).get, _ID_KEYS)), stand_in)


DOCUMENTS = DocumentFields(_attachments, _ID_KEYS)

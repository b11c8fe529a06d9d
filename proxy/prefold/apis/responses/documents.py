"""Finds files and other media in a Responses item, the results of a file search, and the annotations that cite them."""

from collections.abc import Iterator
from typing import Any

from prefold.apis.common.attachments import Attachment, DocumentFields, Withdrawal, blocks_at, kept
from prefold.apis.common.parts import MARK_KEYS
from prefold_policies.enforce.notices import WITHHELD_NOTICE

_MEDIA = ("input_file", "input_image", "input_audio", "input_video")
_ID_KEYS = ("filename", "file_id")


def _attachments(item: dict[str, Any]) -> Iterator[Attachment]:
    for path, block in (*blocks_at(item, (), "content"), *blocks_at(item, (), "output")):
        if block.get("type") in _MEDIA:
            stand_in = {"type": "input_text", "text": WITHHELD_NOTICE} | kept(block, *MARK_KEYS)
            yield Attachment(path, _ids(block), stand_in)
        for at, annotation in blocks_at(block, path, "annotations"):
            yield Attachment(at, _ids(annotation), Withdrawal.LEAVES)
    for path, result in blocks_at(item, (), "results"):
        yield Attachment(path, _ids(result), Withdrawal.IMPOSSIBLE)


def _ids(block: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(map(block.get, _ID_KEYS))


DOCUMENTS = DocumentFields(_attachments, _ID_KEYS)

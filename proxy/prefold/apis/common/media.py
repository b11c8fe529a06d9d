"""Estimates the tokens of an image or a file from its bytes. Links are never fetched."""

import binascii
import io
import json
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from string import ascii_letters, digits
from typing import Any
from urllib.parse import unquote_to_bytes

import imagesize

from prefold.apis.common.parts import as_text, opaque_part
from prefold_policies.effort import spend
from prefold_policies.prompt.item import Kind, Part
from prefold_policies.prompt.models import Counting
from prefold_policies.prompt.tokens import Tokenizer

# Estimates, in the model's tokens, for what is linked or cannot be measured.
IMAGE = 1100
AUDIO = 1000
FILE = 2000
PDF_PAGE = 1500

SNIFFED_BYTES = 1024
IMAGE_HEAD_CHARS = 2**19  # a photograph's size follows its thumbnail and its colour profile
MAX_INFLATED_BYTES = 8 * 2**20  # of one PDF's compressed objects
MAX_OBJECT_STREAMS = 1000
MAX_STREAM_BYTES = 2**18
SCANS_PER_COUNT = 16  # how many bytes are decoded and searched in the time that counting one takes

_DATA_URL = re.compile(r"data:([^,]{0,200}),", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_NOT_BASE64 = bytes(set(range(256)).difference(f"{ascii_letters}{digits}+/-_".encode()))
_IMAGE_FORMATS = re.compile(rb"\x89PNG|\xff\xd8|GIF8|RIFF....WEBP", re.DOTALL)  # those that the vendors all take
_PAGE = re.compile(rb"/Type\s{0,9}/Page\b")
_COUNT = re.compile(rb"/Count\s{1,9}(\d{1,6})")
_OBJECT_STREAM = re.compile(rb"/ObjStm\b")
_STREAM_START = re.compile(rb"stream\r?\n")


class Media(Part, frozen=True, gc=False):
    """An opaque part that is not yet sized for a model. Its `tokens` are the model's own."""

    content: str = ""  # of a text file. It is counted, and never quoted.

    def sized(self, counting: Counting, tokenizer: Tokenizer) -> Part:
        tokens = min(self.tokens, counting.max_image_tokens) if self.is_image else self.tokens
        tokens = int(tokens / counting.token_factor) + tokenizer.count(self.content)
        ref = f"{self.ref} {tokens}"  # cuts depend on the count, so the digest has to cover it
        return Part(Kind.OPAQUE, ref=ref, tokens=tokens, failed=self.failed, size=self.size, is_image=self.is_image)


def media_part(block: Any, tokens: int, *, is_image: bool = False, content: str = "") -> Media:
    opaque = opaque_part(block, 0)
    return Media(Kind.OPAQUE, ref=opaque.ref, tokens=tokens, size=opaque.size, is_image=is_image, content=content)


def image_part(block: Any, data: Any, patch: int, most: int | None = None) -> Media:
    """Counts one token for each square of `patch` pixels, up to `most` if the request limits the detail."""
    content = _decoded(as_text(data)[:IMAGE_HEAD_CHARS])
    width, height = imagesize.get(io.BytesIO(content)) if _IMAGE_FORMATS.match(content) else (0, 0)
    tokens = math.ceil(width / patch) * math.ceil(height / patch) if min(width, height) > 0 else IMAGE
    return media_part(block, min(tokens, most or tokens), is_image=True)


def file_part(block: Any, data: Any, page_tokens: int = PDF_PAGE) -> Media:
    """Tells the kind of file from its bytes, because clients declare all sorts of types for text."""
    content = _decoded(data)
    if b"%PDF-" in content[:SNIFFED_BYTES]:
        return media_part(block, _pages_in(content) * page_tokens or FILE)
    text = content.decode(json.detect_encoding(content), errors="replace")
    if not text or "\0" in text[:SNIFFED_BYTES]:
        return media_part(block, FILE)
    return media_part(block, 0, content=text)


def _decoded(data: Any) -> bytes:
    """Decodes a data URL, or base64 in either alphabet. A link gives no bytes."""
    text = as_text(data)
    spend(len(text) // SCANS_PER_COUNT)
    if url := _DATA_URL.match(text):
        text = text[url.end() :]
        if not url[1].lower().endswith("base64"):
            return unquote_to_bytes(text.encode(errors="replace"))
    elif "://" in text[:SNIFFED_BYTES]:
        return b""
    bare = text.encode(errors="replace").translate(_URL_SAFE, _NOT_BASE64)
    return binascii.a2b_base64(bare[: -1 if len(bare) % 4 == 1 else None] + b"==")  # a lone last digit holds no byte


def _pages_in(pdf: bytes) -> int:
    """Takes the lower of two counts. An edited file keeps its old pages, and bookmarks have a `/Count` too."""
    objects = b"\n".join([pdf, *_compressed_objects(pdf)])
    return min(len(_PAGE.findall(objects)), max(map(int, _COUNT.findall(objects)), default=0))


def _compressed_objects(pdf: bytes) -> Iterator[bytes]:
    room = MAX_INFLATED_BYTES
    for found in islice(_OBJECT_STREAM.finditer(pdf), MAX_OBJECT_STREAMS):
        spend(SNIFFED_BYTES)
        stream = _STREAM_START.search(pdf, found.end(), found.end() + SNIFFED_BYTES) or found
        with suppress(zlib.error):  # encrypted
            objects = zlib.decompressobj().decompress(pdf[stream.end() : stream.end() + MAX_STREAM_BYTES], room)
            spend(len(objects) // SCANS_PER_COUNT)
            yield objects
            if not (room := room - len(objects)):
                return

"""Reads token counts out of a reply without building the rest of it."""

import json
from collections.abc import Iterable, Iterator
from typing import Annotated, TypeVar

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)] | None

Shape = TypeVar("Shape")


def decoded(documents: Iterable[bytes], decoder: msgspec.json.Decoder[Shape]) -> Iterator[Shape]:
    """Yields each document that has the decoder's shape. Any other is skipped, so its usage is unknown."""
    for document in documents:
        try:
            yield _decode(document, decoder)
        except (ValueError, RecursionError):
            continue


def _decode(document: bytes, decoder: msgspec.json.Decoder[Shape]) -> Shape:
    try:
        return decoder.decode(document)
    except msgspec.DecodeError:  # msgspec refuses lone surrogates and NaN, which servers do send
        shaped: Shape = msgspec.convert(json.loads(document.decode(errors="replace")), decoder.type, strict=False)
        return shaped

"""Describes the fields in which an API carries documents. Each API's folder lists its own in `documents.py`."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from prefold.apis.common.parts import as_dict, as_list
from prefold_policies.prompt.item import JsonPath
from prefold_policies.prompt.provenance import Citable, Citation


class Withdrawal(Enum):
    """Says what happens to a withheld attachment that no notice can replace."""

    LEAVES = auto()
    LEAVES_WITH_LIST = auto()  # the list goes too, once it is empty
    IMPOSSIBLE = auto()  # the vendor wrote it, and takes it back only unchanged


class Attachment(Struct, frozen=True):
    """A block that is withheld whole: a file, an image, a search result, a citation."""

    path: JsonPath
    ids: tuple[Any, ...]  # the values of the fields that name it
    stand_in: dict[str, Any] | Withdrawal
    citable: Citable | None = None
    citation: Citation | None = None


class DocumentFields(Struct, frozen=True):
    attachments: Callable[[dict[str, Any]], Iterator[Attachment]]  # of one item, in order; none lies within another
    id_keys: tuple[str, ...]  # the names of the fields that give ids, for JSON that is not read as items


def blocks_at(value: dict[str, Any], path: JsonPath, key: str) -> Iterator[tuple[JsonPath, dict[str, Any]]]:
    """Yields each object in the list `value[key]` with its path, given that `value` lies at `path`."""
    for index, block in enumerate(as_list(value.get(key))):
        yield (*path, key, index), as_dict(block)


def kept(block: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: block[key] for key in keys if key in block}

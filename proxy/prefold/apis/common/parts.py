"""Makes the parts of an item from parsed JSON of any shape, and estimates what cannot be counted."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from prefold.apis.common.rawjson import dumps, with_members
from prefold_policies.prompt.item import JsonPath, Kind, Part, digest_of

MARK_KEYS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")

MAX_BLOB = 256  # tokens; an encrypted value's length says little about what it stands for

_BLOB = re.compile(r"[\w+/=.:;,-]{100}", re.ASCII)


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int:
    return value if isinstance(value, int) and value > 0 else 0


def text_part(kind: Kind, value: Any, path: JsonPath, tool: str = "", ref: str = "") -> Part:
    """A value that is not a string is read as its JSON. Only a result may then be replaced by text."""
    if isinstance(value, str):
        return Part(kind, value, path, tool, ref)
    return Part(kind, dumps(value).decode(), path if kind is Kind.RESULT else (), tool, ref)


def opaque_part(value: Any, tokens: int | None = None, kind: Kind = Kind.OPAQUE) -> Part:
    spelled = dumps(value := unmarked(value))
    return Part(
        kind,
        ref=digest_of(spelled).hex(),
        tokens=sum(map(_estimate, _strings(value))) if tokens is None else tokens,
        size=len(spelled),
    )


def unmarked(block: Any) -> Any:
    """Drops a block's cache marks, which the model does not read."""
    return {key: member for key, member in block.items() if key not in MARK_KEYS} if isinstance(block, dict) else block


def with_cache_control(block: bytes, lifetime: str) -> bytes:
    mark = {"type": "ephemeral", "ttl": lifetime} if lifetime else {"type": "ephemeral"}
    return with_members(block, {"cache_control": dumps(mark)})


def marks_in(*blocks: Any) -> tuple[str, ...]:
    """Returns the lifetime of each cache mark on these blocks."""
    marks = [block.get(key) for block in blocks if isinstance(block, dict) for key in MARK_KEYS]
    return tuple([as_text(mark.get("ttl")) for mark in marks if isinstance(mark, dict)])


def forced_tools(choice: Any) -> tuple[str, ...] | None:
    """Reads a `tool_choice`, in OpenAI's forms or Anthropic's, as `Traits.forced_tools`."""
    fields = as_dict(choice)
    kind = as_text(choice) or as_text(fields.get("type"))
    if not choice or kind == "auto":
        return None
    if kind == "none":
        return ()
    tools = map(as_dict, as_list((as_dict(fields.get("allowed_tools")) or fields).get("tools")) or [fields])
    return tuple([as_text(as_dict(tool.get("function") or tool).get("name")) or "*" for tool in tools])


def _strings(value: Any) -> Iterator[str]:
    """Yields every scalar in the value. Numbers and the like count as empty strings."""
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)
    else:
        yield as_text(value)


def _estimate(text: str) -> int:
    return min(len(text) // 8, MAX_BLOB) if _BLOB.match(text) else 1 + len(text.encode()) // 3


EMPTY: tuple[object, ...] = (None, "", [])  # such a result is still a part, since it may have to hold an answer


def with_outcome(result: list[Part], *, failed: bool) -> list[Part]:
    return [replace(part, failed=True) for part in result] if failed else result

"""What an upstream's error can tell us. Each API's folder has its vendor's words, in a file of this name.

Clouds and gateways wrap those words in envelopes of their own, so patterns are sought anywhere in the body.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct

from prefold.apis.replies.events import Event

NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?!\d)"


class Extra(Enum):
    """Something that we add to a request, and can do without."""

    MARKS = auto()
    USAGE = auto()
    BINDING = auto()  # asks the vendor to discard stale reasoning, which we can remove ourselves
    COMPACTION = auto()  # asks the vendor to compact, where we can fold
    SALT = auto()
    REMINDER = auto()


class Overflow(Struct, frozen=True):
    """A prompt had too many tokens. The figures are in the upstream's own tokens, and 0 where the error gives none."""

    limit: int = 0
    prompt: int = 0  # some servers stop counting at their limit, so the true size may be larger
    output: int = 0  # reserved for the reply, if the upstream counts that against the limit
    quote: str = ""  # the words that gave the limit


class TooManyImages(Struct, frozen=True):
    limit: int = 0  # 0 where the error gives none
    quote: str = ""


@dataclass(frozen=True, slots=True)
class Wording:
    """Regular expressions for one vendor's errors."""

    overflow: str
    figures: tuple[str, ...] = ()  # their groups are named as Overflow's fields, or `total` for prompt and output
    too_many_images: tuple[str, ...] = ()  # the first that matches counts, and may have a group named `limit`
    too_many_bytes: str | None = None  # for a vendor that says so with another status than 413
    extras: Mapping[Extra, str] = field(default_factory=dict)
    stale_reasoning: str | None = None
    # Where a stream may open and then refuse: an event's error, b"" once the reply has begun, or None before that.
    error_in: Callable[[Event], bytes | None] | None = None

    def blamed(self, error: str, added: Collection[Extra]) -> frozenset[Extra]:
        extras = {**_ON_EVERY_API, **self.extras}
        return frozenset(extra for extra, words in extras.items() if extra in added and _find(words, error))


_ON_EVERY_API = {Extra.SALT: r"cache_salt", Extra.REMINDER: r"\b(?:roles?|system|developer)\b|alternat"}
_SERVER_TOOL = re.compile(
    rb'"type"\s*:\s*"(?:web_search|web_fetch|file_search|code_|mcp|tool_search|advisor|image_generation)'
    rb'|"(?:google_?[sS]earch\w*|url_?[cC]ontext|code_?[eE]xecution|file_?[sS]earch)"\s*:'
)

# The functions below take every API's wording, since a gateway passes one vendor's words on in another's API.


def overflow_in(error: str, wordings: Iterable[Wording]) -> Overflow | None:
    matching = [wording for wording in wordings if _find(wording.overflow, error)]
    if not matching:
        return None
    found = filter(None, (_find(pattern, error) for wording in matching for pattern in wording.figures))
    matches = {name: match for match in found for name in match.groupdict()}
    limit, prompt, output, total = (_number(matches.get(name), name) for name in ("limit", "prompt", "output", "total"))
    return Overflow(limit, prompt or max(total - output, 0), output, matches["limit"][0] if limit else "")


def too_many_images_in(error: str, wordings: Iterable[Wording]) -> TooManyImages | None:
    found = filter(None, (_find(pattern, error) for wording in wordings for pattern in wording.too_many_images))
    return next((TooManyImages(_number(match, "limit"), match[0]) for match in found), None)


def says_too_many_bytes(error: str, wordings: Iterable[Wording]) -> bool:
    return any(wording.too_many_bytes and _find(wording.too_many_bytes, error) for wording in wordings)


def says_stale_reasoning(error: str, wordings: Iterable[Wording]) -> bool:
    return any(wording.stale_reasoning and _find(wording.stale_reasoning, error) for wording in wordings)


def has_server_tools(fields: Mapping[str, bytes]) -> bool:
    """Whether the vendor may run tools itself. Its count then covers each pass, and what the tools found."""
    return bool({"web_search_options", "mcp_servers"} & fields.keys() or _SERVER_TOOL.search(fields.get("tools", b"")))


def _number(match: re.Match[str] | None, group: str) -> int:
    return int(match.groupdict().get(group, "0").replace(",", "")) if match else 0


def _find(pattern: str, error: str) -> re.Match[str] | None:
    return re.search(pattern, error, re.IGNORECASE)

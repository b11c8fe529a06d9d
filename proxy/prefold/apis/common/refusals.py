"""What an upstream's error can tell us. Each API's folder has its vendor's words, in a file of this name.

Clouds and gateways wrap those words in envelopes of their own, so patterns are sought anywhere in the body.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct

from prefold.apis.replies.events import Event

NUMBER = r"\d{1,9}"


class Extra(Enum):
    """Something that we add to a request, and can do without."""

    MARKS = auto()
    USAGE = auto()
    BINDING = auto()  # asks the vendor to discard stale reasoning, which we can remove ourselves
    COMPACTION = auto()  # asks the vendor to compact, where we can fold


class Overflow(Struct, frozen=True):
    """In the upstream's own tokens. 0 where the error does not say."""

    limit: int = 0
    prompt: int = 0
    output: int = 0  # reserved for the reply, if the upstream counts that against the limit


@dataclass(frozen=True, slots=True)
class Wording:
    overflow: str
    figures: tuple[str, ...] = ()  # their groups are named as Overflow's fields, or `total` for prompt and output
    extras: Mapping[Extra, str] = field(default_factory=dict)
    stale_reasoning: str | None = None
    # Where a stream may open and then refuse: an event's error, b"" once the reply has begun, or None before that.
    error_in: Callable[[Event], bytes | None] | None = None

    def blamed(self, error: str, added: Collection[Extra]) -> frozenset[Extra]:
        return frozenset(extra for extra, words in self.extras.items() if extra in added and _find(words, error))

    def finds_stale_reasoning(self, error: str) -> bool:
        return bool(self.stale_reasoning and _find(self.stale_reasoning, error))


def overflow_in(error: str, wordings: Iterable[Wording]) -> Overflow | None:
    """Takes every API's wording, since a gateway passes one vendor's words on in another's API."""
    matching = [wording for wording in wordings if _find(wording.overflow, error)]
    if not matching:
        return None
    found = filter(None, (_find(pattern, error) for wording in matching for pattern in wording.figures))
    figures = {name: int(digits) for match in found for name, digits in match.groupdict().items()}
    output = figures.get("output", 0)
    return Overflow(figures.get("limit", 0), figures.get("prompt") or max(figures.get("total", 0) - output, 0), output)


def _find(pattern: str, error: str) -> re.Match[str] | None:
    return re.search(pattern, error, re.IGNORECASE)

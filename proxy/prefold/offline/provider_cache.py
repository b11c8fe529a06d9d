"""A simulated prompt cache: it reads the longest prefix that it has seen, to the end of a block, and never expires."""

from prefold.apis.usage import Usage
from prefold_policies.prompt.conversation import Item, Tools
from prefold_policies.prompt.models import ModelProfile
from prefold_policies.prompt.tokens import FRAME_TOKENS

GENERATION = 500_000  # prefixes; one that goes unused for two generations is forgotten
EDITED_ITEMS = 6  # at the end of a prompt, where cache marks and the volatile tail come and go

Prefix = tuple[int, int]  # its fingerprint, and its length in counted tokens


class ProviderCache:
    def __init__(self) -> None:
        self._young: set[int] = set()
        self._old: set[int] = set()
        # The last prompt, and the prefixes that end in its tools and in each item: the next mostly begins alike.
        self._items: tuple[Item, ...] = ()
        self._prefixes: list[list[Prefix]] = []

    def send(self, model: str, profile: ModelProfile, tools: Tools, items: tuple[Item, ...]) -> Usage:
        """`items` begin with the system text."""
        self._follow((hash((model, tools.raw)), tools.tokens), items)
        total, read = (round(tokens * profile.token_factor) for tokens in (self._prefixes[-1][-1][1], self._store()))
        if total < profile.cache_minimum:
            return Usage(input=total)
        read = read if read >= profile.cache_minimum else 0
        return Usage(input=total, cache_read=read, cache_write=total - read if profile.marks_on else 0)

    def _follow(self, root: Prefix, items: tuple[Item, ...]) -> None:
        shared = max(0, len(self._items) - EDITED_ITEMS)
        if self._prefixes[:1] != [[root]] or items[:shared] != self._items[:shared]:
            shared, self._prefixes = 0, [[root]]
        del self._prefixes[shared + 1 :]
        fingerprint, tokens = self._prefixes[-1][-1]
        for item in items[shared:]:
            blocks = []
            for part in item.parts:
                fingerprint = hash((fingerprint, item.role, part.kind, part.text, part.tool, part.ref))
                tokens += part.tokens + FRAME_TOKENS
                blocks.append((fingerprint, tokens))
            tokens += 0 if blocks else item.tokens
            self._prefixes.append(blocks or [(fingerprint, tokens)])
        self._items = items

    def _store(self) -> int:
        """Returns the length of the longest prefix that was there already."""
        if len(self._young) > GENERATION:
            self._young, self._old = set(), self._young
        read, added = 0, set()
        for fingerprint, tokens in (prefix for blocks in reversed(self._prefixes) for prefix in reversed(blocks)):
            if fingerprint in self._young or fingerprint in self._old:
                read = max(read, tokens)
            if fingerprint in self._young:  # and so is every shorter one
                break
            added.add(fingerprint)
        self._young |= added
        return read

"""A simulated prompt cache: it reads the longest live prefix that it holds, to the end of a block."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, count
from operator import attrgetter, is_not

from msgspec import Struct

from prefold.apis.replies.usage import Usage
from prefold_policies.prompt.conversation import Tools
from prefold_policies.prompt.item import Item, Kind, Role
from prefold_policies.prompt.models import MARK_SECONDS, ModelProfile
from prefold_policies.prompt.tokens import FRAME_TOKENS

GENERATION = 150_000  # An entry is forgotten once about twice this many others have been set aside after it.

_TOKENS = attrgetter("tokens")


class CacheConditions(Struct, frozen=True):
    """What is known of a real request. By default the cache is ideal: it needs no marks and never expires."""

    time: float = 0
    needs_marks: bool = False
    final_mark: str | None = None
    warm: int = 0  # This many of the first tokens are cached in any case.
    drops_past_reasoning: bool = False
    reasoning: Mapping[str, int] = {}  # The tokens that signed reasoning has beyond our estimate, by its `ref`.


class _Prefix(Struct, frozen=True, gc=False):
    fingerprint: int
    tokens: int
    marked: int = 0  # Its length at its last mark.
    lifetime: str = ""  # The lifetime that this mark asks for.


class _Entry(Struct, frozen=True, gc=False):
    fingerprint: int
    tokens: int
    since: float


class _LastPrompt:
    """Keeps the last prompt's prefixes, since the next prompt usually shares nearly all of them."""

    def __init__(self) -> None:
        self.prefixes: list[_Prefix] = []  # One ends after the tools, and one after each item.
        self._items: list[Item] = []
        self._turn_start = 0  # The provider ignores reasoning before this item.

    def keep_shared(self, root: _Prefix, items: list[Item], *, drops_past_reasoning: bool) -> None:
        shared = next(compress(count(), map(is_not, items, self._items)), min(len(items), len(self._items)))
        if self.prefixes[:1] != [root]:
            shared, self.prefixes = 0, []
        start = 0
        if drops_past_reasoning:
            earlier = self._turn_start if self._turn_start < shared else 0
            unseen = range(len(items) - 1, shared - 1 if earlier == self._turn_start else -1, -1)
            start = next((at for at in unseen if items[at].role is Role.USER), earlier)
        if start != self._turn_start:
            shared = min(shared, start, self._turn_start)
        del self.prefixes[shared + 1 :]
        self._items, self._turn_start = items, start

    def extend(self, root: _Prefix, reasoning: Mapping[str, int]) -> Iterator[_Prefix]:
        """Gives the prefix that ends in each block that was not shared."""
        if not self.prefixes:
            self.prefixes.append(root)
            yield root
        prefix = self.prefixes[-1]
        for at in range(len(self.prefixes) - 1, len(self._items)):
            item = self._items[at]
            for part in item.parts:
                if part.kind is not Kind.SIGNED or at >= self._turn_start:
                    fingerprint = hash((prefix.fingerprint, item.role, part.kind, part.text, part.tool, part.ref))
                    tokens = prefix.tokens + part.tokens + reasoning.get(part.ref, 0) + FRAME_TOKENS
                    mark = (tokens, item.marks[-1]) if item.marks else (prefix.marked, prefix.lifetime)
                    yield (prefix := _Prefix(fingerprint, tokens, *mark))
            if not item.parts:
                prefix = _Prefix(prefix.fingerprint, prefix.tokens + item.tokens, prefix.marked, prefix.lifetime)
            self.prefixes.append(prefix)


class ProviderCache:
    """The entries along the last prompt are kept apart and renewed as one, so a request costs what is new in it."""

    def __init__(self) -> None:
        self._last = _LastPrompt()
        self._entries: list[_Entry] = []
        self._time = self._expiry = 0.0
        self._young: dict[int, tuple[float, float]] = {}  # The other entries, with their first and last times.
        self._old: dict[int, tuple[float, float]] = {}

    def send(
        self,
        model: str,
        profile: ModelProfile,
        tools: Tools,
        items: Sequence[Item],
        conditions: CacheConditions | None = None,
    ) -> Usage:
        """Returns the usage that a provider would report. `items` begin with the system text."""
        conditions = conditions or CacheConditions()
        root = _Prefix(hash((model, tools.raw)), tools.tokens, tools.tokens * bool(tools.marks), *tools.marks[-1:])
        written = self._follow(root, list(items), conditions)
        end = self._last.prefixes[-1]
        cached, lifetime = end.marked, end.lifetime
        if conditions.final_mark is not None or not conditions.needs_marks:
            cached, lifetime = end.tokens, conditions.final_mark or lifetime
            if not self._entries or self._entries[-1].tokens < cached:
                written.add(cached)
                self._entries.append(_Entry(end.fingerprint, cached, conditions.time))
        seconds = MARK_SECONDS.get(lifetime, profile.cache_seconds)
        self._time, self._expiry = conditions.time, conditions.time + seconds
        reachable = (
            self._entries[at].tokens for at in reversed(range(bisect_right(self._entries, cached, key=_TOKENS)))
        )
        held = next((tokens for tokens in reachable if tokens not in written), 0)
        total, cached, held = (round(tokens * profile.token_factor) for tokens in (end.tokens, cached, held))
        if cached < profile.cache_minimum:
            return Usage(input=total)
        read = max(held if held >= profile.cache_minimum else 0, min(conditions.warm, cached))
        write = cached - read if profile.marks_on else 0
        long_write = write if seconds > profile.cache_seconds else 0
        return Usage(input=total, cache_read=read, cache_write=write, long_cache_write=long_write)

    def _follow(self, root: _Prefix, items: list[Item], conditions: CacheConditions) -> set[int]:
        """Makes this the last prompt. Returns the lengths of the entries that were not there before."""
        if not self._time <= conditions.time <= self._expiry:
            self._last = _LastPrompt()
        self._last.keep_shared(root, items, drops_past_reasoning=conditions.drops_past_reasoning)
        self._set_aside(longer_than=self._last.prefixes[-1].tokens if self._last.prefixes else -1)
        written = set()
        for prefix in self._last.extend(root, conditions.reasoning):
            since, until = self._young.get(prefix.fingerprint) or self._old.get(prefix.fingerprint, (0, -1))
            if since <= conditions.time <= until:
                self._entries.append(_Entry(prefix.fingerprint, prefix.tokens, since))
            elif prefix.marked == prefix.tokens or not conditions.needs_marks:
                written.add(prefix.tokens)
                self._entries.append(_Entry(prefix.fingerprint, prefix.tokens, conditions.time))
        return written

    def _set_aside(self, longer_than: int) -> None:
        if len(self._young) > GENERATION:
            self._young, self._old = {}, self._young
        while self._entries and self._entries[-1].tokens > longer_than:
            entry = self._entries.pop()
            since, until = self._young.get(entry.fingerprint, (0, 0))
            self._young[entry.fingerprint] = (entry.since, max(self._expiry, until if since == entry.since else 0))

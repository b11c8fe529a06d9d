"""What the provider would have reported for the prompt that was not sent.

That is the client's own prompt or, in observe mode, the one that prefold would have made of it. Where the evidence
leaves a doubt, the client keeps its cache discount, so that savings are understated.
"""

from msgspec import Struct

from prefold.accounting.breaks import first_withheld
from prefold.accounting.predecessors import Predecessor, Search
from prefold.accounting.trail import Trail
from prefold.usage import Usage
from prefold_policies.models import ModelProfile

# A provider's count is this near to ours. Any more is content that we cannot see, which both prompts hold alike.
MIN_SCALE, MAX_SCALE = 0.5, 2.0
MARK_SLACK = 1.1  # a read that ends this near a mark is taken to have ended at it


class Prompt(Struct, frozen=True, gc=False):
    """A prompt as the provider's cache sees it, in estimated tokens."""

    tokens: int
    readable: float  # the prefix that is in the cache
    marked: int | None = None  # the prefix up to its last cache mark; None if the model needs no marks


class Estimate(Struct, frozen=True, gc=False):
    direct: Usage  # this client, without prefold
    tidy: Usage  # a client with the same history that keeps its head stable and marks its cache
    enforced: Usage | None = None  # in observe mode, this client with the policy enforced
    expired: bool = False  # the prefix was whole, yet the provider no longer had it


class Comparison:
    """One request beside the one before it or, for a new conversation, beside the last with the same head."""

    def __init__(
        self, search: Search, predecessor: Predecessor | None, sibling: Trail | None, profile: ModelProfile
    ) -> None:
        self._search, self._trail = search, search.trail
        self._predecessor = predecessor
        self._before = predecessor.trail if predecessor else sibling
        self._profile = profile

    def estimate(self, usage: Usage, *, broke: bool) -> Estimate:
        trail, before = self._trail, self._before if self._predecessor else None
        # An untouched prompt can still hit or miss through us, if the one before it was changed.
        changed = trail.changed or (before is not None and before.changed)
        sent = self._as_received() if trail.observed or not changed else self._as_shaped()
        scale = self._scale(usage, sent)
        read = usage.cache_read / scale
        missed = sent.readable * scale >= self._profile.cache_minimum and read < sent.readable / 2
        is_late = before is not None and trail.time - before.time > before.lifetime
        # Some servers never report a read, so an early loss counts only where the last request had one.
        expired = missed and not broke and (is_late or (before is not None and before.was_read and not read))
        if not changed:
            return Estimate(usage, usage, usage if trail.observed else None, expired)

        is_cold = is_late if broke else missed
        if trail.observed:
            is_cold = is_cold or (is_late and not read)
            enforced = self._usage(self._would_be_shaped(read, is_cold), sent, usage)
            return Estimate(usage, usage, enforced, expired)
        read += trail.client.tokens - trail.shaped.tokens if read else 0
        direct = self._usage(self._would_be_received(read, is_cold, broke, tidy=False), sent, usage)
        if trail.marks is None and self._keeps_head():
            return Estimate(direct, direct, None, expired)
        tidy = self._usage(self._would_be_received(read, is_cold, broke, tidy=True), sent, usage)
        return Estimate(direct, tidy, None, expired)

    def tokens_lost(self, usage: Usage) -> int:
        """After a break: the tokens that were billed afresh although the request before this one had them."""
        trail = self._trail
        sent = trail.tokens if trail.observed else trail.layout.total
        reported = usage.input - usage.compaction_input
        new = self._tokens_from(self._search.earlier_length) + (0 if trail.observed else trail.layout.tail)
        lost = reported * (1 - new / (sent or 1)) - usage.cache_read
        return max(0, round(lost)) if reported >= self._profile.cache_minimum else 0

    def _as_received(self) -> Prompt:
        return self._within_marks(self._readable_received(tidy=False))

    def _as_shaped(self) -> Prompt:
        trail, predecessor, layout = self._trail, self._predecessor, self._trail.layout
        stable = layout.total - layout.tail
        before = self._before if self._before and self._before.model == trail.model else None
        readable = trail.shaped.tokens_shared(before.shaped) if before else 0
        if predecessor and before and trail.shaped.same_as(before.shaped):
            withheld = first_withheld(predecessor, trail)
            kept = predecessor.kept if withheld is None else max(0, withheld)
            if predecessor.trail.fold == trail.fold and kept >= trail.fold.cut:
                readable = stable - self._tokens_from(kept)
        return Prompt(layout.total, readable, None if trail.marks is None else stable)

    def _would_be_shaped(self, read: float, is_cold: bool) -> Prompt:
        trail, shaped = self._trail, self._as_shaped()
        read += trail.shaped.tokens - trail.client.tokens if read else 0
        if is_cold:
            return Prompt(shaped.tokens, min(shaped.readable, read), shaped.marked)
        return shaped if trail.fold.trigger else Prompt(shaped.tokens, max(shaped.readable, read), shaped.marked)

    def _would_be_received(self, read: float, is_cold: bool, broke: bool, *, tidy: bool) -> Prompt:
        """`read` is what the provider did read, from the prompt that we sent."""
        trail, readable = self._trail, float(self._readable_received(tidy))
        if not (tidy or self._keeps_head()):
            readable = min(readable, read) if is_cold else readable
        elif not (trail.fold.trigger or broke):
            readable = read  # both prompts hold the same turns
        elif is_cold:
            readable = min(readable, read)
        elif read and not self._predecessor:
            readable = trail.tokens - self._tokens_from(self._search.earlier_length)  # as if we had seen that request
        if tidy:
            return Prompt(trail.tokens, readable, None if trail.marks is None else trail.tokens)
        return self._within_marks(readable)

    def _readable_received(self, tidy: bool) -> int:
        trail, before, predecessor = self._trail, self._before, self._predecessor
        if before is None or before.model != trail.model:
            return 0
        if not (trail.client.same_as(before.client) or (tidy and trail.shaped.same_as(before.shaped))):
            return trail.client.tokens_shared(before.client)
        return trail.tokens - self._tokens_from(predecessor.kept) if predecessor else trail.client.tokens

    def _within_marks(self, readable: float) -> Prompt:
        """A model that caches only at marks reads no further than the client has marked."""
        trail, before = self._trail, self._before if self._predecessor else None
        if trail.marks is None:
            return Prompt(trail.tokens, readable)
        written = (before.marks or ()) if before else [mark for mark in trail.marks if mark < trail.tokens]
        reach = max((mark for mark in written if mark <= readable * MARK_SLACK), default=0) if trail.marks else 0
        if readable > reach * MARK_SLACK:
            readable = reach
        return Prompt(trail.tokens, readable, max(trail.marks, default=0))

    def _keeps_head(self) -> bool:
        return self._before is None or self._trail.client.same_as(self._before.client)

    def _tokens_from(self, position: int) -> int:
        return int(self._search.history.tokens(position) * self._profile.token_factor)

    def _scale(self, usage: Usage, sent: Prompt) -> float:
        return min(max((usage.input - usage.compaction_input) / (sent.tokens or 1), MIN_SCALE), MAX_SCALE)

    def _usage(self, other: Prompt, sent: Prompt, usage: Usage) -> Usage:
        """What the provider would have reported for `other`, given what it did report for `sent`."""
        profile, scale, reported = self._profile, self._scale(usage, sent), usage.input - usage.compaction_input
        total = max(0, round(reported + (other.tokens - sent.tokens) * scale))
        if profile.window:
            total = min(total, max(profile.window, reported))  # the client would have had to compact by itself

        def cached(prefix: float) -> int:
            tokens = total - round(max(0, other.tokens - prefix) * scale) if prefix > 0 else 0
            return tokens if tokens >= profile.cache_minimum else 0

        read = cached(other.readable)
        write = max(0, cached(other.marked) - read) if other.marked else 0
        long_write = write * usage.long_cache_write // usage.cache_write if usage.cache_write else 0
        return Usage(total, read, write, long_write, usage.output)


def estimate_unseen(usage: Usage, trail: Trail) -> Estimate:
    """Where the vendor holds the history, we know only how many tokens shaping adds to the head."""
    added = trail.layout.total - trail.tokens if trail.changed else 0
    change = added if trail.observed else -added
    total = max(0, usage.input + change)
    read = min(total, max(0, usage.cache_read + change)) if usage.cache_read else 0
    write = min(usage.cache_write, total - read)
    other = Usage(total, read, write, min(write, usage.long_cache_write), usage.output, usage.compaction_input)
    return Estimate(usage, usage, other) if trail.observed else Estimate(other, other)


def repeat_of(usage: Usage, profile: ModelProfile) -> Usage:
    """For a reply from the response cache. Sent direct, an exact repeat would have found its prompt cached."""
    read = usage.input if usage.input >= profile.cache_minimum else 0
    return Usage(input=usage.input, cache_read=read, output=usage.output)

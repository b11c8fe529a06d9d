"""Estimates what the provider would have reported for the prompt that was not sent.

That is the client's own prompt or, in observe mode, the one that prefold would have made of it. Where the evidence
leaves a doubt, the client keeps its cache discount, so that savings are understated.

Say the client sent 100,000 tokens, of which 98,000 repeat its last request, and we forwarded 20,000. Sent direct,
those 98,000 would have been read from the cache at a tenth, for a bill of 11,800 fresh tokens' worth. If the provider
read 18,000 of ours, we paid 3,800, and saved 8,000: not the 80,000 that we removed. Just after a fold it reads only
the head, say 2,000, and we pay 18,200: a loss, which is counted.

Our counts are scaled by what the provider reported for the prompt that it did get. If it read far less than that
prompt shared with the one before, its cache had gone cold, and the other prompt is taken to have missed as well.
"""

from msgspec import Struct

from prefold.accounting.prefixes.fingerprint import Fingerprint
from prefold.accounting.prefixes.reuse import Cacheable, Reuse
from prefold.apis.replies.usage import Usage
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.prompt.models import ModelProfile
from prefold_policies.shaping.shaped import NoteCounts

# A provider's count is within these factors of ours, unless it has been found to count more densely. Any more is
# content that we cannot see, which both prompts hold alike.
MIN_SCALE, MAX_SCALE = 0.5, 2.0


class Estimate(Struct, frozen=True, gc=False):
    direct: Usage  # this client, without prefold
    tidy: Usage  # a client with the same history that keeps its head stable and marks its cache
    enforced: Usage | None = None  # in observe mode, this client with the policy enforced


class DirectEstimator:
    """Compares the reported usage with what we expected, and from that estimates the other prompt's usage."""

    def __init__(self, reuse: Reuse, usage: Usage, policy: EffectivePolicy, *, broke: bool) -> None:
        self._reuse, self._fingerprint, self._usage = reuse, reuse.fingerprint, usage
        self._profile = profile = policy.profile
        fingerprint, before = reuse.fingerprint, reuse.predecessor.fingerprint if reuse.predecessor else None
        # An untouched prompt can still hit or miss through us, if the one before it was changed.
        self._is_changed = fingerprint.changed or (before is not None and before.changed)
        self._has_same_turns = not (fingerprint.fold.trigger or broke)

        is_shaped = self._is_changed and not fingerprint.observed
        self._sent = reuse.shaped() if is_shaped else reuse.received(reuse.shared_by_client(tidy=False), tidy=False)
        self._reported = usage.input - usage.compaction_input
        self._scale = min(max(self._reported / (self._sent.tokens or 1), MIN_SCALE), MAX_SCALE * policy.learned.density)

        expected = self._sent.readable * self._scale
        missed = not broke and expected >= profile.cache_minimum and usage.cache_read < expected / 2
        is_late = before is not None and fingerprint.time - before.time > before.lifetime
        self._is_cold = missed or (is_late and (broke or not usage.cache_read))
        # Some servers never report a read, so an early loss counts only where the last request had one.
        self.expired = missed and (is_late or (before is not None and before.was_read and not usage.cache_read))

    def estimate(self) -> Estimate:
        fingerprint, usage = self._fingerprint, self._usage
        if not self._is_changed:
            return Estimate(usage, usage, usage if fingerprint.observed else None)
        is_tidy = fingerprint.marks is None and self._reuse.keeps_head
        if is_tidy and self._has_same_turns:
            return estimate_by_size(usage, fingerprint, self._scale)
        if fingerprint.observed:
            return Estimate(usage, usage, self._usage_for(self._enforced()))
        direct = self._usage_for(self._direct(tidy=False))
        return Estimate(direct, direct if is_tidy else self._usage_for(self._direct(tidy=True)))

    def tokens_lost(self) -> int:
        """Counts the tokens that a break caused to be billed again, although the request before had them."""
        new = self._reuse.new_tokens + (0 if self._fingerprint.observed else self._fingerprint.layout.tail)
        lost = self._reported * (1 - new / (self._sent.tokens or 1)) - self._usage.cache_read
        return max(0, round(lost)) if self._reported >= self._profile.cache_minimum else 0

    def _direct(self, *, tidy: bool) -> Cacheable:
        reuse, fingerprint = self._reuse, self._fingerprint
        shared, read = (
            reuse.shared_by_client(tidy=tidy),
            self._read(fingerprint.client.tokens - fingerprint.shaped.tokens),
        )
        is_stable = tidy or reuse.keeps_head
        if is_stable and self._has_same_turns:
            shared = read
        elif self._is_cold:
            shared = min(shared, read)
        elif not (fingerprint.fold.trigger or self._has_same_turns):
            shared = max(shared, read)  # Another request had cached what we read after the break.
        elif is_stable and read and not reuse.predecessor:
            shared = fingerprint.tokens - reuse.new_tokens  # Another process saw the request before.
        return reuse.received(shared, tidy=tidy)

    def _enforced(self) -> Cacheable:
        shaped, read = (
            self._reuse.shaped(),
            self._read(self._fingerprint.shaped.tokens - self._fingerprint.client.tokens),
        )
        if self._is_cold:
            return Cacheable(shaped.tokens, min(shaped.readable, read), shaped.marked)
        return (
            shaped
            if self._fingerprint.fold.trigger
            else Cacheable(shaped.tokens, max(shaped.readable, read), shaped.marked)
        )

    def _read(self, longer_head: int) -> float:
        """Converts what the provider read from its cache into the length of that prefix in the other prompt."""
        return self._usage.cache_read / self._scale + longer_head if self._usage.cache_read else 0

    def _usage_for(self, other: Cacheable) -> Usage:
        usage, profile = self._usage, self._profile
        total = max(0, round(self._reported + (other.tokens - self._sent.tokens) * self._scale))
        if profile.window:
            total = min(total, max(profile.window, self._reported))  # The client would have had to fit the window.
        minimum = min(profile.cache_minimum, usage.cache_read or profile.cache_minimum)  # Some servers cache less.

        def cached(prefix: float) -> int:
            tokens = total - round(max(0, other.tokens - prefix) * self._scale) if prefix > 0 else 0
            return tokens if tokens >= minimum else 0

        read = cached(other.readable)
        write = max(0, cached(other.marked) - read) if other.marked else 0
        long_write = write * usage.long_cache_write // usage.cache_write if usage.cache_write else 0
        return Usage(total, read, write, long_write, usage.output)


def estimate_by_size(usage: Usage, fingerprint: Fingerprint, scale: float = 1) -> Estimate:
    """Estimates usage where both prompts use the cache alike, and differ only in what shaping adds to the head."""
    added = round((fingerprint.layout.total - fingerprint.tokens) * scale) if fingerprint.changed else 0
    change = added if fingerprint.observed else -added
    total = max(0, usage.input + change)
    read = min(total, max(0, usage.cache_read + change)) if usage.cache_read else 0
    write = min(usage.cache_write, total - read)
    other = Usage(total, read, write, min(write, usage.long_cache_write), usage.output, usage.compaction_input)
    return Estimate(usage, usage, other) if fingerprint.observed else Estimate(other, other)


def without_notes(usage: Usage, notes: NoteCounts) -> Usage:
    """Takes hand-over notes out of a direct estimate, since a client that went direct would have had none.

    The whole reply to a reminder is taken to be the note. If the note took a round of its own, the prompt that follows
    it is one that a direct client would not have sent.
    """
    output = 0 if notes.reminders else usage.output
    if notes.is_extra_request:
        return Usage(0, output=output)
    total = max(0, usage.input - notes.history_tokens)
    read = max(0, usage.cache_read - notes.history_tokens)
    write = min(usage.cache_write, total - read)
    return Usage(total, read, write, min(write, usage.long_cache_write), output, min(total, usage.compaction_input))


def estimate_repeat(usage: Usage, profile: ModelProfile) -> Estimate:
    """Estimates a reply from the response cache. Sent direct, an exact repeat would have found its prompt cached."""
    read = usage.input if usage.input >= profile.cache_minimum else 0
    direct = Usage(input=usage.input, cache_read=read, output=usage.output)
    return Estimate(direct, direct)

"""Compares the size that the upstream reports for a prompt with our own estimate.

If it counts more, the conversation must fold sooner for the budget to hold in the upstream's tokens. If it counts far
less, it has silently cut the prompt.
"""

from collections.abc import Hashable

from msgspec import Struct

from prefold.apis.replies.usage import Usage
from prefold.engine.admitting import Prompt
from prefold.flow.learning.by_history import ByHistory
from prefold.upstream.recent import Recent
from prefold_policies.prompt.item import Item, Kind, Survival
from prefold_policies.shaping.shaped import Shaped

DENSITIES = (1.15, 1.35, 1.6, 2.0, 2.5, 3.0, 3.5, 4.2)
MAX_DENSITY = 4  # no tokenizer differs from ours by more
TOLERANCE = 1.03  # our estimate is not better than this, even with the right vocabulary
HEADROOM = 1.06  # the next prompt may be a little denser than this one

MIN_CUT_TOKENS = 1000  # no server cuts a prompt to less
MIN_SHARE = 0.7  # no tokenizer needs less than this share of our count
MIN_GROWTH_TOKENS = 32


def density_for(ratio: float) -> float:
    """The fixed step that covers the upstream's count, which is `ratio` times our estimate."""
    return next((step for step in DENSITIES if step >= ratio * HEADROOM), DENSITIES[-1]) if ratio > TOLERANCE else 1.0


def prompt_size(usage: Usage | None, prompt: Prompt) -> int:
    """The reported size of the prompt, or 0 if the report covers more than the prompt that we sent."""
    if not usage or usage.compaction_input or (usage.billing and usage.billing.passes):
        return 0
    return 0 if prompt.conversation.server_held else usage.input


class _LastCount(Struct, frozen=True):
    estimated: int
    reported: int
    has_varied: bool = False
    constant: int = 0  # it has given this count for prompts of different sizes


class Believer:
    """Tells a server's real counts from a gateway's made-up constant."""

    def __init__(self) -> None:
        self._last = Recent[_LastCount](5000, 86_400)

    def note(self, scope: Hashable, estimated: int, reported: int) -> None:
        last = self._last.get(scope) or _LastCount(estimated, reported)
        is_stuck = reported == last.reported and abs(estimated - last.estimated) > 8
        has_varied = last.has_varied or reported != last.reported
        self._last.put(scope, _LastCount(estimated, reported, has_varied, reported if is_stuck else last.constant))

    def has_varied(self, scope: Hashable) -> bool:
        return bool((last := self._last.get(scope)) and last.has_varied)

    def is_constant(self, scope: Hashable, reported: int) -> bool:
        """Until two counts have differed, a round number is taken for a constant."""
        last = self._last.get(scope)
        is_round = reported % 100 == 0 or reported % 1024 == 0
        return bool(last and (reported == last.constant or (is_round and not last.has_varied)))


class _Seen(Struct, frozen=True):
    length: int = 0
    fold_trigger: int = -1
    counted: int = 0  # without the tail, as is the next
    reported: int = 0
    doubtful: int = 0  # tokens in the history that a server may rightly count as fewer, or not at all
    was_cut: bool = False


class Truncations:
    """Notices that a server has dropped part of a prompt, as Ollama does with whatever passes its window."""

    def __init__(self) -> None:
        self._seen = ByHistory[_Seen]()
        self._has_found_one = False

    def will_be_cut(self, scope: Hashable, prompt: Prompt, shaped: Shaped) -> bool:
        """True if it extends a prompt that was cut. A stream's headers leave long before its count comes."""
        last = self._seen.find(scope, prompt.conversation) if self._has_found_one else None
        is_alike = last and last.fold_trigger == shaped.trigger and _counted(prompt, shaped) >= last.counted
        return bool(last and is_alike and last.was_cut)

    def was_cut(self, scope: Hashable, prompt: Prompt, shaped: Shaped, reported: int, *, has_varied: bool) -> bool:
        """Either the count is far below ours, or it has stopped growing with the conversation."""
        conversation, history = prompt.conversation, prompt.conversation.history
        if reported < MIN_CUT_TOKENS or "context_management" in prompt.split.fields:
            return False
        # The vendor does not count what it has compacted.
        if any(outline.survival is Survival.FREEZES for outline in history.outlines):
            return False
        last = self._seen.find(scope, conversation) or _Seen()
        doubtful = last.doubtful + sum(map(_doubtful_tokens, history.items[last.length :]))
        counted = _counted(prompt, shaped)
        # Some templates leave the tools out.
        was_cut = reported < MIN_SHARE * (counted - doubtful - conversation.tools.tokens)
        reported -= shaped.layout.tail
        if has_varied and last.fold_trigger == shaped.trigger and not doubtful:
            growth = counted - last.counted
            has_stalled = growth >= MIN_GROWTH_TOKENS and reported - last.reported < growth / 4
            was_cut |= has_stalled or self.will_be_cut(scope, prompt, shaped)
        seen = _Seen(len(history.items), shaped.trigger, counted, reported, doubtful, was_cut)
        self._seen.put(scope, conversation, seen)
        self._has_found_one |= was_cut
        return was_cut


def _counted(prompt: Prompt, shaped: Shaped) -> int:
    return int((shaped.layout.total - shaped.layout.tail) / prompt.call.effective.profile.token_factor)


def _doubtful_tokens(item: Item) -> int:
    """Templates drop old reasoning, and the size of media is only our guess."""
    sure = (Kind.TEXT, Kind.RESULT, Kind.DOCUMENT, Kind.CALL)
    return sum([part.tokens for part in item.parts if part.kind not in sure or "</think>" in part.text])

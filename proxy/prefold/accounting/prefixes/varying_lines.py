"""Finds what keeps separate requests from sharing the provider's cache: a line that varies, ahead of fixed text.

To do that, the beginnings of some prompts that missed the cache are held, in memory only.
"""

from bisect import bisect
from collections.abc import Iterator
from heapq import nlargest
from itertools import accumulate
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from prefold.request.exchange import Exchange
from prefold_policies.memo import Memo
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.shaping.shaped import Shaped

MAX_KEPT, MAX_KEPT_BYTES = 32, 2 * 2**20  # for each account and model, since many applications may share a key
MAX_CHARS = 60_000  # of each part of a prompt
PROBES, QUICK_PROBES, PROBE_CHARS = 16, 4, 48
QUOTE_CHARS = 200
MIN_TOKENS, MIN_FIXED_SHARE = 512, 0.25  # Less fixed text than this is not worth reporting.


class PromptStart(Struct, frozen=True, gc=False):
    """A prompt's beginning, as the provider read it."""

    request_id: str
    time: float
    text: str  # the tools, the system text and the first message
    system_at: int
    message_at: int
    tokens: float
    line_id: str = ""  # of the line that was found to vary in it


class Variation(Struct, frozen=True, gc=False):
    at: str
    line: str  # prompt text
    line_id: str  # the same for every request of one application
    other_request: str
    fixed_tokens: int  # that follow the line, and are the same in both requests


class Overlap(Struct, frozen=True, gc=False):
    shared_tokens: float = 0  # the longest prefix that a recent request also had
    variation: Variation | None = None


class RecentStarts:
    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    def compare(self, exchange: Exchange) -> Overlap:
        """Compares a request that continues no conversation with the recent ones of its account and model."""
        usage, tokens, policy = exchange.delivery.usage, exchange.tokens_received or 0, exchange.policy
        if not (usage and policy and tokens >= MIN_TOKENS and usage.cache_read < tokens / 2):
            return Overlap()
        caller, conversation, shaped = exchange.caller, exchange.conversation, exchange.shaped
        if not (caller and conversation and shaped) or conversation.server_held:
            return Overlap()
        start, key = _start_of(exchange, conversation, shaped), (caller.tenant, caller.credential, exchange.model)
        since = start.time - policy.profile.cache_seconds
        others: list[PromptStart] = [other for other in self._memo.get(key) or () if other.time >= since]
        found = _compared(start, others, conversation, max(MIN_TOKENS, policy.profile.cache_minimum))
        kept = _worth_keeping(replace(start, line_id=found.variation.line_id) if found.variation else start, others)
        self._memo.put(key, kept, sum([each.text.__sizeof__() for each in kept]))
        return found


def _start_of(exchange: Exchange, conversation: Conversation, shaped: Shaped) -> PromptStart:
    history, is_shaped = conversation.history, shaped.changed and not exchange.observed
    tools = conversation.tools.raw if exchange.observed else conversation.tools.canonical
    system = "\n".join([item.text for item in (shaped.system if is_shaped else conversation.system)])
    parts = tools[:MAX_CHARS].decode(errors="replace"), system[:MAX_CHARS], history.items[0].text[:MAX_CHARS]
    system_at = len(parts[0]) + 1
    tokens = (exchange.tokens_received or 0) * (1 - history.tokens(1) / conversation.tokens)
    return PromptStart(
        exchange.id, exchange.started, "\n".join(parts), system_at, system_at + len(parts[1]) + 1, tokens
    )


def _worth_keeping(new: PromptStart, others: list[PromptStart]) -> list[PromptStart]:
    """Keeps one prompt for each application whose line varies, so that a busy one cannot push out the rest."""
    others = [each for each in others if each.text != new.text and not (new.line_id and each.line_id == new.line_id)]
    ranked = [new, *sorted(others, key=lambda each: not each.line_id)][:MAX_KEPT]
    return ranked[: bisect(list(accumulate([each.text.__sizeof__() for each in ranked])), MAX_KEPT_BYTES)]


def _compared(start: PromptStart, others: list[PromptStart], conversation: Conversation, minimum: int) -> Overlap:
    text, tokens_per_char = start.text, start.tokens / len(start.text)
    by_prefix = sorted([(_chars_shared(text, other.text), other) for other in others], key=lambda pair: -pair[0])
    longest = by_prefix[0][0] if by_prefix else 0
    shared_tokens = longest * tokens_per_char
    if start.tokens - shared_tokens < minimum:
        return Overlap(shared_tokens)
    for length, other in by_prefix:
        # The provider would have reused the longest prefix, so only fixed text after that was lost.
        if any(_probes_found(text, longest, other.text, QUICK_PROBES)):
            fixed = (len(text) - longest) * sum(_probes_found(text, longest, other.text, PROBES)) / PROBES
            if fixed >= MIN_FIXED_SHARE * len(text) and fixed * tokens_per_char >= minimum:
                at, line = _place(start, length, conversation)
                line_id, tokens = _line_id(text, length, other.text), int(fixed * tokens_per_char)
                return Overlap(shared_tokens, Variation(at, line, line_id, other.request_id, tokens))
    return Overlap(shared_tokens)


def _chars_shared(ours: str, theirs: str) -> int:
    if ours[:PROBE_CHARS] != theirs[:PROBE_CHARS]:  # This spares most pairs the copying of long prefixes.
        ours = ours[:PROBE_CHARS]
    return bisect(range(1, len(ours) + 1), False, key=lambda size: not theirs.startswith(ours[:size]))


def _probes_found(ours: str, start: int, theirs: str, count: int) -> Iterator[bool]:
    """Takes evenly spaced samples of our text after `start`, and tells whether they have each, in the same order."""
    step, reached = (len(ours) - start) // count, 0
    for at in range(start + step // 2, len(ours), step or 1)[:count]:
        place = theirs.find(ours[at : at + PROBE_CHARS], reached)
        reached = max(reached, place)
        yield place >= 0


def _line_id(ours: str, at: int, theirs: str) -> str:
    """A checksum that any worker finds for one application, whichever two of its requests it compares.

    It covers the first word of the line that varies, and the longest fixed line after it. A prompt may be one long
    line, so the end of the line that varies is a candidate too.
    """
    line_start = ours.rfind("\n", 0, at) + 1
    word, space, _ = ours[line_start:at].partition(" ")
    varying, *later = ours[line_start:].split("\n")
    sizes = {varying[-QUOTE_CHARS:]: len(varying)} | {line: len(line) for line in later}
    fixed = next((text for text in nlargest(PROBES, sizes, key=sizes.__getitem__) if text in theirs), "")
    return f"{crc32((word * bool(space) + fixed).encode(errors='replace')):08x}"


def _place(start: PromptStart, at: int, conversation: Conversation) -> tuple[str, str]:
    """Says where `at` is in what the client wrote, and returns the text around it too."""
    if at < start.system_at:
        return "the tool list", ""
    in_system, text = at < start.message_at, start.text
    line_start = text.rfind("\n", 0, at) + 1
    line, column = text[line_start:].partition("\n")[0], at - line_start
    written = "\n".join([item.text for item in conversation.system]) if in_system else ""
    # The policy may have put lines ahead of it, and ordering may have taken some away.
    if line and (place := written.find(line)) >= 0:
        number = written.count("\n", 0, place) + 1
    else:
        number = text.count("\n", start.system_at if in_system else start.message_at, line_start) + 1
    where = f"line {number} of the {'system text' if in_system else 'first message'}, at character {column + 1}"
    return where, line[max(0, column - QUOTE_CHARS // 2) :][:QUOTE_CHARS]

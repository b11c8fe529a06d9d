"""Finds what keeps separate requests from sharing the provider's cache: a line that varies, ahead of fixed text.

The beginnings of a few prompts that missed the cache are held for this, in memory only.
"""

from bisect import bisect

from msgspec import Struct

from prefold.request.exchange import Exchange
from prefold_policies.memo import Memo
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.shaping.shaped import Shaped

KEPT = 6  # for each account and model, since several applications may share a key
MAX_CHARS = 60_000  # of each part
PROBES, PROBE_CHARS = 16, 48
QUOTE_CHARS = 200
MIN_TOKENS, MIN_FIXED_SHARE = 512, 0.25  # of fixed text that is worth a word


class Opening(Struct, frozen=True, gc=False):
    """A prompt's beginning as the provider read it."""

    request_id: str
    time: float
    text: str  # the tools, the system text and the first message
    system_at: int
    message_at: int


class Variation(Struct, frozen=True, gc=False):
    at: str
    line: str  # prompt text
    other_request: str
    fixed_tokens: int  # behind it, and the same in both requests


class Openings:
    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    def variation_in(self, exchange: Exchange) -> Variation | None:
        """For a request that continues no conversation."""
        usage, tokens, policy = exchange.delivery.usage, exchange.tokens_received or 0, exchange.policy
        if not (usage and policy and tokens >= MIN_TOKENS and usage.cache_read < tokens / 2):
            return None
        caller, conversation, shaped = exchange.caller, exchange.conversation, exchange.shaped
        if not (caller and conversation and shaped) or conversation.server_held:
            return None
        opening, share = _opening(exchange, conversation, shaped)
        key = caller.tenant, caller.credential, exchange.model
        since = opening.time - policy.profile.cache_seconds
        others: list[Opening] = [other for other in self._memo.get(key) or () if other.time >= since]
        kept = [opening, *[other for other in others if other.text != opening.text]][:KEPT]
        self._memo.put(key, kept, sum([each.text.__sizeof__() for each in kept]))
        return _variation(opening, others, conversation, tokens * share, max(MIN_TOKENS, policy.profile.cache_minimum))


def _opening(exchange: Exchange, conversation: Conversation, shaped: Shaped) -> tuple[Opening, float]:
    """And about what share of the prompt that is."""
    history, is_shaped = conversation.history, shaped.changed and not exchange.observed
    tools = conversation.tools.raw if exchange.observed else conversation.tools.canonical
    system = "\n".join([item.text for item in (shaped.system if is_shaped else conversation.system)])
    parts = tools[:MAX_CHARS].decode(errors="replace"), system[:MAX_CHARS], history.items[0].text[:MAX_CHARS]
    system_at = len(parts[0]) + 1
    opening = Opening(exchange.id, exchange.started, "\n".join(parts), system_at, system_at + len(parts[1]) + 1)
    return opening, 1 - history.tokens(1) / conversation.tokens


def _variation(
    opening: Opening, others: list[Opening], conversation: Conversation, tokens: float, minimum: int
) -> Variation | None:
    text = opening.text
    lengths = [(_chars_shared(text, other.text), other) for other in others]
    # The provider would reuse the longest prefix. Several requests may share that much with this one.
    longest = max([length for length, _ in lengths], default=len(text))
    if tokens * (1 - longest / len(text)) < minimum:
        return None
    for length, other in lengths:
        fixed = _chars_found(text, longest, other.text) / len(text) if length == longest else 0
        if fixed >= MIN_FIXED_SHARE and fixed * tokens >= minimum:
            return Variation(*_place(opening, longest, conversation), other.request_id, int(fixed * tokens))
    return None


def _chars_shared(ours: str, theirs: str) -> int:
    return bisect(range(1, len(ours) + 1), False, key=lambda size: not theirs.startswith(ours[:size]))


def _chars_found(ours: str, start: int, theirs: str) -> float:
    """How much of our text after `start` they have too, judged by samples."""
    step, found, reached = (len(ours) - start) // PROBES, 0, start
    for at in range(start + step // 2, len(ours), step or 1)[:PROBES]:
        if (place := theirs.find(ours[at : at + PROBE_CHARS], reached)) >= 0:
            found, reached = found + 1, place
    return step * found


def _place(opening: Opening, at: int, conversation: Conversation) -> tuple[str, str]:
    """Where `at` is in what the client wrote, and the text around it."""
    if at < opening.system_at:
        return "the tool list", ""
    in_system, text = at < opening.message_at, opening.text
    start = text.rfind("\n", 0, at) + 1
    line = text[start:].partition("\n")[0]
    written = "\n".join([item.text for item in conversation.system]) if in_system else ""
    # The policy may have put lines ahead of it, and ordering may have taken some away.
    if line and (place := written.find(line)) >= 0:
        number = written.count("\n", 0, place) + 1
    else:
        number = text.count("\n", opening.system_at if in_system else opening.message_at, start) + 1
    where = f"line {number} of the {'system text' if in_system else 'first message'}, at character {at - start + 1}"
    return where, line[max(0, at - start - QUOTE_CHARS // 2) :][:QUOTE_CHARS]

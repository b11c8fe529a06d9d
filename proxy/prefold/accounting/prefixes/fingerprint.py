"""A fingerprint is what is kept of a prompt to compare the next one with. It has digests and counts, never text."""

import math
import struct
from collections.abc import Sequence
from zlib import crc32

from msgspec import Struct

from prefold.request.exchange import Exchange
from prefold_policies.enforce.withhold import DocumentStatus, declared_by, outlines_of
from prefold_policies.memo import Memo
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import DIGEST_BYTES, DocumentRef, Item, Role, digest_of, total_tokens
from prefold_policies.prompt.models import MARK_SECONDS
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.shaped import Layout, Shaped

MAX_LINES = 256  # of system text; the rest counts as one more
MAX_LINKS = 2000  # an edit further into the history is placed here
MAX_TURN_ITEMS = 128  # how far back the previous request's end is looked for
MAX_NOTABLE = 16  # how many of the last notable items are searched for cache marks

_LINE = struct.Struct(">IH")


class Head(Struct, frozen=True, array_like=True, gc=False):
    """The tools and the system text, which lead every prompt in that order."""

    tools: int
    system: bytes
    tool_tokens: int
    tokens: int
    lines: bytes  # for each line of system text, its length and a checksum

    def same_as(self, other: "Head") -> bool:
        return self.tools == other.tools and self.system == other.system

    def lines_shared(self, other: "Head") -> int:
        return bytes_shared(self.lines, other.lines) // _LINE.size

    def tokens_shared(self, other: "Head") -> int:
        if self.tools != other.tools:
            return 0
        if self.system == other.system:
            return self.tokens
        lengths = [length for length, _ in _LINE.iter_unpack(self.lines)]
        share = sum(lengths[: self.lines_shared(other)]) / (sum(lengths) or 1)
        return self.tool_tokens + int((self.tokens - self.tool_tokens) * share)


class FoldPlace(Struct, frozen=True, array_like=True, gc=False):
    trigger: int
    cut: int
    ledger_tokens: int


NO_FOLD = FoldPlace(0, 0, 0)


class Fingerprint(Struct, frozen=True, array_like=True, kw_only=True, gc=False):
    """Describes one prompt, as received and as shaped. Sizes are estimates in the model's tokens."""

    request_id: str
    time: float
    lifetime: int  # of the provider's cache entry, in seconds
    model: int  # a checksum of its name, which is the caller's text
    length: int
    links: bytes  # two bytes of each link in the history's digest chain
    sample_digests: tuple[bytes, ...]  # the digests of the first item and of the last but one
    tokens: int  # as the client sent it
    marks: tuple[int, ...] | None  # where the client's own cache marks fall; None if the model needs none
    client: Head
    shaped: Head
    layout: Layout
    fold: FoldPlace
    constraints_dropped: int
    withheld: tuple[tuple[int, int], ...]  # the position and a checksum of each item with withheld or flagged text
    policy: tuple[str, int | None]  # its version, and the budget
    changed: bool  # by shaping
    observed: bool
    was_read: bool  # the provider reported a cache read

    @property
    def forwarded(self) -> Head:
        return self.client if self.observed else self.shaped


def fingerprint_of(
    exchange: Exchange, conversation: Conversation, shaped: Shaped, policy: EffectivePolicy, memo: Memo
) -> Fingerprint:
    history, tools, profile = conversation.history, conversation.tools, policy.profile
    factor = profile.token_factor
    tokens = math.ceil(conversation.tokens * factor)
    marks = _marks(conversation, tokens, factor) if conversation.api in profile.marks_on else None
    digest = digest_of(b"".join([item.digest for item in conversation.system]))
    client = sent = _head(tools.raw, tools.tokens, conversation.system, digest, factor, memo)
    if shaped.changed:
        # `shaped.tools` may carry a cache mark of ours, which comes and goes without breaking anything.
        tool_list = tools.canonical if Action.ORDER_TOOLS in shaped.actions else tools.raw
        sent = _head(tool_list, tools.tokens, shaped.system, shaped.system_digest, factor, memo)
    return Fingerprint(
        request_id=exchange.id,
        time=exchange.started,
        lifetime=max(profile.cache_seconds, *marks.values()) if marks else profile.cache_seconds,
        model=crc32(exchange.model.encode(errors="replace")),
        length=len(history.items),
        links=history.chain.links[DIGEST_BYTES : (MAX_LINKS + 1) * DIGEST_BYTES : DIGEST_BYTES // 2],
        sample_digests=sample_digests_of(history, len(history.items)),
        tokens=tokens,
        marks=None if marks is None else tuple(marks),
        client=client,
        shaped=sent,
        layout=shaped.layout,
        fold=FoldPlace(shaped.trigger, shaped.cut, shaped.layout.ledger) if shaped.trigger else NO_FOLD,
        constraints_dropped=shaped.ledger.constraints_dropped if shaped.ledger else 0,
        withheld=_withheld(conversation, shaped.document_status) if shaped.document_status else (),
        policy=(policy.version, shaped.budget),
        changed=shaped.changed,
        observed=exchange.observed,
        was_read=bool(exchange.delivery.usage and exchange.delivery.usage.cache_read),
    )


def previous_end(history: History) -> int:
    """Returns where the model's last reply begins, or 0 if there is none. The request before ended there."""
    length, in_reply = len(history.items), False
    for position in range(length - 1, max(-1, length - 1 - MAX_TURN_ITEMS), -1):
        if history.role(position) is Role.ASSISTANT:
            in_reply = in_reply or position < length - 1  # a final assistant message is a prefill
        elif in_reply:
            return position + 1
    return 0


def sample_digests_of(history: History, length: int) -> tuple[bytes, ...]:
    return (history.items[0].digest, history.items[length - 2].digest) if length > 1 else ()


def bytes_shared(ours: bytes, theirs: bytes) -> int:
    """Returns the length of their common prefix."""
    size = min(len(ours), len(theirs))
    difference = int.from_bytes(ours[:size]) ^ int.from_bytes(theirs[:size])
    return (8 * size - difference.bit_length()) // 8


def _head(tools: bytes, tool_tokens: int, system: Sequence[Item], digest: bytes, factor: float, memo: Memo) -> Head:
    checksum: int | None = memo.get(("tools", tools)) if tools else 0
    if checksum is None:
        checksum = crc32(tools.translate(None, b" \t\r\n"))  # providers read JSON, so its spacing breaks nothing
        memo.put(("tools", tools), checksum, len(tools))
    tokens = math.ceil((tool_tokens + total_tokens(system)) * factor)
    return Head(checksum, digest, int(tool_tokens * factor), tokens, _lines(system, digest, memo))


def _lines(system: Sequence[Item], digest: bytes, memo: Memo) -> bytes:
    lines: bytes | None = memo.get(("lines", digest))
    if lines is None:
        text = "\n".join([item.text for item in system]).encode(errors="replace")
        lines = b"".join([_LINE.pack(len(line), crc32(line) & 0xFFFF) for line in text.split(b"\n", MAX_LINES)])
        memo.put(("lines", digest), lines, len(lines))
    return lines


def _marks(conversation: Conversation, tokens: int, factor: float) -> dict[int, int]:
    """Maps the token position of each of the client's cache marks, in rising order, to its lifetime in seconds."""
    history, end = conversation.history, conversation.tools.tokens
    found = [(end, conversation.tools.marks)]
    for item in conversation.system:
        found.append((end := end + item.tokens, item.marks))
    start = conversation.tokens - history.tokens()
    last_outlines = zip(history.notable[-MAX_NOTABLE:], history.outlines[-MAX_NOTABLE:], strict=True)
    found += [(start + history.ends[at + 1], outline.marks) for at, outline in last_outlines]
    marks = {math.ceil(end * factor): MARK_SECONDS.get(lifetimes[0], 0) for end, lifetimes in found if lifetimes}
    if conversation.traits.final_mark is not None:
        marks[tokens] = MARK_SECONDS.get(conversation.traits.final_mark, 0)
    return marks


def _withheld(conversation: Conversation, document_status: DocumentStatus) -> tuple[tuple[int, int], ...]:
    """Lists each item with withheld or outdated documents, by position and checksum. System text is at -1."""

    def affected(documents: tuple[DocumentRef, ...]) -> list[tuple[str, str | None, bool]]:
        unfit = (each for each in documents if each in document_status.withheld or each in document_status.outdated)
        return [(each.id, each.version, each in document_status.withheld) for each in unfit]

    found = ((at, affected(declared_by(outline, native_ids=True))) for at, outline in outlines_of(conversation))
    return tuple([(at, crc32(ascii(unfit).encode())) for at, unfit in found if unfit])

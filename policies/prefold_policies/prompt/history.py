"""The turns of a conversation, with the running totals that make a longer one cost only its new items."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.effort import spend
from prefold_policies.prompt.item import DIGEST_BYTES, NO_DIGEST, Digest, Item, Role, digest_of
from prefold_policies.prompt.lazy_items import Items

LINK_EFFORT = 30
_NO_CALLS: frozenset[str] = frozenset()
_ROLES = {ord(role[0]): role for role in Role}


class Bulk(Struct, frozen=True, gc=False):
    """The two things beside tokens that a server may limit in a request."""

    size: int = 0  # in bytes
    images: int = 0

    def __add__(self, other: "Bulk") -> "Bulk":
        return Bulk(self.size + other.size, self.images + other.images)

    def __sub__(self, other: "Bulk") -> "Bulk":
        return Bulk(self.size - other.size, self.images - other.images)

    def fits(self, limit: "Bulk") -> bool:
        return self.size <= limit.size and self.images <= limit.images


class Chain(Struct, frozen=True, gc=False):
    """`chain[n]` is a digest of the first n items."""

    links: bytes = bytes(DIGEST_BYTES)  # of the items as the client sent them
    edited: tuple[int, ...] = ()  # positions of those that have been replaced since, in order
    edits: tuple[Digest, ...] = ()  # for each, a digest of its new form and of all the edits before it

    def __getitem__(self, length: int) -> Digest:
        if length < 0:
            length += len(self.links) // DIGEST_BYTES
        link = Digest(self.links[length * DIGEST_BYTES : (length + 1) * DIGEST_BYTES])
        count = self.edited and bisect_left(self.edited, length)
        return digest_of(link + self.edits[count - 1]) if count else link

    def with_edits(self, forms: Mapping[int, Item]) -> Self:
        """Digests before the first of these stay as they are, and so does all that is kept under them."""
        earlier, edits = dict(zip(self.edited, self.edits, strict=True)), list(self.edits)
        del edits[bisect_left(self.edited, min(forms)) :]
        edit, edited = edits[-1] if edits else NO_DIGEST, tuple(sorted({*earlier, *forms}))
        for at in edited[len(edits) :]:
            form = forms[at].digest if at in forms else NO_DIGEST
            edits.append(edit := digest_of(b"%d:%b%b%b" % (at, edit, earlier.get(at, b""), form)))
        return type(self)(self.links, edited, tuple(edits))


class History(Struct, frozen=True, gc=False):
    """The turns after the system text.

    `chain`, `ends` and `settled` have one more entry than `items`: entry n describes the first n items. All but
    `items` is kept from one request to the next for every live conversation, so it is packed.
    """

    items: Items = Items()
    chain: Chain = Chain()
    ends: "array[int]" = array("I", [0])  # tokens
    byte_ends: "array[int]" = array("I", [0])  # like `ends`, for each item's `size` as the client sent it
    images: "array[int]" = array("i")  # the position of each image
    roles: bytes = b""  # the initial of each item's; see `role`
    settled: bytes = b"\1"  # true where every tool call has its answer
    waiting: frozenset[str] = _NO_CALLS
    held: frozenset[str] = _NO_CALLS
    user_turns: "array[int]" = array("i")  # positions of the user's messages
    notable: tuple[int, ...] = ()  # positions of the few items for which `Item.is_notable`
    outlines: tuple[Item, ...] = ()  # those items, without their bytes and parts

    def extended(self, items: Sequence[Item]) -> Self:
        spend(LINK_EFFORT * len(items))
        link, end = self.chain.links[-DIGEST_BYTES:], self.ends[-1]
        waiting, held, speaker = self.waiting, self.held, self.role(-1) if self.roles else None
        links, ends, settled, user_turns = [self.chain.links], self.ends[:], [], self.user_turns[:]
        outlines, byte_ends, images = {}, self.byte_ends[:], self.images[:]
        for position, item in enumerate(items, len(self.items)):
            if waiting or held or item.opens or item.holds:
                waiting, held = _open_calls(item, speaker, waiting, held)
            if (speaker := item.role) is Role.USER:
                user_turns.append(position)
            if item.is_notable:
                outlines[position] = item.outline
            links.append(link := digest_of(link + item.digest))
            ends.append(end := end + item.tokens)
            byte_ends.append(byte_ends[-1] + item.size)
            images.extend([position] * item.images)
            settled.append(not (waiting or held))
        return type(self)(
            self.items + items,
            Chain(b"".join(links), self.chain.edited, self.chain.edits),
            ends,
            byte_ends,
            images,
            self.roles + "".join([item.role[0] for item in items]).encode(),
            self.settled + bytes(settled),
            waiting,
            held,
            user_turns,
            self.notable + tuple(outlines),
            self.outlines + tuple(outlines.values()),
        )

    def replaced(self, forms: Mapping[int, Item]) -> Self:
        """With other forms of the items at these positions. A form opens and closes the same calls as its original."""
        if not forms:
            return self
        spend(LINK_EFFORT * len(forms) + len(self.items))
        items, sizes = self.items[:], [end - start for start, end in pairwise(self.ends)]
        outlines = {at: outline for at, outline in self.outlined() if at not in forms}
        for position, form in forms.items():
            items[position], sizes[position] = form, form.tokens
            if form.is_notable:
                outlines[position] = form.outline
        return replace(
            self,
            items=items,
            chain=self.chain.with_edits(forms),
            ends=array("I", accumulate(sizes, initial=0)),
            notable=tuple(sorted(outlines)),
            outlines=tuple([outlines[at] for at in sorted(outlines)]),
        )

    def role(self, position: int) -> Role:
        """Without reading the item."""
        return _ROLES[self.roles[position]]

    def outlined(self) -> Iterator[tuple[int, Item]]:
        return zip(self.notable, self.outlines, strict=True)

    def tokens(self, start: int = 0, end: int = -1) -> int:
        return self.ends[end] - self.ends[start]

    def bulk(self, start: int, end: int) -> Bulk:
        images = bisect_left(self.images, end) - bisect_left(self.images, start)
        return Bulk(self.byte_ends[end] - self.byte_ends[start], images)

    @property
    def last_reply_end(self) -> int:
        """The position after the model's last item, or 0 if it has not replied yet."""
        return self.roles.rfind(Role.ASSISTANT[0].encode()) + 1

    def ends_request(self, length: int) -> bool:
        """True if the model was asked to reply to the first `length` items, or is being asked now."""
        is_followed_by_reply = length == len(self.roles) or self.role(length) is Role.ASSISTANT
        return is_followed_by_reply and bool(self.settled[length]) and self.role(length - 1) is not Role.ASSISTANT


def _open_calls(
    item: Item, previous: Role | None, waiting: frozenset[str], held: frozenset[str]
) -> tuple[frozenset[str], frozenset[str]]:
    """Once the conversation has moved on, a call that got no answer is not waited for."""
    if item.role is Role.USER:
        return _NO_CALLS, _NO_CALLS
    answers_without_id = item.role is Role.TOOL and item.closes == ("",)
    if answers_without_id or (item.role is Role.ASSISTANT and previous is Role.TOOL):
        waiting = _NO_CALLS
    return waiting.union(item.opens).difference(item.closes), held.union(item.holds).difference(item.closes)

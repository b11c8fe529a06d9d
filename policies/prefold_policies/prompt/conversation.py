"""A request as every policy sees it, whichever API carried it."""

import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, StrEnum, auto
from itertools import accumulate, pairwise
from typing import NewType, Self

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.effort import spend
from prefold_policies.prompt.items import Items
from prefold_policies.prompt.provenance import Provenance

Digest = NewType("Digest", bytes)
JsonPath = tuple[str | int, ...]

DIGEST_BYTES = 16
NO_DIGEST = Digest(b"")
LINK_EFFORT = 30
_NO_CALLS: frozenset[str] = frozenset()


def digest_of(data: bytes) -> Digest:
    return Digest(hashlib.blake2b(data, digest_size=DIGEST_BYTES).digest())


class Api(StrEnum):
    CHAT = "chat"
    RESPONSES = "responses"
    MESSAGES = "messages"
    GEMINI = "gemini"


class Role(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"  # any item that returns tool results, even where the wire calls it a user message


_ROLES = {ord(role[0]): role for role in Role}


class Kind(StrEnum):
    TEXT = "text"  # what the item's speaker wrote
    REASONING = "reasoning"  # readable and unsigned
    CALL = "call"  # the text is the arguments
    RESULT = "result"
    DOCUMENT = "document"  # attached text that the speaker did not write
    SIGNED = "signed"  # reasoning that only the vendor can read; no text
    OPAQUE = "opaque"  # media, server tools and whatever we do not know; no text


class Survival(Enum):
    """What becomes of an item when its turn is folded."""

    LEAVES = auto()
    STAYS = auto()
    STAYS_WITH_ROUND = auto()  # the API accepts it only beside its neighbours
    FREEZES = auto()  # a vendor's compaction: nothing up to here may change


class DocumentRef(Struct, frozen=True, gc=False):
    id: str
    version: str | None = None


class Part(Struct, frozen=True, gc=False):
    kind: Kind
    text: str = ""
    path: JsonPath = ()  # where the text lies in the item's JSON; empty if it cannot be edited
    tool: str = ""
    ref: str = ""  # the call id, or a fingerprint of what we cannot read
    tokens: int = 0
    failed: bool = False  # a result that the API itself marks as an error


class Item(Struct, frozen=True, gc=False):
    """One message or input item: the bytes that the client sent, and what we read from them."""

    raw: bytes
    role: Role
    parts: tuple[Part, ...]
    digest: Digest = NO_DIGEST  # of the content: JSON spelling and cache marks do not change it
    tokens: int = 0
    opens: tuple[str, ...] = ()  # ids of the tool calls that it makes
    holds: tuple[str, ...] = ()  # ids of calls that the vendor runs, which may stay open over many rounds
    closes: tuple[str, ...] = ()  # ids of the tool calls that it answers
    running: tuple[str, ...] = ()  # those of them for which more results may follow
    from_code: bool = False  # code that the vendor runs made one of its calls, and not the model
    loads: tuple[str, ...] = ()  # names of the tools that it brings into the prompt
    loaded_tokens: int = 0  # of their definitions, which `tokens` includes
    asks: bool = False  # one of its calls asks to read earlier turns back
    survival: Survival = Survival.LEAVES
    continues: bool = False  # forms one reply with an assistant item just before it
    unseen: bool = False  # stands for content that the vendor holds
    marks: tuple[str, ...] = ()  # the lifetime of each cache mark on it; "" is the API's default
    documents: tuple[DocumentRef, ...] = ()  # declared by markers in any of its strings
    provenance: Provenance | None = None
    field: str = ""  # the top-level field that holds it, for system text outside the history array

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.text)

    @property
    def is_notable(self) -> bool:
        """Some step has to know of it on every request."""
        freezes = self.survival is Survival.FREEZES
        return bool(
            self.marks or self.documents or self.provenance or self.unseen or self.loads or self.asks or freezes
        )

    @property
    def note(self) -> Self:
        return replace(self, raw=b"", parts=())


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
    """The turns after the system text, with running totals, so that a longer history costs only its new items.

    `chain`, `ends` and `settled` have one more entry than `items`: entry n describes the first n items. All but
    `items` is kept from one request to the next for every live conversation, so it is packed.
    """

    items: Items = Items()
    chain: Chain = Chain()
    ends: "array[int]" = array("I", [0])  # tokens
    roles: bytes = b""  # the initial of each item's; see `role`
    settled: bytes = b"\1"  # true where every tool call has its answer
    waiting: frozenset[str] = _NO_CALLS
    held: frozenset[str] = _NO_CALLS
    user_turns: "array[int]" = array("i")  # positions of the user's messages
    notable: tuple[int, ...] = ()  # positions of the few items for which `Item.is_notable`
    notes: tuple[Item, ...] = ()  # those items, without their bytes and parts

    def extended(self, items: Sequence[Item]) -> Self:
        spend(LINK_EFFORT * len(items))
        link, end = self.chain.links[-DIGEST_BYTES:], self.ends[-1]
        waiting, held, speaker = self.waiting, self.held, self.role(-1) if self.roles else None
        links, ends, settled, user_turns = [self.chain.links], self.ends[:], [], self.user_turns[:]
        notes = {}
        for position, item in enumerate(items, len(self.items)):
            if waiting or held or item.opens or item.holds:
                waiting, held = _open_calls(item, speaker, waiting, held)
            if (speaker := item.role) is Role.USER:
                user_turns.append(position)
            if item.is_notable:
                notes[position] = item.note
            links.append(link := digest_of(link + item.digest))
            ends.append(end := end + item.tokens)
            settled.append(not (waiting or held))
        return type(self)(
            self.items + items,
            Chain(b"".join(links), self.chain.edited, self.chain.edits),
            ends,
            self.roles + "".join([item.role[0] for item in items]).encode(),
            self.settled + bytes(settled),
            waiting,
            held,
            user_turns,
            self.notable + tuple(notes),
            self.notes + tuple(notes.values()),
        )

    def replaced(self, forms: Mapping[int, Item]) -> Self:
        """With other forms of the items at these positions. A form opens and closes the same calls as its original."""
        if not forms:
            return self
        spend(LINK_EFFORT * len(forms) + len(self.items))
        items, sizes = self.items[:], [end - start for start, end in pairwise(self.ends)]
        notes = {at: note for at, note in self.noted() if at not in forms}
        for position, form in forms.items():
            items[position], sizes[position] = form, form.tokens
            if form.is_notable:
                notes[position] = form.note
        return replace(
            self,
            items=items,
            chain=self.chain.with_edits(forms),
            ends=array("I", accumulate(sizes, initial=0)),
            notable=tuple(sorted(notes)),
            notes=tuple([notes[at] for at in sorted(notes)]),
        )

    def role(self, position: int) -> Role:
        """Without reading the item."""
        return _ROLES[self.roles[position]]

    def noted(self) -> Iterator[tuple[int, Item]]:
        return zip(self.notable, self.notes, strict=True)

    def tokens(self, start: int = 0, end: int = -1) -> int:
        return self.ends[end] - self.ends[start]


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


class Tools(Struct, frozen=True, gc=False):
    raw: bytes = b""
    canonical: bytes = b""  # equal to `raw` when that is already in order
    tokens: int = 0  # without the deferred ones
    marks: tuple[str, ...] = ()
    deferred: Mapping[str, int] = {}  # the tokens that each takes once it is loaded, by name
    names: tuple[str, ...] = ()  # of the others


class Traits(Struct, frozen=True, gc=False):
    """What a request's API and settings, as opposed to its history, mean for shaping."""

    output_limit: int = 0
    reasons: bool = False  # signed reasoning is on
    drops_stale_reasoning: bool = True  # the vendor can discard, rather than refuse, what no longer matches its prefix
    must_ask_to_drop: bool = False  # but only under a setting that the client has not made
    server_held: bool = False
    starts_thread: bool = False  # the vendor will hold the history from here on, under this reply's id
    asks_compaction: bool = False
    compaction_minimum: int | None = None  # the lowest size at which the vendor would compact this request
    ignores_compacted: bool = False  # the vendor reads nothing that precedes its compaction item
    system_precedes_reply: bool = False  # only an assistant's turn may follow a system message in the history
    final_mark: str | None = None  # the lifetime of the mark that the vendor itself puts at the prompt's end


class Conversation(Struct, frozen=True, gc=False):
    api: Api
    model: str
    system: tuple[Item, ...]
    tools: Tools
    history: History
    traits: Traits = Traits()
    schema_tokens: int = 0  # an output schema, which is part of the prompt too

    @property
    def server_held(self) -> bool:
        """Part of the history is with the vendor."""
        return self.traits.server_held or any(note.unseen for note in self.history.notes)

    @property
    def marks(self) -> list[str]:
        """The lifetime of each cache mark that the client set."""
        items = (*self.system, *self.history.notes)
        return [*self.tools.marks, *(mark for item in items for mark in item.marks)]

    @property
    def tokens(self) -> int:
        return self.tools.tokens + self.schema_tokens + total_tokens(self.system) + self.history.tokens()


def total_tokens(items: Iterable[Item]) -> int:
    return sum([item.tokens for item in items])


def source_id(position: int) -> str:
    """How the ledger and the audit routes name a history item: m1 is the first after the system text."""
    return f"m{position + 1}"


def tool_names(items: Iterable[Item]) -> dict[str, str]:
    """Call id to tool name, since most APIs leave the name off a result."""
    return {part.ref: part.tool for item in items if item.opens for part in item.parts if part.tool}

"""One message or input item as every policy sees it, whichever API carried it."""

import hashlib
from collections.abc import Iterable
from enum import Enum, StrEnum, auto
from typing import NewType, Self

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.prompt.provenance import Provenance

Digest = NewType("Digest", bytes)
JsonPath = tuple[str | int, ...]

DIGEST_BYTES = 16
NO_DIGEST = Digest(b"")


def digest_of(data: bytes) -> Digest:
    return Digest(hashlib.blake2b(data, digest_size=DIGEST_BYTES).digest())


class Role(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"  # any item that returns tool results, even where the wire calls it a user message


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
    withheld: bool = False  # its text may repeat a withheld document, and was left out
    size: int = 0  # the bytes of content that has no text, such as an image
    is_image: bool = False


class Item(Struct, frozen=True, gc=False):
    """One message or input item: the bytes that the client sent, and what we read from them."""

    raw: bytes
    role: Role
    parts: tuple[Part, ...]
    digest: Digest = NO_DIGEST  # of the content: JSON spelling and cache marks do not change it
    tokens: int = 0
    size: int = 0  # about how many bytes it takes; like the digest, this ignores spelling and cache marks
    images: int = 0
    opens: tuple[str, ...] = ()  # ids of the tool calls that it makes
    holds: tuple[str, ...] = ()  # ids of calls that the vendor runs, which may stay open over many rounds
    closes: tuple[str, ...] = ()  # ids of the tool calls that it answers
    running: tuple[str, ...] = ()  # those of them for which more results may follow
    from_code: bool = False  # code that the vendor runs made one of its calls, and not the model
    loads: tuple[str, ...] = ()  # names of the tools that it brings into the prompt
    loaded_tokens: int = 0  # of their definitions, which `tokens` includes
    asks: bool = False  # one of its calls asks to read earlier turns back
    writes_note: bool = False  # one of its calls holds a hand-over note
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
        """True if some step has to know of this item on every request, even when it is not read again."""
        declares = self.marks or self.documents or self.provenance or self.unseen or self.loads
        return bool(declares or self.asks or self.writes_note or self.survival is Survival.FREEZES)

    @property
    def outline(self) -> Self:
        """The item without its bytes and text, which is small enough to keep between requests."""
        return replace(self, raw=b"", parts=())


def total_tokens(items: Iterable[Item]) -> int:
    return sum([item.tokens for item in items])


def source_id(position: int) -> str:
    """Names a history item as the ledger and the audit routes do: m1 is the first after the system text."""
    return f"m{position + 1}"


def tool_names(items: Iterable[Item]) -> dict[str, str]:
    """Maps each call's id to its tool's name, because most APIs leave the name off a result."""
    return {part.ref: part.tool for item in items if item.opens for part in item.parts if part.tool}

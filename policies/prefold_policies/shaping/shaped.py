"""The result of shaping: the prompt to send, and an account of what was done to it."""

from msgspec import Struct

from prefold_policies.compact.ledger import WrittenLedger
from prefold_policies.enforce.withhold import DocumentStatus, Withholding
from prefold_policies.prompt.history import Bulk
from prefold_policies.prompt.item import Digest, Item
from prefold_policies.prompt.lazy_items import Items
from prefold_policies.shaping.outcomes import Action, Caution


class Layout(Struct, frozen=True, gc=False):
    """The prompt's parts, in the model's tokens."""

    head: int
    ledger: int
    recent: int
    tail: int

    @property
    def total(self) -> int:
        return self.head + self.ledger + self.recent + self.tail


class NoteCounts(Struct, frozen=True, gc=False):
    """What hand-over notes added to this request. Sizes are in the model's tokens."""

    reminders: int = 0  # 1 if the prompt ends in a new reminder
    asked_words: int = 0  # the length of note that this reminder allows
    written: int = 0  # notes in the newest reply
    written_tokens: int = 0
    is_extra_request: bool = False  # the newest reply did nothing but write a note
    history_tokens: int = 0  # of all the calls that hold notes in the client's history


class Shaped(Struct, frozen=True):
    system: tuple[Item, ...]
    tools: bytes
    items: Items
    changed: bool  # if not, the client's own bytes are forwarded
    layout: Layout
    bulk: Bulk  # about how many bytes and how many images are sent
    budget: int | None  # in force for this request, whether explicit or taken from the model's window
    system_digest: Digest  # of the system text as forwarded, cache marks aside
    document_status: DocumentStatus
    withholding: Withholding | None = None  # the audit trail stores only what this leaves
    bound: bool = False  # reasoning is bound to the prefix
    cut: int = 0  # history items before this position are folded, but for the pinned head
    trigger: int = 0  # the history's length when the fold in force was made; 0 if there is none
    folds: int = 0  # how many folds there have been
    unbinds: bool = False  # some of that reasoning may have been signed over another prefix
    ledger: WrittenLedger | None = None
    vendor_threshold: int | None = None  # ask the vendor to compact at this size
    overflows: bool = False  # it passes an explicit budget, and no vendor's compaction excuses that
    volatile_in_head: bool = False  # a volatile line or block was left where it was
    reads: int = 0  # how many requests to read back are answered for the first time
    notes: NoteCounts = NoteCounts()
    actions: tuple[Action, ...] = ()
    warnings: tuple[Caution, ...] = ()

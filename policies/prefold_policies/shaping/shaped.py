"""The result of shaping: the prompt to send, and an account of what was done to it."""

from msgspec import Struct

from prefold_policies.compact.ledger import WrittenLedger
from prefold_policies.enforce.withhold import DocumentStatus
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


class Shaped(Struct, frozen=True):
    system: tuple[Item, ...]
    tools: bytes
    items: Items
    changed: bool  # False: forward the client's bytes
    layout: Layout
    budget: int | None  # in force for this request, whether explicit or taken from the model's window
    system_digest: Digest  # of the system text as forwarded, cache marks aside
    document_status: DocumentStatus
    bound: bool = False  # reasoning is bound to the prefix
    cut: int = 0  # history items before this position are folded, but for the pinned head
    trigger: int = 0  # the history's length when the fold in force was made; 0 if there is none
    folds: int = 0  # how many led up to it
    unbinds: bool = False  # some of that reasoning may have been signed over another prefix
    ledger: WrittenLedger | None = None
    vendor_threshold: int | None = None  # ask the vendor to compact at this size
    overflows: bool = False  # over an explicit budget, for a reason that the budget does not excuse
    volatile_in_head: bool = False  # a volatile line or block was left where it was
    reads: int = 0  # how many asks are answered for the first time
    actions: tuple[Action, ...] = ()
    warnings: tuple[Caution, ...] = ()

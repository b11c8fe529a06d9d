"""What withholding asks of an editor, and what it gets back."""

from msgspec import Struct

from prefold_policies.prompt.item import DocumentRef, Item


class Removal(Struct, frozen=True):
    """What one item has to lose."""

    marked: frozenset[DocumentRef] = frozenset()
    outdated: frozenset[DocumentRef] = frozenset()  # these are only flagged
    native: frozenset[str] = frozenset()  # ids in the API's own fields
    citations: frozenset[int] = frozenset()  # by their order in the item

    @property
    def documents(self) -> frozenset[DocumentRef]:
        """The documents that are withheld, as opposed to those that are only flagged."""
        return self.marked.union(map(DocumentRef, self.native))


class Cleared(Struct, frozen=True):
    item: Item
    changed: frozenset[int] = frozenset()  # the citable blocks that were edited, by their order in the item
    complete: bool = True  # False if withheld text lies where no edit is allowed

"""What an item says of documents, beyond markers in the texts of its parts."""

from msgspec import Struct


class Citable(Struct, frozen=True, gc=False):
    """A block that a later reply may cite by its number among the request's blocks of that kind."""

    kind: str
    label: str  # its title or source, which a citation repeats


class Citation(Struct, frozen=True, gc=False):
    """A copy of some of a block's text, which the API put into a reply."""

    source: Citable
    number: int


class Provenance(Struct, frozen=True, gc=False):
    native: tuple[str, ...] = ()  # ids that the API's own fields give, such as a file's name
    outside: tuple[str, ...] = ()  # ids that are marked in some other string than a part's text
    citable: tuple[Citable, ...] = ()
    citations: tuple[Citation, ...] = ()
    doubtful: bool = False  # some marker is broken, names nothing or closes nothing
    places: bytes = b""  # a digest of where all these lie in the item

    @property
    def unlocated(self) -> tuple[str, ...]:
        """The ids of the documents that no marker in the item's parts points to."""
        return (*self.native, *self.outside)

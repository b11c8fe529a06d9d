"""Estimates how much of a prompt should be in the provider's cache, from the requests before it."""

from msgspec import Struct

from prefold.accounting.prefixes.breaks import first_withheld
from prefold.accounting.prefixes.fingerprint import Fingerprint
from prefold.accounting.prefixes.predecessors import Predecessor, PredecessorSearch

MARK_SLACK = 1.1  # a read that ends this near a mark is taken to have ended at it


class Cacheable(Struct, frozen=True, gc=False):
    """A prompt as the provider's cache sees it."""

    tokens: int
    readable: float  # the prefix that is in the cache
    marked: int | None = None  # the prefix up to its last cache mark; None if the model needs no marks


class Reuse:
    """Compares a request with the one before it or, in a new conversation, with the last that had the same head."""

    def __init__(
        self, search: PredecessorSearch, predecessor: Predecessor | None, sibling: Fingerprint | None, factor: float
    ) -> None:
        self.fingerprint, self.predecessor = search.fingerprint, predecessor
        self._search, self._factor = search, factor
        before = predecessor.fingerprint if predecessor else sibling
        self._before = before if before and before.model == self.fingerprint.model else None

    @property
    def keeps_head(self) -> bool:
        """True if, as far as we know, the client sent these tools and this system text last time too."""
        return self._before is None or self.fingerprint.client.same_as(self._before.client)

    @property
    def new_tokens(self) -> int:
        """The size of the model's last reply and of all that follows it."""
        return self._tokens_from(self._search.earlier_length)

    def shaped(self) -> Cacheable:
        fingerprint, before, predecessor = self.fingerprint, self._before, self.predecessor
        stable = fingerprint.layout.total - fingerprint.layout.tail
        readable = fingerprint.shaped.tokens_shared(before.shaped) if before else 0
        if predecessor and before and fingerprint.shaped.same_as(before.shaped) and fingerprint.fold == before.fold:
            withheld = first_withheld(predecessor, fingerprint)
            kept = predecessor.kept if withheld is None else max(0, withheld)
            if kept >= fingerprint.fold.cut:
                readable = stable - self._tokens_from(kept)
        return Cacheable(fingerprint.layout.total, readable, None if fingerprint.marks is None else stable)

    def shared_by_client(self, *, tidy: bool) -> float:
        """The tokens that the client's prompt shares with its last. A tidy client has a head as stable as ours."""
        fingerprint, before = self.fingerprint, self._before
        if before is None:
            return 0
        if not (self.keeps_head or (tidy and fingerprint.shaped.same_as(before.shaped))):
            return fingerprint.client.tokens_shared(before.client)
        return (
            fingerprint.tokens - self._tokens_from(self.predecessor.kept)
            if self.predecessor
            else fingerprint.client.tokens
        )

    def received(self, shared: float, *, tidy: bool) -> Cacheable:
        """Describes the client's own prompt. Where marks are needed only its own count, and a tidy client marks all."""
        fingerprint, marks = self.fingerprint, self.fingerprint.marks
        if marks is None or tidy:
            return Cacheable(fingerprint.tokens, shared, None if marks is None else fingerprint.tokens)
        written = (
            self.predecessor.fingerprint.marks if self.predecessor else [at for at in marks if at < fingerprint.tokens]
        )
        reach = max((at for at in written or () if at <= shared * MARK_SLACK), default=0) if marks else 0
        return Cacheable(fingerprint.tokens, reach if shared > reach * MARK_SLACK else shared, max(marks, default=0))

    def _tokens_from(self, position: int) -> int:
        return int(self._search.history.tokens(position) * self._factor)

"""Makes clauses out of one text. A clause is a slice of its source, so it cannot say anything else."""

from collections.abc import Iterable
from itertools import islice

from prefold_policies.compact.ledger.entries import WHOLE_PASSAGE, Clause, Heading, Place, Priority
from prefold_policies.compact.speakers.passages import Origin
from prefold_policies.compact.speakers.quoting import GAP
from prefold_policies.compact.text.spans import BLOCK_CHARS, Span, blocks, trimmed
from prefold_policies.compact.text.terms import names_in
from prefold_policies.compact.tools.fields import Field
from prefold_policies.workspace import Workspace

CHARS_PER_TOKEN = 3.5  # of code. Most clauses are never chosen, so they are not worth counting.
DECLINE = 0.25  # of the worth of each further block
MAX_WHOLE_BLOCKS = 100


class Source:
    """A passage, or one value within it. Clauses are added to `clauses` in the order of the text."""

    def __init__(
        self, clauses: list[Clause], origin: Origin, text: str, workspace: Workspace, field: int = WHOLE_PASSAGE
    ) -> None:
        self.clauses, self.origin, self.text, self.workspace, self.field = clauses, origin, text, workspace, field
        self.key, self.place, self.file = "", Place.TURN, ""
        self.tokens_per_char = 0.0  # where the text has been counted already
        self.narrow(0, len(text))

    def narrow(self, start: int, end: int) -> None:
        """What lies outside is only a wrapper, and leaves no gap."""
        self.start, self.end = trimmed(self.text, start, end)
        self._reached = self.start

    def of_field(self, field: Field, key: str = "") -> "Source":
        source = Source(self.clauses, self.origin, field.text, self.workspace, field.number)
        source.key, source.place, source.file = key, self.place, self.file
        return source

    def under(self, file: str, place: Place) -> "Source":
        self.file, self.place = file, place
        return self

    def add(
        self,
        span: Span,
        worth: float,
        priority: Priority = Priority.SCORED,
        heading: Heading = Heading.FACT,
        *,
        cues: int = 0,
        lead_in: int = -1,
        terms: tuple[str, ...] | None = None,
    ) -> int:
        """Returns the clause's index."""
        start, end = span
        text = self.text[start:end]
        if self.tokens_per_char:
            tokens = round(len(text) * self.tokens_per_char) or 1
        elif text.isascii():
            tokens = int(len(text) / CHARS_PER_TOKEN) + 1
        else:
            tokens = self.workspace.tokenizer.count(text)
        self.clauses.append(
            Clause(
                text,
                self.origin,
                self.field,
                start,
                tokens,
                names_in(text) if terms is None else terms,
                worth,
                priority,
                heading,
                cues,
                lead_in,
                self._joint(start),
                end >= self.end or end <= self.start,
                self.key,
                self.place,
                self.file,
                terms is not None,
            )
        )
        self._reached = end
        return len(self.clauses) - 1

    def add_blocks(
        self, spans: Iterable[Span], worth: float, most: int, priority: Priority = Priority.SCORED
    ) -> list[int]:
        """The first few, each worth less than the one before."""
        return [self.add(span, worth / (1 + DECLINE * at), priority) for at, span in enumerate(islice(spans, most))]

    def add_whole(self, worth: float, priority: Priority) -> list[int]:
        """In blocks, so that the start can be kept where the whole does not fit."""
        spans = islice(self.blocks(2 * BLOCK_CHARS), MAX_WHOLE_BLOCKS)
        return [self.add(span, worth * (1 - at / (4 * MAX_WHOLE_BLOCKS)), priority) for at, span in enumerate(spans)]

    def blocks(self, limit: int = BLOCK_CHARS) -> Iterable[Span]:
        return blocks(self.text, self.start, self.end, limit)

    def _joint(self, start: int) -> str:
        if start < self.start:  # in the wrapper
            return ""
        if start == self.start:
            return "\n"
        if not 0 <= start - self._reached < BLOCK_CHARS:
            return GAP
        between = self.text[self._reached : start]
        if between.strip():
            return GAP
        return between[between.rfind("\n") :] if "\n" in between else between[:1]

"""Makes clauses out of one text. A clause is a slice of its source, so it cannot say anything else."""

import re
from collections.abc import Iterable
from itertools import islice

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import WHOLE_PASSAGE, Clause, Heading, Place, Priority
from prefold_policies.compact.speakers.passages import Origin
from prefold_policies.compact.speakers.quoting import GAP
from prefold_policies.compact.text.spans import BLOCK_CHARS, Span, blocks, trimmed
from prefold_policies.compact.text.terms import names_in
from prefold_policies.compact.tools.fields import Field
from prefold_policies.workspace import Workspace

CHARS_PER_TOKEN = 3.5  # This holds for code. Most clauses are never chosen, so they are not worth counting.
MAX_WHOLE_BLOCKS = 100

_FENCES = re.compile(r"(?:\s*+```\w*+)++\s*")


class Source:
    """A passage, or one value within it. Clauses are added to `clauses` in the order of the text."""

    def __init__(
        self, clauses: list[Clause], origin: Origin, text: str, workspace: Workspace, field: int = WHOLE_PASSAGE
    ) -> None:
        self.clauses, self.origin, self.text, self.workspace, self.field = clauses, origin, text, workspace, field
        self.key, self.place, self.file = "", Place.TURN, ""
        self.tokens_per_char = 0.0  # This is set where the text has been counted already.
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
        weight: float,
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
                weight,
                priority,
                heading,
                cues,
                lead_in,
                self._joint(start),
                start <= self.start,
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
        self, spans: Iterable[Span], weight: float, most: int, priority: Priority = Priority.SCORED
    ) -> list[int]:
        """Adds the first few, each with less weight than the one before."""
        numbered = enumerate(islice(spans, most))
        return [self.add(span, weight / (1 + weights.FURTHER_BLOCK * at), priority) for at, span in numbered]

    def add_whole(self, weight: float, priority: Priority, start: int = 0) -> list[int]:
        """Adds blocks that each need the one before, so that a text which does not fit loses only its end."""
        added: list[int] = []
        for span in islice(blocks(self.text, max(start, self.start), self.end, 2 * BLOCK_CHARS), MAX_WHOLE_BLOCKS):
            added.append(self.add(span, weight, priority, lead_in=added[-1] if added else -1))
        return added

    def blocks(self, limit: int = BLOCK_CHARS) -> Iterable[Span]:
        return blocks(self.text, self.start, self.end, limit)

    def _joint(self, start: int) -> str:
        if start < self.start:  # It lies in the wrapper.
            return ""
        if start == self.start:
            return "\n"
        if not 0 <= start - self._reached < BLOCK_CHARS:
            return GAP
        between = self.text[self._reached : start]
        if between.strip() and not _FENCES.fullmatch(between):
            return GAP
        return between[between.rfind("\n") :] if "\n" in between else between[:1]

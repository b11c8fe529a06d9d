"""Finds a model's quotation in its source, and widens it to whole sentences or lines."""

from collections.abc import Iterator
from itertools import islice

from prefold_policies.compact.ledger.entries import WHOLE_PASSAGE
from prefold_policies.compact.ledger.extract.prose import statements
from prefold_policies.compact.speakers.passages import QUOTED, Voice, passages
from prefold_policies.compact.text.spans import MAX_SENTENCE_CHARS, Span, line_around
from prefold_policies.compact.tools.fields import fields_of
from prefold_policies.prompt.history import History


def located(quote: str, history: History, position: int) -> Iterator[tuple[int, int, Span]]:
    """Yields the passage, the field and the span of each match. Only white space may differ from the source."""
    for origin, passage in passages(history, position):
        values = [(field.number, field.text) for field in fields_of(passage)] if origin.voice in QUOTED else []
        whole = [(WHOLE_PASSAGE, passage)]
        for field, text in values + whole if origin.voice is Voice.CALL else whole + values:
            if found := _span_of("".join(quote.split()), text):
                for span in _lines(text, *found) if origin.voice in QUOTED else _sentences(text, *found, 0, len(text)):
                    yield origin.passage, field, span
                return


def _span_of(spelled: str, text: str) -> Span | None:
    if not spelled or (start := "".join(text.split()).find(spelled)) < 0:
        return None
    visible = (at for at, character in enumerate(text) if not character.isspace())
    offsets = list(islice(visible, start, start + len(spelled)))
    return offsets[0], offsets[-1] + 1


def _lines(text: str, start: int, end: int) -> list[Span]:
    first, last = line_around(text, start, 0, len(text))[0], line_around(text, end - 1, 0, len(text))[1]
    return [(first, last)] if last - first <= MAX_SENTENCE_CHARS else _sentences(text, start, end, first, last)


def _sentences(text: str, start: int, end: int, first: int, last: int) -> list[Span]:
    """Yields the sentences between `first` and `last` that the quotation touches."""
    return [each.span for each in statements(text, first, last) if each.span[0] < end and start < each.span[1]]

"""Answers an ask for source ids: those turns in order, as far as they fit."""

from collections.abc import Iterator

from msgspec.structs import replace

from prefold_policies.compact.readback.page import Excerpt, page, quoted, texts_of
from prefold_policies.compact.readback.wanted import Span
from prefold_policies.compact.text.spans import cut_before
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import source_id
from prefold_policies.prompt.tokens import Tokenizer

CHARS_PER_TOKEN = 8  # more than text has, so that no more of a long one is counted than could fit
SMALLEST_PIECE = 40  # characters; an answer gives at least this much, so that reading on always gets somewhere


def turns_at(history: History, spans: list[Span], before: int, max_tokens: int, tokenizer: Tokenizer) -> str:
    known = [replace(span, last=min(span.last, before - 1)) for span in spans if 0 <= span.first < before]
    unknown = [span for span in spans if not 0 <= span.first < before]
    missing = f"There is no {unknown[0]}: the earlier turns are m1 to {source_id(before - 1)}." if unknown else ""
    room = max_tokens - tokenizer.count(page([], f"{missing} {_rest(known)}:000000"))
    quotations: list[str] = []
    for number, excerpt in _excerpts(history, known):
        piece = _fitted(history, excerpt, room, tokenizer)
        # A page that is half full ends before a text that does not fit.
        if piece.goes_on and quotations and (room < max_tokens // 2 or len(piece.text) <= SMALLEST_PIECE):
            piece = replace(piece, text="")
        if piece.text:
            quotations.append(quoted(history, piece))
            room -= tokenizer.count(quotations[-1]) + 1
        if piece.goes_on:
            rest = Span(piece.position, known[number].last, piece.offset + len(piece.text))
            return page(quotations, f"{missing} {_rest([rest, *known[number + 1 :]])}".lstrip())
    if quotations:
        return page(quotations, missing)
    return missing or f"There is no text to read at {known[0]}: it is empty, withheld, or not text."


def _rest(spans: list[Span]) -> str:
    return f"There is more. For the rest, ask for {' '.join(map(str, spans))}"


def _excerpts(history: History, spans: list[Span]) -> Iterator[tuple[int, Excerpt]]:
    """With the number of its span."""
    for number, span in enumerate(spans):
        for position in range(span.first, span.last + 1):
            start, offset = span.offset if position == span.first else 0, 0
            for origin, text in texts_of(history, position):
                if (skipped := max(start - offset, 0)) < len(text):
                    yield number, Excerpt(position, offset + skipped, origin, text[skipped:], resumes=skipped > 0)
                offset += len(text)


def _fitted(history: History, excerpt: Excerpt, room: int, tokenizer: Tokenizer) -> Excerpt:
    chars = room * CHARS_PER_TOKEN
    while True:
        end = cut_before(excerpt.text, 0, max(chars, SMALLEST_PIECE))
        piece = replace(excerpt, text=excerpt.text[:end], goes_on=end < len(excerpt.text))
        tokens = tokenizer.count(quoted(history, piece)) + 1
        if tokens <= room or chars <= SMALLEST_PIECE:
            return piece
        chars = end * room // tokens

"""Answers a request for source ids with those turns in order, as far as they fit."""

from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from prefold_policies.compact.readback.page import Excerpt, page, quoted, texts_of
from prefold_policies.compact.readback.wanted import Span
from prefold_policies.compact.speakers.passages import Origin, Voice
from prefold_policies.compact.text.spans import cut_before
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Kind, Part, Role, source_id
from prefold_policies.prompt.tokens import Tokenizer

CHARS_PER_TOKEN = 8  # This is more than any text has, so no more of a long one is counted than could fit.
SMALLEST_PIECE = 40  # An answer gives at least this many characters, so that reading on always gets somewhere.
MAX_SHORTENED = 8  # A long turn gets at least an eighth of the answer, or its beginning would say too little.
SMALLEST_SHARE = 100  # It also gets at least this many tokens.
HEADING_TOKENS = 12

_VOICE_OF_KIND = {Kind.CALL: Voice.CALL, Kind.RESULT: Voice.TOOL}
_VOICE_OF_ROLE = {Role.SYSTEM: Voice.SYSTEM, Role.USER: Voice.USER, Role.ASSISTANT: Voice.ASSISTANT}


def turns_at(history: History, spans: list[Span], before: int, max_tokens: int, tokenizer: Tokenizer) -> str:
    """Long turns are shortened to an equal share, so that none uses up a range. The last line says what is left."""
    known = [replace(span, last=min(span.last, before - 1)) for span in spans if 0 <= span.first < before]
    unknown = [span for span in spans if not 0 <= span.first < before]
    missing = f"There is no {unknown[0]}: the earlier turns are m1 to {source_id(before - 1)}." if unknown else ""
    room = max_tokens - tokenizer.count(page([], f"{missing} {_rest(known)}:000000"))
    share = _share(history, known, room)
    quotations, rest = list[str](), list[Span]()
    for number, turn in _turns(known):
        # A page that is half full ends before a turn for which no full share is left.
        is_last, must_be_whole = room <= share, bool(quotations) and room < min(share, max_tokens // 2)
        given, unread = _turn(history, turn, min(room, share), tokenizer)
        if unread and must_be_whole:
            given, unread = [], turn
        quotations += given
        room -= sum([tokenizer.count(quotation) + 1 for quotation in given])
        if unread and is_last:
            rest += [replace(unread, last=known[number].last), *known[number + 1 :]]
            break
        if unread:
            rest.append(unread)
            room -= tokenizer.count(f" {unread}")
    if quotations:
        return page(quotations, f"{missing} {_rest(rest) if rest else ''}".strip())
    return missing or f"There is nothing to read at {known[0]}."


def _rest(spans: list[Span]) -> str:
    return f"There is more. For the rest, ask for {' '.join(map(str, spans))}"


def _turns(spans: list[Span]) -> Iterator[tuple[int, Span]]:
    """Yields each turn that is asked for, with the number of its span."""
    for number, span in enumerate(spans):
        for position in range(span.first, span.last + 1):
            yield number, Span(position, position, span.offset if position == span.first else 0)


def _share(history: History, spans: list[Span], room: int) -> int:
    """Returns the most tokens for one turn: what each long turn can have once the short ones are whole."""
    least, sizes, needed = max(room // MAX_SHORTENED, SMALLEST_SHARE), [], 0
    for _, turn in _turns(spans):
        sizes.append(history.tokens(turn.first, turn.first + 1) + HEADING_TOKENS)
        if (needed := needed + min(sizes[-1], least)) > room:
            return least
    left = room
    for count, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - count)):
            return share - HEADING_TOKENS  # this leaves room to say where the turn goes on
        left -= size
    return room


def _turn(history: History, turn: Span, room: int, tokenizer: Tokenizer) -> tuple[list[str], Span | None]:
    """Returns the quotations of one turn that fit, and where its unread text starts if there is any."""
    quotations: list[str] = []
    for excerpt in _excerpts(history, turn):
        piece = _fitted(history, excerpt, room, tokenizer)
        tokens = tokenizer.count(quotation := quoted(history, piece)) + 1
        if tokens > room and (quotations or room <= 0):
            return quotations, replace(turn, offset=excerpt.offset)
        quotations.append(quotation)
        room -= tokens
        if piece.goes_on:
            return quotations, replace(turn, offset=piece.offset + len(piece.text))
    return quotations, None


def _excerpts(history: History, turn: Span) -> Iterator[Excerpt]:
    """A part with no text counts as one character, so that an offset can point past it."""
    position, offset = turn.first, 0
    texts = ((origin, text, "") for origin, text in texts_of(history, position))
    for origin, text, absence in chain(texts, _absences(history, position)):
        if (skipped := max(turn.offset - offset, 0)) < (length := len(text) or 1):
            yield Excerpt(position, offset + skipped, origin, text[skipped:], resumes=skipped > 0, absence=absence)
        offset += length


def _absences(history: History, position: int) -> Iterator[tuple[Origin, str, str]]:
    """Yields the parts that have no text to quote, each with the reason. Left out, they would seem not to exist."""
    item, seen = history.items[position], set[tuple[Voice, str]]()
    answered = {part.ref for part in item.parts if part.kind is Kind.RESULT and part.text.strip()}
    for index, part in enumerate(item.parts):
        is_named = part.kind is Kind.RESULT or (part.kind is Kind.CALL and part.tool)
        voice = _VOICE_OF_KIND[part.kind] if is_named else _VOICE_OF_ROLE.get(item.role, Voice.TOOL)
        absence = _absence(part) if part.withheld or part.tool or part.ref not in answered else ""
        if absence and (is_named or (voice, absence) not in seen):
            seen.add((voice, absence))
            yield Origin(voice, part=index), "", absence


def _absence(part: Part) -> str:
    if part.withheld:
        return (
            f"withheld; it {'failed' if part.failed else 'reported no error'}"
            if part.kind is Kind.RESULT
            else "withheld"
        )
    if part.kind is Kind.RESULT and not part.text.strip():
        return "empty"
    return "not text" if part.kind is Kind.OPAQUE and part.size else ""


def _fitted(history: History, excerpt: Excerpt, room: int, tokenizer: Tokenizer) -> Excerpt:
    chars = room * CHARS_PER_TOKEN
    while True:
        end = cut_before(excerpt.text, 0, max(chars, SMALLEST_PIECE))
        piece = replace(excerpt, text=excerpt.text[:end], goes_on=end < len(excerpt.text))
        tokens = tokenizer.count(quoted(history, piece)) + 1
        if tokens <= room or chars <= SMALLEST_PIECE:
            return piece
        chars = min(end * room // tokens, chars - 1)

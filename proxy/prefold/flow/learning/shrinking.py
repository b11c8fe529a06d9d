"""What to try after the upstream found a request too large, in tokens, in images or in bytes.

The new limits come from a few fixed steps. So replicas that were refused at different sizes mostly come to rest on
the same step, and send the same prompts again.
"""

import re
from collections.abc import Callable, Iterator

from msgspec import Struct

from prefold.apis.common.refusals import Overflow, overflow_in, says_too_many_bytes, too_many_images_in
from prefold.apis.registry import WIRES
from prefold.engine.preparing import Prepared
from prefold.flow.learning.counts import MAX_DENSITY, density_for
from prefold.flow.learning.lessons import NO_LESSON, Lesson

# How far below the refused size each further try aims. The first steps are small, so as to lose no more history than
# is needed. The later ones are large, so that a history of 300 windows still gets there.
SHRINKS = (1, 1, 1, 2, 4, 4, 4)
CEILINGS = tuple(size << power for power in range(13) for size in (400, 600))  # 3,200 is about 80% of 4,096
BODY_SIZES = tuple(size << power for power in range(10, 22) for size in (32, 48))
MIN_WINDOW = 256

WORDINGS = tuple({id(wire.format.refusals): wire.format.refusals for wire in WIRES}.values())

_ESCAPE = re.compile(rb"\\u00([2-7][0-9a-f])")


class Remedy(Struct, frozen=True):
    lessons: list[Lesson]  # to try in this order; the first whose prompt is `small_enough` is sent
    small_enough: Callable[[Prepared], bool]
    stated: Lesson = NO_LESSON  # what the error says of the server itself
    quote: str = ""  # the words that say it


def remedy_for(status: int, error: str, refused: Prepared, shrink: int) -> Remedy | None:
    """None if the error is not about size."""
    if overflow := overflow_in(error, WORDINGS):
        return _fewer_tokens(overflow, refused.tokens, shrink)
    if (too_many := too_many_images_in(error, WORDINGS)) and (sent := _images(refused)):
        stated = Lesson(max_images=too_many.limit) if 0 < too_many.limit < sent else NO_LESSON
        most = stated.max_images or sent // 2
        return Remedy([Lesson(max_images=most)], lambda again: _images(again) <= most, stated, too_many.quote)
    if status == 413 or says_too_many_bytes(error, WORDINGS):
        size = len(refused.outgoing.body)
        lessons = [Lesson(max_bytes=step) for step in _steps(BODY_SIZES, size - 1, shrink)]
        return Remedy(lessons, lambda again: len(again.outgoing.body) < size)
    return None


def is_echo(quote: str, body: bytes) -> bool:
    """Errors often repeat a part of the request. A client must not get to state the server's limits in that way."""
    plain = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), body.lower()).lower()
    return quote.lower().encode() in plain


def _fewer_tokens(overflow: Overflow, sent: int, shrink: int) -> Remedy:
    allowed, stated, known = sent - 1, NO_LESSON, NO_LESSON
    if overflow.limit >= MIN_WINDOW:
        stated = known = Lesson(window=overflow.limit)
        room = overflow.limit - overflow.output
        ratio = max(overflow.prompt, room) / max(sent, 1)  # the least that it can be, whatever figures there are
        if ratio <= MAX_DENSITY:  # any more comes from something that we cannot see, such as a linked file
            known = Lesson(window=overflow.limit, density=density_for(ratio))
            allowed = min(allowed, int(room / ratio) if overflow.prompt > room else room)
    ceilings = [known.merged(Lesson(ceiling=step)) for step in _steps(CEILINGS, allowed, shrink)]
    return Remedy([known, *ceilings], lambda again: again.tokens <= allowed, stated, overflow.quote)


def _steps(ladder: tuple[int, ...], most: int, shrink: int) -> Iterator[int]:
    """The step to aim for, and then larger ones, for a prompt whose head alone is above it."""
    steps = [step for step in ladder if step <= most]
    below = sum(step * shrink <= most for step in steps)
    yield from steps[max(below - 1, 0) :]
    if steps:
        yield most * 19 // 20


def _images(prepared: Prepared) -> int:
    return prepared.shaped.bulk.images if prepared.shaped else 0

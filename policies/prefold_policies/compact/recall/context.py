"""Finds what must be recalled with a sentence, so that it does not mislead, by the ledger's rules."""

from collections.abc import Iterator

from prefold_policies.compact.search.index import Hit
from prefold_policies.compact.speakers.passages import Voice, passages
from prefold_policies.compact.text.spans import sentences, trimmed
from prefold_policies.compact.tools.failures import failures_in, has_failed
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Role

WHOLE_MESSAGE_CHARS = 600  # A longer message is recalled by its ends and the sentences around the match.
SHORT_REPLY_CHARS = 24
MAX_STEPS = 400  # A person's next message is looked for among so many items.


def with_context(history: History, sentence: Hit, end: int) -> list[Hit]:
    """Returns the sentence and all that it needs from before the position `end`, or nothing if it must not be shown."""
    voice = sentence.origin.voice
    if voice is Voice.TOOL and _reports_a_failure(sentence.whole):
        return []  # Only the ledger knows how that effort ended.
    if voice is Voice.USER:
        following = _next_message(history, sentence.position, end, sentence.origin.name)
        said = [*_around(sentence), *following]
        return said + [asked for hit in (sentence, *following[:1]) for asked in _question_before(history, hit)]
    if voice is Voice.ASSISTANT:
        own = _around(sentence)
        asks = any(hit.text.endswith(("?", "？")) for hit in own)
        return own + (_next_message(history, sentence.position, end, None) if asks else [])
    return [sentence]


def _reports_a_failure(result: str) -> bool:
    return has_failed(result) or any(failures_in(result, 0, len(result)))


def _around(sentence: Hit) -> list[Hit]:
    """A person's sentence comes with its whole message, and the assistant's with the sentences that follow it."""
    every = list(_sentences(sentence))
    at = next((at for at, hit in enumerate(every) if hit.end > sentence.start), 0)
    if sentence.origin.voice is not Voice.USER:
        return every[at : at + 2]
    return every if len(sentence.whole) <= WHOLE_MESSAGE_CHARS else [*every[:2], *every[at : at + 2], *every[-2:]]


def _next_message(history: History, after: int, end: int, name: str | None) -> list[Hit]:
    """Returns the sentences of the next message from the person of that name, or from anyone."""
    for position in range(after + 1, min(end, after + MAX_STEPS)):
        if history.role(position) in (Role.USER, Role.TOOL):
            said = [hit for hit in _spoken(history, position, Voice.USER) if name in (None, hit.origin.name)]
            if said:
                return [each for hit in said for each in _around(hit)]
    return []


def _question_before(history: History, reply: Hit) -> list[Hit]:
    if len(reply.whole.encode()) > SHORT_REPLY_CHARS or not reply.position:
        return []
    said = [each for hit in _spoken(history, reply.position - 1, Voice.ASSISTANT) for each in _sentences(hit)]
    return said if any(hit.text.endswith(("?", "？")) for hit in said) else said[-1:]


def _spoken(history: History, position: int, voice: Voice) -> list[Hit]:
    found = enumerate(passages(history, position))
    return [
        Hit(position, at, origin, text, *trimmed(text, 0, len(text)))
        for at, (origin, text) in found
        if origin.voice is voice
    ]


def _sentences(hit: Hit) -> Iterator[Hit]:
    for start, end in sentences(hit.whole, 0, len(hit.whole)):
        yield Hit(hit.position, hit.stretch, hit.origin, hit.whole, start, end)

"""Finds what we noted of a conversation at one of its earlier requests, with no session id."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from prefold.upstream.recent import Recent
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Role

MAX_ENTRIES = 20_000
IDLE_SECONDS = 6 * 3600
MAX_ITEMS_BACK = 1024  # a conversation that has grown by more since we last saw it counts as new

T = TypeVar("T")


class ByHistory(Generic[T]):
    """A note is kept under the digest of a request's whole history, so only requests that continue it find the note.

    Two conversations that open alike therefore share nothing from the turn at which they differ.
    """

    def __init__(self) -> None:
        self._notes = Recent[T](MAX_ENTRIES, IDLE_SECONDS)
        self._openings = Recent[bool](MAX_ENTRIES, IDLE_SECONDS)  # saves the search for most conversations

    def find(self, scope: Hashable, conversation: Conversation) -> T | None:
        history = conversation.history
        if not (self._openings and self._openings.get((scope, history.chain[1]))):
            return None
        lengths = range(len(history.items), 0, -1)[:MAX_ITEMS_BACK]
        return next(filter(None, (self._notes.get(key_at(scope, conversation, length)) for length in lengths)), None)

    def put(self, scope: Hashable, conversation: Conversation, note: T) -> None:
        self._openings.put((scope, conversation.history.chain[1]), True)
        self._notes.put(key_at(scope, conversation, len(conversation.history.items)), note)


def key_at(scope: Hashable, conversation: Conversation, length: int) -> Hashable:
    """The system text is left out, since it may hold a clock. Only a lone message says too little to do without it."""
    head = (conversation.tools.tokens, *(item.digest for item in conversation.system)) if length == 1 else ()
    return scope, conversation.history.chain[length], head


def request_lengths(history: History) -> Iterator[int]:
    """The history's length at this request, then at the one before it, and so on."""
    at_end = True
    for length in range(len(history.items), 0, -1):
        if history.role(length - 1) is Role.ASSISTANT:
            at_end = True
        elif at_end:
            at_end = False
            yield length

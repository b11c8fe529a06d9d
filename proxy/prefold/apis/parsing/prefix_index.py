"""Recognises the history that an earlier request has brought, without keeping its text.

Hashing those bytes is some hundreds of times cheaper than reading them. What is kept for a conversation is where its
items lie and what they add up to: about 30 bytes for each.
"""

from array import array
from collections.abc import Hashable

from blake3 import blake3
from msgspec import Struct

from prefold_policies.effort import spend
from prefold_policies.memo import Memo
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.history import History
from prefold_policies.prompt.models import Counting

STRIDE = 4096  # a prefix is filed under a whole number of these blocks
SAMPLE = 512
MAX_PROBES = 512
MAX_TRIES = 8
HASHES_PER_COUNT = 128  # how many bytes are hashed and copied in the time that counting one takes
ITEM_BYTES, NOTE_BYTES, PREFIX_BYTES = 40, 400, 1000


class KnownPrefix(Struct, frozen=True):
    """The first items of a history array. Offsets count from its opening bracket."""

    starts: "array[int]"
    stops: "array[int]"
    counting: Counting
    leading: int  # how many of them are system messages, which are not part of `history`
    history: History  # without its items


class KnownBody(Struct, frozen=True):
    """A body whose first `length` bytes of history were seen before. They hold the prefix, and maybe a little more."""

    prefix: KnownPrefix
    start: int  # of the array, in the body
    length: int
    hasher: blake3  # which has taken those bytes


class PrefixIndex:
    def __init__(self, api: Api, known: Memo, hints: Memo) -> None:
        self._api, self._known, self._hints = api, known, hints

    def find(self, body: bytes, start: int) -> KnownBody | None:
        """Returns the longest known prefix of the array at `start`.

        A hint says only that a length is worth hashing. The digest alone decides. It is cryptographic, because a
        collision would let one caller's history be read as another's.
        """
        view, tries = memoryview(body)[start:], 0
        for length in range(len(view) // STRIDE * STRIDE, 0, -STRIDE)[:MAX_PROBES]:
            if not self._hints.get(_hint(view, length)):
                continue
            spend(length // HASHES_PER_COUNT)
            hasher = blake3(view[:length])
            if prefix := self._known.get(self._key(hasher)):
                return KnownBody(prefix, start, length, hasher)
            if (tries := tries + 1) == MAX_TRIES:
                break
        return None

    def remember(self, history: memoryview, length: int, prefix: KnownPrefix, extends: KnownBody | None) -> None:
        """Files the prefix under the first `length` bytes of `history`, in place of the prefix that it extends."""
        hasher, hashed = (extends.hasher.copy(), extends.length) if extends else (blake3(), 0)
        last = self._key(hasher) if extends else None
        size = PREFIX_BYTES + ITEM_BYTES * len(prefix.starts) + NOTE_BYTES * len(prefix.history.notable)
        self._known.put(self._key(hasher.update(history[hashed:length])), prefix, size, succeeds=last)
        self._hints.put(_hint(history, length), True)

    def _key(self, hasher: blake3) -> Hashable:
        return self._api, hasher.digest()


def _hint(history: memoryview, length: int) -> Hashable:
    return hash(bytes(history[length - SAMPLE : length])) + length  # a view would hash all that lies behind it

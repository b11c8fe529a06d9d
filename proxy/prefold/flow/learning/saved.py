"""Keeps each conversation's density in the store, for servers with a window of their own.

llama.cpp and Ollama do not refuse a prompt that leaves the reply too little room: they cut the reply, or the prompt.
So a worker that is new to a conversation cannot afford to find its density out by trying.
"""

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from itertools import islice

from prefold.flow.learning.by_history import IDLE_SECONDS, key_at, request_lengths
from prefold.flow.learning.counts import DENSITIES
from prefold_cache_keys.protocols import StoreUnavailable, ValueStore
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.item import digest_of

MAX_REQUESTS_BACK = 16

_BY_VALUE = {b"%.2f" % step: step for step in DENSITIES}


class SavedDensities:
    """Only a digest and a number are stored. If the store is down, the worker learns by itself."""

    def __init__(self, store: ValueStore) -> None:
        self._store = store
        self._writes: set[asyncio.Task[None]] = set()

    async def load(self, scope: Hashable, conversation: Conversation) -> float:
        lengths = islice(request_lengths(conversation.history), MAX_REQUESTS_BACK)
        with suppress(StoreUnavailable):
            values = await self._store.get_many([_key(scope, conversation, length) for length in lengths])
            return max((_BY_VALUE.get(value or b"", 1.0) for value in values), default=1.0)
        return 1.0

    def save(self, scope: Hashable, conversation: Conversation, density: float) -> None:
        key = _key(scope, conversation, len(conversation.history.items))
        self._writes.add(write := asyncio.create_task(self._put(key, b"%.2f" % density)))
        write.add_done_callback(self._writes.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._writes)

    async def _put(self, key: str, value: bytes) -> None:
        with suppress(StoreUnavailable):
            await self._store.put(key, value, IDLE_SECONDS)


def _key(scope: Hashable, conversation: Conversation, length: int) -> str:
    return "density:" + digest_of(ascii(key_at(scope, conversation, length)).encode()).hex()

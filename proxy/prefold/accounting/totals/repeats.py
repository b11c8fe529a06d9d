"""Finds tool calls that repeat an earlier one. A distant repeat is a sign of forgetting, with or without a fold."""

from array import array
from collections.abc import Hashable
from zlib import crc32

from msgspec import Struct

from prefold_policies.memo import Memo
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import NO_DIGEST, Digest, Kind, Role

MAX_ITEMS = 1000  # how far back a history is read when it is first seen
MAX_CALLS = 1000  # remembered for one conversation
_CHECKSUM_BYTES = 4


class Calls(Struct, frozen=True, gc=False):
    """The calls among a history's first `length` items."""

    length: int = 0
    link: Digest = NO_DIGEST
    checksums: bytes = b""
    ends: bytes = b""  # an array of where each lies, in tokens


class Repeats:
    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    def distances(self, conversation: Hashable, history: History, reply_at: int) -> list[int]:
        """For each call from `reply_at` on, how many tokens back it was last made; 0 if it is new."""
        key, length = (conversation, history.chain[1]), len(history.items)
        known: Calls = self._memo.get(key) or Calls()
        if known.length > length or history.chain[known.length] != known.link:
            known = Calls()
        checksums, ends, found = bytearray(known.checksums), array("I", known.ends), []
        for at in range(max(known.length, length - MAX_ITEMS), length):
            for checksum in _checksums(history, at):
                if at >= reply_at:
                    last = checksums.rfind(checksum)
                    found.append(0 if last < 0 else history.ends[at] - ends[last // _CHECKSUM_BYTES])
                checksums += checksum
                ends.append(history.ends[at])
        calls = Calls(
            length, history.chain[length], bytes(checksums[-MAX_CALLS * _CHECKSUM_BYTES :]), ends[-MAX_CALLS:].tobytes()
        )
        self._memo.put(key, calls, len(calls.checksums) + len(calls.ends))
        return found


def _checksums(history: History, at: int) -> list[bytes]:
    if history.settled[at + 1] or history.role(at) is not Role.ASSISTANT:  # This needs no parsing of the item.
        return []
    calls = [f"{part.tool} {part.text}" for part in history.items[at].parts if part.kind is Kind.CALL]
    return [crc32(call.encode(errors="replace")).to_bytes(_CHECKSUM_BYTES) for call in calls]

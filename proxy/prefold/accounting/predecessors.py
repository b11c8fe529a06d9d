"""Finds the request that another one continues, by the client's history alone and within one caller."""

from functools import lru_cache

from msgspec import Struct

from prefold.accounting.trail import Trail, bytes_shared, landmarks_of, previous_end
from prefold.request.caller import Caller
from prefold_cache_keys.keys import framed
from prefold_policies.memo import Memo
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import digest_of

TRAIL_BYTES = 700
_BUT_LAST = b"<"


class Predecessor(Struct, frozen=True, gc=False):
    trail: Trail
    kept: int  # how many of its history items lead this request unchanged

    @property
    def edited(self) -> bool:
        return self.kept < self.trail.length


class TrailKeys(Struct, frozen=True, gc=False):
    """What a history is filed under. An edit changes its digest chain, so the last two keys do without part of it."""

    exact: bytes  # with the model and the head, which tell apart conversations that open alike
    history: bytes
    all_but_last: bytes = b""
    last: bytes = b""

    @property
    def with_one_more(self) -> bytes:
        """The `all_but_last` of this history followed by any one item."""
        return self.history + _BUT_LAST


class Search(Struct, frozen=True, gc=False):
    """One request's trail, the keys that it leaves, and those that the request before it would have left."""

    trail: Trail
    history: History
    sibling_key: bytes
    own: TrailKeys
    earlier: TrailKeys | None
    earlier_length: int


def search_for(caller: Caller, history: History, trail: Trail) -> Search:
    account, who = _digests(caller.tenant, caller.credential, caller.principal)
    head = b"%b%x:%x" % (trail.shaped.system, trail.shaped.tools, trail.model)

    def keys(length: int) -> TrailKeys:
        whole = who + history.chain[length]
        if length < 2:
            return TrailKeys(whole + head, whole)
        all_but_last = who + history.chain[length - 1] + _BUT_LAST
        return TrailKeys(whole + head, whole, all_but_last, who + history.items[length - 1].digest)

    end = previous_end(history)
    return Search(trail, history, account + head, keys(trail.length), keys(end) if end else None, end)


class Trails:
    """The trails that this process knows of."""

    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    def get(self, key: bytes) -> Trail | None:
        trail: Trail | None = self._memo.get(key)
        return trail

    def put(self, keys: list[bytes], trail: Trail) -> None:
        size = (TRAIL_BYTES + len(trail.links) + len(trail.client.lines)) // len(keys)
        for key in keys:
            self._memo.put(key, trail, size)

    def leave(self, search: Search) -> None:
        own = search.own
        keys = [own.exact, own.history, own.all_but_last, own.last] if own.last else [own.exact, own.history]
        self.put([*keys, search.sibling_key] if search.trail.changed else keys, search.trail)

    def predecessor(self, search: Search) -> Predecessor | None:
        own, earlier = search.own, search.earlier
        # With no reply in it yet, a history under another head or model is a new conversation.
        for key in (own.exact, earlier.exact, earlier.history, own.history) if earlier else (own.exact,):
            if found := self._other(key, search):
                return Predecessor(found, found.length)
        return self._before_edit(search, earlier) if earlier else None

    def sibling(self, search: Search) -> Trail | None:
        """The latest request that was shaped to the same head, if it may still be in the provider's cache."""
        found = self._other(search.sibling_key, search)
        return found if found and search.trail.time - found.time <= found.lifetime else None

    def _before_edit(self, search: Search, earlier: TrailKeys) -> Predecessor | None:
        # Its last item was changed, or was a reminder that the client sends only once.
        for key in earlier.all_but_last, earlier.with_one_more:
            if found := self._other(key, search):
                return Predecessor(found, found.length - 1)
        for keys, length in (earlier, search.earlier_length), (search.own, search.trail.length):
            # Many conversations end in "yes", so something else must match too.
            found = self._other(keys.last, search)
            if found and not set(found.landmarks).isdisjoint(landmarks_of(search.history, length)):
                kept = bytes_shared(found.links, search.trail.links) // 2
                return Predecessor(found, min(kept, found.length - 1))
        return None

    def _other(self, key: bytes, search: Search) -> Trail | None:
        found = self.get(key)
        return found if found and found.request_id != search.trail.request_id else None


@lru_cache(maxsize=1024)
def _digests(tenant: str, credential: str, principal: str | None) -> tuple[bytes, bytes]:
    """Of the account, whose requests share the provider's cache, and of the caller."""
    return digest_of(framed((tenant, credential))), digest_of(framed((tenant, credential, principal)))

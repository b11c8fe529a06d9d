"""Finds the request that another one continues, by the client's history alone and within one caller."""

from functools import lru_cache

from msgspec import Struct

from prefold.accounting.prefixes.fingerprint import Fingerprint, bytes_shared, previous_end, sample_digests_of
from prefold.request.caller import Caller
from prefold_cache_keys.keys import framed
from prefold_policies.memo import Memo
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import digest_of

FINGERPRINT_BYTES = 700
_BUT_LAST = b"<"


class Predecessor(Struct, frozen=True, gc=False):
    fingerprint: Fingerprint
    kept: int  # how many of its history items lead this request unchanged

    @property
    def edited(self) -> bool:
        return self.kept < self.fingerprint.length


class FingerprintKeys(Struct, frozen=True, gc=False):
    """The keys under which a fingerprint is stored. The last two ignore part of the history, to survive an edit."""

    exact: bytes  # with the model and the head, which tell apart conversations that open alike
    history: bytes
    all_but_last: bytes = b""
    last: bytes = b""

    @property
    def with_one_more(self) -> bytes:
        """The `all_but_last` of this history followed by any one item."""
        return self.history + _BUT_LAST


class PredecessorSearch(Struct, frozen=True, gc=False):
    """One request's fingerprint, its own keys, and the keys that the request before it would have had."""

    fingerprint: Fingerprint
    history: History
    sibling_key: bytes
    own: FingerprintKeys
    earlier: FingerprintKeys | None
    earlier_length: int


def search_for(caller: Caller, history: History, fingerprint: Fingerprint) -> PredecessorSearch:
    account, who = _digests(caller.tenant, caller.credential, caller.principal)
    head = b"%b%x:%x" % (fingerprint.shaped.system, fingerprint.shaped.tools, fingerprint.model)

    def keys(length: int) -> FingerprintKeys:
        whole = who + history.chain[length]
        if length < 2:
            return FingerprintKeys(whole + head, whole)
        all_but_last = who + history.chain[length - 1] + _BUT_LAST
        return FingerprintKeys(whole + head, whole, all_but_last, who + history.items[length - 1].digest)

    end = previous_end(history)
    return PredecessorSearch(
        fingerprint, history, account + head, keys(fingerprint.length), keys(end) if end else None, end
    )


class Fingerprints:
    """The fingerprints that this process knows of."""

    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    def get(self, key: bytes) -> Fingerprint | None:
        fingerprint: Fingerprint | None = self._memo.get(key)
        return fingerprint

    def put(self, keys: list[bytes], fingerprint: Fingerprint) -> None:
        size = (FINGERPRINT_BYTES + len(fingerprint.links) + len(fingerprint.client.lines)) // len(keys)
        for key in keys:
            self._memo.put(key, fingerprint, size)

    def remember(self, search: PredecessorSearch) -> None:
        own = search.own
        keys = [own.exact, own.history, own.all_but_last, own.last] if own.last else [own.exact, own.history]
        self.put([*keys, search.sibling_key] if search.fingerprint.changed else keys, search.fingerprint)

    def predecessor(self, search: PredecessorSearch) -> Predecessor | None:
        own, earlier = search.own, search.earlier
        # With no reply in it yet, a history under another head or model is a new conversation.
        for key in (own.exact, earlier.exact, earlier.history, own.history) if earlier else (own.exact,):
            if found := self._other(key, search):
                return Predecessor(found, found.length)
        return self._before_edit(search, earlier) if earlier else None

    def sibling(self, search: PredecessorSearch) -> Fingerprint | None:
        """Returns the latest request that was shaped to the same head, if it may still be in the provider's cache."""
        found = self._other(search.sibling_key, search)
        return found if found and search.fingerprint.time - found.time <= found.lifetime else None

    def _before_edit(self, search: PredecessorSearch, earlier: FingerprintKeys) -> Predecessor | None:
        # Its last item was changed, or was a reminder that the client sends only once.
        for key in earlier.all_but_last, earlier.with_one_more:
            if found := self._other(key, search):
                return Predecessor(found, found.length - 1)
        for keys, length in (earlier, search.earlier_length), (search.own, search.fingerprint.length):
            # Many conversations end in "yes", so something else must match too.
            found = self._other(keys.last, search)
            if found and not set(found.sample_digests).isdisjoint(sample_digests_of(search.history, length)):
                kept = bytes_shared(found.links, search.fingerprint.links) // 2
                return Predecessor(found, min(kept, found.length - 1))
        return None

    def _other(self, key: bytes, search: PredecessorSearch) -> Fingerprint | None:
        found = self.get(key)
        return found if found and found.request_id != search.fingerprint.request_id else None


@lru_cache(maxsize=1024)
def _digests(tenant: str, credential: str, principal: str | None) -> tuple[bytes, bytes]:
    """Returns a digest of the account, whose requests share the provider's cache, and one of the caller."""
    return digest_of(framed((tenant, credential))), digest_of(framed((tenant, credential, principal)))

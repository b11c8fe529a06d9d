"""Which conversations a rule with a `share` applies to.

A change to these hashes would move running conversations between sides, so they rest on no digest of the history's.
"""

import hashlib

from prefold_policies.effort import spend
from prefold_policies.memo import Memo
from prefold_policies.prompt.history import History

BY_OPENING = "opening-"
MAX_OPENING_MESSAGES = 16
_DRAWS = 2**48
_HASHES_PER_COUNT = 32

_OPENINGS = Memo(2 * 2**20)


def is_in_share(rule: str, share: float, conversation: str | None) -> bool:
    """A conversation draws one number for each rule, so a larger share keeps all that a smaller one had."""
    if conversation is None:
        return share == 1
    return int(_hash(f"{rule}\n{conversation}")[:12], 16) < share * _DRAWS


def name_by_opening(history: History, *caller: str | None) -> str | None:
    """Names a conversation that has no id by its first user messages. System text may change, so it plays no part."""
    if not history.user_turns:
        return None
    start = end = history.user_turns[0]
    for position in history.user_turns[:MAX_OPENING_MESSAGES]:
        end += position == end
    if end == len(history.items):  # most such requests are never continued
        return _name(history, range(start, end), caller)
    name: str | None = _OPENINGS.get(key := (history.chain[end], caller))
    if name is None:
        _OPENINGS.put(key, name := _name(history, range(start, end), caller), sum(map(len, filter(None, caller))))
    return name


def _name(history: History, opening: range, caller: tuple[str | None, ...]) -> str:
    texts = [part.text or part.ref for at in opening for part in history.items[at].parts]
    text = "\0".join([*[each or "" for each in caller], *texts])
    spend(len(text) // _HASHES_PER_COUNT)
    return BY_OPENING + _hash(text)[:16]


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()

"""Finds the values that the user stated and the names that the agent reused, and looks for them in a prompt."""

import re
from collections.abc import Iterable, Sequence, Set

from prefold_policies.memo import Memo
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.item import Item, Kind

MEMO_BYTES = 128 * 2**20
WORD_BYTES = 100

_ESCAPE = re.compile(r"\\(?:[nrt]|u[0-9a-f]{4})")  # Calls and results hold JSON's escapes.
_WORD = re.compile(r"\w+(?:(?:[.-]|(?<=\d)[,:](?=\d))\w+)*", re.ASCII)
# An underscore, a digit beside a letter, a capital inside, a file's extension, or a long number.
_IDENTIFIER = re.compile(r"\w_|_\w|[A-Za-z]-?\d|\d[A-Za-z]|[a-z][A-Z]|\w\.[a-z]{1,4}$|^\d{5}")
_PROPER_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}\b")


class Words:
    """Splits each item into words once, and remembers them."""

    def __init__(self) -> None:
        self._memo = Memo(MEMO_BYTES)

    def of(self, item: Item) -> frozenset[str]:
        words: frozenset[str] | None = self._memo.get(item.digest)
        if words is None:
            words = _words(item.text)
            self._memo.put(item.digest, words, WORD_BYTES * len(words))
        return words

    def count_in(self, prompt: Sequence[Item], wanted: Set[str]) -> int:
        missing = set(wanted)
        for item in prompt:
            if not missing:
                break
            missing -= missing & self.of(item)
        return len(wanted) - len(missing)

    def stated(self, conversation: Conversation) -> set[str]:
        """The numbers, identifiers and proper names that the user wrote after the first message."""
        history = conversation.history
        values: set[str] = set()
        for item in (history.items[position] for position in history.user_turns[1:]):
            if (found := self._memo.get(("stated", item.digest))) is None:
                names = set(_PROPER_NAME.findall(item.text))
                found = [word for word in self.of(item) if word in names or _is_value(word)]
                self._memo.put(("stated", item.digest), found, WORD_BYTES * len(found))
            values.update(found)
        return values.difference(*map(self.of, _always_sent(conversation)))


class LastMentions:
    """Tracks where each word last occurred in one growing history."""

    def __init__(self, words: Words) -> None:
        self._words = words
        self._last: dict[str, int] = {}
        self._length = 0

    def reused(self, conversation: Conversation, reply: Iterable[Item], distance: int) -> set[str]:
        """The identifiers in the reply's tool calls that were last seen more than `distance` tokens ago."""
        history = conversation.history
        calls = (part.text for item in reply for part in item.parts if part.kind is Kind.CALL)
        names = {word for text in calls for word in _whole_words(text) if _is_identifier(word)}
        if not names:
            return names
        for position in range(self._length, len(history.items)):
            self._last.update(dict.fromkeys(self._words.of(history.items[position]), position))
        self._length = len(history.items)
        far = {name for name in names if name in self._last and history.tokens(self._last[name] + 1) > distance}
        return far.difference(*map(self._words.of, _always_sent(conversation)))


def _always_sent(conversation: Conversation) -> list[Item]:
    history = conversation.history
    return [*conversation.system, *(history.items[position] for position in history.user_turns[:1])]


def _whole_words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(_ESCAPE.sub(" ", text)))


def _words(text: str) -> frozenset[str]:
    """`order.total` also mentions `order` and `total`, but `12.50` is one number."""
    words = _whole_words(text)
    return words.union(*(word.split(".") for word in words if "." in word and not word[0].isdigit()))


def _is_identifier(word: str) -> bool:
    return len(word) > 3 and bool(_IDENTIFIER.search(word))


def _is_value(word: str) -> bool:
    return len(word) > 1 and (word[0].isdigit() or _is_identifier(word))

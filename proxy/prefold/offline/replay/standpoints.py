"""Counts each conversation once, by its newest request, however many records repeat its beginning."""

from msgspec import Struct

from prefold.config.options import MIB
from prefold.offline.replay.results import Results, Row
from prefold.offline.replay.scripts import Script, head_of
from prefold_policies.memo import Memo

MEMO_BYTES = 64 * MIB
ROW_BYTES = 100


class Standpoint(Struct, frozen=True):
    """A conversation's figures at its newest request. They are taken back if a later record continues it."""

    conversations: int = 0
    stated: int = 0
    rows: tuple[tuple[Row, int, int], ...] = ()  # each with its folds, and the stated values that it kept


class Standpoints:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._standpoints, self._last_heads = Memo(MEMO_BYTES), Memo(MEMO_BYTES)

    def resume(self, script: Script) -> int:
        """The length of the longest earlier record that this history continues or repeats."""
        history, head = script.whole.history, head_of(script.whole)
        for length in range(len(script.items), 0, -1):
            link = history.chain[length]
            if (last_head := self._last_heads.get(link)) is None:
                continue
            # A head may change as a conversation goes on, but the same whole under another head is a second run.
            for each in (head,) if script.by_turns and length == len(script.items) else (head, last_head):
                if standpoint := self._standpoints.get((link, each)):
                    self.count(standpoint, -1)
                    self._standpoints.put((link, each), Standpoint())
                    return length
        return 0

    def remember(self, script: Script, standpoint: Standpoint) -> None:
        link, head = script.whole.history.chain[-1], head_of(script.whole)
        self._standpoints.put((link, head), standpoint, ROW_BYTES * len(standpoint.rows))
        self._last_heads.put(link, head)

    def is_first(self, session: str, agent: str) -> bool:
        """For an agent's log, which says itself what belongs together."""
        is_first = self._last_heads.get((session, agent)) is None
        self._last_heads.put((session, agent), 0)
        return is_first

    def count(self, standpoint: Standpoint, sign: int = 1) -> None:
        results = self._results
        results.conversations += sign * standpoint.conversations
        results.stated_values += sign * standpoint.stated
        for row, folds, kept in standpoint.rows:
            results.scores[row].folds += sign * folds
            results.scores[row].stated_values_kept += sign * kept

"""Tells which conversation a recording belongs to, so that each is counted once however many records it has."""

from prefold.config.options import MIB
from prefold.offline.replay.play.parsing import ParsedLog, head_of
from prefold.offline.replay.report.results import Results
from prefold_policies.memo import Memo

MEMO_BYTES = 64 * MIB

_CONTINUED = -1  # A later record has carried this one on, so any other that does is a fork.


class ConversationIndex:
    """Numbers the conversations from 0, in the order in which they are first seen."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._numbers, self._last_heads = Memo(MEMO_BYTES), Memo(MEMO_BYTES)

    def of_session(self, session: str, agent: str) -> int:
        """An agent's log says by itself what belongs together."""
        number: int | None = self._numbers.get((session, agent))
        if number is None:
            self._numbers.put((session, agent), number := self._results.add_conversation())
        return number

    def of_record(self, log: ParsedLog) -> tuple[int, int]:
        """Returns the conversation's number, and how many of its items an earlier record has had."""
        link, head = log.whole.history.chain[-1], head_of(log.whole)
        number, known = self._take_earlier(log, head)
        if number == _CONTINUED:
            number = self._results.add_conversation()
        self._numbers.put((link, head), number)
        self._last_heads.put(link, head)
        return number, known

    def _take_earlier(self, log: ParsedLog, head: int) -> tuple[int, int]:
        """Finds the longest earlier record that this one continues or repeats."""
        for length in range(len(log.items), 0, -1):
            link = log.whole.history.chain[length]
            if (last_head := self._last_heads.get(link)) is None:
                continue
            # A head may change as a conversation goes on, but the same whole history under another is a second run.
            for each in (head,) if log.by_turns and length == len(log.items) else (head, last_head):
                if (number := self._numbers.get((link, each))) is not None:
                    self._numbers.put((link, each), _CONTINUED)
                    return number, length
        return _CONTINUED, 0

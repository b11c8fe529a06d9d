"""The history that a logged client would have sent under a budget, which may differ from the one that it did send."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from prefold.offline.replay.play.parsing import ParsedLog
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Role


class Client:
    """Follows a log from its start.

    Agents compact when the provider reports a large prompt. Under a smaller budget it never does, so the client skips
    those compactions and its history keeps growing.
    """

    def __init__(self, log: ParsedLog, notes: Mapping[int, Sequence[Item]]) -> None:
        """`notes` were written in earlier requests, each after that many of the log's items."""
        self.history = History()
        self.items: list[Item] = []  # The same items as a list, which is faster to copy.
        self.summarised: list[Item] = []  # What it had summarised for the current request, if anything.
        self._log, self._position = log, 0
        self._compactions = list(reversed(log.compactions))
        self._notes = sorted(notes.items(), reverse=True)

    def advance(self, end: int, budget: float | None) -> None:
        """Moves on to the request after `end` of the log's items. `budget` is in the tokens that we count."""
        log = self._log
        self._notes = [note for note in self._notes if note[0] != end]  # This request is about to be played again.
        if end > self._position:
            self.summarised = []
        while self._compactions and self._compactions[-1].end <= end:
            compaction = self._compactions.pop()
            self._read_to(compaction.start)
            if budget is None or log.tokens(compaction.start) <= budget:
                is_new = not any(item.role is Role.ASSISTANT for item in log.items[compaction.end : end])
                self.summarised, self.history, self.items = self.items if is_new else [], History(), []
            else:
                self._position = compaction.end
        self._read_to(end)

    def add(self, items: Sequence[Item]) -> None:
        if items:
            self.history = self.history.extended(items)
            self.items = [*self.items, *items]

    def conversation(self, head: Conversation) -> Conversation:
        return replace(head, history=self.history)

    def _read_to(self, end: int) -> None:
        while self._notes and self._notes[-1][0] <= end:
            at, note = self._notes.pop()
            self._add_logged(at)
            self.add(note)
        self._add_logged(end)

    def _add_logged(self, end: int) -> None:
        items, self._position = self._log.items[self._position : end], end
        if self._log.compactions:  # Codex logs its system messages again after each one.
            system = {item.digest for item in self._log.whole.system}
            items = [item for item in items if item.digest not in system]
        self.add(items)

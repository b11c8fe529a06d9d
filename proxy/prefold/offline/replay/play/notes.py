"""Plays the model's side of a hand-over note, which no log from before prefold has.

The model is taken to answer every reminder, in a request of its own and at full length. That is the dearest case.
"""

from msgspec import Struct

from prefold.apis.common.rawjson import dumps
from prefold.apis.registry import APIS
from prefold.config.options import MIB
from prefold.engine.shaper import Shaper
from prefold.offline.replay.formats.spelling import SPELLERS, LoggedTurn, ToolUse
from prefold.offline.replay.play.parsing import ParsedLog
from prefold.offline.replay.report.results import ReportRow
from prefold_policies.compact.notes.calls import TOOL
from prefold_policies.memo import Memo
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.prompt.item import Item

MEMO_BYTES = 64 * MIB
MAX_NOTE_TOKENS = 2000  # Models write about this much when they are allowed more.
TOKENS_PER_WORD = 1.5

_FILLER, _FILLER_TOKENS = "This line stands for a part of the note. ", 10


class FillerNote(Struct, frozen=True):
    items: list[Item]  # The call and its result.
    tokens: int  # What the model wrote, in its own tokens.


class NoteWriter:
    """Remembers each note, since the client would have resent it in every later record of that conversation."""

    def __init__(self, shaper: Shaper) -> None:
        self._shaper, self._written = shaper, Memo(MEMO_BYTES)

    def write(self, log: ParsedLog, end: int, row: ReportRow, words: int, policy: EffectivePolicy) -> FillerNote:
        """Answers a reminder that came after `end` of the log's items, and asked for at most so many words."""
        api, link = log.whole.api, log.whole.history.chain[end]
        tokens = min(MAX_NOTE_TOKENS, int(words * TOKENS_PER_WORD))
        text = _FILLER * max(1, int(tokens / policy.profile.token_factor) // _FILLER_TOKENS)
        turn = LoggedTurn("assistant", "", (ToolUse(f"note_{link.hex()[:16]}", TOOL, {"text": text}, "ok"),))
        body = dumps({APIS[api].format.history_field: list(SPELLERS[api](turn))})
        note = FillerNote(list(self._shaper.read(api, body, log.whole.model, policy).history.items), tokens)
        notes = (self._written.get(link) or {}) | {row: note}
        self._written.put(link, notes, 2 * len(body) * len(notes))
        return note

    def written_in(self, log: ParsedLog) -> dict[int, dict[ReportRow, FillerNote]]:
        """The notes from earlier records or branches of this log, by the number of items before them."""
        chain = log.whole.history.chain
        return {each.end: notes for each in log.requests if (notes := self._written.get(chain[each.end]))}

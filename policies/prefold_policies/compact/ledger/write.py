"""Builds a ledger from the original turns, by running its four stages: extract, link, select and output."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.compact.ledger import weights
from prefold_policies.compact.ledger.entries import Clause, Entry, Handover, Heading, Place, Priority, Status, Turns
from prefold_policies.compact.ledger.extract.items import extracts_of
from prefold_policies.compact.ledger.extract.sizing import LINE_TOKENS
from prefold_policies.compact.ledger.link.stage import linked
from prefold_policies.compact.ledger.output.contract import Ledger, packed, unpacked
from prefold_policies.compact.ledger.output.handover import handover_line
from prefold_policies.compact.ledger.output.render import Frame, omitted_ranges, rendered
from prefold_policies.compact.ledger.select.selection import Selection
from prefold_policies.compact.speakers.passages import AUTHORITIES, Voice
from prefold_policies.compact.text.cues import Cue
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Digest
from prefold_policies.workspace import Workspace

NOTICE = "[Earlier turns were left out.]"
BRIEF_BELOW = 500  # A smaller allowance has no room for the full header.
HINT_FROM = 200

Proposal = tuple[int, Clause]  # A position, and a clause of that item under the heading that is proposed for it.


class WrittenLedger(Struct, frozen=True, gc=False):
    """One is kept for every live conversation, so it is compressed."""

    packed_text: bytes
    tokens: int  # This is 0 if there was no room for any text.
    constraints_dropped: int
    input_version: Digest
    record: bytes  # These are the entries, packed. They are kept only where the policy stores text for the audit.

    @property
    def text(self) -> str:
        return zlib.decompress(self.packed_text).decode()

    @property
    def ledger(self) -> Ledger:
        return unpacked(self.record, self.input_version)

    @property
    def bytes_held(self) -> int:
        return len(self.packed_text) + len(self.record)


def write_ledger(
    history: History,
    folded: Sequence[int],
    trigger: int,
    allowance: int,
    workspace: Workspace,
    proposed: Sequence[Proposal] = (),
    *,
    summaries: Sequence[str] = (),
    spare: int = 0,
    hint: str = "",
    handover: Handover | None = None,
) -> WrittenLedger:
    """Returns the record of the items at `folded`, in at most `allowance` tokens, knowing only the first `trigger`.

    `proposed` clauses and `summaries` (finished lines) come from outside the rules. They are added once the rules
    have chosen, within `spare` further tokens, so they can displace nothing. `hint` is a sentence of our own.
    """
    leaving, count = frozenset(folded), workspace.tokenizer.count
    turns, request = linked(extracts_of(history, 0, trigger, workspace), handover)
    if trigger - 1 in leaving and not (handover and handover.position in leaving):
        _stress_last_round(history, turns)
    candidates = _current([entry for position in folded for entry in turns[position]])
    rules, effects = [entry for entry in candidates if _may_be_a_rule(entry)], [e for e in candidates if e.is_effect]

    follows = request if request is not None and request not in leaving and folded[0] < request < folded[-1] else None
    frame = Frame(folded, allowance < BRIEF_BELOW, hint if allowance >= HINT_FROM else "", follows, "", rules, effects)
    room = allowance - count(rendered((), (), frame))
    if handover:
        typed = sum([entry.clause.tokens + LINE_TOKENS for entry in candidates if entry.priority <= Priority.TYPED])
        most = int(max(room - typed, room / 2) * weights.NOTE_SHARE)
        frame = replace(frame, handover=handover_line(handover, leaving, most, count))
        room -= count(frame.handover)

    selection, page = Selection(turns, leaving, room, workspace.settings.ledger), _Page(frame, count, allowance)
    selection.fill(candidates)
    page.add(selection.units, [], allowance)
    if proposed or summaries:
        units = selection.beyond(page.entries, _adopted(proposed, turns), allowance + spare - page.tokens)
        page.add(units, list(summaries), allowance + spare)

    lines = [*page.summaries, *[frame.handover] * bool(frame.handover)]
    is_audited = workspace.settings.audit.store_text
    record = packed(page.entries, omitted_ranges(folded, page.entries), lines) if is_audited else b""
    dropped = len(set(rules).difference(page.entries))
    return WrittenLedger(zlib.compress(page.text.encode()), page.tokens, dropped, history.chain[trigger], record)


class _Page:
    """A rendering that is counted after each addition, since the selection goes by estimates."""

    def __init__(self, frame: Frame, count: Callable[[str], int], allowance: int) -> None:
        self._frame, self._count = frame, count
        self.entries: list[Entry] = []
        self.summaries: list[str] = []
        self.text = NOTICE if count(NOTICE) <= allowance else ""
        self.tokens = count(self.text)

    def add(self, units: list[list[Entry]], summaries: list[str], max_tokens: int) -> None:
        """Adds as many as fit beside what is there already. The last are the first to be given up."""
        while True:
            entries = self.entries + [entry for unit in units for entry in unit]
            text = rendered(entries, summaries, self._frame)
            if (tokens := self._count(text)) <= max_tokens:
                self.entries, self.summaries, self.text, self.tokens = entries, summaries, text, tokens
                return
            if summaries:
                summaries.pop()
            elif not units:
                return
            else:
                while units and tokens > max_tokens:
                    tokens -= sum([entry.clause.tokens + 1 for entry in units.pop()])


def _stress_last_round(history: History, turns: Turns) -> None:
    """Even the newest round was too large to stay, and the model is about to act on its results."""
    for position in reversed(range(len(turns))):
        for entry in turns[position]:
            if entry.clause.place is Place.TURN and entry.weight:
                entry.priority, entry.is_stale = min(entry.priority, Priority.STATE), False
        if history.settled[position]:
            return


def _current(entries: list[Entry]) -> list[Entry]:
    """Of the entries that say the same in the same words, only the last is a candidate."""
    last: dict[object, Entry] = {}
    for entry in entries:
        if not entry.is_stale:
            clause = entry.clause
            is_bound = (entry.call or clause.origin.voice is Voice.CALL) and clause.place is Place.TURN
            is_terse = clause.origin.voice is Voice.USER and (len(clause.terms) < 3 or clause.cues & (Cue.YES | Cue.NO))
            last[
                entry if is_bound or is_terse else (clause.text, clause.origin.voice, clause.origin.name, clause.file)
            ] = entry
    return sorted(last.values(), key=lambda entry: (entry.position, entry.index))


def _adopted(proposed: Iterable[Proposal], turns: Turns) -> Iterator[Entry]:
    """Yields the rules' own entry where one covers a proposal, so that it comes with what it needs."""
    for position, clause in proposed:
        siblings = [entry for entry in turns[position] if entry.clause.origin == clause.origin]
        if same := [entry for entry in siblings if clause.text in entry.clause.text]:
            entry = same[0]
            entry.heading = clause.heading if entry.heading is Heading.FACT else entry.heading
        else:
            entry = Entry(position, -2, replace(clause, terms=()), clause.heading, Priority.SCORED, 0)
            for sibling in siblings[:1]:
                entry.tool, entry.call, entry.next_words = sibling.tool, sibling.call, sibling.next_words
                entry.needs = sibling.needs if sibling.call else (sibling,)
            turns[position].append(entry)
        yield entry


def _may_be_a_rule(entry: Entry) -> bool:
    is_constraint = entry.heading is Heading.CONSTRAINT and entry.clause.origin.voice in AUTHORITIES
    is_typed = entry.priority <= Priority.TYPED and not entry.clause.key
    return (
        (is_typed or is_constraint) and entry.status is not Status.SUPERSEDED and entry.weight >= weights.MAY_BE_A_RULE
    )

"""Builds a ledger from the original turns: read, follow the dialogue and the work, select, render."""

import zlib
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from prefold_policies.compact.ledger.entries import Clause, Entry, Handover, Heading, Place, Priority, Status, Turns
from prefold_policies.compact.ledger.extract.items import extracts_of
from prefold_policies.compact.ledger.link.dialogue import entries_of, follow_dialogue
from prefold_policies.compact.ledger.link.reconcile import reconcile
from prefold_policies.compact.ledger.link.work import follow_work
from prefold_policies.compact.ledger.output.contract import Ledger, packed, unpacked
from prefold_policies.compact.ledger.output.render import Surround, omitted_ranges, rendered
from prefold_policies.compact.ledger.select.selection import Selection
from prefold_policies.compact.speakers.passages import AUTHORITIES, Voice
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Digest
from prefold_policies.workspace import Workspace

NOTICE = "[Earlier turns were left out.]"
BRIEF_BELOW = 500  # a smaller allowance has no room for the full header
HINT_FROM = 200
TITLES_TOKENS = 30  # the titles, and the list of what was left out
MAY_BE_A_RULE = 0.3  # a person's sentence that is this likely to be needed is not dropped without a warning

Proposal = tuple[int, Clause]  # a position, and a clause of that item under the heading proposed for it


class WrittenLedger(Struct, frozen=True, gc=False):
    """Kept for every live conversation, and so compressed."""

    packed_text: bytes
    tokens: int  # 0 if there was no room for any text
    constraints_dropped: int
    input_version: Digest
    record: bytes  # the entries, packed, since most folds are never audited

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
    """The record of the items at `folded`, in at most `allowance` tokens, knowing only the first `trigger` items.

    `proposed` clauses and `summaries` (finished lines) come from outside the rules. They are added once the rules
    have chosen, within `spare` further tokens, so they can displace nothing. `hint` is a sentence of our own.
    """
    extracts, leaving = extracts_of(history, 0, trigger, workspace), frozenset(folded)
    turns = entries_of(extracts)
    request = follow_dialogue(extracts, turns)
    follow_work(extracts, turns)
    reconcile(turns)
    if trigger - 1 in leaving:
        _stress_last_round(history, turns)
    candidates = _current([entry for position in folded for entry in turns[position]])

    follows = request if request is not None and request not in leaving and folded[0] < request < folded[-1] else None
    frame = Surround(folded, allowance < BRIEF_BELOW, hint if allowance >= HINT_FROM else "", follows)
    page = _Page(frame, workspace.tokenizer.count, allowance)
    room = allowance - workspace.tokenizer.count(rendered((), (), frame)) - TITLES_TOKENS * (not frame.is_brief)
    selection = Selection(turns, leaving, room, workspace.settings.ledger)
    selection.fill(candidates)
    page.add(list(selection.chosen), [], allowance)
    if proposed or summaries:
        page.add(_adopted(proposed, turns, page.entries, leaving), list(summaries), allowance + spare)

    record = packed(page.entries, omitted_ranges(folded, page.entries), page.summaries)
    dropped = _constraints_dropped(candidates, page.entries)
    text = zlib.compress(page.text.encode(), level=1)
    return WrittenLedger(text, page.tokens, dropped, history.chain[trigger], record)


class _Page:
    """A rendering that is counted after each addition, since the selection goes by estimates."""

    def __init__(self, frame: Surround, count: Callable[[str], int], allowance: int) -> None:
        self._frame, self._count = frame, count
        self.entries: list[Entry] = []
        self.summaries: list[str] = []
        self.text = NOTICE if count(NOTICE) <= allowance else ""
        self.tokens = count(self.text)

    def add(self, entries: list[Entry], summaries: list[str], max_tokens: int) -> None:
        """As many as fit beside what is there already; the last are the first to be given up."""
        while True:
            text = rendered(self.entries + entries, summaries, self._frame)
            if (tokens := self._count(text)) <= max_tokens:
                self.entries, self.summaries, self.text, self.tokens = self.entries + entries, summaries, text, tokens
                return
            if not (entries or summaries):
                return
            given_up: set[Entry] = set()
            while entries and not summaries and (tokens > max_tokens or not given_up.isdisjoint(entries[-1].needs)):
                given_up.add(entry := entries.pop())
                tokens -= entry.clause.tokens
            if summaries:
                summaries.pop()


def _stress_last_round(history: History, turns: Turns) -> None:
    """Even the newest round was too large to stay, and the model is about to act on its results."""
    for position in reversed(range(len(turns))):
        for entry in turns[position]:
            if entry.clause.place is Place.TURN:
                entry.priority, entry.is_stale = min(entry.priority, Priority.STATE), False
        if history.settled[position]:
            return


def _current(entries: list[Entry]) -> list[Entry]:
    """Of those that say the same in the same words, only the last."""
    last: dict[object, Entry] = {}
    for entry in entries:
        if not entry.is_stale:
            clause = entry.clause
            is_bound = (
                entry.call or clause.origin.voice is Voice.CALL or (entry.needs and clause.priority <= Priority.TYPED)
            )
            is_terse = clause.origin.voice is Voice.USER and len(clause.terms) < 3
            key = (clause.text, clause.origin.voice, clause.origin.name, clause.file)
            last[entry if (is_bound and clause.place is Place.TURN) or is_terse else key] = entry
    return list(last.values())


def _adopted(proposed: Iterable[Proposal], turns: Turns, chosen: list[Entry], folded: frozenset[int]) -> list[Entry]:
    """The rules' own entries where they cover a proposal, so that it comes with what it needs."""
    taken = dict.fromkeys(chosen)
    for position, clause in proposed:
        siblings = [entry for entry in turns[position] if entry.clause.origin == clause.origin]
        same = [entry for entry in siblings if clause.text in entry.clause.text]
        if same:
            entry = same[0]
            entry.heading = clause.heading if entry.heading is Heading.FACT else entry.heading
        else:
            entry = Entry(position, -2, clause, clause.heading, Priority.SCORED, 0)
            for sibling in siblings[:1]:
                entry.tool, entry.call = sibling.tool, sibling.call
                entry.needs = sibling.needs if sibling.call else ()
            turns[position].append(entry)
        pending = [entry]
        while pending:
            if (entry := pending.pop()) not in taken and entry.position in folded:
                taken[entry] = None
                pending += entry.needs
    return list(taken)[len(chosen) :]


def _constraints_dropped(candidates: list[Entry], entries: list[Entry]) -> int:
    kept = set(entries)
    return sum(
        entry not in kept and entry.status is not Status.SUPERSEDED and entry.worth >= MAY_BE_A_RULE
        for entry in candidates
        if entry.priority <= Priority.TYPED
        or (entry.heading is Heading.CONSTRAINT and entry.clause.origin.voice in AUTHORITIES)
    )

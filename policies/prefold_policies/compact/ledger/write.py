"""Builds a ledger from the original turns: read, reconcile, select, verify, render."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from prefold_policies.compact.ledger.contract import Ledger, ledger_of
from prefold_policies.compact.ledger.dialogue import Turns, placed, request_in_progress
from prefold_policies.compact.ledger.entries import Claim, Clause, Entry, Form, Heading, Status
from prefold_policies.compact.ledger.passages import Voice, passages
from prefold_policies.compact.ledger.quoting import tool_of
from prefold_policies.compact.ledger.reading import reading_of
from prefold_policies.compact.ledger.reconcile import reconcile
from prefold_policies.compact.ledger.render import Range, Sheet
from prefold_policies.compact.ledger.score import DependenceScorer, Evidence, ScorerFactory
from prefold_policies.compact.ledger.selection import Selection
from prefold_policies.compact.ledger.verify import verified
from prefold_policies.compact.trim import size_kept_whole
from prefold_policies.prompt.conversation import Digest, History, Item, Role
from prefold_policies.workspace import Workspace

GOAL_SHARE = 0.5

_LINE = Form.LINE
_INSTRUCTING = (Role.USER, Role.SYSTEM)


class WrittenLedger(Struct, frozen=True):
    text: str
    tokens: int
    constraints_dropped: int = 0
    entries: tuple[Entry, ...] = ()
    omitted: tuple[Range, ...] = ()
    tools: Mapping[tuple[int, int], str | None] = {}  # by position and part
    input_version: Digest = Digest(b"")
    summaries: tuple[str, ...] = ()

    @property
    def ledger(self) -> Ledger:
        """Built anew on each use, since most folds are never audited."""
        return ledger_of(self.entries, self.omitted, self.tools, self.input_version, self.summaries)


def write_ledger(
    history: History,
    folded: Sequence[int],
    trigger: int,
    allowance: int,
    workspace: Workspace,
    proposed: Sequence[Entry] = (),
    *,
    summaries: Sequence[str] = (),
    spare: int = 0,
    scorer: ScorerFactory = DependenceScorer,
) -> WrittenLedger:
    """The record of the items at `folded`, in at most `allowance` tokens, knowing only the first `trigger` items.

    `proposed` entries and `summaries` (finished lines) come from outside the rules. They are added once the rules
    have chosen, within `spare` further tokens, so they can displace nothing.
    """
    items, leaving, settings = history.items[:trigger], frozenset(folded), workspace.settings
    readings = [reading_of(item, workspace) for item in items]
    turns = placed(items, readings)
    reconcile(entry for item, turn in zip(items, turns, strict=True) if item.role in _INSTRUCTING for entry in turn)

    goal: list[Entry] = []
    if (asked := request_in_progress(items, readings)) is not None and asked in leaving:
        goal = _goal(asked, items[asked], int(allowance * GOAL_SHARE), workspace)
        turns[asked] = [entry for entry in turns[asked] if not any(_within(entry.clause, g.clause) for g in goal)]
    candidates = _without_repeats([entry for position in folded for entry in turns[position]])

    whole = size_kept_whole(allowance * 2, settings.trim)
    shown = [at for at, item in enumerate(items) if at not in leaving and (not item.closes or item.tokens <= whole)]
    page = Sheet(items, folded, allowance, workspace.tokenizer)
    selection = Selection(leaving, scorer(Evidence(items, readings, shown, settings.ledger.weights)), page.room)
    selection.fill(goal, candidates, settings.ledger)
    page.add(verified(selection.chosen, items, leaving), (), allowance)
    if proposed or summaries:
        page.add(verified(_adopted(proposed, turns, page.entries), items, leaving), summaries, allowance + spare)

    tools = {
        (entry.position, entry.clause.origin.part): tool_of(entry.clause.origin, items[entry.position], page.tools)
        for entry in page.entries
    }
    dropped = _constraints_dropped(candidates, page.entries)
    return WrittenLedger(
        page.text,
        page.tokens,
        dropped,
        tuple(page.entries),
        tuple(page.omitted),
        tools,
        history.chain[trigger],
        tuple(page.summaries),
    )


def _adopted(proposed: Sequence[Entry], turns: Turns, chosen: Sequence[Entry]) -> list[Entry]:
    """The rules' own entry for each proposed clause, so that it keeps its status and comes with its context."""
    known = {
        (e.position, e.clause): e for at in {p.position for p in proposed} if 0 <= at < len(turns) for e in turns[at]
    }
    taken = dict.fromkeys(chosen)
    for proposal in proposed:
        entry = known.get((proposal.position, proposal.clause))
        if entry and entry not in taken and entry.heading is Heading.FACT:
            entry.heading = proposal.heading
            entry.status = Status.UNCONFIRMED if entry.heading is Heading.OPEN else entry.status
        missing = []
        while entry and entry not in taken:
            missing.append(entry)
            entry = entry.context
        taken.update(dict.fromkeys(reversed(missing)))
    return list(taken)[len(chosen) :]


def _goal(position: int, item: Item, max_tokens: int, workspace: Workspace) -> list[Entry]:
    """The user's own words in `item`: all of them, or else the start and the end."""
    spoken = [(origin, text) for origin, text in passages(item) if origin.voice is Voice.USER and not text.isspace()]
    entries = []
    for origin, text in spoken:
        share, tokens = max_tokens // len(spoken), workspace.tokenizer.count(text)
        half = len(text) * share // (2 * tokens)
        for start, end in [(0, len(text))] if tokens <= share else [(0, half), (len(text) - half, len(text))]:
            if span := text[start:end].strip():
                size = workspace.tokenizer.count(span) + span.count("\n") + 8
                clause = Clause(span, origin, text.index(span, start), size, heading=Heading.GOAL, claim=Claim.BINDING)
                entries.append(Entry(position, clause, clause.heading, clause.claim))
    return entries


def _within(inner: Clause, outer: Clause) -> bool:
    return inner.origin == outer.origin and 0 <= inner.start - outer.start <= len(outer.text) - len(inner.text)


def _without_repeats(entries: list[Entry]) -> list[Entry]:
    """Only the last of the entries that say the same: in the same words, or in lines with the same names."""
    last: dict[object, Entry] = {}
    for entry in entries:
        clause = entry.clause
        if clause.form is _LINE and not clause.words:
            last[clause.names] = entry
        else:
            last[clause.text, clause.origin.voice, entry.context] = entry
    return list(last.values())


def _constraints_dropped(candidates: list[Entry], entries: list[Entry]) -> int:
    kept, constraint = set(entries), Heading.CONSTRAINT
    return sum(
        entry.claim <= Claim.FIRST and entry.status not in (Status.SUPERSEDED, Status.DONE) and entry not in kept
        for entry in candidates
        if entry.heading is constraint
    )

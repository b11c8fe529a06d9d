"""Finds the notes in a history, and the rounds that do nothing but write one."""

from prefold_policies.compact.notes.calls import note_in
from prefold_policies.compact.tools.failures import is_refusal
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Kind, Role

MAX_REMARK_TOKENS = 60  # a longer text beside the call may be an answer that the user has already read
MAX_ACKNOWLEDGEMENT_TOKENS = 100


def note_positions(history: History, start: int, end: int) -> list[int]:
    return [at for at, item in history.outlined() if item.writes_note and start <= at < end]


def note_text(item: Item) -> str:
    """The last note in an item, or nothing if it has none."""
    return next((note.text for note in map(note_in, reversed(item.parts)) if note), "")


def round_at(history: History, position: int) -> range:
    """The reply that includes this position, and the tool results that follow it."""
    start = end = position
    while start and history.role(start - 1) is Role.ASSISTANT:
        start -= 1
    for role in (Role.ASSISTANT, Role.TOOL):
        while end < len(history.items) and history.role(end) is role:
            end += 1
    return range(start, end)


def only_writes_note(history: History, positions: range) -> bool:
    """True if nothing would be lost without this round, so long as its note is shown elsewhere.

    A round whose call was refused does not qualify, because a person may have said why.
    """
    items = history.items[positions.start : positions.stop]
    parts = [part for item in items for part in item.parts]
    notes = [note_in(part) for part in parts if part.kind is Kind.CALL]
    results = [part for part in parts if part.kind is Kind.RESULT]
    remarks = [part for part in parts if part.kind in (Kind.TEXT, Kind.DOCUMENT, Kind.OPAQUE)]
    return (
        bool(notes and results and history.settled[positions.stop])
        and all(note and note.alone for note in notes)
        and not any(part.failed or is_refusal(part.text) for part in results)
        and not any(part.kind is Kind.TEXT for item in items if item.role is Role.TOOL for part in item.parts)
        and sum([part.tokens for part in results]) <= MAX_ACKNOWLEDGEMENT_TOKENS
        and sum([part.tokens for part in remarks]) <= MAX_REMARK_TOKENS
    )

"""The ledger's working forms. A clause is read from one item, and an entry places that clause in its history."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum, auto

from msgspec import Struct

from prefold_policies.compact.speakers.passages import Origin, Voice
from prefold_policies.compact.speakers.quoting import GAP

WHOLE_PASSAGE = -1


class Heading(StrEnum):
    """The field of the audit record that an entry belongs to."""

    GOAL = "goal"
    PROGRESS = "progress"
    CONSTRAINT = "constraints"
    OPEN = "open_questions"
    CONCLUSION = "conclusions"
    REJECTED = "rejected"
    FACT = "facts"


class Priority(IntEnum):
    """The order in which entries get their room."""

    BINDING = 0  # The request in progress, and rules that are put in so many words.
    TYPED = 1  # Whatever else a person said.
    STATE = 2  # Where the work stands.
    INSTRUCTIONS = 3  # A skill or a project's rules, which are kept whole or only pointed to.
    SCORED = 4
    EXCERPT = 5  # Lines of a file, which can be read again.


class Status(StrEnum):
    """A status never says more than is certain, so `active` also stands for "not known"."""

    ACTIVE = "active"
    SUPERSEDED = "superseded"
    CONFIRMED = "confirmed"
    REFUSED = "refused"


class Place(StrEnum):
    """Where a clause is written: among the turns, as the path of a file, or as some of that file's text."""

    TURN = auto()
    CHANGED = auto()
    OPENED = auto()
    WROTE = auto()
    REMOVED = auto()
    READ = auto()


class Clause(Struct, frozen=True, gc=False):
    """A sentence, a value, or a few whole lines."""

    text: str
    origin: Origin
    field: int  # This tells which value of a JSON passage it comes from.
    start: int  # This is its offset in that value, or in the passage.
    tokens: int
    terms: tuple[str, ...]
    weight: float
    priority: Priority = Priority.SCORED
    heading: Heading = Heading.FACT
    cues: int = 0
    lead_in: int = -1  # It is not understood without the item's clause at this index.
    joint: str = GAP  # This lies between it and the clause before.
    is_first: bool = False
    is_last: bool = False
    key: str = ""  # It is shown after this: an argument's name, a to-do's status, or "pasted".
    place: Place = Place.TURN
    file: str = ""
    is_prose: bool = False


class Entry(Struct, eq=False):
    """A clause in its history. The link stage fills this in."""

    position: int
    index: int  # This is its place among its item's clauses.
    clause: Clause
    heading: Heading
    priority: Priority
    weight: float
    needs: "tuple[Entry, ...]" = ()  # These are quoted whenever this one is.
    next_words: "tuple[Entry, ...]" = ()  # Its speaker said these next. They come with it, but without their own.
    always_brings_next: bool = False  # Its next words come with it even when it is itself only somebody's next words.
    rest: "Entry | None" = None  # For the first line of instructions, this stands for all the others.
    tool: str = ""
    call: tuple[int, int] | None = None  # A result is written after the call at this position and passage.
    read_at: int | None = None  # For the path of a file that was read, this is the position of its text.
    is_stale: bool = False  # Something later has taken its place, so it is quoted only where another entry needs it.
    is_effect: bool = False  # It names a call that may have changed something.
    is_spent: bool = False  # That call failed or checked something, and has since been made again and ended well.
    answered: bool = False  # It is a question to which a person replied.
    status: Status = Status.ACTIVE
    superseded_by: int | None = None
    differs_from: "Entry | None" = None
    note: str = ""


class Handover(Struct, frozen=True, gc=False):
    """A note in which the assistant has written down where its work stands."""

    position: int
    text: str


Turns = list[list[Entry]]  # The entries of each item, by its position.


def spoken(entries: Iterable[Entry], voice: Voice) -> list[Entry]:
    return [entry for entry in entries if entry.clause.origin.voice is voice]


def keep_together(entries: list[Entry]) -> None:
    """Makes each need the next, and the last the first, so that none is quoted without all the others."""
    for entry, following in zip(entries, entries[1:] + entries[:1], strict=True):
        entry.needs += (following,)


def retire(entries: Iterable[Entry]) -> None:
    """What a person said in a result, such as why they refused a call, is never out of date."""
    for entry in entries:
        entry.is_stale = entry.priority is not Priority.TYPED

"""The ledger's working forms: a clause, as read from one item, and an entry, which places it in a history."""

from enum import IntEnum, StrEnum, auto

from msgspec import Struct

from prefold_policies.compact.speakers.passages import Origin
from prefold_policies.compact.speakers.quoting import GAP

WHOLE_PASSAGE = -1


class Heading(StrEnum):
    """The contract's field that an entry belongs to."""

    GOAL = "goal"
    PROGRESS = "progress"
    CONSTRAINT = "constraints"
    OPEN = "open_questions"
    CONCLUSION = "conclusions"
    REJECTED = "rejected"
    FACT = "facts"


class Priority(IntEnum):
    """The order in which entries get their room."""

    BINDING = 0  # the request in progress, and rules put in so many words
    TYPED = 1  # whatever else a person said
    STATE = 2  # where the work stands
    SCORED = 3
    EXCERPT = 4  # of a file, which can be read again


class Status(StrEnum):
    """Never more than is certain: `active` also stands for "not known"."""

    ACTIVE = "active"
    SUPERSEDED = "superseded"
    CONFIRMED = "confirmed"
    REFUSED = "refused"


class Place(StrEnum):
    """Where a clause is written: among the turns, or under a file."""

    TURN = auto()
    CHANGED = auto()  # the path of a file
    OPENED = auto()
    WROTE = auto()  # some of its text
    REMOVED = auto()
    READ = auto()


class Clause(Struct, frozen=True, gc=False):
    """A sentence, a value, or a few whole lines."""

    text: str
    origin: Origin
    field: int  # which value of a JSON passage it comes from
    start: int  # in that value, or in the passage
    tokens: int
    terms: tuple[str, ...]
    worth: float  # how likely its kind is to be needed; about 1 for the likeliest
    priority: Priority = Priority.SCORED
    heading: Heading = Heading.FACT
    cues: int = 0
    lead_in: int = -1  # the item's clause that this one is not understood without
    joint: str = GAP  # what lies between it and the clause before
    is_last: bool = False
    key: str = ""  # what to call it: an argument's name, or a to-do's status
    place: Place = Place.TURN
    file: str = ""
    is_prose: bool = False


class Entry(Struct, eq=False):
    """A clause in its history. The steps of a fold fill this in."""

    position: int
    index: int  # among its item's clauses
    clause: Clause
    heading: Heading
    priority: Priority
    worth: float
    needs: "tuple[Entry, ...]" = ()  # quoted whenever this one is
    tool: str = ""
    call: tuple[int, int] | None = None  # for a result: the position and passage of the call that it is written after
    is_stale: bool = False  # something later has taken its place
    answered: bool = False  # a question to which a person replied
    status: Status = Status.ACTIVE
    superseded_by: int | None = None
    differs_from: "Entry | None" = None
    note: str = ""


Turns = list[list[Entry]]  # by position


class Handover(Struct, frozen=True, gc=False):
    """A note in which the assistant has written down where its work stands."""

    position: int
    text: str

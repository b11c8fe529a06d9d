"""The ledger's working forms: a clause, as read from one item alone, and an entry, which places it in a history."""

from enum import IntEnum, StrEnum

from msgspec import Struct

from prefold_policies.compact.ledger.passages import Origin
from prefold_policies.compact.ledger.values import Value


class Heading(StrEnum):
    """The contract's field that an entry belongs to."""

    GOAL = "goal"
    PROGRESS = "progress"
    CONSTRAINT = "constraints"
    OPEN = "open_questions"
    CONCLUSION = "conclusions"
    REJECTED = "rejected"
    FACT = "facts"


class Claim(IntEnum):
    """The order in which entries get their room."""

    BINDING = 0  # the goal, and constraints put in so many words
    FIRST = 1
    SECOND = 2
    SCORED = 3
    PROPOSED = 4  # not found by the rules, so it gets only what they leave


class Status(StrEnum):
    ACTIVE = "active"
    SUPERSEDED = "superseded"
    AMENDED = "amended"  # one value was superseded, and the rest of the clause holds
    UNCONFIRMED = "unconfirmed"
    CONFIRMED = "confirmed"
    REFUSED = "refused"
    DONE = "done"


class Form(IntEnum):
    SENTENCE = 0
    LINE = 1  # of code or of a tool's output
    EXCERPT = 2  # a piece of such a line


class Clause(Struct, frozen=True, gc=False):
    text: str
    origin: Origin
    start: int  # in its passage
    tokens: int
    names: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    cues: int = 0
    heading: Heading = Heading.FACT
    claim: Claim = Claim.SCORED
    values: tuple[Value, ...] = ()  # only where they may be compared: in constraints
    lead_in: int = -1  # the item's clause that this one is not understood without
    form: Form = Form.SENTENCE


class Entry(Struct, eq=False, gc=False):
    """Reconciling fills this in. `context` always points to an earlier entry, so there are no cycles to collect."""

    position: int
    clause: Clause
    heading: Heading
    claim: Claim
    status: Status = Status.ACTIVE
    context: "Entry | None" = None  # quoted whenever this one is
    settled_at: int | None = None  # the position that gave it its status
    changed: str = ""  # the value that was superseded
    replaces: int | None = None
    clashes: "tuple[tuple[int, Clause], ...]" = ()


def line_key(entry: Entry) -> tuple[int, int]:
    """Entries with the same key can share a line of the rendering, and lines are in the order of their keys."""
    return entry.position, entry.clause.origin.passage

"""What the three stores do, whichever back end holds them. Every method may raise StoreUnavailable."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from prefold_cache_keys.scopes import Label

FORMAT = 1  # of the tables and keys; a store that a later release has written is refused
MINTED_SECONDS = 30 * 86_400
MAX_RECORDS = 1_000_000
TOTALS_SECONDS = 90 * 86_400
DAYS_SECONDS = 1100 * 86_400
MAX_TRIAL_CONVERSATIONS = 10_000  # for each trial; past that, the oldest go
TEXT_LOW_WATER = 0.9  # a tenant's text is cut to this share of its limit, so that cuts are rare

TotalsKey = tuple[int, str, str]  # the Unix time at which an hour began, a tenant and a model
Totals = Mapping[TotalsKey, Mapping[str, float]]


class StoreUnavailable(Exception):
    """The store did not answer in time, or refused. The message holds no password."""


class TooManyDenials(Exception):
    """Its argument is the subject whose list would have grown too long. Nothing was changed."""


class State(Struct, frozen=True, gc=False):
    """What is known of one document or subject."""

    generation: str = ""  # random, and new with every write; empty if there is no record
    version: str | None = None
    revoked: bool = False
    denied: frozenset[str] = frozenset()


class Change(Struct, frozen=True, gc=False):
    """An update to one document or subject. A field that is None stays as it was."""

    label: Label
    version: str | None = None
    revoked: bool | None = None
    denied: frozenset[str] | None = None  # replaces a subject's list
    deny: frozenset[str] = frozenset()  # then adds to it
    allow: frozenset[str] = frozenset()  # then takes from it

    @property
    def changes_denials(self) -> bool:
        return self.denied is not None or bool(self.deny or self.allow)

    def applied_to(self, denied: frozenset[str]) -> frozenset[str]:
        return ((denied if self.denied is None else self.denied) | self.deny) - self.allow


class Snapshot(Struct, frozen=True):
    epoch: str  # random, and new whenever the store has lost data
    states: Mapping[Label, State]


class VersionStore(Protocol):
    async def read(self, labels: Sequence[Label], *, mint: bool = False) -> Snapshot:
        """Reads the state of each label. A subject's `denied` holds only the documents that are among `labels`.

        `mint` gives a label with no record a generation, which lasts for MINTED_SECONDS. A cache key needs one: were
        "no record" a state to key on, losing a record would bring that state back.
        """

    async def write(self, changes: Sequence[Change], max_denied: int | None = None) -> dict[Label, frozenset[str]]:
        """Applies all the changes or none, durably and with no expiry. Returns the denials that it lifted.

        Raises TooManyDenials if a list would grow past `max_denied`.
        """

    async def export(self, labels: Sequence[Label] | None = None) -> dict[Label, State]:
        """Returns the written records of `labels`, or else all, with their whole lists. Minted ones are left out."""


class ValueStore(Protocol):
    """A cache. `tags` only find values to purge: they play no part in what is served."""

    async def get(self, key: str) -> bytes | None: ...

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]: ...

    async def put(self, key: str, value: bytes, ttl: float, tags: Sequence[Label] = ()) -> None: ...

    async def put_many(self, values: Mapping[str, bytes], ttl: float, tags: Sequence[Label] = ()) -> None: ...

    async def put_if_absent(self, key: str, value: bytes, ttl: float, tags: Sequence[Label] = ()) -> bytes:
        """Returns the value that is now stored: this one, or the one that came first."""

    async def purge(self, tag: Label) -> int: ...


class Record(Struct, frozen=True, gc=False):
    id: str
    time: float
    expires: float
    tenant: str
    principal: str | None
    documents: tuple[str, ...]
    payload: bytes
    has_text: bool = False  # a purge finds text through its record, so that record is never dropped early
    tags: tuple[str, ...] = ()  # each on one line; they only find the record, and need not come back with it


class Page(Struct, frozen=True):
    records: list[Record]  # newest first
    next: str | None  # the cursor for older ones


class ConversationSums(Struct, frozen=True):
    """What one conversation has added up to in a trial."""

    key: str
    began: float
    sums: dict[str, float]


class RecordStore(Protocol):
    """The audit trail, the text that it may refer to, and the dashboard's counters."""

    async def add(self, records: Sequence[Record]) -> None:
        """Stores the records. Past the limit on their number, the oldest that have no text are deleted."""

    async def get(self, request_id: str) -> Record | None: ...

    async def find(
        self, label: Label | None, limit: int, cursor: str | None = None, tags: Sequence[str] = (), since: float = 0
    ) -> Page:
        """The records of a tenant, a principal or a document, or with no label of all, that have every one of `tags`.

        With tags, a page may be short and yet have a next one.
        """

    async def delete(self, records: Sequence[Record]) -> int: ...

    async def add_totals(self, totals: Totals) -> None: ...

    async def totals(self, since: float, until: float) -> dict[TotalsKey, dict[str, float]]:
        """The sums for each hour that began in that time, over all replicas, kept for TOTALS_SECONDS."""

    async def put_day(self, day: int, sums: bytes) -> None:
        """`day` is the Unix time at which it began. Kept for DAYS_SECONDS."""

    async def days(self, days: Sequence[int]) -> list[bytes | None]: ...

    async def add_to_trials(self, trials: Mapping[str, Sequence[ConversationSums]]) -> None:
        """Adds to the sums of each conversation. One that is there already keeps its `began`."""

    async def trial(self, trial: str, since: float, until: float) -> list[ConversationSums]:
        """The conversations that began in that time. They are kept for TOTALS_SECONDS from then."""

    async def note_seen(self, times: Mapping[str, float]) -> None:
        """Keeps the latest time for each name, for DAYS_SECONDS."""

    async def last_seen(self) -> dict[str, float]: ...

    async def put_texts(self, tenant: str, texts: Mapping[str, bytes], expires: float, max_bytes: int) -> None:
        """A key that is there already is only kept for longer. Past `max_bytes`, the tenant's oldest text goes."""

    async def get_texts(self, tenant: str, keys: Sequence[str]) -> list[bytes | None]: ...

    async def delete_texts(self, tenant: str, keys: Sequence[str] | None) -> int:
        """With no keys, deletes all of the tenant's texts. Returns how many were deleted."""

    async def text_epoch(self, tenant: str) -> str:
        """Returns a value that changes when any of the tenant's text is deleted early, and must be written again."""


def microseconds(time: float) -> int:
    return round(time * 1e6)


def cursor_at(time: float) -> str:
    """Returns a cursor that selects the records before that moment."""
    return f"{microseconds(time):016d}:"


def cursor_of(record: Record) -> str:
    """Returns a cursor that sorts as the record's time and id do."""
    return cursor_at(record.time) + record.id

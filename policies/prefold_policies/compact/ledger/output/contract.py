"""The ledger as a typed value, for the audit routes and for anything else that reads it by program."""

import zlib
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from pydantic import BaseModel, ConfigDict, Field

from prefold_policies.compact.ledger.entries import Entry, Heading, Status
from prefold_policies.compact.ledger.link.reconcile import subject_of
from prefold_policies.compact.ledger.output.render import Range
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.text.cues import Cue
from prefold_policies.compact.text.values import values_in
from prefold_policies.prompt.item import Digest, DocumentRef, source_id

# Raise the number with any change to what a fold writes. The rest is the digest of the tests' golden ledgers.
GENERATOR_VERSION = "rules-3-43a6a6e3"

_KINDS = {
    Cue.BAN: "ban",
    Cue.BOUND: "limit",
    Cue.FLOOR: "minimum",
    Cue.PERMIT: "authorisation",
    Cue.RULE: "rule",
    Cue.IDENTITY: "identity",
    Cue.PREFERENCE: "preference",
}
_VERDICTS = {Status.CONFIRMED: "authorisation", Status.REFUSED: "refusal"}


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class TypedValue(_Model):
    kind: Literal["number", "date", "time"]
    span: str
    number: Decimal | None = None
    unit: str | None = None
    iso: str | None = Field(None, description="ISO 8601, as far as the text goes; unset for a date such as Friday.")


class Statement(_Model):
    text: str = Field(description="A verbatim span of the first source.")
    source_ids: tuple[str, ...] = Field(min_length=1, description="Its source, then those that it is read with.")
    speaker: Voice
    name: str | None = Field(None, description="The speaker's, where the message gives one.")
    tool: str | None = None
    document: str | None = None
    document_version: str | None = None
    outdated: bool = False
    status: Status = Status.ACTIVE
    values: tuple[TypedValue, ...] = ()


class Constraint(Statement):
    """`text` is the whole clause, with its conditions."""

    key: str = Field(description="Its kind and the stems of its subject, such as `limit:refund`.")
    value: str = Field(description="The first value that it states, verbatim; or else the clause.")
    source_id: str
    superseded_by: str | None = None


class Conflict(_Model):
    texts: tuple[str, str]
    source_ids: tuple[str, str]


class ModelSummary(_Model):
    text: str = Field(description="A model's own words, as rendered: the one kind of entry that is not verbatim.")
    source_ids: tuple[str, ...]


class OmittedSection(_Model):
    first: str
    last: str


class Ledger(_Model):
    goal: tuple[Statement, ...] = Field((), description="The request in progress, if it was folded.")
    progress: tuple[Statement, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    open_questions: tuple[Statement, ...] = ()
    conclusions: tuple[Statement, ...] = ()
    rejected: tuple[Statement, ...] = ()
    facts: tuple[Statement, ...] = ()
    summaries: tuple[ModelSummary, ...] = ()
    omitted_sections: tuple[OmittedSection, ...] = ()
    input_version: str = Field(description="A digest of the history that it was built from.")
    generator_version: str = GENERATOR_VERSION


class _Row(Struct, array_like=True, gc=False):
    heading: Heading
    text: str
    positions: list[int]  # its own, then those that it is read with
    voice: Voice
    name: str
    tool: str
    document: DocumentRef | None
    outdated: bool
    status: Status
    cues: int
    superseded_by: int | None
    differs_from: tuple[int, str] | None


class _Record(Struct, array_like=True, gc=False):
    rows: list[_Row]
    omitted: Sequence[Range]
    summaries: Sequence[str]


def packed(entries: Sequence[Entry], omitted: Sequence[Range], summaries: Sequence[str]) -> bytes:
    """Returns all that `unpacked` needs, in a few kilobytes."""
    rows = []
    for entry in sorted(
        (entry for entry in entries if entry.clause.text), key=lambda entry: (entry.position, entry.index)
    ):
        rows.append(_row(entry))
        if entry.heading is Heading.GOAL and entry.clause.heading is Heading.CONSTRAINT:  # it outlasts the request
            rows.append(replace(rows[-1], heading=Heading.CONSTRAINT, differs_from=None))
    return zlib.compress(msgspec.msgpack.encode(_Record(rows, omitted, summaries)), level=1)


def _row(entry: Entry) -> _Row:
    clause, origin, other = entry.clause, entry.clause.origin, entry.differs_from
    read_with = [needed.position for needed in entry.needs if needed.position < entry.position]
    return _Row(
        entry.heading,
        clause.text,
        [entry.position, *read_with],
        origin.voice,
        origin.name,
        entry.tool,
        origin.document,
        origin.outdated,
        entry.status,
        clause.cues,
        entry.superseded_by,
        (other.position, other.clause.text) if other else None,
    )


def unpacked(data: bytes, digest: Digest) -> Ledger:
    record = msgspec.msgpack.decode(zlib.decompress(data), type=_Record)
    fields: dict[str, Any] = {heading.value: [] for heading in Heading}
    conflicts = []
    for row in record.rows:
        statement = _statement(row)
        fields[row.heading].append(_constraint(row, statement) if row.heading is Heading.CONSTRAINT else statement)
        if row.differs_from:
            sources = (source_id(row.differs_from[0]), statement.source_ids[0])
            conflicts.append(Conflict(texts=(row.differs_from[1], row.text), source_ids=sources))
    return Ledger(
        **fields,
        conflicts=tuple(conflicts),
        summaries=tuple(
            ModelSummary(text=line, source_ids=line.partition(" (")[0].split(", ")) for line in record.summaries
        ),
        omitted_sections=tuple(OmittedSection(first=source_id(a), last=source_id(b)) for a, b in record.omitted),
        input_version=digest.hex(),
    )


def _statement(row: _Row) -> Statement:
    return Statement(
        text=row.text,
        source_ids=tuple(map(source_id, dict.fromkeys(row.positions))),
        speaker=row.voice,
        name=row.name or None,
        tool=row.tool or None,
        document=row.document.id if row.document else None,
        document_version=row.document.version if row.document else None,
        outdated=row.outdated,
        status=row.status,
        values=tuple(TypedValue(**asdict(value)) for value in values_in(row.text)),
    )


def _constraint(row: _Row, statement: Statement) -> Constraint:
    kind = _VERDICTS.get(row.status) or next((name for cue, name in _KINDS.items() if row.cues & cue), "request")
    return Constraint(
        **dict(statement),
        key=f"{kind}:{' '.join(subject_of(row.text, values_in(row.text))[:4])}",
        value=statement.values[0].span if statement.values else statement.text,
        source_id=statement.source_ids[0],
        superseded_by=None if row.superseded_by is None else source_id(row.superseded_by),
    )

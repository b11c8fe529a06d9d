"""The ledger as a typed value, for the audit routes and for anything else that reads it by program."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal

from msgspec.structs import asdict
from pydantic import BaseModel, ConfigDict, Field

from prefold_policies.compact.ledger.cues import Cue
from prefold_policies.compact.ledger.entries import Entry, Heading, Status
from prefold_policies.compact.ledger.passages import Voice
from prefold_policies.compact.ledger.reconcile import subject_of
from prefold_policies.compact.ledger.render import Range
from prefold_policies.compact.ledger.values import values_in
from prefold_policies.prompt.conversation import Digest, source_id

GENERATOR_VERSION = "rules-1"  # raise it with any change to what is extracted or how it is written

_KINDS = {
    Cue.BAN: "ban",
    Cue.BOUND: "limit",
    Cue.FLOOR: "minimum",
    Cue.PERMIT: "authorisation",
    Cue.YES: "authorisation",
    Cue.NO: "refusal",
    Cue.RULE: "rule",
    Cue.IDENTITY: "identity",
    Cue.PREFERENCE: "preference",
}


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


class Summary(_Model):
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
    summaries: tuple[Summary, ...] = ()
    omitted_sections: tuple[OmittedSection, ...] = ()
    input_version: str = Field(description="A digest of the history that it was built from.")
    generator_version: str = GENERATOR_VERSION


def ledger_of(
    entries: Sequence[Entry],
    omitted: Sequence[Range],
    tools: Mapping[tuple[int, int], str | None],
    digest: Digest,
    summaries: Sequence[str],
) -> Ledger:
    fields: dict[str, Any] = {heading.value: [] for heading in Heading}
    conflicts: dict[Conflict, None] = {}
    for entry in entries:
        statement = _statement(entry, tools.get((entry.position, entry.clause.origin.part)))
        fields[entry.heading].append(
            _constraint(entry, statement) if entry.heading is Heading.CONSTRAINT else statement
        )
        for position, clause in entry.clashes:
            (one, earlier), (other, later) = sorted([(entry.position, entry.clause.text), (position, clause.text)])
            conflicts[Conflict(texts=(earlier, later), source_ids=(source_id(one), source_id(other)))] = None
    fields["summaries"] = [Summary(text=line, source_ids=line.partition(" (")[0].split(", ")) for line in summaries]
    sections = tuple(OmittedSection(first=source_id(first), last=source_id(last)) for first, last in omitted)
    return Ledger(**fields, conflicts=tuple(conflicts), omitted_sections=sections, input_version=digest.hex())


def _statement(entry: Entry, tool: str | None) -> Statement:
    clause, origin = entry.clause, entry.clause.origin
    positions = [entry.position, *([entry.context.position] if entry.context else [])]
    return Statement(
        text=clause.text,
        source_ids=tuple(map(source_id, dict.fromkeys(positions))),
        speaker=origin.voice,
        tool=tool,
        document=origin.document.id if origin.document else None,
        document_version=origin.document.version if origin.document else None,
        outdated=origin.outdated,
        status=entry.status,
        values=tuple(
            TypedValue(**asdict(value)) for value in (values_in(clause.text) if clause.words else clause.values)
        ),
    )


def _constraint(entry: Entry, statement: Statement) -> Constraint:
    kind = next((name for cue, name in _KINDS.items() if entry.clause.cues & cue), "request")
    replaced = entry.status in (Status.SUPERSEDED, Status.AMENDED)
    return Constraint(
        **dict(statement),
        key=f"{kind}:{' '.join(subject_of(entry.clause)[:4])}",
        value=statement.values[0].span if statement.values else statement.text,
        source_id=statement.source_ids[0],
        superseded_by=source_id(entry.settled_at) if replaced and entry.settled_at is not None else None,
    )

"""What the invalidation routes accept and answer."""

import json
from collections.abc import Iterable
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from prefold.errors import Refusal
from prefold_cache_keys.protocols import Change, State
from prefold_cache_keys.scopes import Facet, Label, check_id

MAX_BATCH = 10_000  # documents, and as many subjects
MAX_DENIED = 10_000  # for one subject


def _checked(text: str) -> str:
    check_id(text)
    return text


# A whole number has one spelling. 1.10 has not, so it must be quoted.
Id = Annotated[
    str, BeforeValidator(lambda value: str(value) if type(value) is int else value), AfterValidator(_checked)
]


class AdminBody(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class DocumentUpdate(AdminBody):
    version: Id | None = None
    restore: bool = False

    def change(self, name: str) -> Change:
        return Change(Label(Facet.DOCUMENT, name), self.version, revoked=False if self.restore else None)


class PermissionUpdate(AdminBody):
    version: Id | None = None
    denied_documents: list[Id] | None = Field(None, max_length=MAX_DENIED)
    deny: list[Id] | None = Field(None, max_length=MAX_DENIED)
    allow: list[Id] | None = Field(None, max_length=MAX_DENIED)

    @model_validator(mode="after")
    def _denied_or_allowed(self) -> Self:
        if both := set(self.allow or ()).intersection([*(self.deny or ()), *(self.denied_documents or ())]):
            raise ValueError(f"{min(both)[:80]!r} is both denied and allowed")
        return self

    def change(self, subject: str) -> Change:
        denied = None if self.denied_documents is None else frozenset(self.denied_documents)
        deny, allow = frozenset(self.deny or ()), frozenset(self.allow or ())
        return Change(Label(Facet.SUBJECT, subject), self.version, denied=denied, deny=deny, allow=allow)


class BatchDocument(DocumentUpdate):
    id: Id
    revoke: bool = False

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if self.revoke and self.restore:
            raise ValueError(f"{self.id!r} has both revoke and restore")
        return self

    def change(self, name: str) -> Change:
        return Change(Label(Facet.DOCUMENT, name), self.version, True) if self.revoke else super().change(name)


class BatchPermission(PermissionUpdate):
    subject: Id


class Batch(AdminBody):
    documents: list[BatchDocument] = Field([], max_length=MAX_BATCH)
    permissions: list[BatchPermission] = Field([], max_length=MAX_BATCH)

    def changes(self) -> list[Change]:
        documents = [document.change(document.id) for document in self.documents]
        return documents + [permission.change(permission.subject) for permission in self.permissions]


class Document(AdminBody):
    id: Id
    version: Id | None = None
    revoked: bool = False

    @classmethod
    def of(cls, name: str, state: State) -> "Document":
        return cls.model_construct(id=name, version=state.version, revoked=state.revoked)


class Permission(AdminBody):
    subject: Id
    version: Id | None = None
    denied_documents: list[Id] = []

    @classmethod
    def of(cls, subject: str, state: State) -> "Permission":
        return cls.model_construct(subject=subject, version=state.version, denied_documents=sorted(state.denied))


class Export(AdminBody):
    format: Literal[1]
    documents: list[Document] = []
    permissions: list[Permission] = []

    @classmethod
    def of(cls, states: dict[Label, State]) -> "Export":
        ordered = sorted(states.items(), key=lambda pair: pair[0].id)
        return cls.model_construct(
            format=1,
            documents=[Document.of(label.id, state) for label, state in ordered if label.facet is Facet.DOCUMENT],
            permissions=[Permission.of(label.id, state) for label, state in ordered if label.facet is Facet.SUBJECT],
        )

    def states(self) -> list[tuple[Label, State]]:
        return [
            *((Label(Facet.DOCUMENT, each.id), State("", each.version, each.revoked)) for each in self.documents),
            *(
                (Label(Facet.SUBJECT, each.subject), State("", each.version, denied=frozenset(each.denied_documents)))
                for each in self.permissions
            ),
        ]


def wildcard_warnings(ids: Iterable[str]) -> dict[str, object]:
    """Warns of any id that looks like a pattern. It is still accepted, since it may be a real id."""
    starred = sorted({name for name in ids if "*" in name})
    if not starred:
        return {}
    others = f" (and {len(starred) - 1} more)" if len(starred) > 1 else ""
    warning = (
        f"{starred[0][:80]!r}{others}: * is not a wildcard, so only this very id is matched. To reach every chunk of "
        "a document, set documents.chunk_separator in the policy and name the document itself."
    )
    return {"warnings": [warning]}


B = TypeVar("B", bound=AdminBody)


def parse(model: type[B], data: bytes) -> B:
    try:
        return model.model_validate_json(data.decode(json.detect_encoding(data)))  # PowerShell's `>` writes UTF-16
    except UnicodeDecodeError:
        raise Refusal(400, "invalid_body", "Nothing was changed. The body is not UTF-8.") from None
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, problem['loc']))[:80] or 'the body'}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()[:5]
        ]
        raise Refusal(400, "invalid_body", "Nothing was changed. " + "; ".join(problems)) from None

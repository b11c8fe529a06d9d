"""The one read of document and permission state that a request gets, and what follows from it."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from prefold.errors import Refusal
from prefold.request.call import Call
from prefold.request.caller import Caller, Destination
from prefold.request.report import Report
from prefold_cache_keys.keys import Scope
from prefold_cache_keys.protocols import Snapshot, StoreUnavailable, VersionStore
from prefold_cache_keys.scopes import Facet, Label, labels_of, with_parents
from prefold_policies.enforce.withhold import DocumentStatus
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.item import DocumentRef
from prefold_policies.shaping.outcomes import Caution

MAX_DOCUMENTS = 10_000  # for one request, by header and marker together
MAX_PARENTS = 100_000  # of those documents, counted once for each chunk


class Checked(Struct, frozen=True):
    documents: frozenset[DocumentRef] = frozenset()  # declared by header or marker
    document_status: DocumentStatus = DocumentStatus()
    snapshot: Snapshot | None = None  # None if nothing may be cached, since the store could not vouch for it


async def check_versions(
    store: VersionStore, call: Call, marked: frozenset[DocumentRef], report: Report, *, caches: bool = True
) -> Checked:
    """`marked` are those that the prompt declares. In observe mode, what would be refused goes on unchecked."""
    try:
        return await _check(store, call, marked, report, caches)
    except Refusal as refusal:
        report.refuse(call, refusal)
    return Checked()


async def _check(
    store: VersionStore, call: Call, marked: frozenset[DocumentRef], report: Report, caches: bool
) -> Checked:
    caller, settings = call.caller, call.effective.settings
    documents = marked.union(caller.documents)
    separator = settings.documents.chunk_separator
    _check_limits(documents, separator)
    caches &= settings.mode is Mode.ENFORCE and (settings.response_cache.enabled or bool(settings.extraction.model))
    try:
        snapshot = await store.read(labels_to_read(documents, subjects_of(caller), separator), mint=caches)
    except StoreUnavailable:
        if documents and settings.documents.on_store_failure == "refuse":
            message = "The request declares documents, and prefold cannot reach its store to see if they were revoked."
            raise Refusal(503, "store_unavailable", message) from None
        report.warn(Caution.DOCUMENTS_UNCHECKED if documents else Caution.STORE_UNAVAILABLE)
        return Checked(documents)
    document_status = (
        _enforced(standing_of(documents, snapshot, separator), call, marked, report) if documents else DocumentStatus()
    )
    return Checked(
        documents, document_status, snapshot if all(state.generation for state in snapshot.states.values()) else None
    )


def scope_of(
    call: Call, destination: Destination, documents: Iterable[DocumentRef], snapshot: Snapshot, generator_version: str
) -> Scope:
    caller = call.caller
    return Scope(
        tenant=caller.tenant,
        credential=caller.credential,
        principal=caller.principal,
        permissions=caller.permissions,
        documents=[(document.id, document.version) for document in documents],
        snapshot=snapshot,
        policy_version=call.effective.version,
        generator_version=generator_version,
        upstream=destination.base_url,
    )


def tags_of(call: Call, documents: Iterable[DocumentRef]) -> list[Label]:
    """Returns the labels by which a purge finds this request's cached values."""
    separator = call.effective.settings.documents.chunk_separator
    names = {name for document in documents for name in with_parents(document.id, separator)}
    return labels_of(call.caller.tenant, call.caller.principal, names)


def subjects_of(caller: Caller) -> list[str]:
    subjects = [name for subject, version in caller.permissions for name in readings(subject, version)]
    return subjects if caller.principal is None else [caller.principal, *subjects]


def readings(name: str, version: str | None) -> Iterator[str]:
    """Gives both readings of an id with `@`: `ann@example.com` may be a name, or a version of `ann`.

    A denial must miss neither.
    """
    yield name
    if version is not None:
        yield f"{name}@{version}"


def names_of(document: DocumentRef, separator: str | None) -> set[str]:
    """Gives every id under which the document can be revoked or denied."""
    whole = document.id if document.version is None else f"{document.id}@{document.version}"  # see `readings`
    return {document.id, *with_parents(whole, separator)} if separator else {document.id, whole}


def labels_to_read(documents: Iterable[DocumentRef], subjects: Iterable[str], separator: str | None) -> list[Label]:
    names = set[str]().union(*[names_of(document, separator) for document in documents])
    return [*(Label(Facet.DOCUMENT, name) for name in names), *(Label(Facet.SUBJECT, name) for name in set(subjects))]


def standing_of(documents: Iterable[DocumentRef], snapshot: Snapshot, separator: str | None) -> DocumentStatus:
    """A document is withheld if it is revoked or denied to any subject, and outdated if it was declared with another
    version.
    """
    states = snapshot.states
    barred = {label.id for label, state in states.items() if state.revoked}
    barred.update(*(state.denied for state in states.values()))
    current = {
        label.id: state.version for label, state in states.items() if state.version and label.facet is Facet.DOCUMENT
    }
    withheld, outdated = set(), set()
    for document in documents:
        if barred and not barred.isdisjoint(names_of(document, separator)):
            withheld.add(document)
        elif document.id in current and document.version not in (None, current[document.id]):
            outdated.add(document)
    return DocumentStatus(frozenset(withheld), frozenset(outdated))


def unmarked(documents: Iterable[DocumentRef], marked: frozenset[DocumentRef]) -> list[DocumentRef]:
    """Returns the documents whose text no marker locates.

    A marker covers a header's document unless their versions differ.
    """
    located = marked | {DocumentRef(document.id) for document in marked}
    return sorted(
        (document for document in documents if document not in located and DocumentRef(document.id) not in marked),
        key=lambda document: document.id,
    )


def _check_limits(documents: frozenset[DocumentRef], separator: str | None) -> None:
    if len(documents) > MAX_DOCUMENTS:
        raise Refusal(400, "too_many_documents", f"A request may declare at most {MAX_DOCUMENTS} documents.")
    if separator and sum(f"{each.id}@{each.version}".count(separator) for each in documents) > MAX_PARENTS:
        message = f"The documents of one request may hold the chunk separator at most {MAX_PARENTS} times."
        raise Refusal(400, "too_many_documents", message)


def _enforced(
    document_status: DocumentStatus, call: Call, marked: frozenset[DocumentRef], report: Report
) -> DocumentStatus:
    if not document_status:
        return document_status
    settings = call.effective.settings.documents
    for document in unmarked(document_status.withheld, marked):
        raise Refusal(403, "document_revoked", _cannot_withhold(document, "was revoked or denied"))
    declared = document_status.outdated.intersection(call.caller.documents)
    versionless = marked.intersection(DocumentRef(document.id) for document in declared)  # the header speaks for them
    withheld, outdated = document_status.withheld, document_status.outdated | versionless
    if outdated and settings.on_outdated == "refuse":
        document = min(outdated, key=lambda document: document.id)
        raise Refusal(403, "document_outdated", f"Version {document.version!r} of {document.id!r} is outdated.")
    if settings.on_outdated == "withhold":
        for document in unmarked(outdated, marked):
            raise Refusal(403, "document_outdated", _cannot_withhold(document, "is outdated"))
        withheld, outdated = withheld | outdated, frozenset()
    if document_status.outdated:
        report.warn(Caution.DOCUMENT_OUTDATED)
    return DocumentStatus(withheld, outdated)


def _cannot_withhold(document: DocumentRef, why: str) -> str:
    return (
        f"Document {document.id!r} {why}, and prefold can withhold only text that is marked in a prompt which it reads."
    )

"""The ids of documents and permission subjects, and the labels that stored data is found by."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from urllib.parse import unquote

from msgspec import Struct

MAX_ID_CHARS = 1024
MAX_LIST_IDS = 1000

# Surrogates are how both aiohttp and `unquote` hand over bytes that were not UTF-8.
_UNFIT = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ud800-\udfff]")


class BadId(ValueError):
    def __init__(self, text: str, problem: str) -> None:
        super().__init__(f"{text[:80]!r}{'...' * (len(text) > 80)} {problem}")


class Facet(StrEnum):
    TENANT = "tenant"
    PRINCIPAL = "principal"
    DOCUMENT = "document"
    SUBJECT = "subject"  # of permissions; every principal is one too


class Label(Struct, frozen=True, gc=False):
    """One tenant, principal, document or subject."""

    facet: Facet
    id: str

    @property
    def digest(self) -> str:
        """Stands for the label in a store's keys, which outlive a purge and show in a server's slow log."""
        return hashlib.sha256(f"{self.facet}:{self.id}".encode()).hexdigest()[:32]


def labels_of(tenant: str, principal: str | None, documents: Iterable[str]) -> list[Label]:
    """Returns the labels by which a request's stored data can be listed and purged."""
    labels = [Label(Facet.TENANT, tenant), *[Label(Facet.DOCUMENT, document) for document in documents]]
    return labels if principal is None else [*labels, Label(Facet.PRINCIPAL, principal)]


def with_parents(document: str, separator: str | None) -> Iterator[str]:
    """Returns the id and those of the documents that it is a chunk of: `a#1#2`, `a` and `a#1`."""
    yield document
    at = 0
    while separator and (at := document.find(separator, at + 1, MAX_ID_CHARS)) > 0:
        yield document[:at].rstrip()


def check_id(text: str) -> None:
    """Raises BadId unless `text` is fit to be an id or a version."""
    if not text:
        raise BadId(text, "is empty")
    if len(text) > MAX_ID_CHARS:
        raise BadId(text, f"is longer than {MAX_ID_CHARS} characters")
    if text != text.strip():
        raise BadId(text, "begins or ends with a space")
    if _UNFIT.search(text):
        raise BadId(text, "holds a control character, or is not UTF-8")


def parse_id(header_value: str) -> str:
    """Parses one id from a header, where it may be raw UTF-8 or percent-encoded."""
    text = unquote(header_value.strip(), errors="surrogateescape")
    check_id(text)
    return text


def parse_versioned_ids(header_value: str) -> tuple[tuple[str, str | None], ...]:
    """Reads `refunds@v3, faq`. The last `@` starts the version. Empty members are ignored, as HTTP asks."""
    members = [member for padded in header_value.split(",") if (member := padded.strip())]
    if len(members) > MAX_LIST_IDS:
        raise BadId(header_value, f"lists more than {MAX_LIST_IDS} ids")
    return tuple(dict.fromkeys(map(_versioned_id, members)))


def _versioned_id(member: str) -> tuple[str, str | None]:
    name, at, version = member.rpartition("@")
    if not at:
        return parse_id(member), None
    if not (name and version):
        raise BadId(member, "needs an id before the @ and a version after it; write a literal @ as %40")
    return parse_id(name), parse_id(version)

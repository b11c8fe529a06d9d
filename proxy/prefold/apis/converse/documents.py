"""Documents, search results and media in a Converse message, and the citations that copy from them."""

import base64
from collections.abc import Iterator
from typing import Any

from prefold.apis.common.attachments import Attachment, DocumentFields, Withdrawal, blocks_at, kept
from prefold.apis.common.parts import as_count, as_dict, as_text
from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.prompt.item import JsonPath, digest_of
from prefold_policies.prompt.provenance import Citable, Citation

_NOTICE = {"text": WITHHELD_NOTICE}
_NOTICE_FILE = {"bytes": base64.b64encode(WITHHELD_NOTICE.encode()).decode()}
_NO_RESULT = {"source": "(withheld)", "title": "(withheld)", "content": [_NOTICE]}
_MEDIA = ("image", "video", "audio")


def _attachments(value: dict[str, Any], root: JsonPath = ()) -> Iterator[Attachment]:
    for key in ("content", "system"):
        for path, block in blocks_at(value, root, key):
            yield from _in_block(block, path)


def _in_block(block: dict[str, Any], path: JsonPath) -> Iterator[Attachment]:
    """A stand-in is of its block's own kind, because citations number the blocks of each kind."""
    match block:
        case {"toolResult": dict(result)}:
            yield from _attachments(result, (*path, "toolResult"))
        case {"citationsContent": dict(cited)}:
            yield from (_citation(each, at) for at, each in blocks_at(cited, (*path, "citationsContent"), "citations"))
        case {"document": dict(document)}:
            name = as_text(document.get("name"))
            yield Attachment(path, (name, _location(document)), _no_document(document), Citable("document", name))
        case {"searchResult": dict(found)}:
            source, stand_in = as_text(found.get("source")), {"searchResult": _NO_RESULT | kept(found, "citations")}
            yield Attachment(path, (source,), stand_in, Citable("searchResult", source))
        case _ if media := [as_dict(block[kind]) for kind in _MEDIA if kind in block]:
            yield Attachment(path, tuple(map(_location, media)), _NOTICE)


def _location(media: dict[str, Any]) -> object:
    return as_dict(as_dict(media.get("source")).get("s3Location")).get("uri")


def _no_document(document: dict[str, Any]) -> dict[str, Any]:
    """Bedrock refuses two documents of one name, and takes plain text as a source only for citing."""
    name = f"withheld {digest_of(as_text(document.get('name')).encode()).hex()[:8]}"
    source = _NOTICE if as_dict(document.get("citations")).get("enabled") else _NOTICE_FILE
    return {"document": {"format": "txt", "name": name, "source": source} | kept(document, "citations")}


def _citation(citation: dict[str, Any], path: JsonPath) -> Attachment:
    place = as_dict(next(iter(as_dict(citation.get("location")).values()), None))
    if "searchResultIndex" in place:
        cited = Citation(Citable("searchResult", as_text(citation.get("source"))), as_count(place["searchResultIndex"]))
    elif "documentIndex" in place:
        cited = Citation(Citable("document", as_text(citation.get("title"))), as_count(place["documentIndex"]))
    else:
        return Attachment(path, (citation.get("title"), citation.get("source")), Withdrawal.LEAVES_WITH_LIST)
    return Attachment(path, (cited.source.label,), Withdrawal.LEAVES_WITH_LIST, citation=cited)


# A document's `name` is not sought in JSON that is not read as items, since every tool has one too.
DOCUMENTS = DocumentFields(_attachments, ("source", "title", "uri"))

"""Finds documents, search results and images in an Anthropic message, and the citations that copy from them."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from prefold.apis.common.attachments import Attachment, DocumentFields, Withdrawal, blocks_at, kept
from prefold.apis.common.parts import as_count, as_dict, as_text
from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.prompt.item import JsonPath
from prefold_policies.prompt.provenance import Citable, Citation

# A stand-in keeps its block's type, since citations count the blocks of each type. It keeps `citations` as well,
# which must be on for all such blocks or for none.
_NOTICE = {"type": "text", "text": WITHHELD_NOTICE}
_NO_DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": WITHHELD_NOTICE}}
_NO_RESULT = {"type": "search_result", "source": "(withheld)", "title": "(withheld)", "content": [_NOTICE]}
# For each type, the fields of a citation that give its number and its label.
_CITED_BY = {"document": ("document_index", "document_title"), "search_result": ("search_result_index", "source")}


def _attachments(value: dict[str, Any], root: JsonPath = ()) -> Iterator[Attachment]:
    for key in ("content", "system"):
        for path, block in blocks_at(value, root, key):
            yield from _in_block(block, path)


def _in_block(block: dict[str, Any], path: JsonPath) -> Iterator[Attachment]:
    source = block.get("source")
    match kind := as_text(block.get("type")):
        case "text":
            yield from (_citation(citation, at) for at, citation in blocks_at(block, path, "citations"))
        case "tool_result":
            yield from _attachments(block, path)
        case "document":
            ids = (block.get("title"), as_dict(source).get("file_id"))
            stand_in = _NO_DOCUMENT | kept(block, "citations", "cache_control")
            yield Attachment(path, ids, stand_in, Citable(kind, as_text(block.get("title"))))
        case "search_result":
            stand_in = _NO_RESULT | kept(block, "citations", "cache_control")
            yield Attachment(path, (source,), stand_in, Citable(kind, as_text(source)))
        case "image" | "container_upload":
            ids = (block.get("file_id"), as_dict(source).get("file_id"))
            yield Attachment(path, ids, _NOTICE | kept(block, "cache_control"))
        case "web_fetch_tool_result":
            fetched = _in_block(as_dict(as_dict(block.get("content")).get("content")), (*path, "content", "content"))
            yield from (replace(document, stand_in=Withdrawal.IMPOSSIBLE) for document in fetched)


def _citation(citation: dict[str, Any], path: JsonPath) -> Attachment:
    for kind, (number, label) in _CITED_BY.items():
        if number in citation or label in citation:
            cited = Citation(Citable(kind, as_text(citation.get(label))), as_count(citation.get(number)))
            return Attachment(path, (cited.source.label,), Withdrawal.LEAVES_WITH_LIST, citation=cited)
    return Attachment(path, (), Withdrawal.LEAVES_WITH_LIST)


DOCUMENTS = DocumentFields(_attachments, ("source", "title", "document_title", "file_id"))

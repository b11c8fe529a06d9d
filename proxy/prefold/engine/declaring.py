"""The documents that a readable request declares, anywhere in its body."""

from collections.abc import Iterator

from msgspec import Struct

from prefold.apis.common.format import PromptFormat
from prefold.apis.documents.fields import DOCUMENT_FIELDS
from prefold.apis.documents.mentions import Mentions, Window, mentions_in
from prefold.apis.parsing.split import Split
from prefold_policies.enforce.withhold import documents_in
from prefold_policies.memo import Memo
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.item import DocumentRef
from prefold_policies.prompt.tags import may_hold_tags

LARGE_FIELD_BYTES = 2048  # such as the tools, which come again with every request


class Declared(Struct, frozen=True):
    documents: frozenset[DocumentRef] = frozenset()
    in_fields: frozenset[DocumentRef] = frozenset()  # those named outside the system text and the history
    doubtful: bool = False


_NOTHING = Declared()


def declared_in(
    format: PromptFormat, split: Split, conversation: Conversation, native_ids: bool, memo: Memo
) -> Declared:
    found = list(_in_other_fields(format, split, DOCUMENT_FIELDS[format.api].id_keys if native_ids else (), memo))
    outlines = (*conversation.system, *conversation.history.outlines)
    if not (any(found) or any(outline.documents or outline.provenance for outline in outlines)):
        return _NOTHING
    in_fields = frozenset[DocumentRef]().union(*[mentions.documents for mentions in found])
    doubts = [each.doubtful for each in found] + [
        outline.provenance.doubtful for outline in outlines if outline.provenance
    ]
    return Declared(documents_in(conversation, native_ids) | in_fields, in_fields, any(doubts))


def _in_other_fields(format: PromptFormat, split: Split, id_keys: tuple[str, ...], memo: Memo) -> Iterator[Mentions]:
    read_as_items = (format.history_field, *format.system_fields)
    fields = [each for each in split.fields.items() if each[0] not in read_as_items]
    if split.envelope:
        outer, inner = split.envelope
        fields += [each for each in outer.items() if each[0] != inner]
    for name, raw in fields:
        # In a schema, a word such as `title` names no document.
        keys = id_keys if id_keys and name not in ("tools", *format.schema_fields) else ()
        if len(raw) > LARGE_FIELD_BYTES:
            if (mentions := memo.get(key := ("mentions", raw, keys))) is None:
                memo.put(key, mentions := mentions_in(Window(raw.decode(errors="replace")), keys), len(raw))
            yield mentions
        elif keys or may_hold_tags(raw):
            yield mentions_in(Window(raw.decode(errors="replace")), keys)
    if may_hold_tags(names := " ".join([name for name, _ in fields])):
        yield mentions_in(Window(names))

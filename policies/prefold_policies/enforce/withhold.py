"""Keeps the text of revoked, denied and outdated documents from the model."""

import html

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.prompt.conversation import Conversation, DocumentRef, History, Item, Kind, Role, digest_of
from prefold_policies.prompt.markers import OUTDATED_FLAG, marked_documents
from prefold_policies.workspace import Editor

# Neither holds a quote or a line break, so a tool result that is JSON stays JSON.
WITHHELD_NOTICE = "[A document was withheld here: it is no longer available to this conversation.]"
OUTDATED_NOTICE = "[Outdated: a newer version of this document exists. Do not rely on this one.] "


class Standing(Struct, frozen=True):
    """Which of a request's documents are no longer fit to use."""

    withheld: frozenset[DocumentRef] = frozenset()
    outdated: frozenset[DocumentRef] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.withheld or self.outdated)


class CannotWithhold(Exception):
    def __init__(self, document: DocumentRef, why: str) -> None:
        super().__init__(f"Document {document.id!r} may no longer be used, and it cannot be withheld: {why}.")


def documents_in(conversation: Conversation) -> frozenset[DocumentRef]:
    history = conversation.history
    items = (*conversation.system, *(history.items[position] for position in history.notable))
    return frozenset(document for item in items for document in item.documents)


def dependants(conversation: Conversation) -> dict[DocumentRef, set[int]]:
    """For each marked document, the positions in the history of the items that hold it or reply to it."""
    items = conversation.history.items
    found: dict[DocumentRef, set[int]] = {}
    for document in {document for item in conversation.system for document in item.documents}:
        found[document] = {position for position, item in enumerate(items) if item.role is Role.ASSISTANT}
    in_view: set[DocumentRef] = set()
    replied = False
    for position, item in enumerate(items):
        if item.role is Role.USER and replied:
            in_view, replied = set(), False
        in_view.update(item.documents)
        replied = replied or item.role is Role.ASSISTANT
        for document in in_view if item.role is Role.ASSISTANT else item.documents:
            found.setdefault(document, set()).add(position)
    return found


def withhold_text(text: str, standing: Standing) -> str:
    pieces, position = [], 0
    for marked in marked_documents(text):
        if marked.start < position:
            continue
        if marked.document in standing.withheld:
            pieces += [text[position : marked.start], WITHHELD_NOTICE]
            position = marked.end
        elif marked.document in standing.outdated:
            bracket = text[marked.tag_end : marked.body_start]
            pieces += [text[position : marked.tag_end], f" {OUTDATED_FLAG}", bracket, OUTDATED_NOTICE]
            position = marked.body_start
    return "".join([*pieces, text[position:]])


def outdated_notices(conversation: Conversation, standing: Standing) -> tuple[str, ...]:
    """For outdated documents that a header declared, whose text we cannot point at."""
    marked = {document.id for document in documents_in(conversation)}
    names = sorted({html.escape(document.id) for document in standing.outdated if document.id not in marked})
    return tuple(f'The text of document "{name}" in this conversation is outdated.' for name in names)


def withhold(conversation: Conversation, standing: Standing, frozen: int, editor: Editor) -> tuple[Conversation, int]:
    """The conversation without the withheld text, and how many history items lead up to the last reply to it.

    Replies to that text are still forwarded, but lose their parts, so that neither ledger nor recall can read them.
    """
    tainted = {
        at for document, held in dependants(conversation).items() if document in standing.withheld for at in held
    }
    system = tuple(_edited(item, standing, editor, frozen > 0 and not item.field) for item in conversation.system)
    items = list(conversation.history.items)
    for position in conversation.history.notable:
        items[position] = _edited(items[position], standing, editor, position < frozen)
    for position in tainted:
        if (item := items[position]).role is Role.ASSISTANT:
            signed = tuple(part for part in item.parts if part.kind is Kind.SIGNED)
            items[position] = replace(item, parts=signed, digest=digest_of(b"unreadable" + item.digest))
    return replace(conversation, system=system, history=History().extended(items)), max(tainted, default=-1) + 1


def _edited(item: Item, standing: Standing, editor: Editor, frozen: bool) -> Item:
    withheld = standing.withheld.intersection(item.documents)
    if not withheld and standing.outdated.isdisjoint(item.documents):
        return item
    texts = {} if frozen else {i: withhold_text(part.text, standing) for i, part in enumerate(item.parts) if part.path}
    changed = {index: text for index, text in texts.items() if text != item.parts[index].text}
    edited = editor.with_texts(item, changed) if changed else item
    for document in withheld.intersection(edited.documents):
        raise CannotWithhold(
            document, "it precedes a vendor's compaction" if frozen else "prefold may not edit its item"
        )
    return edited

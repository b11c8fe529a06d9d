"""Keeps the text of revoked, denied and outdated documents from the model."""

import html
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.compact.readback.rounds import quoted_in
from prefold_policies.effort import spend
from prefold_policies.enforce.dependants import SYSTEM_TEXT, Quoted, dependants
from prefold_policies.policy.compaction import ToolKinds
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import DocumentRef, Item, Kind, Role, digest_of
from prefold_policies.prompt.provenance import Citable, Citation, Provenance
from prefold_policies.prompt.removal import Cleared, Removal
from prefold_policies.workspace import Editor, Workspace

NOTE_EFFORT = 100
NOTE_BYTES = 1000

_NO_PROVENANCE = Provenance()
_HIDDEN = Item(b"", Role.ASSISTANT, (), digest_of(b"hidden"))  # what the chain records for a reply that is not read


class DocumentStatus(Struct, frozen=True):
    """Which of a request's documents are no longer fit to use."""

    withheld: frozenset[DocumentRef] = frozenset()
    outdated: frozenset[DocumentRef] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.withheld or self.outdated)


class CannotWithhold(Exception):
    def __init__(self, documents: Iterable[DocumentRef], why: str) -> None:
        name = min(document.id for document in documents)
        super().__init__(f"Document {name!r} may no longer be used, and it cannot be withheld: {why}.")


def declared_by(item: Item, native_ids: bool) -> tuple[DocumentRef, ...]:
    if native_ids and item.provenance:
        return (*item.documents, *map(DocumentRef, item.provenance.native))
    return item.documents


def notes_of(conversation: Conversation) -> Iterator[tuple[int, Item]]:
    """Every item that may declare a document, with its position. None of the history is read for it."""
    yield from ((SYSTEM_TEXT, item) for item in conversation.system)
    yield from conversation.history.noted()


def documents_in(conversation: Conversation, native_ids: bool) -> frozenset[DocumentRef]:
    notes = (*conversation.system, *conversation.history.notes)
    return frozenset([document for note in notes for document in declared_by(note, native_ids)])


def outdated_notices(conversation: Conversation, document_status: DocumentStatus) -> tuple[str, ...]:
    """For outdated documents that a header declared, whose text we cannot point at."""
    if not document_status.outdated:
        return ()
    marked = {document.id for _, note in notes_of(conversation) for document in note.documents}
    names = sorted({html.escape(document.id) for document in document_status.outdated if document.id not in marked})
    return tuple(f'The text of document "{name}" in this conversation is outdated.' for name in names)


def withhold(
    conversation: Conversation, document_status: DocumentStatus, frozen: int, workspace: Workspace, read_back: Quoted
) -> tuple[Conversation, int]:
    """The conversation without the withheld text, and how many history items lead up to the last reply to it.

    Replies to that text are still forwarded, but lose their parts, so that no later step can read them.
    """
    history, editor = conversation.history, workspace.editor
    spend(NOTE_EFFORT * len(history.notes) + len(history.items))
    turn_start = history.user_turns[-1] if history.user_turns else 0
    removals, system = _Removals(history, document_status, workspace.settings.documents.native_ids), []
    for item in conversation.system:
        removal = removals.of(item, SYSTEM_TEXT, frozen > 0 and not item.field)
        system.append(_cleared(editor, item, removal, False).item if removal else item)

    # Only a note of each new form is kept. The form itself is made if some step reads it, or if it is sent.
    edits: dict[int, tuple[Removal, bool]] = {}
    notes: dict[int, Item] = {}

    def note_of(position: int) -> Cleared:
        cleared = _cleared(editor, history.items[position], *edits[position])
        return replace(cleared, item=cleared.item.note)

    for position, note in sorted(history.noted(), key=_cites):
        if removal := removals.of(note, position, position < frozen):
            edits[position] = (removal, position < turn_start and note.role is Role.ASSISTANT)
            key = ("cleared", note, edits[position])
            cleared = workspace.memoised(key, partial(note_of, position), _note_bytes, effort=0, of_fold=True)
            removals.follow(position, cleared.changed)
            notes[position] = cleared.item

    tainted = dependants(map(history.role, range(len(history.items))), removals.holders, read_back)
    hidden = {position for position in tainted if history.role(position) is Role.ASSISTANT}

    def form(position: int, item: Item) -> Item:
        item = _cleared(editor, item, *edits[position]).item if position in edits else item
        return _without_parts(item) if position in hidden else item

    noted = history.replaced(notes)
    items = history.items.changed(hidden.union(edits), form, {at: note.tokens for at, note in notes.items()})
    chain = noted.chain.with_edits(dict.fromkeys(hidden, _HIDDEN)) if hidden else noted.chain
    cleared_history = replace(noted, items=items, chain=chain)
    return replace(conversation, system=tuple(system), history=cleared_history), max(tainted, default=-1) + 1


class Withholding(Struct, frozen=True):
    """A conversation without the text of its withheld documents."""

    system: tuple[Item, ...]
    history: History
    end: int  # the number of items up to the last that depends on a withheld document
    first: int | None  # the position of the first item that holds one; it may be `SYSTEM_TEXT`

    def quotable(self, history: History, tools: ToolKinds) -> History:
        return history


def withhold_documents(
    conversation: Conversation, document_status: DocumentStatus, frozen: int, workspace: Workspace
) -> Withholding:
    cleared, end = withhold(conversation, document_status, frozen, workspace, quoted_in(conversation.history))
    native_ids, withheld = workspace.settings.documents.native_ids, document_status.withheld
    holders = [at for at, note in notes_of(conversation) if not withheld.isdisjoint(declared_by(note, native_ids))]
    return Withholding(cleared.system, cleared.history, end, min(holders, default=None))


def check_withheld(items: Iterable[Item], withheld: frozenset[DocumentRef], native_ids: bool) -> None:
    """For what is about to be sent. An item's documents are read from its bytes, whichever step wrote them."""
    for item in items:
        if left := withheld.intersection(declared_by(item, native_ids)):
            raise CannotWithhold(left, "prefold may not edit its item")


class _Removals:
    """Tells what each item has to lose. A citation goes with the block that it copies, so those must come first."""

    def __init__(self, history: History, document_status: DocumentStatus, native_ids: bool) -> None:
        self.holders: set[int] = set()  # positions of those that lose something which is withheld
        self._document_status, self._native_ids = document_status, native_ids
        self._unfit = document_status.withheld | document_status.outdated
        self._blocks: dict[tuple[int, int], Citation] = {}  # by position and order there: how each would be cited
        counts = Counter[str]()
        for position, note in history.noted():
            for index, block in enumerate(note.provenance.citable if note.provenance else ()):
                self._blocks[position, index] = Citation(block, counts[block.kind])
                counts[block.kind] += 1
        self._changed_numbers: set[tuple[str, int]] = set()
        self._changed_labels: set[Citable] = set()

    def of(self, item: Item, position: int, frozen: bool) -> Removal | None:
        if not item.provenance and self._unfit.isdisjoint(item.documents):
            return None
        provenance, withheld = item.provenance or _NO_PROVENANCE, self._document_status.withheld
        # A client that drops old turns leaves the numbers wrong, so a label is enough as well.
        citations = [
            index
            for index, cited in enumerate(provenance.citations)
            if cited.source in self._changed_labels or (cited.source.kind, cited.number) in self._changed_numbers
        ]
        removal = Removal(
            withheld.intersection(item.documents),
            self._document_status.outdated.intersection(item.documents),
            frozenset([id for id in provenance.native if self._native_ids and DocumentRef(id) in withheld]),
            frozenset(citations),
        )
        if removal.documents or (citations and withheld):
            self.holders.add(position)
            if frozen:
                raise CannotWithhold(removal.documents or withheld, "it precedes a vendor's compaction")
        return None if frozen or removal == Removal() else removal

    def follow(self, position: int, changed: frozenset[int]) -> None:
        for cited in (self._blocks[position, index] for index in changed):
            self._changed_numbers.add((cited.source.kind, cited.number))
            self._changed_labels.add(cited.source)


def _cites(noted: tuple[int, Item]) -> bool:
    return bool((provenance := noted[1].provenance) and provenance.citations)


def _cleared(editor: Editor, item: Item, removal: Removal, turn_is_over: bool) -> Cleared:
    """Signed reasoning that repeats a marker cannot be edited, but may be left out once its turn is over."""
    cleared = editor.without_documents(item, removal)
    if not cleared.complete and turn_is_over:
        cleared = editor.without_documents(editor.without_reasoning(item), removal)
    if not cleared.complete:
        raise CannotWithhold(removal.documents, "prefold may not edit its item")
    return cleared


def _without_parts(item: Item) -> Item:
    signed = tuple([part for part in item.parts if part.kind is Kind.SIGNED])
    return replace(item, parts=signed, digest=digest_of(b"unreadable" + item.digest))


def _note_bytes(cleared: Cleared) -> int:
    return NOTE_BYTES + 200 * len(cleared.item.documents)

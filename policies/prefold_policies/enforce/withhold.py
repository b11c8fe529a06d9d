"""Keeps the text of revoked, denied and outdated documents from the model."""

import html
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from prefold_policies.compact.readback.rounds import quoted_in
from prefold_policies.effort import spend
from prefold_policies.enforce.dependants import SYSTEM_TEXT, Hidden, Speaker, blanked, dependants, speaker_at
from prefold_policies.enforce.tracing import Trace, Tracer
from prefold_policies.policy.compaction import ToolKinds
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import DocumentRef, Item, Kind, Part, Role, digest_of
from prefold_policies.prompt.provenance import Citable, Citation, Provenance
from prefold_policies.prompt.removal import Cleared, Removal
from prefold_policies.workspace import Editor, Workspace

ITEM_EFFORT, OUTLINE_EFFORT = 40, 100
OUTLINE_BYTES, ENTRY_BYTES = 1000, 200  # what the memo is charged for an item's outline, and for one small value

_NO_PROVENANCE = Provenance()
# These stand in a history's chain of digests, so that it differs from the one that was there before.
_HAS_DEPENDANTS, _BLANKED = (Item(b"", Role.SYSTEM, (), digest_of(name)) for name in (b"dependants", b"blanked"))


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


def outlines_of(conversation: Conversation) -> Iterator[tuple[int, Item]]:
    """Yields the outline and position of every item that may declare a document, without reading the history."""
    yield from ((SYSTEM_TEXT, item) for item in conversation.system)
    yield from conversation.history.outlined()


def documents_in(conversation: Conversation, native_ids: bool) -> frozenset[DocumentRef]:
    outlines = (*conversation.system, *conversation.history.outlines)
    return frozenset([document for outline in outlines for document in declared_by(outline, native_ids)])


def outdated_notices(conversation: Conversation, document_status: DocumentStatus) -> tuple[str, ...]:
    """Returns a notice for each outdated document that only a header declared, since its text cannot be flagged."""
    if not document_status.outdated:
        return ()
    marked = {document.id for _, outline in outlines_of(conversation) for document in outline.documents}
    names = sorted({html.escape(document.id) for document in document_status.outdated if document.id not in marked})
    return tuple(f'The text of document "{name}" in this conversation is outdated.' for name in names)


class Withholding(Struct, frozen=True):
    """A conversation without the text of its withheld documents, and what may still be quoted from it."""

    system: tuple[Item, ...]
    history: History
    hidden: Mapping[int, Hidden] = {}  # the turns that depend on those documents
    first: int | None = None  # the position of the first item that holds one; it may be `SYSTEM_TEXT`

    @property
    def end(self) -> int:
        """The number of items up to the last that depends on a withheld document."""
        return max(self.hidden, default=-1) + 1

    def quotable(self, history: History, tools: ToolKinds) -> History:
        """Blanks the dependent turns of `history`, which is this one's own or a later step's form of it."""
        if not self.hidden:
            return history
        items = history.items.changed(self.hidden, lambda at, _: blanked(history, at, self.hidden[at], tools), {})
        return replace(history, items=items, chain=history.chain.with_edits({min(self.hidden): _BLANKED}))


def withhold_documents(
    conversation: Conversation, document_status: DocumentStatus, frozen: int, workspace: Workspace
) -> Withholding:
    """Takes out the withheld documents and then their copies. `frozen` items precede a vendor's compaction."""
    history, editor = conversation.history, workspace.editor
    spend(ITEM_EFFORT * len(history.items) + OUTLINE_EFFORT * len(history.outlines))
    turn_start = history.user_turns[-1] if history.user_turns else 0
    removals, system = _Removals(history, document_status, workspace.settings.documents.native_ids), []
    for item in conversation.system:
        removal = removals.of(item, SYSTEM_TEXT, frozen > 0 and not item.field)
        system.append(_cleared(editor, item, removal, False).item if removal else item)

    edits: dict[int, tuple[Removal, bool]] = {}
    outlines: dict[int, Item] = {}

    def outline_of(position: int) -> Cleared:
        cleared = _cleared(editor, history.items[position], *edits[position])
        return replace(cleared, item=cleared.item.outline)

    for position, outline in sorted(history.outlined(), key=_cites):
        if removal := removals.of(outline, position, position < frozen):
            edits[position] = (removal, position < turn_start and outline.role is Role.ASSISTANT)
            key = ("cleared", outline, edits[position])
            cleared = workspace.memoised(key, partial(outline_of, position), _outline_bytes, effort=0, of_fold=True)
            removals.follow(position, cleared.changed)
            outlines[position] = cleared.item

    cleared_history = _edited(history, outlines, lambda at, item: _cleared(editor, item, *edits[at]).item)
    without_documents = Withholding(tuple(system), cleared_history)
    if not removals.holders:
        return without_documents
    tracing = _Tracing(conversation, without_documents, document_status.withheld, frozen, turn_start, workspace)
    return tracing.from_holders(removals.holders)


def check_withheld(items: Iterable[Item], withheld: frozenset[DocumentRef], native_ids: bool) -> None:
    """Raises CannotWithhold if an item that is about to be sent still declares a withheld document."""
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
        for position, outline in history.outlined():
            for index, block in enumerate(outline.provenance.citable if outline.provenance else ()):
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


class _Step(Struct, frozen=True, gc=False):
    """What was found in one item. It is memoised, so that a warm request reads only its new items."""

    trace: Trace
    speaker: Speaker
    outline: Item | None = None  # of the item's new form, if it has one
    drops_reasoning: bool = False
    hidden: bool = False  # it writes a note, or has a copy where no edit is allowed


class _Tracing:
    """Takes copies and notes out of the items after a withheld document, and finds the turns that depend on it."""

    def __init__(
        self,
        original: Conversation,
        cleared: Withholding,
        withheld: frozenset[DocumentRef],
        frozen: int,
        turn_start: int,
        workspace: Workspace,
    ) -> None:
        self._original, self._cleared, self._tracer = original, cleared, Tracer(withheld)
        self._frozen, self._turn_start, self._workspace = frozen, turn_start, workspace
        self._system_digest = digest_of(b"".join([item.digest for item in (*original.system, *cleared.system)]))

    def from_holders(self, holders: set[int]) -> Withholding:
        history, first = self._cleared.history, min(holders)
        system = tuple(self._system()) if first == SYSTEM_TEXT else self._cleared.system
        steps = {position: self._step(position) for position in range(max(first, 0), len(history.items))}
        speakers = {position: step.speaker for position, step in steps.items()}
        hidden = dependants(history, speakers, holders, quoted_in(self._original.history))
        hidden.update({position: Hidden.ALL for position, step in steps.items() if step.hidden})
        outlines = {position: step.outline for position, step in steps.items() if step.outline}
        history = _edited(history, outlines, lambda position, item: self._form(item, steps[position]))
        if hidden:  # what is memoised under the chain must not outlast a change to the system text's documents
            history = replace(history, chain=history.chain.with_edits({min(hidden): _HAS_DEPENDANTS}))
        return Withholding(system, history, hidden, first)

    def _system(self) -> Iterator[Item]:
        for number, items in enumerate(zip(self._original.system, self._cleared.system, strict=True)):
            may_edit = bool(items[0].field) or not self._frozen
            step = self._memoised((SYSTEM_TEXT, number, may_edit), Role.SYSTEM, partial(self._traced, *items, may_edit))
            yield self._form(items[1], step)

    def _step(self, position: int) -> _Step:
        history, role = self._cleared.history, self._cleared.history.role(position)
        may_edit, turn_is_over = position >= self._frozen, role is Role.ASSISTANT and position < self._turn_start

        def read() -> _Step:
            step = self._traced(self._original.history.items[position], history.items[position], may_edit, turn_is_over)
            return replace(step, speaker=speaker_at(history, position))

        return self._memoised((history.chain[position + 1], may_edit, turn_is_over), role, read)

    def _memoised(self, key: Hashable, role: Role, read: Callable[[], _Step]) -> _Step:
        native_ids = self._workspace.settings.documents.native_ids
        key = ("traced", self._workspace.editor, self._system_digest, native_ids, key)
        step = self._workspace.memoised(key, read, _step_bytes, effort=0, of_fold=True)
        self._tracer.advance(role, step.trace)
        return step

    def _traced(self, original: Item, cleared: Item, may_edit: bool, turn_is_over: bool = False) -> _Step:
        documents = frozenset(declared_by(cleared, self._workspace.settings.documents.native_ids))
        trace = self._tracer.trace(original, cleared, documents)
        parts = cleared.parts
        edits = {at: each for at, each in trace.edits.items() if _may_edit(parts[at])}
        edits = edits if may_edit else {}
        step = _Step(replace(trace, edits=edits), Speaker.PROGRAM, hidden=bool(trace.notes) or edits != trace.edits)
        form = self._form(cleared, step)
        if may_edit and turn_is_over and any(part.kind is Kind.SIGNED for part in parts):
            # Signed reasoning cannot be edited, but it may be left out once its turn is over.
            step = replace(step, drops_reasoning=self._tracer.has_copies(form.raw.decode(errors="replace")))
            form = self._form(cleared, step)
        return replace(step, outline=form.outline) if form.raw != cleared.raw else step

    def _form(self, item: Item, step: _Step) -> Item:
        editor = self._workspace.editor
        item = editor.with_texts(item, step.trace.texts(item)) if step.trace.edits else item
        return editor.without_reasoning(item) if step.drops_reasoning else item


def _may_edit(part: Part) -> bool:
    """Arguments that are a JSON object have no path, but the editor can find them."""
    return bool(part.path) or (part.kind is Kind.CALL and part.text.startswith(("{", "[")))


def _edited(history: History, outlines: Mapping[int, Item], form: Callable[[int, Item], Item]) -> History:
    """Returns the history with edited items. Only their outlines are kept, and `form` makes one when it is needed."""
    if not outlines:
        return history
    sizes = {position: outline.tokens for position, outline in outlines.items()}
    return replace(history.replaced(outlines), items=history.items.changed(outlines, form, sizes))


def _cites(outlined: tuple[int, Item]) -> bool:
    return bool((provenance := outlined[1].provenance) and provenance.citations)


def _cleared(editor: Editor, item: Item, removal: Removal, turn_is_over: bool) -> Cleared:
    """Signed reasoning that repeats a marker cannot be edited, but may be left out once its turn is over."""
    cleared = editor.without_documents(item, removal)
    if not cleared.complete and turn_is_over:
        cleared = editor.without_documents(editor.without_reasoning(item), removal)
    if not cleared.complete:
        raise CannotWithhold(removal.documents, "prefold may not edit its item")
    return cleared


def _outline_bytes(cleared: Cleared) -> int:
    return OUTLINE_BYTES + ENTRY_BYTES * len(cleared.item.documents)


def _step_bytes(step: _Step) -> int:
    trace = step.trace
    entries = sum(map(len, (trace.withheld, trace.allowed, trace.passed_on, *trace.edits.values())))
    return ENTRY_BYTES * (1 + entries) + (OUTLINE_BYTES if step.outline else 0)

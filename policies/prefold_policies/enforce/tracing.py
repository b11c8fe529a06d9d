"""Follows a withheld document through the items after it, to find where its text comes back.

It comes back as a copy, or in a hand-over note, which may paraphrase anything that the model has seen. A request and
the audit routes both use this, so they withhold the same text.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from prefold_policies.compact.notes.calls import is_note
from prefold_policies.enforce.copies import CopyFinder, HashedSentence, merged, sentences_of
from prefold_policies.enforce.notices import Edit, edits_at, edits_of_all, marked_texts, with_edits
from prefold_policies.prompt.item import DocumentRef, Item, Kind, Part, Role
from prefold_policies.prompt.tags import tags_in

# A call's id, and how many earlier calls of its item share that id. Only calls that are paired by name ever do.
CallKey = tuple[str, int]


class Trace(Struct, frozen=True, gc=False):
    """What one item has to do with withheld text. It holds none of that text, so it can be memoised."""

    edits: dict[int, list[Edit]] = {}  # for each part that has to change, by its index
    withheld: frozenset[HashedSentence] = frozenset()  # of the withheld documents that the item holds
    allowed: frozenset[HashedSentence] = frozenset()  # those that the item has in a document which may still be used
    passed_on: frozenset[HashedSentence] = frozenset()  # those that the item gives to a tool
    notes: frozenset[CallKey] = frozenset()

    def texts(self, item: Item) -> dict[int, str]:
        """Returns the new text of each part that changes."""
        return {index: with_edits(item.parts[index].text, edits) for index, edits in self.edits.items()}


class Tracer:
    """Takes the items in order, from the first that holds a withheld document. Call `advance` after each.

    A sentence is no secret once a document that may still be used has it too, as a new version usually does. The
    exception is a sentence that the model gave to a tool, since the other document may then be the model's own copy.
    """

    def __init__(self, withheld: frozenset[DocumentRef]) -> None:
        self._withheld = withheld
        self._withheld_ids = {document.id for document in withheld}
        self._finder = CopyFinder()
        self._allowed: set[HashedSentence] = set()
        self._passed_on: set[HashedSentence] = set()
        self._notes: frozenset[CallKey] = frozenset()  # of the newest reply
        self._last_role = Role.USER

    def trace(self, original: Item, cleared: Item, documents: frozenset[DocumentRef]) -> Trace:
        """`cleared` is the item without its withheld documents, and `documents` are those that it still declares."""
        withheld = self._sentences_lost(original, cleared) if cleared != original else frozenset()
        self._finder.add(withheld)
        allowed = self._allowed_by(cleared, documents) if documents and cleared.role is not Role.ASSISTANT else set()
        edits: dict[int, list[Edit]] = {}
        passed_on, notes = set[HashedSentence](), set[CallKey]()
        for index, (part, key) in enumerate(_keyed(cleared.parts)):
            if is_note(part):
                notes.add(key)
                edits[index] = edits_of_all(part.text)
            elif part.kind is Kind.RESULT and key in self._notes:  # a shell may echo the note
                edits[index] = edits_of_all(part.text)
            else:
                found = self._finder.copies_in(part.text)
                copies = [copy for copy in found if copy.sentence not in allowed and copy.sentence not in self._allowed]
                edits[index] = edits_at(part.text, merged(part.text, copies))
                passed_on.update(copy.sentence for copy in copies if part.kind is Kind.CALL)
        edits = {index: found_edits for index, found_edits in edits.items() if found_edits}
        return Trace(edits, withheld, frozenset(allowed), frozenset(passed_on), frozenset(notes))

    def advance(self, role: Role, trace: Trace) -> None:
        """Moves past an item, whose trace may come from a memo."""
        self._finder.add(trace.withheld)
        self._allowed |= trace.allowed
        self._passed_on |= trace.passed_on
        if role is Role.ASSISTANT:
            self._notes = self._notes | trace.notes if self._last_role is Role.ASSISTANT else trace.notes
        self._last_role = role

    def has_copies(self, text: str) -> bool:
        return any(copy.sentence not in self._allowed for copy in self._finder.copies_in(text))

    def _sentences_lost(self, original: Item, cleared: Item) -> frozenset[HashedSentence]:
        kept = {part.text for part in cleared.parts if part.kind is Kind.DOCUMENT}
        texts = (text for text in _texts_of(original, self._withheld) if text not in kept)
        return frozenset([sentence for text in texts for sentence in sentences_of(text)])

    def _allowed_by(self, item: Item, documents: frozenset[DocumentRef]) -> set[HashedSentence]:
        shared = {copy.sentence for text in _texts_of(item, documents) for copy in self._finder.copies_in(text)}
        has_other_version = any(document.id in self._withheld_ids for document in documents)
        return shared if has_other_version else shared - self._passed_on


def _texts_of(item: Item, documents: frozenset[DocumentRef]) -> Iterator[str]:
    """Yields the text of these documents. If no marker shows where one lies, that is every attachment of the item."""
    for text in marked_texts(item, documents):
        yield with_edits(text, [(tag.start, tag.end, "\n") for tag in tags_in(text)])
    if item.provenance and not {document.id for document in documents}.isdisjoint(item.provenance.unlocated):
        yield from (part.text for part in item.parts if part.kind is Kind.DOCUMENT)


def _keyed(parts: tuple[Part, ...]) -> Iterator[tuple[Part, CallKey]]:
    """A result that names its tool is one whole answer. Any other may be one of several parts of the same answer."""
    seen = Counter[str]()
    for part in parts:
        yield part, (part.ref, seen[part.ref])
        seen[part.ref] += bool(part.tool)

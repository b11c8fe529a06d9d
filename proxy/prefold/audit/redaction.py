"""Withholds from stored turns what a request would have withheld, for documents that were revoked or denied since."""

from collections.abc import Sequence

from msgspec.structs import replace

from prefold.audit.formats import DocumentUse, StoredText, Turn
from prefold_policies.enforce.dependants import SYSTEM_TEXT, Hidden, Speaker, blanked, dependants, speaker_at
from prefold_policies.enforce.notices import withhold_texts
from prefold_policies.enforce.tracing import Tracer
from prefold_policies.policy.compaction import ToolKinds
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import DocumentRef, Item, Part, Role

# A turn that is no longer stored is None. The key `SYSTEM_TEXT` has the documents of the system text.
StoredTurns = dict[int, Turn | None]

_MISSING = Turn(Role.TOOL, [])


def redacted(turns: StoredTurns, text: StoredText, withheld: Sequence[DocumentUse]) -> dict[int, Turn]:
    """Returns the new form of each turn that holds one of these documents or depends on one."""
    originals = {position: (turn or _MISSING).as_item() for position, turn in turns.items()}
    holders = {position for use in withheld for position in _holders(use, originals)}
    documents = frozenset([use.document for use in withheld])
    allowed = frozenset([use.document for use in text.documents]) - documents
    items, tracer, notes = dict(originals), Tracer(documents), list[int]()
    positions = [position for position in sorted(turns) if position >= min(holders)]
    for position in positions:
        original = originals[position]
        cleared = _without(original, documents) if position in holders else original
        named = (*cleared.documents, *map(DocumentRef, _unlocated(cleared)))
        trace = tracer.trace(original, cleared, allowed.intersection(named))
        tracer.advance(original.role, trace)
        items[position] = _with_texts(cleared, trace.texts(cleared))
        notes += [position] if trace.notes else []

    history = History().extended([items[position] for position in sorted(turns) if position != SYSTEM_TEXT])
    speakers = {position: speaker_at(history, position) for position in positions if position != SYSTEM_TEXT}
    hidden = dependants(history, speakers, holders, text.read_back) | dict.fromkeys(notes, Hidden.ALL)
    hidden |= dict.fromkeys(_untraceable(turns, originals, withheld, speakers), Hidden.ALL)
    items |= {position: blanked(history, position, how, ToolKinds()) for position, how in hidden.items()}
    changed = (position for position in speakers if items[position].parts != originals[position].parts)
    return {position: Turn.of(items[position]) for position in changed}


def _holders(use: DocumentUse, items: dict[int, Item]) -> list[int]:
    """The first release listed a document's replies among its holders, and only them for one in system text."""
    if use.holders is not None:
        return use.holders
    listed = [at for at in use.positions or () if at not in items or items[at].role is not Role.ASSISTANT]
    marked = [at for at in use.positions or () if at in items and use.document.id in _ids_in(items[at])]
    return listed + marked or [SYSTEM_TEXT]


def _untraceable(
    turns: StoredTurns, items: dict[int, Item], withheld: Sequence[DocumentUse], speakers: dict[int, Speaker]
) -> list[int]:
    """Copies cannot be found without the document's own text, so all that follows a gap in the record is withheld.

    Older releases did not store the documents of system text. In their records, what a person typed is still shown.
    """
    gaps = [position for position in speakers if turns[position] is None]
    for use in withheld:
        gaps += [at for at in _holders(use, items) if at in items and use.document.id not in _ids_in(items[at])]
    if not gaps:
        return []
    is_old, first = all(use.was_withheld is None for use in withheld), min(gaps)
    return [at for at, speaker in speakers.items() if at > first and not (is_old and speaker is Speaker.PERSON)]


def _ids_in(item: Item) -> set[str]:
    return {*(document.id for document in item.documents), *_unlocated(item)}


def _unlocated(item: Item) -> tuple[str, ...]:
    return item.provenance.unlocated if item.provenance else ()


def _without(item: Item, documents: frozenset[DocumentRef]) -> Item:
    """If no marker shows where a document lies in the item, the whole item goes."""
    if _unlocated(item) and not {document.id for document in documents}.isdisjoint(_unlocated(item)):
        return Item(b"", item.role, tuple([Part(part.kind, withheld=True) for part in item.parts]))
    texts = withhold_texts([part.text for part in item.parts], documents)
    return Turn.of(_with_texts(item, dict(enumerate(texts)))).as_item()


def _with_texts(item: Item, texts: dict[int, str]) -> Item:
    return replace(
        item, parts=tuple([replace(part, text=texts.get(at, part.text)) for at, part in enumerate(item.parts)])
    )

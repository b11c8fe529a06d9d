"""Tells an item's documents from every string in it, and takes documents out of it.

Nothing here lists the places where a marker may be. Only the places that may be edited are known, and withheld text
in any other makes the edit incomplete.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from prefold.apis.common.attachments import Attachment, Withdrawal
from prefold.apis.common.format import PromptFormat
from prefold.apis.common.parts import as_dict
from prefold.apis.common.rawjson import Unreadable, array_of, dumps, edited, elements, loads, members, object_of
from prefold.apis.documents.fields import DOCUMENT_FIELDS
from prefold.errors import Refusal
from prefold_policies.effort import spend
from prefold_policies.enforce.notices import WITHHELD_NOTICE, edits_for, with_edits
from prefold_policies.prompt.item import Item, JsonPath, Kind, Part, digest_of
from prefold_policies.prompt.markers import Marking, TooManyTags, marking_of
from prefold_policies.prompt.provenance import Provenance
from prefold_policies.prompt.removal import Removal
from prefold_policies.prompt.tags import fit_id, may_hold_tags

# Their values hold a message together, and are no part of a document that runs across them.
_STRUCTURE = frozenset(
    {"type", "role", "id", "name", "status", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "ttl", "mode"}
)
_NOTHING = Provenance()

Change = bytes | Withdrawal


class _String(Struct, frozen=True, gc=False):
    text: str
    part: Part | None  # if it is one that may be edited
    attachment: int | None  # the number of the one that it lies in


class _Strings:
    """An item's strings in order. A citation copies from anywhere, half a marker too, so it is a group of its own."""

    def __init__(self, item: Item, value: Any, attachments: list[Attachment]) -> None:
        spend(len(item.raw))
        self._parts = {part.path: part for part in item.parts if part.path}
        self._numbers = {attachment.path: number for number, attachment in enumerate(attachments)}
        groups: dict[int | None, list[_String]] = defaultdict(list, {None: []})
        for string in self._walk(value, (), None):
            is_copy = string.attachment is not None and attachments[string.attachment].citation
            groups[string.attachment if is_copy else None].append(string)
        try:
            self.groups = [(strings, marking_of([string.text for string in strings])) for strings in groups.values()]
        except TooManyTags as error:
            raise Refusal(400, "too_many_documents", str(error)) from None

    def _walk(self, value: Any, path: JsonPath, attachment: int | None) -> Iterator[_String]:
        attachment = self._numbers.get(path, attachment)
        if part := self._parts.get(path):
            yield _String(part.text, part, attachment)
        elif isinstance(value, dict):
            for key, member in value.items():
                if may_hold_tags(key):
                    yield _String(key, None, attachment)
                if key not in _STRUCTURE or not isinstance(member, str) or may_hold_tags(member):
                    yield from self._walk(member, (*path, key), attachment)
        elif isinstance(value, list):
            for index, member in enumerate(value):
                yield from self._walk(member, (*path, index), attachment)
        elif isinstance(value, str):
            yield _String(value, None, attachment)


def with_documents(format: PromptFormat, item: Item, value: Any) -> Item:
    """`value` is the item's JSON, parsed."""
    attachments = list(DOCUMENT_FIELDS[format.api].attachments(as_dict(value)))
    marked = may_hold_tags(item.raw)
    if not (attachments or marked):
        return item
    provenance = Provenance(
        native=tuple(dict.fromkeys(id for attachment in attachments for id in _ids(attachment))),
        citable=tuple([attachment.citable for attachment in attachments if attachment.citable]),
        citations=tuple([attachment.citation for attachment in attachments if attachment.citation]),
    )
    places: list[object] = [(attachment.path, _ids(attachment)) for attachment in attachments]
    if marked:
        groups = _Strings(item, value, attachments).groups
        found = [(strings[each.text], each.tag) for strings, marking in groups for each in marking.extents]
        documents = dict.fromkeys(document for _, tag in found for document in tag.documents)
        outside = dict.fromkeys(document.id for string, tag in found if not string.part for document in tag.documents)
        strings, marking = groups[0]
        provenance = replace(provenance, outside=tuple(outside), doubtful=marking.doubtful)
        item = replace(item, documents=tuple(documents), parts=_voiced(item.parts, strings, marking))
        if found:
            places += [[string.attachment for string in strings], *(marking for _, marking in groups)]
    if provenance == _NOTHING:
        return item
    return replace(item, provenance=replace(provenance, places=digest_of(dumps(places))))


def without_documents(format: PromptFormat, item: Item, removal: Removal) -> tuple[bytes, frozenset[int], bool]:
    """The item's new JSON, its citable blocks that changed, and whether all that is withheld has gone."""
    value = loads(item.raw)
    attachments = list(DOCUMENT_FIELDS[format.api].attachments(as_dict(value)))
    citations = [number for number, attachment in enumerate(attachments) if attachment.citation]
    withdrawn = {citations[index] for index in removal.citations}
    withdrawn.update(number for number, each in enumerate(attachments) if not removal.native.isdisjoint(_ids(each)))
    changes: dict[JsonPath, Change] = {}
    touched: set[int | None] = set()
    stuck = False
    for strings, marking in _Strings(item, value, attachments).groups:
        for at, edits in edits_for([each.text for each in strings], marking, removal.marked, removal.outdated).items():
            string = strings[at]
            if string.part:
                changes[string.part.path] = _spelled(format, string.part, with_edits(string.text, edits))
                touched.add(string.attachment)
            elif any(replacement == WITHHELD_NOTICE for _, _, replacement in edits):
                if string.attachment is None:
                    stuck = True
                else:
                    withdrawn.add(string.attachment)
    for attachment in (attachments[number] for number in withdrawn):
        stand_in = attachment.stand_in
        stuck |= stand_in is Withdrawal.IMPOSSIBLE
        changes[attachment.path] = stand_in if isinstance(stand_in, Withdrawal) else dumps(stand_in)
    citable = [number for number, attachment in enumerate(attachments) if attachment.citable]
    changed = frozenset([index for index, number in enumerate(citable) if number in withdrawn or number in touched])
    raw = _spliced(item.raw, changes) if changes and not stuck else item.raw
    return raw if isinstance(raw, bytes) else b"{}", changed, not stuck


def with_arguments(raw: bytes, call: Part, text: str) -> bytes:
    """Replaces a call's arguments where the API gives them as a JSON value, for which a part has no path."""
    level: list[tuple[JsonPath, Any]] = [((), loads(raw))]
    while level:
        for path, value in level:
            if dumps(value).decode() == call.text:
                return edited(raw, path, lambda _: text.encode())
        level = [((*path, key), member) for path, value in level for key, member in _containers_in(value)]
    raise LookupError("a call's arguments are not in its item")


def _containers_in(value: dict[str, Any] | list[Any]) -> Iterator[tuple[str | int, Any]]:
    pairs: Iterable[tuple[str | int, Any]] = value.items() if isinstance(value, dict) else enumerate(value)
    return ((key, member) for key, member in pairs if isinstance(member, dict | list))


def _ids(attachment: Attachment) -> list[str]:
    return [id for given in attachment.ids if isinstance(given, str) and (id := fit_id(given))]


def _voiced(parts: tuple[Part, ...], strings: list[_String], marking: Marking) -> tuple[Part, ...]:
    """A text that lies between a document's tags, and so shows none, is still not its speaker's own."""
    inside, reached = set[JsonPath](), 0
    for extent in marking.extents:
        inside.update(each.part.path for each in strings[max(extent.text + 1, reached) : extent.to.text] if each.part)
        reached = max(reached, extent.to.text)
    return tuple([replace(p, kind=Kind.DOCUMENT) if p.kind is Kind.TEXT and p.path in inside else p for p in parts])


def _spelled(format: PromptFormat, part: Part, text: str) -> bytes:
    """A call's arguments have to stay JSON, though the cut may have taken the end of a string with it."""
    if part.kind is Kind.CALL and part.path[-1] == "arguments" and not _is_json(text):
        text = dumps({"withheld": WITHHELD_NOTICE}).decode()
    return format.spelled(part.path, text)


def _is_json(text: str) -> bool:
    try:
        loads(text.encode())
    except Unreadable:
        return False
    return True


def _spliced(raw: bytes, changes: Mapping[JsonPath, Change]) -> Change:
    """All the changes in one pass. One to a whole value prevails over any within it."""
    if () in changes:
        return changes[()]
    within: dict[str | int, dict[JsonPath, Change]] = defaultdict(dict)
    for path, change in changes.items():
        within[path[0]][path[1:]] = change
    is_list = raw.startswith(b"[")
    old: Iterable[tuple[str | int, bytes]] = enumerate(elements(raw)) if is_list else members(raw).items()
    new = {key: _spliced(value, within[key]) if key in within else value for key, value in old}
    left = {str(key): value for key, value in new.items() if isinstance(value, bytes)}
    if not is_list:
        return object_of(left)
    return array_of(left.values()) if left or Withdrawal.LEAVES_WITH_LIST not in new.values() else Withdrawal.LEAVES

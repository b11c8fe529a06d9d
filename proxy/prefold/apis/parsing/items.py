"""Reads items, counts each once, and makes the edits that shaping asks for."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from prefold.apis.common.format import Fields, PromptFormat
from prefold.apis.common.media import Media
from prefold.apis.common.parts import as_dict, marks_in, unmarked
from prefold.apis.common.rawjson import array_of, dumps, edited, elements, loads, object_of
from prefold.apis.documents.marked_items import with_arguments, with_documents, without_documents
from prefold.apis.parsing.tools import names_of, set_aside, with_loaded
from prefold_policies.compact.notes.calls import is_note
from prefold_policies.compact.readback.asks import ask_in
from prefold_policies.effort import spend
from prefold_policies.memo import Memo
from prefold_policies.order.tools import canonical_tool, tool_sort_key
from prefold_policies.prompt.conversation import Tools
from prefold_policies.prompt.item import Item, Part, digest_of
from prefold_policies.prompt.models import Counting
from prefold_policies.prompt.removal import Cleared, Removal
from prefold_policies.prompt.tokens import FRAME_TOKENS, Tokenizer

ITEM_BYTES = 500  # an item's own objects, beside its bytes and text
ITEM_EFFORT = 300  # beside parsing and counting

T = TypeVar("T")


class ItemReader:
    """Reads and edits items for one API and one way of counting. It is the `Editor` of a `Workspace`."""

    def __init__(self, format: PromptFormat, counting: Counting, tokenizer: Tokenizer, memo: Memo) -> None:
        self.format, self.counting, self.tokenizer, self._memo = format, counting, tokenizer, memo

    def item(self, raw: bytes, field: str = "", tokens: int = 0) -> Item:
        """`tokens` is the item's size, if an earlier request has counted it. That saves most of the work."""
        key = (self, raw, field)
        item: Item | None = self._memo.get(key)
        if item is None:
            self._memo.put(key, item := self._read(raw, field, tokens), 2 * len(raw) + ITEM_BYTES)
        return item

    def system_fields(self, fields: Fields) -> tuple[Item, ...]:
        present = [name for name in self.format.system_fields if fields.get(name, b"null") != b"null"]
        return tuple([self.item(object_of({name: fields[name]}), name) for name in present])

    def tools(self, raw: bytes) -> Tools:
        return self._memoised(("tools", raw), lambda: self._read_tools(raw), 2 * len(raw)) if raw else Tools()

    def schema_tokens(self, fields: Fields) -> int:
        return sum(
            [
                self.tokenizer.count(fields[name].decode(errors="replace"))
                for name in self.format.schema_fields
                if name in fields
            ]
        )

    def with_texts(self, item: Item, texts: Mapping[int, str]) -> Item:
        def edit() -> list[bytes]:
            raw = item.raw
            for index, text in texts.items():
                if path := item.parts[index].path:
                    spelled = self.format.spelled(path, text)
                    raw = edited(raw, path, lambda _, spelled=spelled: spelled)  # type: ignore[misc]
                else:
                    raw = with_arguments(raw, item.parts[index], text)
            return [raw]

        return self._edit(("texts", *texts.items()), item, edit)[0]

    def without_documents(self, item: Item, removal: Removal) -> Cleared:
        key = (removal, item.raw, item.field)
        raw, changed, complete = self._memoised(
            key, lambda: without_documents(self.format, item, removal), 2 * len(item.raw)
        )
        left = self.item(raw, item.field)
        left = with_loaded(left, item.loaded_tokens) if item.loaded_tokens else left
        return Cleared(left, changed, complete and removal.marked.isdisjoint(left.documents))

    def user_message(self, text: str) -> Item:
        return self._read(self.format.user_message(text))

    def system_message(self, text: str) -> Item:
        return self.item(self.format.system_message(text))

    def joined(self, first: Item, second: Item) -> tuple[Item, ...]:
        return self._memoised(
            ("joined", first.raw, second.raw),
            lambda: tuple(map(self._read, self.format.joined(first.raw, second.raw))),
            3 * (len(first.raw) + len(second.raw)),
        )

    def with_tail(self, item: Item, text: str, *, lasting: bool = False) -> tuple[Item, ...]:
        key = ("tail", text, lasting)
        return self._edit(key, item, lambda: self.format.with_tail(item, text, lasting=lasting), len(text))

    def with_preamble(self, system: tuple[Item, ...], text: str) -> tuple[Item, ...]:
        first = system[0] if system else None
        leading = self._memoised(
            ("preamble", first and first.raw, text),
            lambda: tuple(self._read(raw, field) for raw, field in self.format.with_preamble(first, text)),
            3 * (len(text) + (len(first.raw) if first else 0)),
        )
        return (*leading, *system[1:])

    def with_mark(self, item: Item, lifetime: str) -> Item | None:
        def edit() -> list[bytes]:
            return [raw] if (raw := self.format.with_mark(item, lifetime)) else []

        return next(iter(self._edit(("mark", lifetime), item, edit)), None)

    def tools_with_mark(self, tools: bytes, lifetime: str) -> bytes | None:
        key = ("tool mark", tools, lifetime)
        return self._memoised(key, lambda: self.format.tools_with_mark(tools, lifetime) or b"", 2 * len(tools)) or None

    def without_reasoning(self, item: Item) -> Item:
        return self._edit("unsigned", item, lambda: [self.format.without_reasoning(item.raw)])[0]

    def _read(self, raw: bytes, field: str = "", tokens: int = 0) -> Item:
        """Reads an item without memoising it. An edited item is kept under its edit, and must not be kept twice."""
        spend(ITEM_EFFORT)
        value = as_dict(parsed := loads(raw))
        read = self.format.read_system(raw, field, value[field]) if field else self.format.read_item(raw, value)
        return self._counted(with_documents(self.format, read, parsed), tokens)

    def _counted(self, item: Item, tokens: int) -> Item:
        frames = FRAME_TOKENS * max(len(item.parts), 1)
        parts = self._counted_parts(item.parts, tokens and tokens - frames)
        content = [(part.kind, part.text, part.tool, part.ref, bool(part.path), part.failed) for part in parts]
        meaning = (self.format.api, item.role, item.survival.name, item.opens, item.holds, item.closes, content)
        spelled = dumps((*meaning, *item.running, *filter(None, [item.provenance])))
        return replace(
            item,
            parts=tuple(parts),
            digest=digest_of(spelled),
            size=len(spelled) + sum([part.size for part in parts]),
            images=sum([part.is_image for part in parts]),
            tokens=sum([part.tokens for part in parts]) + frames,
            asks=bool(item.opens) and any(map(ask_in, parts)),
            writes_note=bool(item.opens) and any(map(is_note, parts)),
        )

    def _counted_parts(self, parts: Sequence[Part], total: int) -> list[Part]:
        """If their `total` is known, the longest text need not be counted, since it has what the others leave."""
        longest = max(parts, key=lambda part: len(part.text)) if total and parts else None
        if longest is None or isinstance(longest, Media):
            return list(map(self._counted_part, parts))
        counted = [part if part is longest else self._counted_part(part) for part in parts]
        left = total - sum([part.tokens for part in counted if part is not longest])
        return [replace(part, tokens=left) if part is longest else part for part in counted]

    def _counted_part(self, part: Part) -> Part:
        if isinstance(part, Media):
            return part.sized(self.counting, self.tokenizer)
        count = self.tokenizer.count
        return replace(part, tokens=part.tokens + count(part.text) + (count(part.tool) + 1 if part.tool else 0))

    def _read_tools(self, raw: bytes) -> Tools:
        spend(len(raw))
        values = loads(raw, exact=True)
        if not values:
            return Tools(raw, raw)
        listed = raw.startswith(b"[")
        spelled = zip(values, elements(raw), strict=True) if listed else [(values, raw)]
        tools = sorted((_tidied(value, tool) for value, tool in spelled), key=lambda tool: tool[0])
        marks = marks_in(*values) if listed else ()
        canonical = [tool for _, _, tool in tools]
        # Sorting could put two marked tools in an order that their lifetimes forbid.
        in_order = not listed or canonical == elements(raw) or len(set(marks)) > 1
        # A mark that is an element of its own divides the list where the client wants it divided.
        in_order = in_order or any(marks_in(value) and not unmarked(value) for value in values[:-1])
        shown, deferred = set_aside([unmarked(definition) for _, definition, _ in tools])
        tokens = self._count_json(shown) + FRAME_TOKENS + self.format.tool_prompt_tokens
        sizes = {name: self._count_json(definition) for name, definition in deferred.items()}
        return Tools(raw, raw if in_order else array_of(canonical), tokens, marks, sizes, names_of(shown))

    def _count_json(self, value: object) -> int:
        return self.tokenizer.count(dumps(value).decode())

    def _edit(
        self, what: Hashable, item: Item, edit: Callable[[], list[bytes]], extra_bytes: int = 0
    ) -> tuple[Item, ...]:
        """`edit` returns the JSON of the item's new form, if it has one, and of any items that follow it."""
        forms = self._memoised(
            (what, item.raw, item.field),
            lambda: tuple(self._read(raw, item.field) for raw in edit()),
            3 * (len(item.raw) + extra_bytes),
        )
        return (with_loaded(forms[0], item.loaded_tokens), *forms[1:]) if item.loaded_tokens and forms else forms

    def _memoised(self, key: Hashable, compute: Callable[[], T], size: int) -> T:
        value: T | None = self._memo.get((self, key))
        if value is None:
            self._memo.put((self, key), value := compute(), size + ITEM_BYTES)
        return value


def _tidied(value: object, raw: bytes) -> tuple[tuple[object, ...], object, bytes]:
    """Returns a tool's sort key, its canonical form, and the bytes to send, which are the client's if possible."""
    canonical = canonical_tool(value)
    compact = dumps(canonical)
    return (*tool_sort_key(canonical), compact), canonical, raw if compact == dumps(value) else compact

"""One API, both ways: a request's bytes to a conversation, and a shaped prompt back to bytes."""

from itertools import takewhile

from msgspec import Struct

from prefold.apis.format import Draft, PromptFormat
from prefold.apis.rawjson import array_of, members, object_of
from prefold.apis.reader import ItemReader
from prefold.apis.routes import Route
from prefold.apis.split import UNSETTLED_ITEMS, Split, Splitter
from prefold_policies.effort import spend
from prefold_policies.memo import Memo
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.conversation import Conversation, History, Item, Role
from prefold_policies.prompt.tokens import Tokenizer, Vocabulary
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.shaped import Shaped

COPIES_PER_COUNT = 32  # how many bytes are compared or copied in the time that counting one takes


class Outgoing(Struct, frozen=True):
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()  # each value joins the client's list of that name
    actions: tuple[Action, ...] = ()
    hides_usage: bool = False  # we asked for usage that the client did not


class Adapter:
    def __init__(self, format: PromptFormat, items: Memo, counts: Memo) -> None:
        self.format = format
        self._splitter = Splitter(format, items)
        self._items, self._counts = items, counts
        self._readers: dict[Vocabulary, ItemReader] = {}

    def split(self, body: bytes) -> Split:
        spend(len(body) // COPIES_PER_COUNT)
        return self._splitter.split(body, self._splitter.find_beginning(body))

    def reader(self, vocabulary: Vocabulary) -> ItemReader:
        if vocabulary not in self._readers:
            reader = ItemReader(self.format, Tokenizer(vocabulary, self._counts), self._items)
            self._readers.setdefault(vocabulary, reader)  # another thread may have been quicker
        return self._readers[vocabulary]

    def read(self, split: Split, route: Route, model: str, vocabulary: Vocabulary) -> Conversation:
        reader, fields = self.reader(vocabulary), split.fields
        leading, history = self._beginning(split, reader)
        items = [reader.item(raw) for raw in split.items]
        if split.settled:
            leading, history = _extended(leading, history, items[:-UNSETTLED_ITEMS])
            self._splitter.remember(split, vocabulary, leading, history)
            del items[:-UNSETTLED_ITEMS]
        leading, history = _extended(leading, history, items)
        return Conversation(
            api=self.format.api,
            model=model,
            system=reader.system_fields(fields) + leading,
            tools=reader.tools(fields.get("tools", b"")),
            history=history,
            traits=self.format.traits(fields, route, items[-1] if items else None),
            schema_tokens=reader.schema_tokens(fields),
        )

    def write(
        self,
        split: Split,
        route: Route,
        conversation: Conversation,
        shaped: Shaped,
        settings: Settings,
        *,
        ask_for_usage: bool,
    ) -> Outgoing:
        draft = Draft(route, split.fields, conversation, shaped, settings, ask_for_usage)
        spend(len(split.body) // COPIES_PER_COUNT)
        if shaped.changed:
            self._write_prompt(draft)
        self.format.amend(draft)
        body = self._body(split, draft)
        if split.envelope:
            outer, name = split.envelope
            body = object_of(outer | {name: body}) if draft.changes else object_of(outer)
        elif name := self.format.envelope_for(draft) or "":
            body = object_of({name: self._body(split, draft)})
        return Outgoing(body, tuple(draft.headers), tuple(draft.actions), draft.hides_usage)

    def _beginning(self, split: Split, reader: ItemReader) -> tuple[tuple[Item, ...], History]:
        if not (known := split.beginning):
            return (), _NO_HISTORY
        if known.vocabulary == reader.tokenizer.vocabulary:
            return known.leading, known.history
        return _extended((), _NO_HISTORY, [reader.item(item.raw) for item in (*known.leading, *known.history.items)])

    def _write_prompt(self, draft: Draft) -> None:
        shaped, conversation = draft.shaped, draft.conversation
        for item in shaped.system:
            if item.field and item not in conversation.system:
                draft.changes |= members(item.raw)
        if shaped.tools is not conversation.tools.raw:
            draft.changes["tools"] = shaped.tools
        if shaped.items or self.format.history_field in draft.fields:
            draft.changes[self.format.history_field] = _array(shaped)

    def _body(self, split: Split, draft: Draft) -> bytes:
        if not draft.changes:
            return split.body
        if split.fields and draft.changes.keys().isdisjoint(split.fields):  # only additions: keep every byte
            return b"%b,%b" % (split.body.rstrip()[:-1], object_of(draft.changes)[1:])
        if split.beginning and self.format.history_field not in draft.changes:
            draft.changes[self.format.history_field] = _array(draft.shaped)
        return object_of(split.fields | draft.changes)


_NO_HISTORY = History()


def _array(shaped: Shaped) -> bytes:
    return array_of([item.raw for item in shaped.system if not item.field] + [item.raw for item in shaped.items])


def _extended(leading: tuple[Item, ...], history: History, items: list[Item]) -> tuple[tuple[Item, ...], History]:
    """System messages count as the head only while nothing else has come."""
    if history.items:
        return leading, history.extended(items)
    system = tuple(takewhile(lambda item: item.role is Role.SYSTEM, items))
    return leading + system, history.extended(items[len(system) :])

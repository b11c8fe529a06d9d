"""Reads a request's bytes into a conversation, and writes a shaped prompt back as bytes, for one API."""

from msgspec import Struct
from msgspec.structs import replace

from prefold.apis.common.format import Draft, PromptFormat
from prefold.apis.common.rawjson import Unreadable, array_of, members, object_of
from prefold.apis.common.routes import Route
from prefold.apis.parsing.history import read_history
from prefold.apis.parsing.items import ItemReader
from prefold.apis.parsing.prefix_index import PrefixIndex
from prefold.apis.parsing.split import Split, Splitter
from prefold.apis.parsing.tools import with_tools_loaded
from prefold_policies.effort import spend
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.models import Counting, ModelProfile
from prefold_policies.prompt.tokens import Tokenizer
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.shaped import Shaped
from prefold_policies.workspace import Memos

COPIES_PER_COUNT = 64  # how many bytes are copied in the time that counting one takes


class Outgoing(Struct, frozen=True):
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()  # each value joins the client's list of that name
    actions: tuple[Action, ...] = ()
    hides_usage: bool = False  # we asked for usage that the client did not


class Adapter:
    def __init__(self, format: PromptFormat, memos: Memos) -> None:
        self.format, self._memos = format, memos
        self._prefixes = PrefixIndex(format.api, memos.conversations, memos.hints)
        self.split = Splitter(format, self._prefixes).split
        self._readers: dict[Counting, ItemReader] = {}

    def split_on(self, route: Route, body: bytes) -> Split:
        request = self.format.unpacked(route, body)
        return self.split(body) if request is body else replace(self.split(request), outer_body=body)

    def reader(self, profile: ModelProfile) -> ItemReader:
        if (counting := profile.counting) not in self._readers:
            tokenizer = Tokenizer(counting.vocabulary, self._memos.counts, self._memos.conversations)
            reader = ItemReader(self.format, counting, tokenizer, self._memos.items)
            self._readers.setdefault(counting, reader)  # another thread may have been quicker
        return self._readers[counting]

    def read(self, split: Split, route: Route, model: str, profile: ModelProfile) -> Conversation:
        reader, fields = self.reader(profile), self.format.flattened(split.fields)
        leading, history = read_history(split, reader, self._prefixes)
        tools = reader.tools(fields.get("tools", b""))
        return Conversation(
            api=self.format.api,
            model=model,
            system=reader.system_fields(fields) + leading,
            tools=tools,
            history=with_tools_loaded(history, tools),
            traits=self.format.traits(
                fields, route, history.items[-1] if history.items else leading[-1] if leading else None
            ),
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
        body = self.format.repacked(route, split.whole_body, body)
        return Outgoing(body, tuple(draft.headers), tuple(draft.actions), draft.hides_usage)

    def _write_prompt(self, draft: Draft) -> None:
        shaped, conversation = draft.shaped, draft.conversation
        for item in shaped.system:
            if item.field and item not in conversation.system:
                draft.changes |= members(item.raw)
        if shaped.tools is not conversation.tools.raw:
            draft.changes["tools"] = shaped.tools
        if shaped.items or self.format.history_field in draft.fields:
            draft.changes[self.format.history_field] = _array(shaped)
        elif not all(item.field for item in shaped.system):  # the policy's instructions have nowhere to go
            raise Unreadable(f"it has no `{self.format.history_field}`")

    def _body(self, split: Split, draft: Draft) -> bytes:
        if not draft.changes:
            return split.body
        if split.fields and draft.changes.keys().isdisjoint(split.fields):  # only additions: keep every byte
            return b"%b,%b" % (split.body.rstrip()[:-1], object_of(draft.changes)[1:])
        if split.match and self.format.history_field not in draft.changes:
            draft.changes[self.format.history_field] = bytes(split.history)
        return object_of(split.fields | draft.changes)


def _array(shaped: Shaped) -> bytes:
    return array_of([*(item.raw for item in shaped.system if not item.field), *shaped.items.spelled()])

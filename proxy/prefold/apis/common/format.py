"""Defines how one API's requests are read and edited. The defaults suit messages with a role and content."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from msgspec import Struct, field

from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.common.rawjson import (
    Unreadable,
    array_of,
    concatenated,
    dumps,
    elements,
    loads,
    members,
    object_of,
    without_member,
)
from prefold.apis.common.refusals import Wording
from prefold.apis.common.routes import Route
from prefold.errors import Refusal
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.conversation import Api, Conversation, Traits
from prefold_policies.prompt.item import Item, JsonPath, Role
from prefold_policies.prompt.models import ModelProfile
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.shaped import Shaped

_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")  # a key may be spelled with these
_PLAIN_STRING = re.compile(rb'"[\w./:@-]*"')


class Fields(dict[str, bytes]):
    """A request's top-level fields, each still as the client spelled it."""

    @property
    def model(self) -> str:
        raw = self.get("model", b"")
        return raw[1:-1].decode() if _PLAIN_STRING.fullmatch(raw) else as_text(self.value("model"))

    def value(self, *names: str) -> Any:
        """Parses the first of these fields that is present."""
        for name in names:
            if name in self:
                return loads(self[name])
        return None


class Draft(Struct):
    """The request about to be sent, while its adapter makes the last changes."""

    route: Route
    fields: Fields
    conversation: Conversation
    shaped: Shaped
    settings: Settings
    ask_for_usage: bool
    changes: dict[str, bytes] = field(default_factory=dict)
    headers: list[tuple[str, str]] = field(default_factory=list)  # each value joins the client's list of that name
    actions: list[Action] = field(default_factory=list)
    hides_usage: bool = False


def forbidden(what: str, code: str = "provider_storage_forbidden") -> Refusal:
    return Refusal(400, code, f"The policy forbids {what}.")


class PromptFormat(ABC):
    api: ClassVar[Api]
    refusals: ClassVar[Wording]
    history_field: ClassVar[str]
    system_fields: ClassVar[tuple[str, ...]] = ()
    schema_fields: ClassVar[tuple[str, ...]]  # these hold an output schema, or tools in an older form
    envelope: ClassVar[tuple[str, ...]] = ()  # a counting request may wrap the real one in such a field
    account_fields: ClassVar[tuple[tuple[str, ...], ...]] = ()  # paths of the fields that choose who pays
    text_type: ClassVar[str] = "text"
    tool_prompt_tokens: ClassVar[int] = 0  # hidden text that the vendor adds when there are tools

    @abstractmethod
    def read_item(self, raw: bytes, value: dict[str, Any]) -> Item:
        """Reads an item of any shape. The caller adds its token counts, digest and documents."""

    def read_system(self, raw: bytes, name: str, value: Any) -> Item:
        """Reads system text from a top-level field. `raw` is an object that holds that field alone."""
        raise NotImplementedError

    @abstractmethod
    def traits(self, fields: Fields, route: Route, last: Item | None) -> Traits: ...

    @abstractmethod
    def amend(self, draft: Draft) -> None:
        """Changes the request's settings as the shaped prompt and the policy require, or raises a Refusal."""

    def for_model(self, profile: ModelProfile) -> "PromptFormat":
        """Returns the variant of this format that the model accepts."""
        return self

    def unpacked(self, route: Route, body: bytes) -> bytes:
        """Extracts the request from the body, on a route that wraps or encodes it."""
        return body

    def repacked(self, route: Route, original: bytes, body: bytes) -> bytes:
        return body

    def without_account(self, body: bytes) -> bytes:
        """Drops the fields that choose who pays, for a request that goes with prefold's own credentials."""
        for path in self.account_fields:
            if path[-1].encode() in body or _ESCAPED_LETTER.search(body):
                try:
                    body = without_member(body, path)
                except Unreadable as error:
                    raise Refusal(400, "unreadable_body", f"prefold cannot lend its credentials: {error}.") from None
        return body

    def flattened(self, fields: Fields) -> Fields:
        """Lifts nested tools to a top-level `tools` field for reading. `amend` must move changed tools back."""
        return fields

    def as_array(self, history: bytes) -> bytes:
        """Expands the history field to an array, where the API has a shorthand for a single item."""
        return history

    def other_models(self, fields: Fields) -> Iterator[str]:
        """Yields the models that the request may fall back on, or call as a tool."""
        for entry in (*as_list(fields.value("models")), *as_list(fields.value("fallbacks"))):
            yield as_text(entry) or as_text(as_dict(entry).get("model"))

    def envelope_for(self, draft: Draft) -> str | None:
        """Names the field to wrap the changed request in, if it needs one and came without."""
        return None

    def spelled(self, path: JsonPath, text: str) -> bytes:
        """Returns the JSON that replaces the text at `path`."""
        return dumps(text)

    def user_message(self, text: str) -> bytes:
        return dumps({"role": "user", "content": text})

    def system_message(self, text: str) -> bytes:
        return dumps({"role": "system", "content": text})

    def joined(self, first: bytes, second: bytes) -> list[bytes]:
        one, other = members(first), members(second)
        content = self.joined_content(one.get("content", b"null"), other.get("content", b"null"))
        return [object_of(one | other | {"content": content})]

    def joined_content(self, first: bytes, second: bytes) -> bytes:
        if first.startswith(b'"') and second.startswith(b'"'):
            return concatenated(first, second)
        return array_of(self.blocks(first) + self.blocks(second))

    def with_tail(self, item: Item, text: str, *, lasting: bool) -> list[bytes]:
        """Adds text after an item.

        It joins a tool's result, because a user message would end the model's turn. `lasting` text stays in later
        requests too.
        """
        joins = item.role in (Role.USER, Role.TOOL)
        return [self.with_text_added(item.raw, text)] if joins else [item.raw, self.user_message(text)]

    def with_text_added(self, raw: bytes, text: str, key: str = "content") -> bytes:
        """Appends the text to the string or the blocks under an object's `key`."""
        values = members(raw)
        return object_of(values | {key: self.joined_content(values.get(key, b"null"), dumps(text))})

    @abstractmethod
    def with_preamble(self, first: Item | None, text: str) -> list[tuple[bytes, str]]:
        """Puts text at the start of the system text.

        Returns the raw items that replace `first`, each with its field or "".
        """

    def with_mark(self, item: Item, lifetime: str) -> bytes | None:
        return None

    def tools_with_mark(self, tools: bytes, lifetime: str) -> bytes | None:
        return None

    def without_reasoning(self, raw: bytes) -> bytes:
        return raw

    def blocks(self, content: bytes) -> list[bytes]:
        if content.startswith(b"["):
            return elements(content)
        if content in (b"null", b'""'):
            return []
        return [object_of({"type": dumps(self.text_type), "text": content}) if content.startswith(b'"') else content]

"""A request as every policy sees it, whichever API carried it."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from prefold_policies.prompt.history import Bulk, History
from prefold_policies.prompt.item import Item, total_tokens


class Api(StrEnum):
    CHAT = "chat"
    RESPONSES = "responses"
    MESSAGES = "messages"
    GEMINI = "gemini"
    CONVERSE = "converse"


class Tools(Struct, frozen=True, gc=False):
    raw: bytes = b""
    canonical: bytes = b""  # equal to `raw` when that is already in order
    tokens: int = 0  # without the deferred ones
    marks: tuple[str, ...] = ()
    deferred: Mapping[str, int] = {}  # the tokens that each takes once it is loaded, by name
    names: tuple[str, ...] = ()  # of the others


class Traits(Struct, frozen=True, gc=False):
    """What a request's API and settings, as opposed to its history, mean for shaping."""

    output_limit: int = 0
    reasons: bool = False  # signed reasoning is on
    drops_stale_reasoning: bool = True  # the vendor can discard, rather than refuse, what no longer matches its prefix
    must_ask_to_drop: bool = False  # but only under a setting that the client has not made
    server_held: bool = False
    starts_thread: bool = False  # the vendor will hold the history from here on, under this reply's id
    asks_compaction: bool = False
    compaction_minimum: int | None = None  # the lowest size at which the vendor would compact this request
    ignores_compacted: bool = False  # the vendor reads nothing that precedes its compaction item
    system_precedes_reply: bool = False  # only an assistant's turn may follow a system message in the history
    # The only tools that the reply may call, if the request forces a choice. Empty forbids all, and "*" demands any.
    forced_tools: tuple[str, ...] | None = None
    final_mark: str | None = None  # the lifetime of the mark that the vendor itself puts at the prompt's end


class Conversation(Struct, frozen=True, gc=False):
    api: Api
    model: str
    system: tuple[Item, ...]
    tools: Tools
    history: History
    traits: Traits = Traits()
    schema_tokens: int = 0  # an output schema, which is part of the prompt too

    @property
    def server_held(self) -> bool:
        """Part of the history is with the vendor."""
        return self.traits.server_held or any(outline.unseen for outline in self.history.outlines)

    @property
    def marks(self) -> list[str]:
        """The lifetime of each cache mark that the client set."""
        items = (*self.system, *self.history.outlines)
        return [*self.tools.marks, *(mark for item in items for mark in item.marks)]

    @property
    def bulk(self) -> Bulk:
        return self.head_bulk(len(self.history.items))

    def head_bulk(self, items: int) -> Bulk:
        """Of the tools, the system text and the first `items` of the history."""
        size = len(self.tools.canonical) + sum([item.size for item in self.system])
        return Bulk(size, sum([item.images for item in self.system])) + self.history.bulk(0, items)

    @property
    def tokens(self) -> int:
        return self.tools.tokens + self.schema_tokens + total_tokens(self.system) + self.history.tokens()

"""Reads a recording as the proxy would, lists its requests, and sizes what the log left out."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict
from prefold.apis.common.rawjson import Unreadable, dumps, loads, members
from prefold.apis.parsing.conversation_ids import cache_key_in, id_in_body
from prefold.apis.registry import APIS
from prefold.config.options import MIB
from prefold.engine.shaper import Shaper
from prefold.offline.replay.recording import Compaction, LoggedRequest, Recording
from prefold_policies.compact.notes.calls import TOOL as NOTE_TOOL
from prefold_policies.memo import Memo
from prefold_policies.policy.policy import MAX_MODEL_NAME, Policy
from prefold_policies.policy.share import name_by_opening
from prefold_policies.prompt.conversation import Api, Conversation, Tools
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item, Kind, Part, Role, digest_of, tool_names, total_tokens

SHAPER_BYTES = 256 * MIB
MEMO_BYTES = 32 * MIB
COUNTING_ERROR = 0.25  # If a recorded prompt exceeds its logged text by more than this share, the log lacks something.
SMALLEST_GAP = 500
MAX_UNLOGGED_TOKENS = 10_000_000

# Langfuse and LiteLLM log these in place of a file or an image.
_PLACEHOLDER = re.compile(rb"@@@langfuseMedia:|\[base64_data truncated")


class Request(Struct, frozen=True):
    """One request to play."""

    end: int  # It was sent after this many of the log's items.
    model: str
    logged: LoggedRequest = LoggedRequest(None)
    warm: int = 0  # Traffic outside these logs keeps this many of its first tokens in the provider's cache.


class ParsedLog(Struct, frozen=True):
    whole: Conversation
    items: list[Item]  # The history of `whole`, with every item parsed.
    requests: list[Request]
    name: str | None  # A rule's `share` picks conversations by this name.
    by_turns: bool  # If false, only the last request is known to have been sent.
    compactions: Sequence[Compaction] = ()
    reasoning: dict[str, int] = {}  # See `CacheConditions.reasoning`.
    has_placeholders: bool = False

    def reply(self, end: int) -> list[Item]:
        """The assistant's items that answer the request which ends here."""
        following = (self.items[at] for at in range(end, len(self.items)))
        return list(takewhile(lambda item: item.role is Role.ASSISTANT, following))

    def tokens(self, end: int) -> int:
        """The size of the prompt that the client sent after this many items, as we count it."""
        start = max((each.start for each in self.compactions if each.end <= end), default=0)
        history = self.whole.history
        return self.whole.tokens - history.tokens() + history.tokens(start, end)


class LogParser:
    def __init__(self, policy: Policy, tenant: str, model: str | None = None, turns: bool | None = None) -> None:
        """`model` replaces each record's own. `turns` says whether to play records turn by turn, or None to guess."""
        self.shaper, self.tenant, self.model = Shaper(SHAPER_BYTES), tenant, model
        self.policy, self._turns = policy, turns
        self._unlogged = Memo(MEMO_BYTES)  # Each gap is sized once, so that it is the same in every later request.

    def parse(self, recording: Recording) -> ParsedLog:
        """Raises Unreadable or Refusal."""
        api = recording.api
        model = (self.model or recording.model or APIS[api].usual_model)[:MAX_MODEL_NAME]
        whole = self.shaper.read(api, recording.body, model, self.policy.resolve(self.tenant, None, model, api))
        items = list(whole.history.items)
        if not recording.session and any(map(_has_unknown_role, (*whole.system, *items))):
            raise Unreadable("a message's `role` is not one that its API knows, such as `user` or `assistant`")
        if not any(item.role in (Role.USER, Role.TOOL) for item in items):
            raise Unreadable(f"`{APIS[api].format.history_field}` holds no user message and no tool result")
        log = self._session(recording, whole, items) if recording.session else self._record(recording, whole, items)
        if _PLACEHOLDER.search(recording.body):
            log = self._with_files_sized(recording, replace(log, has_placeholders=True))
        log = self._with_summaries_sized(self._with_head_sized(recording, log))
        return replace(log, reasoning=self._hidden_reasoning(log))

    def token_factor(self, model: str, api: Api) -> float:
        return self.policy.resolve(self.tenant, None, model, api).profile.token_factor

    def _record(self, recording: Recording, whole: Conversation, items: list[Item]) -> ParsedLog:
        requests = [Request(end, whole.model) for end in _request_ends(items)]
        if recording.requests:
            requests[-1] = replace(requests[-1], logged=recording.requests[0])
        was_sent = recording.requests or (recording.model and items[-1].role is not Role.ASSISTANT)
        fields = Fields(members(recording.body))
        name = id_in_body(fields) or name_by_opening(whole.history, self.tenant, None, cache_key_in(fields))
        return ParsedLog(whole, items, requests, name, by_turns=not was_sent if self._turns is None else self._turns)

    def _session(self, recording: Recording, whole: Conversation, items: list[Item]) -> ParsedLog:
        """If other requests have usage, one without any was broken off, and is left out.

        The fewest tokens that any request read from the cache show how much of the head other sessions keep warm.
        """
        leading = sum(not item.field for item in whole.system)  # These are logged as messages, but are not history.
        answered = [logged for logged in recording.requests if logged.usage] or recording.requests
        reads = [logged.usage.cache_read if logged.usage else 0 for logged in answered]
        least, requests = min(reads, default=0), list[Request]()
        for logged, read in zip(answered, reads, strict=True):
            model = (self.model or logged.model or whole.model)[:MAX_MODEL_NAME]
            if (end := (logged.end or 0) - leading) > 0:
                requests.append(Request(end, model, logged, least if requests else read))
        compactions = [
            Compaction(each.start - leading, each.end - leading)
            for each in recording.compactions
            if leading < each.start < each.end
        ]
        # These logs list no tools. The agents can all write a note, though through their shell.
        whole = replace(whole, tools=replace(whole.tools, names=(*sorted({*tool_names(items).values()}), NOTE_TOOL)))
        return ParsedLog(whole, items, requests, recording.session, self._turns is not False, compactions)

    def _missing_tokens(self, log: ParsedLog, request: Request) -> int:
        """How far the provider's count for this request exceeds what the log shows of it."""
        if not request.logged.usage:
            return 0
        recorded = request.logged.usage.input / self.token_factor(request.logged.model or request.model, log.whole.api)
        return max(0, min(round(recorded) - log.tokens(request.end), MAX_UNLOGGED_TOKENS))

    def _with_files_sized(self, recording: Recording, log: ParsedLog) -> ParsedLog:
        """Gives the items whose files an export left out the tokens that their first request's usage implies."""
        if not (log.requests and (last := log.requests[-1]).logged.usage):
            return log
        keys = {at: item.digest for at, item in enumerate(log.items[: last.end]) if _PLACEHOLDER.search(item.raw)}
        sizes = {at: size for at, key in keys.items() if (size := self._unlogged.get(key)) is not None}
        if new := keys.keys() - sizes.keys():
            known = sum(sizes.values()) + (self._unlogged.get(_head_key(recording, log)) or 0)
            size = max(0, self._missing_tokens(log, last) - known) // len(new)
            for at in new:
                sizes[at] = size
                self._unlogged.put(keys[at], size)
        return _enlarged(log, sizes)

    def _with_head_sized(self, recording: Recording, log: ParsedLog) -> ParsedLog:
        """Adds tools that stand for the system text and tools that the log lacks, sized by the first usage."""
        whole, first = log.whole, next((request for request in log.requests if request.logged.usage), None)
        if not first or (whole.tools.tokens and whole.system) or whole.server_held:
            return log
        if (missing := self._unlogged.get(key := _head_key(recording, log))) is None:
            missing = self._missing_tokens(log, first)
            if not recording.session and missing <= max(log.tokens(first.end) * COUNTING_ERROR, SMALLEST_GAP):
                missing = 0
            self._unlogged.put(key, missing)
        tools = replace(whole.tools, tokens=whole.tools.tokens + missing)
        if recording.session:
            raw = dumps([{"name": f"unlogged_{missing}"}])  # Heads of one size are taken to be the same.
            tools = Tools(raw, raw, tools.tokens, names=tools.names)
        return replace(log, whole=replace(whole, tools=tools))

    def _with_summaries_sized(self, log: ParsedLog) -> ParsedLog:
        """A summary may be encrypted, and a client adds files to it that it does not log. The next usage shows both."""
        sizes = {}
        for compaction in log.compactions:
            if first := next((request for request in log.requests if request.end >= compaction.end), None):
                sizes[compaction.end - 1] = self._missing_tokens(log, first)
        return _enlarged(log, sizes)

    def _hidden_reasoning(self, log: ParsedLog) -> dict[str, int]:
        """Signed reasoning is billed again as input. Its size is what a reply's recorded output has beyond its text."""
        sizes = {}
        for request in log.requests:
            if usage := request.logged.usage:
                reply = log.reply(request.end)
                if signed := [part.ref for item in reply for part in item.parts if part.kind is Kind.SIGNED]:
                    output = round(usage.output / self.token_factor(request.logged.model, log.whole.api))
                    sizes[signed[0]] = max(0, output - total_tokens(reply))
        return sizes


def head_of(conversation: Conversation) -> int:
    """A hash of the model, the tools and the system text."""
    return hash((conversation.model, conversation.tools.canonical, *(item.digest for item in conversation.system)))


def _head_key(recording: Recording, log: ParsedLog) -> tuple[object, ...]:
    return recording.session, recording.agent, head_of(log.whole), digest_of(log.items[0].raw)


def _enlarged(log: ParsedLog, extra_tokens: dict[int, int]) -> ParsedLog:
    """Adds to the item at each position a part of that size, which stands for what the log left out."""
    if not any(extra_tokens.values()):
        return log
    items = list(log.items)
    for at, tokens in extra_tokens.items():
        item, digest = items[at], digest_of(b"%b%d" % (items[at].digest, tokens))
        parts = (*item.parts, Part(Kind.OPAQUE, ref=digest.hex(), tokens=tokens))
        items[at] = replace(item, parts=parts, digest=digest, tokens=item.tokens + tokens)
    return replace(log, items=items, whole=replace(log.whole, history=History().extended(items)))


def _has_unknown_role(item: Item) -> bool:
    """The proxy would pass such a message on unread. In a log it is a misspelling, and would skew every figure."""
    return item.role is Role.SYSTEM and as_dict(loads(item.raw)).get("role") not in (None, "system", "developer")


def _request_ends(items: Sequence[Item]) -> Iterator[int]:
    """The history's length at each moment when the model was asked to reply."""
    for end, item in enumerate(items, 1):
        if item.role is not Role.ASSISTANT and (end == len(items) or items[end].role is Role.ASSISTANT):
            yield end

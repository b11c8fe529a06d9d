"""Turns a recording into the conversation that the proxy would read, and the requests that were made of it."""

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
from prefold.offline.replay.formats.recording import Recording, Sent
from prefold_policies.memo import Memo
from prefold_policies.policy.policy import MAX_MODEL_NAME, Policy
from prefold_policies.policy.share import name_by_opening
from prefold_policies.prompt.conversation import Api, Conversation, Tools
from prefold_policies.prompt.item import Item, Kind, Role, total_tokens

SHAPER_BYTES = 256 * MIB
MEMO_BYTES = 32 * MIB
COUNTING_ERROR = 0.25  # a recorded prompt that is larger than its text by more than this share lacks something
SMALLEST_GAP = 500
MAX_HEAD_TOKENS = 10_000_000


class ScriptedRequest(Struct, frozen=True):
    """One request."""

    end: int  # the history's length
    model: str
    sent: Sent = Sent(None)
    warm: int = 0  # tokens at its start that traffic outside these logs keeps in the provider's cache


class Script(Struct, frozen=True):
    whole: Conversation
    items: list[Item]  # of its history, all read
    cues: list[ScriptedRequest]
    name: str | None  # by which a rule's share picks it
    by_turns: bool  # else only the last request is known to have been sent
    reasoning: dict[str, int]  # as in `Occasion`

    def reply(self, end: int) -> list[Item]:
        return _reply(self.items, end)


class Scripts:
    def __init__(self, policy: Policy, tenant: str, model: str | None = None, turns: bool | None = None) -> None:
        """`model` replaces each record's own. `turns` says whether records are conversations; None lets each tell."""
        self.shaper, self.tenant, self.model = Shaper(SHAPER_BYTES), tenant, model
        self.policy, self._turns = policy, turns
        self._unlogged = Memo(MEMO_BYTES)

    def of(self, recording: Recording) -> Script:
        """Raises Unreadable or Refusal."""
        api = recording.api
        model = (self.model or recording.model or APIS[api].usual_model)[:MAX_MODEL_NAME]
        whole = self.shaper.read(api, recording.body, model, self.policy.resolve(self.tenant, None, model, api))
        items = list(whole.history.items)
        if not recording.session and any(map(_has_unknown_role, (*whole.system, *items))):
            raise Unreadable("a message's `role` is not one that its API knows, such as `user` or `assistant`")
        if not any(item.role in (Role.USER, Role.TOOL) for item in items):
            raise Unreadable(f"`{APIS[api].format.history_field}` holds no user message and no tool result")
        name: str | None
        if recording.session:
            cues, name, by_turns = self._agents_cues(recording, whole), recording.session, self._turns is not False
        else:
            cues, name = [ScriptedRequest(end, model) for end in _request_ends(items)], self._name(recording, whole)
            if recording.sent:
                cues[-1] = replace(cues[-1], sent=recording.sent[0])
            was_sent = recording.sent or (recording.model and items[-1].role is not Role.ASSISTANT)
            by_turns = not was_sent if self._turns is None else self._turns
        return Script(
            self._with_head(recording, whole, cues),
            items,
            cues,
            name,
            by_turns,
            self._reasoning(whole.api, items, cues),
        )

    def token_factor(self, model: str, api: Api) -> float:
        return self.policy.resolve(self.tenant, None, model, api).profile.token_factor

    def _name(self, recording: Recording, whole: Conversation) -> str | None:
        fields = Fields(members(recording.body))
        return id_in_body(fields) or name_by_opening(whole.history, self.tenant, None, cache_key_in(fields))

    def _agents_cues(self, recording: Recording, whole: Conversation) -> list[ScriptedRequest]:
        """Among requests with usage, one with none was broken off. What others keep warm is told by the least read."""
        leading = sum(not item.field for item in whole.system)
        answered = [sent for sent in recording.sent if sent.usage] or recording.sent
        reads = [sent.usage.cache_read if sent.usage else 0 for sent in answered]
        least, cues = min(reads, default=0), list[ScriptedRequest]()
        for sent, read in zip(answered, reads, strict=True):
            model = (self.model or sent.model or whole.model)[:MAX_MODEL_NAME]
            if (end := (sent.end or 0) - leading) > 0:
                cues.append(ScriptedRequest(end, model, sent, least if cues else read))
        return cues

    def _reasoning(self, api: Api, items: Sequence[Item], cues: list[ScriptedRequest]) -> dict[str, int]:
        """It is billed again as input, at its true length: what a reply's recorded output has beyond its text."""
        sizes = {}
        for cue in cues:
            reply = _reply(items, cue.end) if cue.sent.usage else []
            signed = [part.ref for item in reply for part in item.parts if part.kind is Kind.SIGNED]
            if signed and cue.sent.usage:
                output = round(cue.sent.usage.output / self.token_factor(cue.sent.model, api))
                sizes[signed[0]] = max(0, output - total_tokens(reply))
        return sizes

    def _with_head(self, recording: Recording, whole: Conversation, cues: list[ScriptedRequest]) -> Conversation:
        """With tools that stand for all that the log leaves out, sized once by a conversation's first usage."""
        first = next((cue for cue in cues if cue.sent.usage), None)
        if not (first and first.sent.usage) or (whole.tools.tokens and whole.system) or whole.server_held:
            return whole
        key = (recording.session, recording.agent, head_of(whole), whole.history.chain[1])
        if (missing := self._unlogged.get(key)) is None:
            factor = self.token_factor(first.sent.model or whole.model, whole.api)
            counted = whole.tokens - whole.history.tokens(first.end)
            missing = min(round(first.sent.usage.input / factor) - counted, MAX_HEAD_TOKENS)
            is_real = missing > (0 if recording.session else max(counted * COUNTING_ERROR, SMALLEST_GAP))
            self._unlogged.put(key, missing := missing * is_real)
        if not recording.session:
            return replace(whole, tools=replace(whole.tools, tokens=whole.tools.tokens + missing))
        raw = dumps([{"name": f"unlogged_{missing}"}])  # heads of one size are taken to be the same
        return replace(whole, tools=Tools(raw, raw, missing))


def head_of(conversation: Conversation) -> int:
    return hash((conversation.model, conversation.tools.canonical, *(item.digest for item in conversation.system)))


def _reply(items: Sequence[Item], start: int) -> list[Item]:
    return list(takewhile(lambda item: item.role is Role.ASSISTANT, (items[at] for at in range(start, len(items)))))


def _has_unknown_role(item: Item) -> bool:
    """The proxy would pass such a message on unread. In a log it is a misspelling, and would skew every figure."""
    return item.role is Role.SYSTEM and as_dict(loads(item.raw)).get("role") not in (None, "system", "developer")


def _request_ends(items: Sequence[Item]) -> Iterator[int]:
    """The history's length at each moment when the model was asked to reply."""
    for end, item in enumerate(items, 1):
        if item.role is not Role.ASSISTANT and (end == len(items) or items[end].role is Role.ASSISTANT):
            yield end

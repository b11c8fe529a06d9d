"""Claude Code's session files, which speak Messages.

The lines form a tree, by `parentUuid`. A reply takes one line for each block, and each line repeats its usage. The
results of parallel calls hang from different lines of that reply, so they are gathered by the call that they answer.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from msgspec import structs

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.common.rawjson import Unreadable, dumps
from prefold.apis.registry import APIS
from prefold.offline.replay.formats.bodies import holds_request
from prefold.offline.replay.formats.recording import Found, Json, Reader, Recording, Remark, Sent, seconds
from prefold.offline.replay.formats.spelling import marked_system
from prefold_policies.prompt.conversation import Api

SOURCE = "Claude Code"

_NO_REQUEST = "<synthetic>"  # the model of a notice that the client wrote itself
_WITHOUT_SESSION = ("summary", "file-history-snapshot")
_ORPHAN = Remark("Claude Code lines whose parent is missing, joined to the line before if there is one")


@dataclass(eq=False)
class _Round:
    """A reply, what led to it, and the results of its calls."""

    after: "_Place"
    line: int
    session: str
    sent: Sent | None = None  # None for a copy that a compaction kept
    reply: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)


@dataclass(frozen=True)
class _Place:
    """Where a line leaves the conversation: the last reply, and what the user's side has said since."""

    round: _Round | None = None
    said: tuple[Json, ...] = ()
    time: float | None = None
    agent: str = ""


class ClaudeCode(Reader):
    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}
        self._replies: dict[str, _Round] = {}
        self._callers: dict[str, _Round] = {}
        self._kept: dict[str, Json] = {}  # what a compaction left verbatim, by the line that it follows
        self._mark: str | None = None

    def knows(self, fields: Fields) -> bool:
        if "type" not in fields or holds_request(fields):
            return False
        return (
            bool(self._places or fields.keys() & {"sessionId", "parentUuid"})
            or fields.value("type") in _WITHOUT_SESSION
        )

    def read(self, line: int, value: Json) -> Iterator[Found]:
        uuid, parent = as_text(value.get("uuid")), as_text(value.get("parentUuid"))
        is_whole = uuid and "parentUuid" in value and "content" in as_dict(value.get("message"))
        if value["type"] in ("user", "assistant") and not is_whole:
            raise Unreadable("a Claude Code message needs `uuid`, `parentUuid` and `message.content`")
        if not uuid or uuid in self._places:
            return
        place = self._places.get(parent)
        if place is None and parent:
            yield _ORPHAN
            place = next(reversed(self._places.values()), None)
        if place is None:
            place = _Place(agent=as_text(value.get("agentId")) or (uuid if value.get("isSidechain") else ""))
        place = self._replied(place, line, value) if value["type"] == "assistant" else self._told(place, value)
        if segment := as_dict(as_dict(value.get("compactMetadata")).get("preservedSegment")):
            self._kept[as_text(segment.get("anchorUuid"))] = segment
        if segment := self._kept.pop(uuid, {}):
            place = self._with_kept(place, segment)
        self._places[uuid] = replace(place, time=seconds(value.get("timestamp")) or place.time)

    def finish(self) -> Iterator[Found]:
        continued = {each.after.round for each in self._replies.values()}
        return (_recording(each) for each in self._replies.values() if each not in continued)

    def _replied(self, place: _Place, line: int, value: Json) -> _Place:
        message = as_dict(value["message"])
        if message.get("model") == _NO_REQUEST:
            return place
        reply_id = as_text(message.get("id")) or value["uuid"]
        if (current := self._replies.get(reply_id)) is None:
            current = self._replies[reply_id] = _Round(place, line, as_text(value.get("sessionId")) or SOURCE)
        # Only its last line has the whole count of output.
        current.sent = self._sent(reply_id, current.after.time or seconds(value.get("timestamp")), message)
        current.reply += (blocks := _blocks_of(value))
        self._callers |= {as_text(block.get("id")): current for block in blocks if block.get("type") == "tool_use"}
        return place if place.round is current else _Place(current, agent=place.agent)

    def _sent(self, reply_id: str, time: float | None, message: Json) -> Sent:
        usage = APIS[Api.MESSAGES].replies.usage([dumps({"usage": message.get("usage")})])
        if usage and (usage.cache_write or (usage.cache_read and self._mark is None)):
            self._mark = "1h" if usage.long_cache_write else ""
        request_id = f"{reply_id}-{usage and usage.input}"  # some gateways number replies afresh in each session
        return Sent(0, as_text(message.get("model")), request_id, time, usage, self._mark)

    def _told(self, place: _Place, value: Json) -> _Place:
        said: list[Json] = []
        for block in _blocks_of(value) if value["type"] == "user" else _attached(value):
            caller = self._callers.get(as_text(block.get("tool_use_id")))
            (caller.results if caller else said).append(block)
        return replace(place, said=(*place.said, *said))

    def _with_kept(self, place: _Place, segment: Json) -> _Place:
        first, last = (self._places.get(as_text(segment.get(end)), _Place()) for end in ("headUuid", "tailUuid"))
        rounds = _path(last.round)
        start = rounds.index(first.round) + bool(first.said) if first.round in rounds else len(rounds)
        for number, kept in enumerate(rounds[start:]):
            said = kept.after.said if number or first.said else ()
            copy = replace(kept, after=replace(place, said=place.said + said), sent=None)
            place = _Place(copy, agent=place.agent)
        return replace(place, said=place.said + last.said)


def _blocks_of(value: Json) -> list[Json]:
    return _blocks(as_dict(value.get("message")).get("content"))


def _blocks(content: object) -> list[Json]:
    return [{"type": "text", "text": content}] if as_text(content) else list(map(as_dict, as_list(content)))


def _attached(value: Json) -> list[Json]:
    """Newer versions log a reminder as it was sent. Of older ones, only what the user typed meanwhile is known."""
    if rendered := as_list(value.get("rendered")):
        return [block for each in rendered for block in _blocks(as_dict(each).get("content"))]
    attachment = as_dict(value.get("attachment"))
    return _blocks(attachment.get("prompt")) if attachment.get("type") == "queued_command" else []


def _path(last: _Round | None) -> list[_Round]:
    rounds = []
    while last:
        rounds.append(last)
        last = last.after.round
    return rounds[::-1]


def _recording(last: _Round) -> Recording:
    messages: list[Json] = []
    sent = []
    for each in _path(last):
        if content := [*(each.after.round.results if each.after.round else ()), *each.after.said]:
            messages.append({"role": "user", "content": content})
        if each.sent and messages:
            sent.append(structs.replace(each.sent, end=len(messages)))
        messages.append({"role": "assistant", "content": each.reply})
    is_cached = any(each.mark is not None for each in sent)
    body = dumps({"system": marked_system() if is_cached else None, "messages": messages})
    model = last.sent.model if last.sent else ""
    return Recording(last.line, Api.MESSAGES, model, body, tuple(sent), SOURCE, last.session, last.after.agent)

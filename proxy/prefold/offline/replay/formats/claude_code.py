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
from prefold.offline.replay.formats.spelling import marked_system
from prefold.offline.replay.recording import Compaction, Entry, Json, LoggedRequest, Reader, Recording, Remark, seconds
from prefold_policies.prompt.conversation import Api

SOURCE = "Claude Code"

_NO_REQUEST = "<synthetic>"  # Claude Code logs its own notices under this model.
_ROLES = ("user", "assistant")
_WITHOUT_SESSION = ("summary", "file-history-snapshot")
_ORPHAN = Remark("Claude Code lines whose parent is missing, joined to the line before if there is one")


@dataclass(eq=False)
class _Round:
    """A reply, what led to it, and the results of its calls."""

    after: "_Place"
    line: int
    session: str
    request: LoggedRequest | None = None  # It is None in a copy that a compaction kept.
    reply: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)


@dataclass(frozen=True)
class _Place:
    """Where a line leaves the conversation: the last reply, and what the user's side has said since."""

    round: _Round | None = None
    said: tuple[Json, ...] = ()
    time: float | None = None
    agent: str = ""
    uncompacted: "_Place | None" = None  # From a compaction to the next reply, where it would stand without one.


class ClaudeCode(Reader):
    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}
        self._replies: dict[str, _Round] = {}
        self._callers: dict[str, _Round] = {}
        self._kept: dict[str, Json] = {}  # What each compaction left verbatim, by the line that it follows.
        self._mark: str | None = None

    def knows(self, fields: Fields) -> bool:
        if "type" not in fields or holds_request(fields):
            return False
        return (
            bool(self._places or fields.keys() & {"sessionId", "parentUuid"})
            or fields.value("type") in _WITHOUT_SESSION
        )

    def read(self, line: int, value: Json) -> Iterator[Entry]:
        uuid, parent = as_text(value.get("uuid")), as_text(value.get("parentUuid"))
        is_whole = uuid and "parentUuid" in value and "content" in as_dict(value.get("message"))
        if value["type"] in _ROLES and not is_whole:
            raise Unreadable("a Claude Code message needs `uuid`, `parentUuid` and `message.content`")
        if as_dict(value.get("message")).get("role") in _ROLES and value["type"] not in _ROLES:
            raise Unreadable("a Claude Code message's `type` must be `user` or `assistant`")
        if not uuid or uuid in self._places:
            return
        place = self._places.get(parent)
        if place is None and parent:
            yield _ORPHAN
            place = next(reversed(self._places.values()), None)
        if place is None:
            place = self._beginning(uuid, value)
        place = (
            self._replied(place, line, value) if value["type"] == "assistant" else self._with_user_side(place, value)
        )
        if segment := as_dict(as_dict(value.get("compactMetadata")).get("preservedSegment")):
            self._kept[as_text(segment.get("anchorUuid"))] = segment
        if segment := self._kept.pop(uuid, {}):
            place = replace(self._with_kept(place, segment), uncompacted=place.uncompacted)
        self._places[uuid] = replace(place, time=seconds(value.get("timestamp")) or place.time)

    def finish(self) -> Iterator[Entry]:
        places = [place for each in self._replies.values() for place in (each.after, each.after.uncompacted)]
        continued = {place.round for place in places if place}
        return (_recording(each) for each in self._replies.values() if each not in continued)

    def _beginning(self, uuid: str, value: Json) -> _Place:
        """A line with no parent begins a conversation, or the history after a compaction."""
        before = self._places.get(as_text(value.get("logicalParentUuid")))
        if before is None:
            return _Place(agent=as_text(value.get("agentId")) or (uuid if value.get("isSidechain") else ""))
        is_manual = as_dict(value.get("compactMetadata")).get("trigger") == "manual"
        return _Place(agent=before.agent, uncompacted=None if is_manual else before.uncompacted or before)

    def _replied(self, place: _Place, line: int, value: Json) -> _Place:
        message = as_dict(value["message"])
        if message.get("model") == _NO_REQUEST:
            return place
        reply_id = as_text(message.get("id")) or value["uuid"]
        if (current := self._replies.get(reply_id)) is None:
            current = self._replies[reply_id] = _Round(place, line, as_text(value.get("sessionId")) or SOURCE)
        # Only its last line has the whole count of output.
        current.request = self._request(reply_id, current.after.time or seconds(value.get("timestamp")), message)
        current.reply += (blocks := _blocks_of(value))
        self._callers |= {as_text(block.get("id")): current for block in blocks if block.get("type") == "tool_use"}
        return place if place.round is current else _Place(current, agent=place.agent)

    def _request(self, reply_id: str, time: float | None, message: Json) -> LoggedRequest:
        usage = APIS[Api.MESSAGES].replies.usage([dumps({"usage": message.get("usage")})])
        if usage and (usage.cache_write or (usage.cache_read and self._mark is None)):
            self._mark = "1h" if usage.long_cache_write else ""
        request_id = f"{reply_id}-{usage and usage.input}"  # Some gateways reuse ids in each session.
        return LoggedRequest(0, as_text(message.get("model")), request_id, time, usage, self._mark)

    def _with_user_side(self, place: _Place, value: Json) -> _Place:
        said: list[Json] = []
        for block in _blocks_of(value) if value["type"] == "user" else _attached(value):
            caller = self._callers.get(as_text(block.get("tool_use_id")))
            (caller.results if caller else said).append(block)
        is_typed = value["type"] == "user" or as_dict(value.get("attachment")).get("type") == "queued_command"
        if place.uncompacted and is_typed and not value.get("isCompactSummary"):
            place = replace(place, uncompacted=replace(place.uncompacted, said=(*place.uncompacted.said, *said)))
        return replace(place, said=(*place.said, *said))

    def _with_kept(self, place: _Place, segment: Json) -> _Place:
        first, last = (self._places.get(as_text(segment.get(end)), _Place()) for end in ("headUuid", "tailUuid"))
        rounds = _path(last.round)
        start = rounds.index(first.round) + bool(first.said) if first.round in rounds else len(rounds)
        for number, kept in enumerate(rounds[start:]):
            said = kept.after.said if number or first.said else ()
            copy = replace(kept, after=replace(place, said=place.said + said), request=None)
            place = _Place(copy, agent=place.agent)
        return replace(place, said=place.said + last.said)


def _blocks_of(value: Json) -> list[Json]:
    return _blocks(as_dict(value.get("message")).get("content"))


def _blocks(content: object) -> list[Json]:
    return [{"type": "text", "text": content}] if as_text(content) else list(map(as_dict, as_list(content)))


def _attached(value: Json) -> list[Json]:
    """Newer versions log each attachment as it was sent. Older ones log only what the user typed meanwhile."""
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


def _user_message(place: _Place) -> list[Json]:
    content = [*(place.round.results if place.round else ()), *place.said]
    return [{"role": "user", "content": content}] if content else []


def _recording(last: _Round) -> Recording:
    stretches: list[tuple[list[_Round], list[Json]]] = [(_path(last), [])]  # They lie between compactions.
    while before := next((each.after.uncompacted for each in stretches[-1][0] if each.request), None):
        stretches.append((_path(before.round), _user_message(before)))
    messages: list[Json] = []
    requests, compactions = [], []
    for rounds, ending in reversed(stretches):
        start = len(messages)
        for each in rounds:
            messages += _user_message(each.after)
            if each.request and messages:
                requests.append(structs.replace(each.request, end=len(messages)))
                if each.after.uncompacted:
                    compactions.append(Compaction(start, len(messages)))
            messages.append({"role": "assistant", "content": each.reply})
        messages += ending
    is_cached = any(each.mark is not None for each in requests)
    body = dumps({"system": marked_system() if is_cached else None, "messages": messages})
    model, agent = last.request.model if last.request else "", last.after.agent
    return Recording(
        last.line, Api.MESSAGES, model, body, tuple(requests), SOURCE, last.session, agent, tuple(compactions)
    )

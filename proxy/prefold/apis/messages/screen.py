"""Applies guards to a Messages reply. A text block takes a blocked call's place, so the indexes stay as they were."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from prefold.apis.replies.events import Event, Json, write_event
from prefold.apis.replies.screening import CallChecker, HeldEvents, checked_index, kind_of, refuse_unread, unreadable
from prefold_policies.policy.guards import GuardedCall

_CALL_BLOCKS = ("tool_use", "incomplete_tool_use")
_WHOLE_ENDS = ("tool_use", "end_turn", None)  # any other stop reason may have cut the last block short
_CONTENT = ("content", "incomplete_content")
_FIELDS = {  # those that each kind of event is read for
    "message_start": ("message",),
    "content_block_start": ("content_block",),
    "content_block_delta": ("delta",),
    "message_delta": ("delta",),
    "content_block_stop": (),
    "message_stop": (),
}


class MessagesScreen:
    def __init__(self, checker: CallChecker, write: Callable[[Json, str], bytes] = write_event) -> None:
        self._checker, self._write = checker, write
        self._order = _Order()
        self._queues = HeldEvents[bytes]()
        self._blocks: dict[Hashable, Json] = {}  # the guarded ones
        self._arguments: defaultdict[Hashable, list[str]] = defaultdict(list)
        self._bare: Hashable = None  # a call that closed with no arguments: only what follows shows if it was cut off
        self._calls = 0  # blocked ones included

    @property
    def holding(self) -> bool:
        return bool(self._queues.held)

    def event(self, event: Event, body: Json) -> bytes:
        kind = kind_of(event, body)
        refuse_unread(body, _FIELDS.get(kind, _CONTENT))
        self._order.follow(kind, event.name, body)
        if self._order.is_doubtful and (self._blocks or self._is_guarded(body.get("content_block") or {})):
            raise unreadable("its blocks are not numbered, or not named, in order")
        if kind.startswith("content_block_"):
            return b"".join(self._settle_bare(cut_off=False) + self._route(kind, body, event.raw))
        if kind in ("message_delta", "message_stop"):
            ending = body.get("delta") or {}
            free = self._settle_bare(cut_off=ending.get("stop_reason") not in _WHOLE_ENDS)
            while self._queues.held:
                free += self._settle(self._queues.first_held(), cut_off=True)
            return b"".join([*free, event.rewritten(body) if self._end_turn(ending) else event.raw])
        # The first event may already hold content.
        edited = self._screen_message(body["message"] if kind == "message_start" else body)
        return event.rewritten(body) if edited else event.raw

    def whole(self, body: Json) -> None:
        self._screen_message(body)

    def _route(self, kind: str, body: Json, raw: bytes) -> list[bytes]:
        index = body["index"]
        if index in self._blocks and (index not in self._queues.held or kind == "content_block_start"):
            raise unreadable("a tool call went on after it was complete")
        if kind == "content_block_start":
            self._open(index, body["content_block"])
        free = self._queues.add(index, raw)
        if index not in self._blocks:
            return free
        if kind == "content_block_delta":
            if body["delta"].get("type") != "input_json_delta":
                raise unreadable("a tool call has a delta of another type")
            if piece := body["delta"].get("partial_json"):
                self._arguments[index].append(piece)
        if kind == "content_block_stop":
            if index in self._arguments or body.get("incomplete"):
                return self._settle(index, cut_off=bool(body.get("incomplete")))
            self._bare = index
        return free

    def _open(self, index: Hashable, block: Json) -> None:
        self._calls += _call_in(block) is not None
        if self._is_guarded(block):
            self._blocks[index] = block
        self._queues.open(index, hold=index in self._blocks)

    def _is_guarded(self, block: Json) -> bool:
        call = _call_in(block)
        return call is not None and self._checker.guards.covers(call.tool, call.namespace)

    def _settle_bare(self, *, cut_off: bool) -> list[bytes]:
        index, self._bare = self._bare, None
        return [] if index is None else self._settle(index, cut_off=cut_off)

    def _settle(self, index: Hashable, *, cut_off: bool) -> list[bytes]:
        block, streamed = self._blocks[index], "".join(self._arguments.pop(index, ()))
        # Arguments come as deltas, or whole in the opening block; if both, clients differ on which counts.
        spellings = [each for each in (streamed, block.get("input")) if each] or [{}]
        calls = [_call(block, None if cut_off else arguments) for arguments in spellings]
        notice = self._checker.notice_for(*calls)
        events = self._text_events(index, notice) if notice else self._queues.entries(index)
        return self._queues.release(index, events)

    def _text_events(self, index: Hashable, text: str) -> list[bytes]:
        events: list[tuple[str, Json]] = [
            ("content_block_start", {"content_block": {"type": "text", "text": ""}}),
            ("content_block_delta", {"delta": {"type": "text_delta", "text": text}}),
            ("content_block_stop", {}),
        ]
        return [self._write({"type": kind, "index": index, **fields}, kind) for kind, fields in events]

    def _screen_message(self, message: Json) -> bool:
        refuse_unread(message, _CONTENT)
        notices: list[Json] = []
        stopped_early = message.get("stop_reason") not in _WHOLE_ENDS and not message.get("incomplete_content")
        cut_off = (message.get("content") or [None])[-1] if stopped_early else None
        for field in _CONTENT:
            if message.get(field):
                message[field] = [block for block in message[field] if self._passes(block, block is cut_off, notices)]
        if not notices:
            return False
        content = message["content"] = message.get("content") or []
        first_call = next((at for at, block in enumerate(content) if _call_in(block)), len(content))
        content[first_call:first_call] = notices  # text goes before calls, as the model itself would write it
        self._end_turn(message)
        return True

    def _passes(self, block: Json, cut_off: bool, notices: list[Json]) -> bool:
        call = _call_in(block)
        self._calls += call is not None
        notice = call and self._checker.notice_for(_call(block, None) if cut_off else call)
        if notice:
            notices.append({"type": "text", "text": notice})
        return not notice

    def _end_turn(self, ending: Json) -> bool:
        """With every call blocked, the client has nothing to run. Returns whether the stop reason changed."""
        if ending.get("stop_reason") != "tool_use" or not 0 < self._calls == len(self._checker.blocked):
            return False
        ending["stop_reason"] = "end_turn"
        return True


class _Order:
    """Tracks whether every client would put a stream's deltas into the same blocks as we do.

    Anthropic's SDKs append each block as it starts, whatever its index, and skip an event that has no name.
    """

    def __init__(self) -> None:
        self.is_doubtful = False
        self._next = 0
        self._started: set[int | None] = set()
        self._named: set[bool] = set()

    def follow(self, kind: str, name: str, body: Json) -> None:
        if kind == "message_start":
            self.is_doubtful |= bool(self._started)
            self._next = len(body["message"].get("content") or ())
        if not kind.startswith("content_block_"):
            return
        index = checked_index(body["index"])
        self._named.add(bool(name))
        self.is_doubtful |= len(self._named) > 1
        if kind == "content_block_start":
            self.is_doubtful |= index != self._next
            self._started.add(index)
            self._next += 1
        elif index not in self._started and "partial_json" in (body.get("delta") or ()):
            raise unreadable("arguments arrived before their tool call")
        elif body.get("incomplete"):  # the client discards the block
            self._next -= 1


def _call_in(block: Json) -> GuardedCall | None:
    if block.get("type") in _CALL_BLOCKS:
        return _call(block, block.get("input"))
    refuse_unread(block, ("content",))
    return None


def _call(block: Json, arguments: object) -> GuardedCall:
    return GuardedCall(block["name"], arguments, block.get("toolset_name") or "")

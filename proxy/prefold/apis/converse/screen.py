"""Applies guards to a Converse reply. A text block takes a blocked call's place, so the indexes stay as they were."""

from collections.abc import Hashable

from prefold.apis.bedrock.frames import write_named
from prefold.apis.replies.events import Event, Json
from prefold.apis.replies.screening import CallChecker, HeldEvents, checked_index, refuse_unread, unreadable
from prefold_policies.policy.guards import GuardedCall

_WHOLE_ENDS = ("tool_use", "end_turn")  # any other stop reason may have cut the last block short


class ConverseScreen:
    def __init__(self, checker: CallChecker) -> None:
        self._checker = checker
        self._queues = HeldEvents[bytes]()
        self._calls: dict[Hashable, Json] = {}  # how each of a stream's calls began, by its block's index
        self._arguments: dict[Hashable, list[str]] = {}  # the pieces that have come, for the guarded calls

    @property
    def holding(self) -> bool:
        return bool(self._queues.held)

    def event(self, event: Event, body: Json) -> bytes:
        [(kind, fields)] = body.items()
        if kind.startswith("contentBlock"):
            return b"".join(self._route(kind, fields, event.raw))
        refuse_unread(fields, ())
        if kind != "messageStop":
            return event.raw
        free: list[bytes] = []
        while self._queues.held:
            free += self._settle(self._queues.first_held(), cut_off=True)
        return b"".join([*free, write_named(body) if self._end_turn(fields, len(self._calls)) else event.raw])

    def whole(self, body: Json) -> None:
        refuse_unread(body, ("output",))
        refuse_unread(body["output"], ("message",))
        message = body["output"]["message"]
        refuse_unread(message, ("content",))
        blocks = message["content"]
        cut_off = blocks[-1] if blocks and body.get("stopReason") not in _WHOLE_ENDS else None
        notices, kept = [], []
        for block in blocks:
            refuse_unread(block, ("toolUse",))
            call = block.get("toolUse")
            arguments = None if not call or block is cut_off else call.get("input")
            if call and (notice := self._checker.notice_for(GuardedCall(call["name"], arguments))):
                notices.append({"text": notice})
            else:
                kept.append(block)
        first_call = next((at for at, block in enumerate(kept) if "toolUse" in block), len(kept))
        message["content"] = [*kept[:first_call], *notices, *kept[first_call:]]  # a model writes text before calls
        self._end_turn(body, sum("toolUse" in block for block in blocks))

    def _route(self, kind: str, fields: Json, raw: bytes) -> list[bytes]:
        """Clients place a delta either by its index or by its order, so a guarded call must be clear in both."""
        index = checked_index(fields["contentBlockIndex"])
        began, piece = (fields.get(key, {}).get("toolUse") for key in ("start", "delta"))
        is_settled = index in self._arguments and index not in self._queues.held
        if (began is not None and index in self._calls) or is_settled:
            raise unreadable("a tool call went on after it was complete")
        if began is not None:
            self._calls[index] = began
            if self._checker.guards.covers(began["name"]):
                self._arguments[index] = []
        if piece is not None and (
            index not in self._calls or piece.get("name") not in (None, self._calls[index]["name"])
        ):
            raise unreadable("arguments arrived without their tool call")
        self._queues.open(index, hold=index in self._arguments)
        free = self._queues.add(index, raw)
        if index not in self._arguments:
            return free
        if piece is not None:
            self._arguments[index].append(piece.get("input") or "")
        return self._settle(index, cut_off=False) if kind == "contentBlockStop" else free

    def _settle(self, index: Hashable, *, cut_off: bool) -> list[bytes]:
        began, streamed = self._calls[index], "".join(self._arguments[index])
        spellings = [each for each in (streamed, began.get("input")) if each] or [{}]
        calls = [GuardedCall(began["name"], None if cut_off else arguments) for arguments in spellings]
        if not (notice := self._checker.notice_for(*calls)):
            return self._queues.release(index, self._queues.entries(index))
        place = {"contentBlockIndex": index}
        events = ({"contentBlockDelta": {"delta": {"text": notice}, **place}}, {"contentBlockStop": place})
        return self._queues.release(index, list(map(write_named, events)))

    def _end_turn(self, ending: Json, calls: int) -> bool:
        """With every call blocked, the client has nothing to run. Returns whether the stop reason changed."""
        if ending.get("stopReason") != "tool_use" or not 0 < calls == len(self._checker.blocked):
            return False
        ending["stopReason"] = "end_turn"
        return True

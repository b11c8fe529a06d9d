"""Applies guards to a Responses reply.

A message takes a blocked call's place, so the indexes stay as they were and reasoning is still followed by an item.
"""

import hashlib
from collections.abc import Hashable

from msgspec import Struct
from msgspec.structs import replace

from prefold.apis.replies.events import Event, Json, write_event, write_json
from prefold.apis.replies.screening import CallChecker, HeldEvents, checked_index, kind_of, refuse_unread, unreadable
from prefold_policies.policy.guards import GuardedCall, as_object

_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ARGUMENT_EVENTS = (
    "response.function_call_arguments.",
    "response.custom_tool_call_input.",
    "response.shell_call_command.",
)
_BUILT_IN_CALLS = ("shell_call", "local_shell_call", "apply_patch_call", "computer_call", "tool_search_call")


def call_in(item: Json) -> GuardedCall | None:
    """Returns the call that an output item asks the client to run or to approve."""
    kind, name, whole = item.get("type"), item.get("name") or "", item.get("status") != "incomplete"
    namespace = item.get("namespace") or item.get("server_label") or ""
    if kind in ("function_call", "mcp_approval_request"):
        return GuardedCall(name, (item.get("arguments") or {}) if whole else None, namespace)
    if kind == "custom_tool_call":
        return GuardedCall(name, item.get("input") if whole else None, namespace, free_text=True)
    if kind in _BUILT_IN_CALLS and not _runs_on_server(item):
        arguments = item.get("action") or item.get("operation") or item.get("arguments") or {}
        if item.get("actions"):
            arguments = {**arguments, "actions": item["actions"]}
        return GuardedCall(kind.removesuffix("_call"), arguments if whole else None)
    return None


def _runs_on_server(item: Json) -> bool:
    return item.get("execution") == "server" or (item.get("environment") or {}).get("type") == "container_reference"


class _Step(Struct):
    body: Json
    source: Event | None = None  # None for an event of our own
    edited: bool = False


class ResponsesScreen:
    def __init__(self, checker: CallChecker) -> None:
        self._checker = checker
        self._queues = HeldEvents[_Step]()
        self._flowing: set[Hashable] = set()  # the queues of unguarded items
        self._settled: set[Hashable] = set()
        self._stand_ins: dict[Hashable, Json] = {}  # by call id
        self._queue_by_item: dict[Hashable, Hashable] = {}
        self._next_number: int | None = None

    @property
    def holding(self) -> bool:
        return bool(self._queues.held)

    def event(self, event: Event, body: Json) -> bytes:
        kind, step = kind_of(event, body), _Step(body, event)
        response = body.get("response") or body
        if response is not body:
            refuse_unread(body, ("response",))
        if "output" not in response and kind not in _ENDINGS:
            refuse_unread(response, ("item", "delta") if response is body and kind.startswith("response.") else ())
            return self._write(self._route(kind, step))
        refuse_unread(response, ("output",))
        if kind in _ENDINGS or response is body:
            steps = self._settle_unclosed(response)
            step.edited = self._replace_blocked(response)
            return self._write([*steps, step])
        step.edited = self._hide_calls(response)
        return self._write([step])

    def whole(self, body: Json) -> None:
        refuse_unread(body, ("output",))
        if body.get("object") != "response.compaction":  # whose output is history, not new calls
            self._replace_blocked(body)

    def _route(self, kind: str, step: _Step) -> list[_Step]:
        item = step.body.get("item") or {}
        queue_id = step.body.get("output_index", step.body.get("item_id") or item.get("id") or item.get("call_id"))
        checked_index(step.body.get("output_index"))
        if queue_id is None and not item and not kind.startswith(_ARGUMENT_EVENTS):
            return [step]
        if queue_id in self._settled or (queue_id in self._flowing and self._is_guarded(item)):
            raise unreadable("a tool call changed after it was sent")
        if queue_id not in self._flowing and queue_id not in self._queues.held:
            if item:
                self._open(queue_id, item)
            elif kind.startswith(_ARGUMENT_EVENTS):
                raise unreadable("arguments arrived before their tool call")
        if kind.startswith(_ARGUMENT_EVENTS) or queue_id in self._queues.held:
            self._check_owner(queue_id, step.body)
        free = self._queues.add(queue_id, step)
        return self._settle(queue_id, item) if kind == _DONE and queue_id in self._queues.held else free

    def _check_owner(self, queue_id: Hashable, event: Json) -> None:
        """Checks that the index, the item's id and the tool's name all point to one call, since clients may use any."""
        item_id = event.get("item_id") or (event.get("item") or {}).get("id")
        if item_id and self._queue_by_item.setdefault(item_id, queue_id) != queue_id:
            raise unreadable("the events of two tool calls are mixed")
        if queue_id in self._flowing and event.get("name") and self._checker.guards.covers(event["name"]):
            raise unreadable("a tool call changed after it was sent")

    def _open(self, queue_id: Hashable, item: Json) -> None:
        guarded = self._is_guarded(item)
        self._queues.open(queue_id, hold=guarded)
        if not guarded:
            self._flowing.add(queue_id)

    def _is_guarded(self, item: Json) -> bool:
        call = self._checked_call(item)
        return call is not None and (not call.tool or self._checker.guards.covers(call.tool, call.namespace))

    def _checked_call(self, item: Json) -> GuardedCall | None:
        refuse_unread(item, ("content", "output"))
        call, name = call_in(item), item.get("name")
        has_run = item.get("type") == "mcp_call" or "output" in item
        if call is None and name and not has_run and self._checker.guards.covers(name):
            raise unreadable("an item of an unknown type names a guarded tool")
        return call

    def _settle(self, queue_id: Hashable, item: Json) -> list[_Step]:
        self._settled.add(queue_id)
        steps = self._queues.entries(queue_id)
        if notice := self._checker.notice_for(*_versions(item, steps)):
            message = self._stand_ins[_id_of(item)] = _message(item, notice)
            steps = _message_steps(message, steps[0].body.get("output_index", 0))
        return self._queues.release(queue_id, steps)

    def _settle_unclosed(self, response: Json) -> list[_Step]:
        """Checks calls that no event closed, by their copy in the final response. A call without one was cut off."""
        items = {_id_of(item): item for item in response.get("output") or ()}
        steps: list[_Step] = []
        while self._queues.held:
            queue_id = self._queues.first_held()
            begun = self._queues.entries(queue_id)[0].body["item"]
            final = items.get(_id_of(begun)) if response.get("status") == "completed" else None
            steps += self._settle(queue_id, final or {**begun, "status": "incomplete"})
        return steps

    def _replace_blocked(self, response: Json) -> bool:
        output, edited = response.get("output") or [], False
        for index, item in enumerate(output):
            if call := self._checked_call(item):
                stand_in = self._stand_ins.get(_id_of(item))
                if not stand_in and (notice := self._checker.notice_for(call)):
                    stand_in = _message(item, notice)
                if stand_in:
                    output[index], edited = stand_in, True
        return edited

    def _hide_calls(self, response: Json) -> bool:
        """Removes guarded calls from a snapshot of a response in progress, because they have not been checked."""
        output = response.get("output") or []
        response["output"] = [item for item in output if not self._is_guarded(item)]
        return len(response["output"]) != len(output)

    def _write(self, steps: list[_Step]) -> bytes:
        return b"".join(map(self._numbered, steps))

    def _numbered(self, step: _Step) -> bytes:
        """Writes an event. Once a call has been held, events are numbered again so that no gap shows."""
        body, source = step.body, step.source
        number = body.get("sequence_number")
        if number is not None:
            if self._next_number is not None and (self._settled or self.holding):
                body["sequence_number"] = self._next_number
            self._next_number = body["sequence_number"] + 1
        if source is None:
            return write_event(body, body["type"])
        return source.rewritten(body) if step.edited or body.get("sequence_number") != number else source.raw


def _versions(item: Json, steps: list[_Step]) -> list[GuardedCall]:
    """Returns every form of the call that a client could assemble, from any event with a name or arguments."""
    final = call_in(item)
    if final is None:
        raise unreadable("a tool call changed its type")
    begun = steps[0].body["item"]
    events = [step.body for step in steps if step.body.get("type", "").startswith(_ARGUMENT_EVENTS[:2])]
    texts: list[object] = ["".join(event.get("delta") or "" for event in events), as_object(begun.get("arguments"))]
    texts += [event.get("arguments") or event.get("input") for event in events]
    names = dict.fromkeys(each.get("name") or final.tool for each in (item, begun, *events))
    spellings = [final.arguments, *(text for text in texts if text and text != final.arguments)]
    return [replace(final, tool=name, arguments=arguments) for name in names for arguments in spellings]


def _id_of(item: Json) -> Hashable:
    identity: Hashable = item.get("call_id") or item.get("id")
    return identity


def _message(call: Json, text: str) -> Json:
    return {
        "id": "msg_" + hashlib.sha256(write_json(_id_of(call))).hexdigest()[:48],
        "type": "message",
        "status": "completed",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}],
    }


def _message_steps(message: Json, index: int) -> list[_Step]:
    [part] = message["content"]
    place = {"item_id": message["id"], "content_index": 0}
    events: list[tuple[str, Json]] = [
        (_ADDED, {"item": {**message, "status": "in_progress", "content": []}}),
        ("response.content_part.added", {**place, "part": {**part, "text": ""}}),
        ("response.output_text.delta", {**place, "delta": part["text"], "logprobs": []}),
        ("response.output_text.done", {**place, "text": part["text"], "logprobs": []}),
        ("response.content_part.done", {**place, "part": part}),
        (_DONE, {"item": message}),
    ]
    return [_Step({"type": kind, "sequence_number": 0, "output_index": index, **fields}) for kind, fields in events]

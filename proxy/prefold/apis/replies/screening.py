"""Holds what every API needs to apply guards: the verdict on a call, and the queue of events behind a held one."""

from collections import OrderedDict
from collections.abc import Container, Hashable
from typing import Generic, TypeVar

from prefold.apis.replies.events import Event, Json
from prefold.errors import Refusal
from prefold_policies.policy.guards import GuardedCall, Guards

_MAX_NAME_CHARS = 128
# The fields in which some API has a call, or something that may hold one.
_CALL_FIELDS = frozenset(
    {"choices", "message", "delta", "tool_calls", "function_call", "function", "candidates", "parts", "functionCall"}
    | {"response", "output", "item", "content", "content_block", "incomplete_content"}
    | {"contentBlockStart", "contentBlockDelta", "toolUse"}
)

Entry = TypeVar("Entry")


class CallChecker:
    """Checks one reply's calls against the guards, and remembers which were blocked."""

    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.blocked: list[str] = []

    def notice_for(self, *versions: GuardedCall) -> str | None:
        """Returns the text that replaces a call if any version of it is blocked. A stream may give several versions."""
        for call in versions:
            if objection := self.guards.objection(call):
                tool = call.tool[:_MAX_NAME_CHARS]
                self.blocked.append(tool)
                return f"[prefold] The call to {tool} was blocked by policy and did not run: {objection}."
        return None


def unreadable(why: str) -> Refusal:
    return Refusal(502, "unreadable_reply", f"The upstream's reply could not be checked against the guards: {why}.")


def refuse_unread(value: Json, read: Container[str]) -> None:
    """Refuses a field that could hold a call but is not among those `read`, since a client might run that call."""
    for name in _CALL_FIELDS.intersection(value):
        if name not in read and value[name] and isinstance(value[name], dict | list):
            raise unreadable(f"this API has no `{name}` at that place")


def kind_of(event: Event, body: Json) -> str:
    """Returns an event's type. Some clients read it from the name and others from the data, so both must agree."""
    kind: str = body.get("type") or event.name
    if event.name not in (kind, "", "message", "error"):
        raise unreadable("an event's name and type differ")
    return kind


def checked_index(index: object) -> int | None:
    """Accepts only a whole number, because clients differ on whether "0", 0.0 and -1 mean 0."""
    if index is None or (type(index) is int and index >= 0):
        return index
    raise unreadable("an index is not a whole number")


class HeldEvents(Generic[Entry]):
    """Queues each item's events apart.

    A held call also delays later items, since clients place items as they arrive.
    """

    def __init__(self) -> None:
        self._waiting: OrderedDict[Hashable, list[Entry]] = OrderedDict()
        self.held: set[Hashable] = set()

    def open(self, queue_id: Hashable, *, hold: bool) -> None:
        if hold:
            self.held.add(queue_id)
        if self.held:
            self._waiting.setdefault(queue_id, [])

    def add(self, queue_id: Hashable, entry: Entry) -> list[Entry]:
        """Returns what may be sent now."""
        if queue_id not in self._waiting:
            return [entry]
        self._waiting[queue_id].append(entry)
        return []

    def entries(self, queue_id: Hashable) -> list[Entry]:
        return self._waiting[queue_id]

    def first_held(self) -> Hashable:
        return next(iter(self._waiting))

    def release(self, queue_id: Hashable, entries: list[Entry]) -> list[Entry]:
        """Ends the hold, with these entries in place of the queue's own. Returns what may be sent now."""
        self.held.remove(queue_id)
        self._waiting[queue_id] = entries
        free: list[Entry] = []
        while self._waiting and self.first_held() not in self.held:
            free += self._waiting.popitem(last=False)[1]
        return free

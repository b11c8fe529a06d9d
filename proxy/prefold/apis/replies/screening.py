"""What every API's screens share: the verdict on a call, and the queue behind a held one."""

from collections import OrderedDict
from collections.abc import Container, Hashable
from typing import Generic, TypeVar

from prefold.apis.replies.events import Event, Json
from prefold.errors import Refusal
from prefold_policies.policy.guards import GuardedCall, Guards

_MAX_NAME_CHARS = 128
# The fields in which some API has a call, or something that may hold one.
_HOLDERS = frozenset(
    {"choices", "message", "delta", "tool_calls", "function_call", "function", "candidates", "parts", "functionCall"}
    | {"response", "output", "item", "content", "content_block", "incomplete_content"}
    | {"contentBlockStart", "contentBlockDelta", "toolUse"}
)

Entry = TypeVar("Entry")


class Checkpoint:
    """One reply's guards, and what they stopped."""

    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.blocked: list[str] = []

    def notice_for(self, *versions: GuardedCall) -> str | None:
        """The text that replaces a call, if it is blocked. A stream may spell one call out more than once."""
        for call in versions:
            if objection := self.guards.objection(call):
                tool = call.tool[:_MAX_NAME_CHARS]
                self.blocked.append(tool)
                return f"[prefold] The call to {tool} was blocked by policy and did not run: {objection}."
        return None


def unreadable(why: str) -> Refusal:
    return Refusal(502, "unreadable_reply", f"The upstream's reply could not be checked against the guards: {why}.")


def refuse_unread(value: Json, read: Container[str]) -> None:
    """A call where this API has none, as in another API's shape, would pass unchecked, and some client may run it."""
    for name in _HOLDERS.intersection(value):
        if name not in read and value[name] and isinstance(value[name], dict | list):
            raise unreadable(f"this API has no `{name}` at that place")


def kind_of(event: Event, body: Json) -> str:
    """Some clients go by an event's name, and others by the type in its data."""
    kind: str = body.get("type") or event.name
    if event.name not in (kind, "", "message", "error"):
        raise unreadable("an event's name and type differ")
    return kind


def checked_index(index: object) -> int | None:
    """Clients differ on whether "0", 0.0 and -1 are the same place as 0."""
    if index is None or (type(index) is int and index >= 0):
        return index
    raise unreadable("an index is not a whole number")


class Lanes(Generic[Entry]):
    """Holds back a call's events, and those of items that begin after it, since clients place items by arrival."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[Hashable, list[Entry]] = OrderedDict()
        self.held: set[Hashable] = set()

    def open(self, lane: Hashable, *, hold: bool) -> None:
        if hold:
            self.held.add(lane)
        if self.held:
            self._waiting.setdefault(lane, [])

    def add(self, lane: Hashable, entry: Entry) -> list[Entry]:
        """Returns what may be sent now."""
        if lane not in self._waiting:
            return [entry]
        self._waiting[lane].append(entry)
        return []

    def entries(self, lane: Hashable) -> list[Entry]:
        return self._waiting[lane]

    def first_held(self) -> Hashable:
        return next(iter(self._waiting))

    def release(self, lane: Hashable, entries: list[Entry]) -> list[Entry]:
        """Ends the hold, with these entries in place of the lane's own. Returns what may be sent now."""
        self.held.remove(lane)
        self._waiting[lane] = entries
        free: list[Entry] = []
        while self._waiting and self.first_held() not in self.held:
            free += self._waiting.popitem(last=False)[1]
        return free

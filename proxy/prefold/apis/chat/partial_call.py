"""Puts one tool call of a Chat Completions reply together from its fragments."""

from prefold.apis.replies.events import Json
from prefold.apis.replies.screening import unreadable
from prefold_policies.policy.guards import GuardedCall


class PartialCall:
    def __init__(self, first: Json) -> None:
        self.id = first.get("id")
        self.name = ""
        self.arguments: list[str] = []
        self.position: int | None = None  # its index for the client, once sent
        self.checked = False
        self._kind, self._field = ("custom", "input") if first.get("custom") else ("function", "arguments")
        self._fields: Json = {}
        self.add(first)

    def add(self, fragment: Json) -> None:
        part = self.part_of(fragment)
        if (piece := part.get("name") or "") != self.name:  # some servers repeat the whole name
            if piece and self.name and self.arguments:
                raise unreadable("a tool's name arrived after its arguments")
            self.name += piece
        if arguments := part.get(self._field):
            self.arguments.append(arguments)
        self._fields |= {key: value for key, value in fragment.items() if not self._fields.get(key)}

    def is_followed_by(self, fragment: Json) -> bool:
        """True if the fragment begins another call. Some servers give every call the same index, or none."""
        name = (fragment.get("function") or fragment.get("custom") or {}).get("name")
        if not name:
            return False
        if fragment.get("id") not in (None, "", self.id):
            return bool(self.arguments) or self.name not in ("", name)
        return bool(self.arguments) and fragment.get("index") is None

    def part_of(self, fragment: Json) -> Json:
        if fragment.get("function" if self._kind == "custom" else "custom"):
            raise unreadable("a tool call is of two kinds at once")
        return fragment.get(self._kind) or {}

    def value(self) -> object:
        """Returns the arguments. They are text, unless the server sent a whole object."""
        return self.arguments[0] if len(self.arguments) == 1 else "".join(self.arguments)

    def as_call(self, *, cut_off: bool) -> GuardedCall:
        if self.arguments and not self.name:
            raise unreadable("arguments arrived without a tool's name")
        if self._kind == "custom":
            return GuardedCall(self.name, None if cut_off else self.value(), free_text=True)
        return GuardedCall(self.name, self.value() or (None if cut_off else {}))

    def as_fragment(self) -> Json:
        """Returns the whole call as one fragment, so that the client gets exactly what was checked."""
        return {**self._fields, self._kind: {"name": self.name, self._field: self.value()}}

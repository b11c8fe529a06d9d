"""Applies guards to a Gemini reply, where a call is one part, or several if its arguments are streamed."""

import re
from collections.abc import Hashable
from typing import Any

from prefold.apis.replies.events import Event, Json
from prefold.apis.replies.screening import CallChecker, checked_index, refuse_unread, unreadable
from prefold_policies.policy.guards import MAX_DEPTH, GuardedCall

_SIGNATURE = "thoughtSignature"
_CALL_FIELDS = ("functionCall", "function_call")
_PATH_STEP = re.compile(r"""\.([^.\[\]\\*]+)|\['([^'\\]*)'\]|\["([^"\\]*)"\]|\[(\d{1,9})\]""")
_PATH = re.compile(rf"\$(?:{_PATH_STEP.pattern}){{1,{MAX_DEPTH}}}")


class GeminiScreen:
    def __init__(self, checker: CallChecker) -> None:
        self._checker = checker
        self._candidates: dict[Hashable, _Candidate] = {}

    @property
    def holding(self) -> bool:
        return any(candidate.held for candidate in self._candidates.values())

    def event(self, event: Event, body: Json) -> bytes:
        if not self._screen(body):
            return event.raw
        # Clients discard a turn that has a chunk without parts.
        is_empty = all(
            each.get("content", {}).get("parts") == [] and not each.get("finishReason") for each in body["candidates"]
        )
        return b"" if is_empty else event.rewritten(body)

    def whole(self, body: Json) -> None:
        self._screen(body)

    def _screen(self, body: Json) -> bool:
        refuse_unread(body, ("candidates",))
        edited = False
        for position, candidate in enumerate(body.get("candidates") or ()):
            index = checked_index(candidate.get("index", position))
            state = self._candidates[index] = self._candidates.get(index) or _Candidate(self._checker)
            content = candidate.get("content") or {"role": "model"}
            refuse_unread(candidate, ("content",))
            refuse_unread(content, ("parts",))
            parts = content.get("parts") or []
            screened = state.screen(parts, ends=bool(candidate.get("finishReason")))
            if screened != parts:
                candidate["content"] = {**content, "parts": screened}
                candidate.pop("logprobsResult", None)  # it spells out the call
                edited = True
        return edited


class _Candidate:
    def __init__(self, checker: CallChecker) -> None:
        self._checker = checker
        self.held: list[Json] = []  # the parts so far of a guarded call
        self._flowing = False  # inside an unguarded call whose arguments are streamed
        self._call_id: object = None  # of the newest call
        self._has_call = False
        self._has_text = False
        self._signature: Json = {}  # of a blocked first call: the API wants it on whichever call is first
        self._ready: list[Json] = []

    def screen(self, parts: list[Json], *, ends: bool) -> list[Json]:
        self._ready = []
        for part in parts:
            call = _call_in(part)
            if call is None:
                self._has_text = self._has_text or bool(part.get("text") and not part.get("thought"))
                self._ready.append(part)
            else:
                self._take(part, call)
        if ends and self.held:
            self._settle()
        return self._ready

    def _take(self, part: Json, call: Json) -> None:
        continues = bool(call.get("willContinue"))
        if name := call.get("name"):
            if self.held:
                self._settle()
            self._flowing, self._call_id = not self._checker.guards.covers(name), call.get("id")
        elif call.get("id") not in (None, "", self._call_id):
            raise unreadable("the parts of two tool calls are mixed")
        elif not (self.held or self._flowing):
            if call.get("partialArgs") or call.get("args"):
                raise unreadable("arguments arrived without their tool call")
            return
        if self._flowing:
            self._send([part])
            self._flowing = continues
        else:
            self.held.append(part)
            if not continues:
                self._settle()

    def _settle(self) -> None:
        parts, self.held = self.held, []
        calls = [_call_in(part) or {} for part in parts]
        notice = self._checker.notice_for(GuardedCall(calls[0]["name"], _arguments(calls)))
        if not notice:
            self._send(parts)
            return
        if not self._has_call and _SIGNATURE in parts[0]:
            self._signature = {_SIGNATURE: parts[0][_SIGNATURE]}
        first_call = next((at for at, part in enumerate(self._ready) if _call_in(part) is not None), len(self._ready))
        self._ready.insert(first_call, {"text": "\n\n" + notice if self._has_text else notice})
        self._has_text = True

    def _send(self, parts: list[Json]) -> None:
        self._ready += [{**self._signature, **parts[0]} if self._signature else parts[0], *parts[1:]]
        self._has_call = True
        self._signature = {}


def _call_in(part: Json) -> Json | None:
    """Google's SDKs take each field in two spellings, and a null as no value."""
    refuse_unread(part, _CALL_FIELDS)
    calls: list[Json] = [call for call in map(part.get, _CALL_FIELDS) if call is not None]
    if len(calls) > 1 or any(call.get("partial_args") or call.get("will_continue") for call in calls):
        raise unreadable("a tool call is spelled in a way that clients read differently")
    return calls[0] if calls else None


def _arguments(calls: list[Json]) -> object:
    """Returns None if the arguments were cut off, or if clients could assemble them in different ways."""
    given = [call["args"] for call in calls if call.get("args") not in (None, {})]
    pieces = [piece for call in calls for piece in call.get("partialArgs") or ()]
    if calls[-1].get("willContinue") or len(given) + bool(pieces) > 1:
        return None
    try:
        return given[0] if given else _assemble(pieces)
    except (ValueError, TypeError, LookupError):
        return None


def _assemble(pieces: list[Json]) -> Json:
    runs: dict[str, list[Json]] = {}
    for piece in pieces:
        runs.setdefault(piece["jsonPath"], []).append(piece)
    arguments: Json = {}
    for path, run in runs.items():
        if not _PATH.fullmatch(path) or not all(piece.get("willContinue") for piece in run[:-1]):
            raise ValueError("an odd or repeated path")
        steps = [int(index) if index else "".join(keys) for *keys, index in _PATH_STEP.findall(path)]
        _put(arguments, steps, _value(run))
    return arguments


def _value(run: list[Json]) -> object:
    kinds = {kind for piece in run for kind in piece} - {"jsonPath", "willContinue"}
    if kinds <= {"stringValue"}:
        return "".join(piece.get("stringValue", "") for piece in run)
    [kind], [piece] = kinds, run
    return None if kind == "nullValue" else piece[kind]


def _put(node: Any, steps: list[Any], value: object) -> None:
    step, *deeper = steps
    if not isinstance(node, list if isinstance(step, int) else dict):
        raise TypeError("a path runs through a value of another type")
    fresh = ([] if isinstance(deeper[0], int) else {}) if deeper else value
    if isinstance(node, list) and step == len(node):
        node.append(fresh)
    elif isinstance(node, dict) and step not in node:
        node[step] = fresh
    elif not deeper:
        raise ValueError("a value is given twice")
    if deeper:
        _put(node[step], deeper, value)

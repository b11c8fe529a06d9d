"""Applies guards to a Chat Completions reply, where a call arrives in fragments and no event ends it."""

from collections import deque
from collections.abc import Hashable

from prefold.apis.chat.partial_call import PartialCall
from prefold.apis.replies.events import Event, Json, write_event
from prefold.apis.replies.screening import CallChecker, checked_index, refuse_unread, unreadable
from prefold_policies.policy.guards import as_object

_LEGACY = "function_call"  # the single call of the API before `tool_calls`
_CALL_ENDS = ("tool_calls", _LEGACY)
_ENVELOPE = ("id", "object", "created", "model")


class ChatScreen:
    def __init__(self, checker: CallChecker) -> None:
        self._checker = checker
        self._choices: dict[Hashable, _Choice] = {}
        self._unsettled: dict[Hashable, _Choice] = {}
        self._envelope: Json = {}

    @property
    def holding(self) -> bool:
        return bool(self._unsettled)

    def event(self, event: Event, body: Json) -> bytes:
        if event.is_done:
            return self._settle_unfinished() + event.raw
        choices = _choices_in(body)
        if not any([self._screen(choice) for choice in choices]):  # noqa: C419 (every choice must be screened)
            return event.raw
        self._envelope = {field: body[field] for field in _ENVELOPE if field in body}
        says_something = any(each.get("delta") or each.get("message") or each.get("finish_reason") for each in choices)
        return event.rewritten(body) if says_something or body.get("usage") or body.get("error") else b""

    def whole(self, body: Json) -> None:
        for choice in _choices_in(body):
            if _calls_in(choice.get("delta") or {}):
                raise unreadable("a whole reply holds a piece of a streamed call")
            self._screen_message(choice)

    def _screen(self, choice: Json) -> bool:
        index = checked_index(choice.get("index")) or 0
        state = self._choices[index] = self._choices.get(index) or _Choice(self._checker)
        changed = self._screen_message(choice) | state.screen(choice)
        if state.waiting:
            self._unsettled[index] = state
        else:
            self._unsettled.pop(index, None)
        return changed

    def _settle_unfinished(self) -> bytes:
        """Checks the calls that are still held, because some servers end a stream with no finish reason."""
        choices = [{"index": index, "delta": {}, "finish_reason": "tool_calls"} for index in self._unsettled]
        for choice in choices:
            self._screen(choice)
        return write_event({**self._envelope, "choices": choices}) if choices else b""

    def _screen_message(self, choice: Json) -> bool:
        message = choice.get("message")
        if not message:
            return False
        calls, cut_off = _calls_in(message), choice.get("finish_reason") == "length"
        notices = [self._checker.notice_for(PartialCall(call).as_call(cut_off=cut_off)) for call in calls]
        if not any(notices):
            return False
        kept = [call for call, notice in zip(calls, notices, strict=True) if not notice]
        if kept and "extra_content" in calls[0]:
            kept[0].setdefault("extra_content", calls[0]["extra_content"])
        _replace_calls(message, kept)
        for notice in filter(None, notices):
            _add_text(message, notice, after_text=False)
        _tidy(choice, no_calls=not kept)
        return True


class _Choice:
    """One choice of a stream. Its calls keep their order, and are numbered again to leave no gap."""

    def __init__(self, checker: CallChecker) -> None:
        self._checker = checker
        self.waiting: deque[PartialCall] = deque()
        self._calls: dict[Hashable, PartialCall] = {}  # by the upstream's index
        self._sent = 0
        self._blocked = False
        self._has_text = False
        self._signature: Json = {}  # of a blocked first call: Gemini wants it on whichever call is first
        self._ready: list[Json] = []
        self._notices: list[str] = []

    def screen(self, choice: Json) -> bool:
        """Edits one chunk's choice in place, and says whether it did."""
        delta, reason = choice.get("delta") or {}, choice.get("finish_reason")
        self._has_text = self._has_text or bool(delta.get("content"))
        fragments, self._ready, self._notices = _calls_in(delta), [], []
        for fragment in fragments:
            self._take(fragment)
        while reason and self.waiting:
            self._settle(cut_off=reason == "length")
        no_calls = self._blocked and not self._sent
        if self._ready == fragments and not self._notices and not (no_calls and reason in _CALL_ENDS):
            return False
        choice["delta"] = delta
        _replace_calls(delta, self._ready)
        for notice in self._notices:
            _add_text(delta, notice, after_text=self._has_text)
            self._has_text = True
        _tidy(choice, no_calls=no_calls)
        return True

    def _take(self, fragment: Json) -> None:
        index = fragment.get("index")
        call = self._calls.get(index)
        if call is None or call.is_followed_by(fragment):
            if len(self.waiting) == 1 and as_object(self.waiting[0].value()) is not None:
                self._settle(cut_off=False)
            call = self._calls[index] = PartialCall(fragment)
            self.waiting.append(call)
            if len(self.waiting) == 1 and self._is_unguarded(call):
                self._send(self.waiting.popleft(), fragment)
        elif call.checked or call.position is not None:
            self._continue(call, fragment)
        else:
            call.add(fragment)
            while self.waiting and self._is_unguarded(self.waiting[0]):
                self._settle(cut_off=False)

    def _is_unguarded(self, call: PartialCall) -> bool:
        """True once no guard can cover the call. A name may arrive in pieces, and is whole when the arguments begin."""
        guards = self._checker.guards
        return bool(call.name) and not (guards.covers(call.name) if call.arguments else guards.may_cover(call.name))

    def _settle(self, *, cut_off: bool) -> None:
        call = self.waiting.popleft()
        call.checked = self._checker.guards.covers(call.name)
        fragment = call.as_fragment()
        if notice := self._checker.notice_for(call.as_call(cut_off=cut_off)):
            self._blocked = True
            self._notices.append(notice)
            if not self._sent and "extra_content" in fragment:
                self._signature = {"extra_content": fragment["extra_content"]}
        else:
            self._send(call, fragment)

    def _send(self, call: PartialCall, fragment: Json) -> None:
        call.position = self._sent
        self._ready.append(_at({**self._signature, **fragment}, call.position))
        self._sent += 1
        self._signature = {}

    def _continue(self, call: PartialCall, fragment: Json) -> None:
        """Takes a further fragment of a call that has already been sent or blocked."""
        if call.position is None:
            return
        part, covers = call.part_of(fragment), self._checker.guards.covers
        if call.checked:
            if (part.get("arguments") or part.get("input") or "").strip() or part.get("name") not in (
                None,
                "",
                call.name,
            ):
                raise unreadable("a tool call went on after it was complete")
            return
        if (piece := part.get("name")) and (covers(piece) or covers(call.name + piece)):
            raise unreadable("a tool's name arrived after its arguments")
        call.add(fragment)
        self._ready.append(_at(fragment, call.position))


def _at(fragment: Json, position: int) -> Json:
    return fragment if fragment.get("index") == _LEGACY else {**fragment, "index": position}


def _choices_in(body: Json) -> list[Json]:
    refuse_unread(body, ("choices",))
    choices: list[Json] = body.get("choices") or []
    for choice in choices:
        refuse_unread(choice, ("message", "delta"))
    return choices


def _calls_in(message: Json) -> list[Json]:
    refuse_unread(message, ("content", "tool_calls", _LEGACY))
    calls: list[Json] = message.get("tool_calls") or []
    return [*calls, {"index": _LEGACY, "function": message[_LEGACY]}] if message.get(_LEGACY) else calls


def _replace_calls(message: Json, calls: list[Json]) -> None:
    message.pop("tool_calls", None)  # the API refuses an empty list
    message.pop(_LEGACY, None)
    for call in calls:
        if call.get("index") == _LEGACY:
            message[_LEGACY] = call["function"]
        else:
            message.setdefault("tool_calls", []).append(call)


def _add_text(message: Json, text: str, *, after_text: bool) -> None:
    content = message.get("content") or ""
    if isinstance(content, list):
        content.append({"type": "text", "text": text})
    else:
        message["content"] = content + ("\n\n" if content or after_text else "") + text


def _tidy(choice: Json, *, no_calls: bool) -> None:
    if choice.get("logprobs"):
        choice["logprobs"] = None  # on some servers they spell out the call
    if no_calls and choice.get("finish_reason") in _CALL_ENDS:
        choice["finish_reason"] = "stop"

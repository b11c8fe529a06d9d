"""Follows one reply on its way to the client, and reads no more of it than it was asked to."""

from prefold.apis.replies.events import Event, as_document, write_json
from prefold.apis.replies.fitness import DONE, Fitness, Unfit
from prefold.apis.replies.protocol import Replies
from prefold.apis.replies.screening import CallChecker, unreadable
from prefold.apis.replies.usage import Usage
from prefold.errors import Refusal
from prefold_policies.policy.guards import Guards, read_json

MAX_HELD_BYTES = 64 << 20

_USAGE_RUNS = 4  # usage is in a stream's first event that reports any, or among its last few
_SHAPE_ERRORS = (ValueError, TypeError, AttributeError, LookupError, RecursionError)  # from walking unexpected JSON


class ReplyWatcher:
    """Its methods raise a Refusal for an event past the size limit, or for a reply that the guards cannot read."""

    def __init__(self, replies: Replies, guards: Guards, *, hide_usage: bool, enforce: bool, judge: bool) -> None:
        self._replies = replies
        self._framing, self._usage_bytes = replies.framing, replies.usage_bytes
        self._hide_usage = hide_usage
        self._splitter = replies.framing.splitter()
        self._with_usage: list[bytes] = []
        self._newest = b""
        self._body: bytes | None = None
        self._inspector = _Inspector(replies, guards, enforce=enforce, judge=judge) if guards or judge else None

    def feed(self, chunk: bytes) -> bytes:
        """Takes the next bytes of an event stream, and returns the whole events to send now."""
        return self._watch(self._splitter.feed(chunk))

    def finish(self) -> bytes:
        """Returns what is left to send once the upstream has closed its stream cleanly."""
        rest = self._watch(self._splitter.rest())
        if self._inspector and self._inspector.withholding:
            cut_off = Refusal(502, "upstream_interrupted", "The upstream's reply ended inside a guarded tool call.")
            return (rest and rest + b"\n\n") + self._replies.error_event(cut_off)
        return rest

    def whole(self, body: bytes) -> bytes:
        """Takes a reply that is not an event stream, and returns the same object unless a call was blocked."""
        self._body = body
        return self._inspector.whole(body) if self._inspector else body

    @property
    def usage(self) -> Usage | None:
        """Parses the usage that the upstream has reported so far. Doing that here keeps it off the reply's path."""
        if self._body is not None:
            return self._replies.usage([self._body])
        return self._replies.usage(
            data for run in reversed(self._with_usage) for data in self._framing.data_containing(run, self._usage_bytes)
        )

    @property
    def ended(self) -> bool:
        """True once a stream's last event has gone by."""
        return self._framing.holds(self._newest, self._replies.end_bytes)

    @property
    def blocked(self) -> list[str]:
        return self._inspector.checker.blocked if self._inspector else []

    @property
    def unfit(self) -> Unfit | None:
        """Why the response cache must not store this reply. Without `judge`, no reply is found fit."""
        if self.blocked:
            return Unfit.BLOCKED
        return self._inspector.fitness.unfit if self._inspector else Unfit.INCOMPLETE

    def _watch(self, run: bytes) -> bytes:
        self._newest = run or self._newest
        if self._framing.holds(run, self._usage_bytes):
            self._with_usage.append(run)
            if len(self._with_usage) > _USAGE_RUNS:
                del self._with_usage[1]
        if self._inspector:
            run = b"".join(map(self._inspector.event, self._framing.events(run)))
        return self._replies.hide_usage(run) if self._hide_usage else run


class _Inspector:
    """Parses every event. That is slow, so it is used only for guards and the response cache."""

    def __init__(self, replies: Replies, guards: Guards, *, enforce: bool, judge: bool) -> None:
        self.checker = CallChecker(guards)
        self.fitness = Fitness()
        self._judge = replies.judge if judge else None
        self._screen = replies.screen(self.checker) if guards else None
        self._enforce = enforce and bool(guards)
        self._held_bytes = 0

    @property
    def withholding(self) -> bool:
        return self._enforce and self._held_bytes > 0

    def event(self, event: Event) -> bytes:
        if not event.data:
            return event.raw
        try:
            screened = self._inspect(event)
        except (Refusal, *_SHAPE_ERRORS) as error:
            self._give_up(error)
            return event.raw
        return screened if self._enforce else event.raw

    def whole(self, body: bytes) -> bytes:
        try:
            reply = read_json(body.decode("utf-8-sig"))
            for document in map(as_document, reply if isinstance(reply, list) else [reply]):
                if self._judge:
                    self._judge(document, self.fitness)
                if self._screen:
                    self._screen.whole(document)
            if self._screen and self._screen.holding:
                raise unreadable("it ends inside a tool call")
            return write_json(reply) if self._enforce and self.checker.blocked else body
        except (Refusal, *_SHAPE_ERRORS) as error:
            self._give_up(error)
            return body

    def _inspect(self, event: Event) -> bytes:
        body = event.read()
        if event.is_done:
            self.fitness.end(DONE)
        elif self._judge:
            self._judge(body, self.fitness)
        if not self._screen:
            return event.raw
        screened = self._screen.event(event, body)
        self._held_bytes = self._held_bytes + len(event.raw) if self._screen.holding else 0
        if self._held_bytes > MAX_HELD_BYTES:
            raise Refusal(502, "reply_too_large", f"A guarded tool call is over {MAX_HELD_BYTES >> 20} MiB.")
        return screened

    def _give_up(self, error: Exception) -> None:
        """Fails an unreadable reply if guards are enforced. Otherwise the reply is only kept out of the cache."""
        self.fitness.reject(Unfit.INCOMPLETE)
        if not self._enforce:
            self._screen = None
        elif isinstance(error, Refusal):
            raise error
        else:
            raise unreadable("it is not the JSON that this API sends") from error

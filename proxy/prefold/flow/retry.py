"""Sends a request again when the upstream refused it for something that we did.

Each cause gets one more try, before any byte has gone to the client. What the policy requires is never left out,
and the client always gets the upstream's last answer as it came.
"""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from prefold.apis.common.refusals import Extra, Overflow, overflow_in
from prefold.apis.common.routes import Purpose
from prefold.apis.registry import APIS
from prefold.engine.admitting import Prompt
from prefold.engine.preparing import Prepared
from prefold.flow.lessons import Lesson, Lessons
from prefold.flow.reply_start import NOTHING_READ, ReplyStart, read_error, read_first_events
from prefold.flow.tightening import holds_for_others, tokens_allowed, window_for
from prefold.request.caller import Destination
from prefold.request.exchange import Exchange
from prefold.upstream.client import Reply
from prefold_policies.shaping.outcomes import Action, Caution

REFUSED = (400, 413, 422)

Preparer = Callable[[Prompt, bool], Awaitable[Prepared]]  # the flag: whether we may ask for usage

_WORDINGS = [wire.format.refusals for wire in APIS.values()]
_CAUTIONS = {
    Extra.MARKS: Caution.RETRIED_WITHOUT_MARKS,
    Extra.USAGE: Caution.RETRIED_WITHOUT_USAGE,
    Extra.BINDING: Caution.RETRIED_WITHOUT_BINDING,
    Extra.COMPACTION: Caution.RETRIED_WITHOUT_COMPACTION,
}


class RetryOnRefusal:
    """For one request."""

    def __init__(
        self, lessons: Lessons, exchange: Exchange, destination: Destination, prompt: Prompt, prepare: Preparer
    ) -> None:
        self._lessons, self._exchange, self._destination = lessons, exchange, destination
        self._prompt, self._preparer, self._wording = prompt, prepare, APIS[prompt.call.api].format.refusals
        self._lesson = lessons.recall(prompt.call, destination)
        self._retried = self._tightened = False
        self._window_to_keep: int | None = None

    async def first_try(self) -> Prepared:
        return self._adopt(await self._prepare(self._lesson))

    async def open(self, reply: Reply, sent: Prepared) -> ReplyStart:
        # A thread can be continued only once, and no history that the vendor holds can be folded.
        if self._prompt.call.observed or self._prompt.conversation.traits.server_held:
            return NOTHING_READ
        if reply.status in REFUSED:
            return await read_error(reply)
        opening = NOTHING_READ
        if (error_in := self._wording.error_in) and _is_stream(reply) and self._may_overflow(sent):
            opening = await read_first_events(reply, error_in)
        if self._retried and reply.status < 300 and not opening.error:
            self._lessons.keep(self._prompt.call, self._destination, replace(self._lesson, window=self._window_to_keep))
        return opening

    async def next_try(self, error: bytes, refused: Prepared) -> Prepared | None:
        """None if the error is none of our doing, or if we can do no better."""
        words = error.decode(errors="replace")
        if blamed := self._wording.blamed(words, _extras_in(refused)):
            lesson = replace(self._lesson, refused=self._lesson.refused | blamed)
            return await self._retry(lesson, [_CAUTIONS[extra] for extra in Extra if extra in blamed])
        if self._tightened or self._prompt.call.route.purpose is Purpose.COUNT:
            return None
        overflow = overflow_in(words, _WORDINGS)
        if not overflow and self._wording.finds_stale_reasoning(words) and self._may_have_been_folded(refused):
            overflow = Overflow()
        return await self._tighter(overflow, refused) if overflow else None

    async def _tighter(self, overflow: Overflow, refused: Prepared) -> Prepared | None:
        self._tightened, allowed = True, tokens_allowed(overflow, refused.tokens)
        window = window_for(allowed, overflow, self._prompt.conversation.traits.output_limit)
        if not (window and refused.shaped):
            return None
        retry = await self._retry(replace(self._lesson, window=window), [Caution.RETRIED_TIGHTER], allowed)
        if retry and holds_for_others(window, overflow, self._prompt, refused.shaped):
            self._window_to_keep = window
        return retry

    async def _retry(self, lesson: Lesson, cautions: list[Caution], allowed: int | None = None) -> Prepared | None:
        report = self._exchange.report
        said = report.actions, report.warnings.copy()
        prepared = await self._prepare(lesson)
        if prepared.refusal or (allowed is not None and prepared.tokens > allowed):
            report.actions, report.warnings = said
            return None
        report.warn(*cautions)
        self._lesson, self._retried = lesson, True
        return self._adopt(prepared)

    def _prepare(self, lesson: Lesson) -> Awaitable[Prepared]:
        return self._preparer(lesson.applied(self._prompt), Extra.USAGE not in lesson.refused)

    def _adopt(self, prepared: Prepared) -> Prepared:
        """A refused try is not billed, so the last one is the one to account for."""
        self._exchange.shaped = prepared.shaped
        if prepared.refusal:
            raise prepared.refusal
        self._exchange.tokens_sent = prepared.tokens
        return prepared

    def _may_overflow(self, sent: Prepared) -> bool:
        """Other streams are relayed from their first event."""
        window = self._lesson.window or self._prompt.call.effective.profile.window or 0
        can_fold = len(self._prompt.conversation.history.items) > 2
        return self._tightened or (can_fold and 2 * sent.tokens > window)

    def _may_have_been_folded(self, refused: Prepared) -> bool:
        """By a replica that has already learnt of a smaller window, so that reasoning was signed over its prompt."""
        window = self._prompt.call.effective.profile.window
        return bool(window and 2 * refused.tokens > window and Extra.BINDING not in _extras_in(refused))


def _is_stream(reply: Reply) -> bool:
    return reply.status == 200 and reply.headers.get("Content-Type", "").startswith("text/event-stream")


def _extras_in(prepared: Prepared) -> list[Extra]:
    actions = (*prepared.shaped.actions, *prepared.outgoing.actions) if prepared.shaped else ()
    added = {
        Extra.MARKS: Action.MARK in actions,
        Extra.USAGE: prepared.outgoing.hides_usage,
        Extra.BINDING: Action.DROP_STALE_REASONING in actions,
        Extra.COMPACTION: Action.VENDOR_COMPACTION in actions,
    }
    return [extra for extra, is_there in added.items() if is_there]

"""Sends a request again when the upstream refused it for something that we did, or for a size that a fold can cure.

All tries happen before any byte has gone to the client, and a refused try is not billed. What the policy requires is
never left out, and the client always gets the upstream's last answer as it came.
"""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import Struct

from prefold.apis.common.refusals import Extra, says_stale_reasoning
from prefold.apis.common.routes import Purpose
from prefold.apis.registry import wire_of
from prefold.apis.replies.usage import Usage
from prefold.engine.admitting import Prompt
from prefold.engine.preparing import Prepared
from prefold.flow.learning.learner import Learner
from prefold.flow.learning.lessons import NO_LESSON, Lesson
from prefold.flow.learning.shrinking import SHRINKS, WORDINGS, Remedy, is_echo, remedy_for
from prefold.flow.reply_start import NOTHING_READ, ReplyStart, read_error, read_first_events
from prefold.request.exchange import Exchange
from prefold.request.report import Stage
from prefold.upstream.client import Reply
from prefold_policies.shaping.outcomes import Action, Caution

REFUSED = (400, 413, 422)
FAILED = 500  # some servers report an overflow as a failure of their own

Preparer = Callable[[Prompt, frozenset[Extra]], Awaitable[Prepared]]  # it leaves out these extras

_CAUTIONS = {
    Extra.MARKS: Caution.RETRIED_WITHOUT_MARKS,
    Extra.USAGE: Caution.RETRIED_WITHOUT_USAGE,
    Extra.BINDING: Caution.RETRIED_WITHOUT_BINDING,
    Extra.COMPACTION: Caution.RETRIED_WITHOUT_COMPACTION,
    Extra.SALT: Caution.RETRIED_WITHOUT_SALT,
    Extra.REMINDER: Caution.RETRIED_WITHOUT_REMINDER,
}


class _Try(Struct, frozen=True):
    prompt: Prompt  # with the lessons applied
    prepared: Prepared
    actions: list[str]
    warnings: list[str]


class Attempts:
    """The tries of one request. An extra or stale reasoning gets one more try, and size gets up to seven."""

    _sent: _Try

    def __init__(self, learner: Learner, exchange: Exchange, prompt: Prompt, prepare: Preparer) -> None:
        self._learner, self._exchange, self._prompt, self._preparer = learner, exchange, prompt, prepare
        self._wording = wire_of(prompt.call.route, prompt.call.api).format.refusals
        self._warnings = exchange.report.warnings.copy()  # those that hold whichever try is sent
        self._shrinks = list(SHRINKS)

    async def first_try(self) -> Prepared:
        learner = self._learner
        first = await self._prepare(learner.own)
        try:
            again = first.prepared.shaped and learner.holds_marks_back(first.prepared.shaped)
        except Exception as error:  # learning is optional
            again = False
            self._fail_open(error)
        return self._adopt(await self._prepare(learner.own) if again else first)

    async def open(self, reply: Reply) -> ReplyStart:
        """Reads as much of the reply as shows whether this try was refused."""
        # A thread can be continued only once, and no history that the vendor holds can be folded.
        if self._prompt.call.observed or self._prompt.conversation.traits.server_held:
            return NOTHING_READ
        if reply.status in (*REFUSED, FAILED):
            return await read_error(reply)
        start = NOTHING_READ
        if (error_in := self._wording.error_in) and _is_stream(reply) and self._may_overflow():
            start = await read_first_events(reply, error_in)
        if not start.error:
            self._learner.keep(was_answered=reply.status < 300)
        return start

    async def next_try(self, status: int, error: bytes) -> Prepared | None:
        """None if the error is none of our doing, or if we can do no better."""
        try:
            return await self._try_for(status, error.decode(errors="replace"))
        except Exception as failure:  # the client is still owed the upstream's error
            self._fail_open(failure)
            return None

    def learn(self, usage: Usage | None, *, may_be_cut: bool) -> None:
        """Learns from the usage of the try that the model answered."""
        try:
            if shaped := self._sent.prepared.shaped:
                cautions = self._learner.learn(usage, self._sent.prompt, shaped, may_be_cut=may_be_cut)
                self._exchange.report.warn(*cautions)
        except Exception as error:
            self._fail_open(error)

    async def _try_for(self, status: int, words: str) -> Prepared | None:
        refused = self._sent.prepared
        blamed = self._wording.blamed(words, _extras_in(refused)) if status != FAILED else frozenset()
        if blamed - {Extra.REMINDER}:  # the words that blame a reminder are too common to be tried first
            return await self._without(blamed)
        if says_stale_reasoning(words, WORDINGS):
            return await self._without_stale_reasoning()
        if self._shrinks and (remedy := remedy_for(status, words, refused, self._shrinks[0])):
            return await self._smaller(remedy) if self._prompt.call.route.purpose is not Purpose.COUNT else None
        self._learner.keep(was_answered=False)
        return await self._without(blamed) if blamed else None

    async def _without(self, extras: frozenset[Extra]) -> Prepared | None:
        return await self._retry(Lesson(extras), [_CAUTIONS[extra] for extra in Extra if extra in extras])

    async def _without_stale_reasoning(self) -> Prepared | None:
        """It was signed over a prompt that we made under another policy or lesson, perhaps on another replica."""
        # If we had asked the vendor to discard it, a gateway has lost that request on the way.
        lost = frozenset({Extra.BINDING}.intersection(_extras_in(self._sent.prepared)))
        lesson = Lesson(lost, stale_until=len(self._prompt.conversation.history.items))
        return await self._retry(lesson, [Caution.RETRIED_WITHOUT_REASONING])

    async def _smaller(self, remedy: Remedy) -> Prepared | None:
        del self._shrinks[0]
        body = self._sent.prepared.outgoing.body
        if remedy.stated is not NO_LESSON and not await asyncio.to_thread(is_echo, remedy.quote, body):
            self._learner.keep_limits(remedy.stated)
        for lesson in remedy.lessons:
            if prepared := await self._retry(lesson, [Caution.RETRIED_TIGHTER], remedy.small_enough):
                return prepared
        return None

    async def _retry(
        self, lesson: Lesson, cautions: list[Caution], is_better: Callable[[Prepared], bool] = bool
    ) -> Prepared | None:
        """None if the lesson would not help, and then nothing has changed."""
        learner, report = self._learner, self._exchange.report
        if (own := learner.own.merged(lesson)) == learner.own:
            return None
        said = report.actions, report.warnings
        again = await self._prepare(own)
        prepared = again.prepared
        if prepared.refusal or prepared.outgoing == self._sent.prepared.outgoing or not is_better(prepared):
            report.actions, report.warnings = said
            return None
        learner.own = own
        self._warnings += cautions
        return self._adopt(again)

    async def _prepare(self, own: Lesson) -> _Try:
        lesson = self._learner.shared.merged(own)
        attempt = await self._prepare_with(lesson)
        # A tighter limit may leave no room to fold in. A lesson must never be the reason that we refuse a request.
        if attempt.prepared.refusal and (looser := Lesson(lesson.refused, stale_until=lesson.stale_until)) != lesson:
            return await self._prepare_with(looser)
        return attempt

    async def _prepare_with(self, lesson: Lesson) -> _Try:
        prompt, report = self._learner.taught(lesson), self._exchange.report
        report.actions, report.warnings = [], self._warnings.copy()
        prepared = await self._preparer(prompt, lesson.refused)
        return _Try(prompt, prepared, report.actions, report.warnings)

    def _adopt(self, attempt: _Try) -> Prepared:
        """Makes this the try to send and to account for."""
        exchange, prepared, self._sent = self._exchange, attempt.prepared, attempt
        exchange.call, exchange.shaped = attempt.prompt.call, prepared.shaped
        if prepared.refusal:
            raise prepared.refusal
        cautions = self._learner.cautions_for(attempt.prompt, prepared)
        exchange.report.warnings = list(dict.fromkeys([*self._warnings, *attempt.warnings, *cautions]))
        exchange.tokens_sent = prepared.tokens
        return prepared

    def _may_overflow(self) -> bool:
        """Only such a stream is held back until its first event shows whether it was refused."""
        window = self._sent.prompt.call.effective.profile.window or 0
        can_fold = len(self._prompt.conversation.history.items) > 2
        return len(self._shrinks) < len(SHRINKS) or (can_fold and 4 * self._sent.prepared.tokens > window)

    def _fail_open(self, error: Exception) -> None:
        self._exchange.report.fail_open(Stage.SHAPE, error)
        self._warnings.append(Caution.FAILED_OPEN)


def _is_stream(reply: Reply) -> bool:
    return reply.status == 200 and reply.headers.get("Content-Type", "").startswith("text/event-stream")


def _extras_in(prepared: Prepared) -> list[Extra]:
    actions = (*prepared.shaped.actions, *prepared.outgoing.actions) if prepared.shaped else ()
    added = {
        Extra.MARKS: Action.MARK in actions,
        Extra.USAGE: prepared.outgoing.hides_usage,
        Extra.BINDING: Action.DROP_STALE_REASONING in prepared.outgoing.actions,
        Extra.COMPACTION: Action.VENDOR_COMPACTION in actions,
        Extra.SALT: prepared.has_optional_salt,
        Extra.REMINDER: Action.REMIND in actions,
    }
    return [extra for extra, is_there in added.items() if is_there]

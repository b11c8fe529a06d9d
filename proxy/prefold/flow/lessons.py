"""What an upstream's refusals taught this worker. Losing a lesson costs one more refused call."""

import dataclasses
import time

import structlog
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from prefold.apis.common.refusals import Extra
from prefold.engine.admitting import Prompt
from prefold.request.call import Call
from prefold.request.caller import Destination
from prefold_policies.memo import Memo

MAX_BYTES = 4 * 2**20
LESSON_BYTES = 800
# The upstream may have objected to one odd block, and a prompt with no marks costs ten times as much.
MARKS_PAUSE_SECONDS = 3600

_ADVICE = {
    Extra.MARKS: "set `marks_on: []` for this model under `models`",
    Extra.USAGE: "set `ask_for_usage: false`",
    Extra.BINDING: "none: prefold removes stale thinking itself",
    Extra.COMPACTION: "set `compacts_on: []` for this model under `models`",
}

log = structlog.get_logger()


class Lesson(Struct, frozen=True):
    refused: frozenset[Extra] = frozenset()
    window: int | None = None  # by our count, which may be below the upstream's

    def applied(self, prompt: Prompt) -> Prompt:
        """The same prompt, for a model that can do less than its profile says."""
        if self is NO_LESSON:
            return prompt
        effective, conversation = prompt.call.effective, prompt.conversation
        limits: dict[str, object] = {}
        if self.window:
            limits["window"] = min(self.window, effective.profile.window or self.window)
        if Extra.MARKS in self.refused:
            limits["marks_on"] = ()
        if Extra.COMPACTION in self.refused:
            limits["compacts_on"] = ()
        if Extra.BINDING in self.refused:
            conversation = replace(conversation, traits=replace(conversation.traits, drops_stale_reasoning=False))
        effective = dataclasses.replace(effective, profile=effective.profile.model_copy(update=limits))
        return replace(prompt, call=replace(prompt.call, effective=effective), conversation=conversation)


NO_LESSON = Lesson()


class Lessons:
    """One for each upstream, model and credential, so that no caller's refusals change another's prompts."""

    def __init__(self) -> None:
        self._memo = Memo(MAX_BYTES)

    def recall(self, call: Call, destination: Destination) -> Lesson:
        if call.observed or not (kept := self._memo.get(_key(call, destination))):
            return NO_LESSON
        lesson: Lesson = kept[0]
        marks_are_due = time.monotonic() - kept[1] > MARKS_PAUSE_SECONDS
        return replace(lesson, refused=lesson.refused - {Extra.MARKS}) if marks_are_due else lesson

    def keep(self, call: Call, destination: Destination, lesson: Lesson) -> None:
        """Adds to what is known, which other requests may have changed in the meantime."""
        known = self.recall(call, destination)
        merged = Lesson(known.refused | lesson.refused, min(filter(None, (known.window, lesson.window)), default=None))
        self._memo.put(_key(call, destination), (merged, time.monotonic()), LESSON_BYTES)
        told = log.bind(upstream=URL(destination.base_url).host, model=call.model)
        for extra in merged.refused - known.refused:
            told.warning("upstream_refused", what=extra.name.lower(), advice=_ADVICE[extra])
        if merged.window != known.window:
            advice = f"set `window: {merged.window}` for this model under `models`, or correct its `token_factor`"
            told.warning("upstream_refused", what="length", advice=advice)


def _key(call: Call, destination: Destination) -> tuple[str, ...]:
    return destination.base_url, call.api, call.model, call.caller.credential

"""What an upstream has taught this worker, each lesson at its own scope.

- What a server states about itself, its window or its limit on images, holds for everyone who uses that model there.
- A field that it refuses is left out for that credential, since accounts differ in what they may use.
- What it says about one prompt, such as that it counts more tokens than we do, holds for that conversation alone.

Losing a lesson costs one more refused call, or one more prompt over the budget.
"""

import dataclasses
from collections.abc import Hashable
from typing import Any

import structlog
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from prefold.apis.common.refusals import Extra
from prefold.engine.admitting import Prompt
from prefold.flow.learning.by_history import ByHistory
from prefold.request.call import Call
from prefold.request.caller import Destination
from prefold.upstream.recent import Recent
from prefold.upstream.servers import is_vendor
from prefold_policies.policy.compaction import NoteSettings
from prefold_policies.policy.effective import Learned
from prefold_policies.policy.settings import Settings
from prefold_policies.shaping.budget import least

MAX_ENTRIES = 5000
LIMIT_SECONDS = 900  # a server may be started again with a larger window
REFUSAL_SECONDS = 3600  # it may have objected to one odd block, and a prompt with no marks costs ten times as much

_ADVICE = {
    Extra.MARKS: "set `marks_on: []` for this model under `models`",
    Extra.USAGE: "set `ask_for_usage: false`",
    Extra.BINDING: "none: prefold removes stale thinking itself",
    Extra.COMPACTION: "set `compacts_on: []` for this model under `models`",
    Extra.SALT: "set `cache_salt: {send: never}`",
    Extra.REMINDER: "set `notes: {enabled: false}`",
}
_NO_REMINDERS = Settings(notes=NoteSettings(enabled=False))

log = structlog.get_logger()


class Lesson(Struct, frozen=True):
    refused: frozenset[Extra] = frozenset()
    window: int | None = None  # in the upstream's own tokens
    max_images: int | None = None
    max_bytes: int | None = None
    density: float = 1.0  # this and the next two are explained in `Learned`
    ceiling: int | None = None
    stale_until: int = 0
    only_count: int = 0  # the count behind `density`, if it was the server's first and may yet prove a constant

    def merged(self, other: "Lesson | None") -> "Lesson":
        """The stricter of each, so that learning more never loosens a limit."""
        if other is None or other is NO_LESSON:
            return self
        return Lesson(
            self.refused | other.refused,
            least(self.window, other.window),
            least(self.max_images, other.max_images),
            least(self.max_bytes, other.max_bytes),
            max(self.density, other.density),
            least(self.ceiling, other.ceiling),
            max(self.stale_until, other.stale_until),
        )

    def applied(self, prompt: Prompt) -> Prompt:
        """The same prompt, for a model that can do less than its profile says."""
        if self == NO_LESSON:
            return prompt
        effective, conversation = prompt.call.effective, prompt.conversation
        settings, profile = effective.settings, effective.profile
        limits: dict[str, Any] = {
            "window": least(self.window, profile.window),
            "max_images": least(self.max_images, profile.max_images),
            "max_request_bytes": least(self.max_bytes, profile.max_request_bytes),
        }
        if self.stale_until:  # our table may not know that this model binds its reasoning
            limits["binds_reasoning_on"] = (conversation.api,)
        if Extra.MARKS in self.refused:
            limits["marks_on"] = ()
        if Extra.COMPACTION in self.refused:
            limits["compacts_on"] = ()
        if Extra.REMINDER in self.refused:
            settings = settings.overlaid(_NO_REMINDERS)
        if Extra.BINDING in self.refused:
            conversation = replace(conversation, traits=replace(conversation.traits, drops_stale_reasoning=False))
        learned = Learned(self.density, self.ceiling, self.stale_until)
        effective = dataclasses.replace(
            effective, settings=settings, profile=profile.model_copy(update=limits), learned=learned
        )
        return replace(prompt, call=replace(prompt.call, effective=effective), conversation=conversation)


NO_LESSON = Lesson()


class Lessons:
    def __init__(self) -> None:
        self._of_servers = Recent[Lesson](MAX_ENTRIES, LIMIT_SECONDS)
        self._of_callers = Recent[Lesson](MAX_ENTRIES, REFUSAL_SECONDS)
        self.of_conversations = ByHistory[Lesson]()

    def shared(self, call: Call, destination: Destination) -> Lesson:
        """What holds for this request, whichever conversation it belongs to."""
        of_server = self._of_servers.get(_server_of(call, destination)) or NO_LESSON
        return of_server.merged(self._of_callers.get(caller_at(call, destination)))

    def keep_limits(self, call: Call, destination: Destination, stated: Lesson) -> None:
        key = _server_of(call, destination)
        known = self._of_servers.get(key) or NO_LESSON
        if (merged := known.merged(stated)) != known:
            self._of_servers.put(key, merged)
            what, field = ("length", "window") if stated.window else ("images", "max_images")
            _tell(call, destination, what, f"set `{field}: {getattr(merged, field)}` for this model under `models`")

    def keep_refused(self, call: Call, destination: Destination, extras: frozenset[Extra]) -> None:
        key = caller_at(call, destination)
        known = self._of_callers.get(key) or NO_LESSON
        for extra in extras - known.refused:
            self._of_callers.put(key, Lesson(known.refused | extras))
            _tell(call, destination, extra.name.lower(), _ADVICE[extra])


def caller_at(call: Call, destination: Destination) -> Hashable:
    """One credential's use of one model. Nothing that its prompts teach reaches beyond that."""
    return destination.base_url, call.api, call.model, call.caller.credential


def _server_of(call: Call, destination: Destination) -> Hashable:
    """A vendor's limits may differ from one account to the next."""
    return destination.base_url, call.model, is_vendor(destination.base_url) and call.caller.credential


def _tell(call: Call, destination: Destination, what: str, advice: str) -> None:
    log.warning("upstream_refused", upstream=URL(destination.base_url).host, model=call.model, what=what, advice=advice)

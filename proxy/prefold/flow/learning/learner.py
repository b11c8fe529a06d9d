"""Applies what we have learnt to one request, and learns from its reply."""

import dataclasses
from dataclasses import dataclass, field

from msgspec.structs import replace

from prefold.apis.common.refusals import Extra, has_server_tools
from prefold.apis.common.routes import Purpose
from prefold.apis.replies.usage import Usage
from prefold.engine.admitting import Prompt
from prefold.engine.preparing import Prepared
from prefold.flow.learning.counts import DENSITIES, MAX_DENSITY, Believer, Truncations, density_for, prompt_size
from prefold.flow.learning.lessons import NO_LESSON, Lesson, Lessons, caller_at
from prefold.flow.learning.marks import MarkChoice, Marks
from prefold.flow.learning.saved import SavedDensities
from prefold.request.caller import Destination
from prefold_policies.policy.effective import MarkReach
from prefold_policies.policy.settings import Mode
from prefold_policies.shaping.budget import beside_output, budget_for, least
from prefold_policies.shaping.outcomes import Action, Caution
from prefold_policies.shaping.shaped import Shaped

# In a small prompt, the server's template outweighs any difference between its tokenizer and ours.
MIN_SHARE_OF_BUDGET = 1 / 3
MIN_TOKENS = 200


@dataclass(frozen=True, slots=True)
class Memory:
    """All that one worker has learnt."""

    saved: SavedDensities
    lessons: Lessons = field(default_factory=Lessons)
    believer: Believer = field(default_factory=Believer)
    truncations: Truncations = field(default_factory=Truncations)
    marks: Marks = field(default_factory=Marks)


class Learner:
    """`own` is the conversation's lesson. It grows as the request is refused, and is kept once a try gets through."""

    def __init__(self, memory: Memory, prompt: Prompt, destination: Destination) -> None:
        self._memory, self._prompt, self._destination = memory, prompt, destination
        self._scope = caller_at(prompt.call, destination)
        self._marks: MarkChoice | None = None
        self._saves_density = False
        self.shared = memory.lessons.shared(prompt.call, destination)
        self.own = memory.lessons.of_conversations.find(self._scope, prompt.conversation) or NO_LESSON
        if self.own.only_count and memory.believer.is_constant(self._scope, self.own.only_count):
            self.own = replace(self.own, density=1.0, only_count=0)

    async def share_density(self) -> None:
        """Takes the conversation's density from the store if this worker has none, and saves it there from now on."""
        prompt, self._saves_density = self._prompt, True
        could_matter = prompt.tokens * MAX_DENSITY > _hard_limit(prompt)
        if self.own.density == 1 and could_matter:
            density = await self._memory.saved.load(self._scope, prompt.conversation)
            self.own = self.own.merged(Lesson(density=density))

    def taught(self, lesson: Lesson) -> Prompt:
        prompt = lesson.applied(self._prompt)
        if not self._marks or self._marks.reach is MarkReach.END:
            return prompt
        effective = dataclasses.replace(prompt.call.effective, mark_reach=self._marks.reach)
        return replace(prompt, call=replace(prompt.call, effective=effective))

    def holds_marks_back(self, shaped: Shaped) -> bool:
        """Takes the prompt as shaped with all our marks, and says whether it must be shaped again with fewer."""
        if not self._pays_for_marks():
            return False
        self._marks = self._memory.marks.choose(self._scope, self._prompt, shaped)
        return self._marks.reach is not MarkReach.END and Action.MARK in shaped.actions

    def cautions_for(self, taught: Prompt, sent: Prepared) -> list[Caution]:
        """The warnings that are known before the reply."""
        if not (shaped := sent.shaped) or self._prompt.call.observed:
            return []
        cautions = []
        if taught is not self._prompt and self._is_shaped_by_lesson(taught, shaped, sent.outgoing.actions):
            cautions.append(Caution.SHAPED_BY_LESSON)
        if self._memory.truncations.will_be_cut(self._scope, taught, shaped):
            cautions.append(Caution.PROMPT_TRUNCATED)
        return cautions

    def keep_limits(self, stated: Lesson) -> None:
        self._memory.lessons.keep_limits(self._prompt.call, self._destination, stated)

    def keep(self, *, was_answered: bool) -> None:
        """That a field was to blame is proved only by an answer without it. A size is proved by the refusal itself."""
        lessons = self._memory.lessons
        if was_answered and self.own.refused:
            lessons.keep_refused(self._prompt.call, self._destination, self.own.refused)
        if self.own is not NO_LESSON and (own := replace(self.own, refused=frozenset[Extra]())) != NO_LESSON:
            lessons.of_conversations.put(self._scope, self._prompt.conversation, own)

    def learn(self, usage: Usage | None, taught: Prompt, shaped: Shaped, *, may_be_cut: bool) -> list[Caution]:
        """Takes what the upstream reported for a prompt that it answered, and returns the warnings that follow."""
        if self._marks:
            self._memory.marks.note(self._marks, usage)
        reported = prompt_size(usage, taught)
        cautions = self._learn_from_count(reported, taught, shaped, may_be_cut) if reported else []
        if self._saves_density and self.own.density > 1 and not self.own.only_count:
            self._memory.saved.save(self._scope, self._prompt.conversation, self.own.density)
        return cautions

    def _learn_from_count(self, reported: int, taught: Prompt, shaped: Shaped, may_be_cut: bool) -> list[Caution]:
        """Observe mode learns too, from the prompt as it came, so that it predicts what enforcing would send."""
        memory, scope, observed = self._memory, self._scope, taught.call.observed
        estimated = taught.tokens if observed else shaped.layout.total
        memory.believer.note(scope, estimated, reported)
        has_varied = memory.believer.has_varied(scope)
        if (
            may_be_cut
            and not observed
            and memory.truncations.was_cut(scope, taught, shaped, reported, has_varied=has_varied)
        ):
            return [Caution.PROMPT_TRUNCATED]
        if not (shaped.budget and reported >= shaped.budget * MIN_SHARE_OF_BUDGET and estimated >= MIN_TOKENS):
            return []
        if not estimated < reported <= estimated * MAX_DENSITY or memory.believer.is_constant(scope, reported):
            return []
        if has_server_tools(taught.split.fields):
            return []
        has_passed = estimated <= _hard_limit(taught) < reported
        density = max(density_for(reported / estimated), DENSITIES[0] if has_passed else 1)
        if density > self.own.density or self.own.only_count:
            self.own = replace(
                self.own, density=max(density, self.own.density), only_count=0 if has_varied else reported
            )
            self.keep(was_answered=True)
        return [Caution.UNDERCOUNTED] if has_passed and not observed else []

    def _pays_for_marks(self) -> bool:
        """Ours cost nothing where the client or the vendor marks the prompt's end anyway."""
        call, conversation = self._prompt.call, self._prompt.conversation
        settings, history = call.effective.settings, conversation.history
        if call.api not in call.effective.profile.marks_on or Extra.MARKS in self.shared.refused:
            return False
        if settings.mode is not Mode.ENFORCE or call.route.purpose is not Purpose.GENERATE:
            return False
        marks_end = any(outline.marks and at == len(history.items) - 1 for at, outline in history.outlined())
        return settings.order.breakpoints and not marks_end and conversation.traits.final_mark is None

    def _is_shaped_by_lesson(self, taught: Prompt, shaped: Shaped, actions: tuple[Action, ...]) -> bool:
        if self.own.stale_until and Action.DROP_STALE_REASONING in (*shaped.actions, *actions):
            return True
        return bool(shaped.trigger) and _fold_limits(taught) != _fold_limits(self._prompt)


def _fold_limits(prompt: Prompt) -> tuple[int | None, ...]:
    budget = budget_for(prompt.conversation, prompt.call.effective, prompt.call.caller.budget)
    return budget.fold_at, budget.max_bytes, budget.max_images


def _hard_limit(prompt: Prompt) -> int:
    """In the upstream's tokens: the explicit budget, or what leaves the reply its room. 0 if neither is known."""
    window, output_limit = prompt.call.effective.profile.window, prompt.conversation.traits.output_limit
    explicit = budget_for(prompt.conversation, prompt.call.effective, prompt.call.caller.budget).explicit
    return least(explicit, window and beside_output(window, output_limit)) or 0

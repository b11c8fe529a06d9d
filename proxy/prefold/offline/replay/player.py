"""Plays each request through the proxy's own shaping, and through each alternative."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from prefold.accounting.costs.prices import tariff_of
from prefold.engine.shaper import Inputs
from prefold.offline.provider_cache import Occasion, ProviderCache
from prefold.offline.replay.formats.recording import Recording
from prefold.offline.replay.needs import needs_of
from prefold.offline.replay.results import Contender, Results, Row
from prefold.offline.replay.retention import LastMentions, Words
from prefold.offline.replay.scripts import Script, ScriptedRequest, Scripts, head_of
from prefold.offline.replay.sendings import Sending, alternatives, ours
from prefold.offline.replay.standpoints import Standpoint, Standpoints
from prefold_policies.memo import Memo
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.policy import Policy
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.prompt.history import History
from prefold_policies.shaping.shaped import Shaped

MEMO_BYTES = 32 * 2**20
JUDGING_STEP = 0.2  # of the budget. Folds are further apart, so prompts are judged at every stage between them
UNBUDGETED_STEP = 10_000
FAR_SHARE = 0.25  # of the budget: a name seen more lately than this is in everyone's prompt

_UNMETERED = "Requests with no recorded usage, taken to be broken off and left out"


class _Take(Struct, frozen=True):
    """One request, in every row."""

    conversation: Conversation
    policy: EffectivePolicy
    shaped: Shaped
    rows: dict[Row, Sending]

    @property
    def lowest_budget(self) -> int:
        """Zero if no row has one."""
        return min((sending.budget for sending in self.rows.values() if sending.budget), default=0)


class Player:
    def __init__(
        self,
        scripts: Scripts,
        results: Results,
        sweep: Mapping[int, Policy],
        on_request: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_request = on_request
        self._scripts, self._results, self._sweep = scripts, results, sweep
        self._standpoints = Standpoints(results)
        self._caches: defaultdict[Row, ProviderCache] = defaultdict(ProviderCache)
        self._words = Words()
        self._judged = Memo(MEMO_BYTES)
        self._now = time.time()

    def play(self, recording: Recording) -> None:
        """Raises Unreadable or Refusal."""
        if recording.sent and all(sent.is_repeat for sent in recording.sent):
            return
        script, played = self._scripts.of(recording), self._results.requests
        if recording.session:
            self._play_session(script, recording)
        else:
            self._play_record(script)
        if recording.source:
            self._results.sources[recording.source] += self._results.requests - played
        unmetered = sum(not (sent.usage or sent.is_repeat) for sent in recording.sent)
        if unmetered and any(sent.usage for sent in recording.sent):
            self._results.remarks[_UNMETERED] += unmetered
        if not (self._scripts.model or recording.model):
            self._note(f"Records that name no model were played as {script.whole.model}. --model names another.")

    def _play_session(self, script: Script, recording: Recording) -> None:
        new = [cue for cue in script.cues if not cue.sent.is_repeat][0 if script.by_turns else -1 :]
        if not new:
            return
        shared = [cue for cue in script.cues if cue.sent.is_repeat and cue.end < new[0].end][-1:]
        earlier = self._run(script, shared, billed=1, scored=len(script.items) + 1) if shared else None
        last = self._run(script, new, billed=0, scored=0)
        self._standpoints.count(
            self._standpoint(last, earlier, is_new=self._standpoints.is_first(recording.session, recording.agent))
        )

    def _play_record(self, script: Script) -> None:
        known = self._standpoints.resume(script)
        # The request before a record's new ones has been paid for, but only now is its reply known.
        paid = [cue for cue in script.cues[:-1] if cue.end <= known or not script.by_turns]
        rescored = [cue for cue in paid[-1:] if cue.end >= known]
        last = self._run(script, rescored + script.cues[len(paid) :], billed=len(rescored), scored=known)
        self._standpoints.count(standpoint := self._standpoint(last, None, is_new=True))
        self._standpoints.remember(script, standpoint)

    def _run(self, script: Script, cues: list[ScriptedRequest], *, billed: int, scored: int) -> _Take:
        """Bills from the cue numbered `billed` on, and scores the replies from the item numbered `scored` on."""
        history, mentions = History(), LastMentions(self._words)
        for number, cue in enumerate(cues):
            history = history.extended(script.items[len(history.items) : cue.end])
            take = self._take(script, cue, history)
            if number >= billed:
                self._bill(take, cue, script.reasoning)
                self._judge(take, script)
            if take.lowest_budget and cue.end >= scored:
                distance = int(take.lowest_budget * FAR_SHARE / take.policy.profile.token_factor)
                self._score(take, mentions.reused(take.conversation, script.reply(cue.end), distance))
        return take

    def _take(self, script: Script, cue: ScriptedRequest, history: History) -> _Take:
        conversation = replace(script.whole, history=history, model=cue.model)
        if cue.sent.mark is not None:
            conversation = replace(conversation, traits=replace(conversation.traits, final_mark=cue.sent.mark))

        def shape(policy: Policy) -> tuple[EffectivePolicy, Shaped]:
            effective = policy.resolve(self._scripts.tenant, None, cue.model, conversation.api, script.name)
            return effective, self._scripts.shaper.shape(Inputs(conversation, effective))

        policy, shaped = shape(self._scripts.policy)
        rows = alternatives(
            conversation, script.items[: cue.end], policy.profile, shaped.budget, was_answered=self._is_comparable(cue)
        )
        rows[Contender.PREFOLD] = ours(conversation, shaped)
        for budget, swept in self._sweep.items():
            rows[budget] = ours(conversation, shape(swept)[1])
        return _Take(conversation, policy, shaped, rows)

    def _is_comparable(self, cue: ScriptedRequest) -> bool:
        return cue.sent.usage is not None and self._scripts.model in (None, cue.sent.model)

    def _bill(self, take: _Take, cue: ScriptedRequest, reasoning: Mapping[str, int]) -> None:
        results, profile, model = self._results, take.policy.profile, cue.model
        tariff = tariff_of(take.policy.priced_as or model, self._now, profile.price)
        occasion = _occasion(take, cue, reasoning, is_real=self._is_comparable(cue))
        results.models[model] += 1
        self._on_request()
        for row, sending in take.rows.items():
            usage = self._caches[row].send(model, profile, sending.tools, sending.items, occasion)
            results.scores[row].add(usage, tariff)
            results.scores[row].over_budget += bool(sending.budget and sending.tokens > sending.budget)
            if row is Contender.DIRECT and cue.sent.usage and self._is_comparable(cue):
                results.recorded.add(cue.sent.usage, tariff)
                results.simulated.add(usage, tariff)
        if tariff is None:
            self._note(f"Costs leave out {model!a}, whose price is unknown. A policy's `models` can give it one.")
        allowed = take.policy.settings.allowed_models
        if allowed is not None and not self._scripts.policy.is_one_of(model, allowed):
            self._note(f"prefold would refuse {model!a}, which the policy does not allow. It is priced as if sent.")
        for note in _caveats(take):
            self._note(note)

    def _judge(self, take: _Take, script: Script) -> None:
        """Every row in the same requests: once any has lost something, and again each time the history has grown."""
        if all(sending.is_whole for sending in take.rows.values()):
            return
        history, step = take.conversation.history, int(take.lowest_budget * JUDGING_STEP) or UNBUDGETED_STEP
        milestone = bisect_left(history.ends, history.tokens() // step * step)
        if self._judged.get(key := (head_of(take.conversation), history.chain[milestone])):
            return
        self._judged.put(key, True)
        needs = needs_of(script.items[: len(history.items)], take.policy.settings.ledger.tools)
        for row, sending in take.rows.items():
            self._results.scores[row].needs.add(needs, sending.items)

    def _score(self, take: _Take, names: set[str]) -> None:
        self._results.reused_names += len(names)
        for row, sending in take.rows.items():
            self._results.scores[row].reused_names_kept += self._held(sending, names)

    def _standpoint(self, last: _Take, earlier: _Take | None, *, is_new: bool) -> Standpoint:
        """Folds up to the `earlier` request have been counted."""
        stated, rows = self._words.stated(last.conversation), []
        for row, sending in last.rows.items():
            folds = sending.folds - (earlier.rows[row].folds if earlier else 0)
            rows.append((row, max(0, folds), self._held(sending, stated)))
        return Standpoint(is_new, len(stated), tuple(rows))

    def _held(self, sending: Sending, words: set[str]) -> int:
        return len(words) if sending.is_whole else self._words.count_in(sending.items, words)

    def _note(self, note: str) -> None:
        self._results.notes[note] = None


def _occasion(take: _Take, cue: ScriptedRequest, reasoning: Mapping[str, int], *, is_real: bool) -> Occasion:
    """Only a log with usage is trusted to show the client's marks. For any other, the cache needs none."""
    profile, api = take.policy.profile, take.conversation.api
    final_mark = cue.sent.mark if is_real else None
    return Occasion(
        time=cue.sent.time or 0,
        needs_marks=is_real and bool(profile.marks_on),
        final_mark=take.conversation.traits.final_mark if api in profile.marks_on else final_mark,
        warm=cue.warm,
        drops_past_reasoning=is_real and api in profile.drops_past_reasoning_on,
        reasoning=reasoning,
    )


def _caveats(take: _Take) -> Iterator[str]:
    shaped, settings = take.shaped, take.policy.settings
    if shaped.overflows and settings.budget.on_overflow == "reject":
        yield "prefold would refuse the requests that it cannot fit in the budget. They are priced here as if sent."
    if take.conversation.server_held:
        yield "Some requests build on history that the provider holds, which is neither counted nor folded."
    if shaped.vendor_threshold:
        yield "The policy leaves compaction to the vendor, which a replay cannot simulate."
    if settings.extraction.model and any(sending.folds for sending in take.rows.values()):
        yield "Ledgers were written by the rules alone: a replay does not call the policy's extraction model."

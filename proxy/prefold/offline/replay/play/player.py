"""Plays each request through the proxy's own shaping and through each alternative, and adds up the results."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from prefold.accounting.costs.prices import tariff_of
from prefold.config.options import MIB
from prefold.engine.shaper import Inputs
from prefold.offline.provider_cache import CacheConditions, ProviderCache
from prefold.offline.replay.play.client import Client
from prefold.offline.replay.play.conversations import ConversationIndex
from prefold.offline.replay.play.notes import NoteWriter
from prefold.offline.replay.play.parsing import LogParser, ParsedLog, Request, head_of
from prefold.offline.replay.play.prompts import ExtraCall, RowPrompt, baseline_prompt, prefold_prompt
from prefold.offline.replay.recording import Recording
from prefold.offline.replay.report.results import DIRECT, ReplayStrategy, ReportRow, Results
from prefold.offline.replay.retention.names import LastMentions, Words
from prefold.offline.replay.retention.needs import needs_of
from prefold_policies.memo import Memo
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.policy import Policy
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.shaping.shaped import Shaped

MEMO_BYTES = 32 * MIB
JUDGING_STEP = 0.2  # A share of the budget. Folds are further apart, so prompts are judged at every stage between them.
UNBUDGETED_STEP = 10_000
FAR_SHARE = 0.25  # A share of the budget. A name that was seen more recently is in every row's prompt.

_FILLER_NOTES = (
    "The costs include a hand-over note for each reminder. No model wrote them, so the shares kept are a lower bound."
)
_UNMETERED = "Requests with no recorded usage, taken to be broken off and left out"
_SIZED_FILES = "Records in which the export left out a file or an image, whose size is inferred from the recorded usage"
_LOST_FILES = "Records in which the export left out a file or an image and has no usage, so their cost is too low"


class _Comparison(Struct, frozen=True):
    """One request, as every row sends it."""

    conversation: Conversation  # It has every turn so far, as if the client had never compacted.
    policy: EffectivePolicy
    shaped: Shaped
    rows: dict[ReportRow, RowPrompt]

    @property
    def lowest_budget(self) -> int:
        """It is zero if no row has a budget."""
        return min((prompt.budget for prompt in self.rows.values() if prompt.budget), default=0)


class Player:
    def __init__(
        self,
        parser: LogParser,
        results: Results,
        sweep: Mapping[int, Policy],
        on_request: Callable[[], None] = lambda: None,
    ) -> None:
        self._parser, self._results, self._on_request = parser, results, on_request
        self._policies: dict[int | None, Policy] = {None: parser.policy} | dict(sweep.items())
        self._conversations = ConversationIndex(results)
        self._caches: defaultdict[ReportRow, ProviderCache] = defaultdict(ProviderCache)
        self._note_writer = NoteWriter(parser.shaper)
        self._words = Words()
        self._judged = Memo(MEMO_BYTES)
        self._now = time.time()

    def play(self, recording: Recording) -> None:
        """Raises Unreadable or Refusal."""
        requests, results = recording.requests, self._results
        if requests and all(logged.is_repeat for logged in requests):
            return
        log, played = self._parser.parse(recording), results.requests
        if recording.session:
            self._play_session(log, recording)
        else:
            self._play_record(log)
        if recording.source:
            results.sources[recording.source] += results.requests - played
        is_metered = any(logged.usage for logged in requests)
        if is_metered and (unmetered := sum(not (logged.usage or logged.is_repeat) for logged in requests)):
            results.remarks[_UNMETERED] += unmetered
        if log.has_placeholders and not recording.session:
            results.remarks[_SIZED_FILES if is_metered else _LOST_FILES] += 1
        if not (self._parser.model or recording.model):
            self._warn(f"Records that name no model were played as {log.whole.model}. --model names another.")

    def _play_session(self, log: ParsedLog, recording: Recording) -> None:
        """A branch shares its first requests with another. The last of those is shaped again to count new folds."""
        new = [request for request in log.requests if not request.logged.is_repeat][0 if log.by_turns else -1 :]
        if not new:
            return
        number = self._conversations.of_session(recording.session, recording.agent)
        shared = [request for request in log.requests if request.logged.is_repeat and request.end < new[0].end][-1:]
        earlier: dict[ReportRow, RowPrompt] = {}
        for at, comparison in enumerate(self._run(log, number, shared + new, len(shared), scored_from=new[0].end)):
            for row, prompt in comparison.rows.items() if at >= len(shared) else ():
                if (folds := prompt.folds - (earlier[row].folds if earlier else 0)) > 0:
                    self._results.scores[row].folds_in[number] += folds
            earlier = comparison.rows
        self._count_stated_values(comparison, number)

    def _play_record(self, log: ParsedLog) -> None:
        number, known = self._conversations.of_record(log)
        # The request before a record's new ones has been paid for, but only now is its reply known.
        paid = [request for request in log.requests[:-1] if request.end <= known or not log.by_turns]
        rescored = [request for request in paid[-1:] if request.end >= known]
        for comparison in self._run(log, number, rescored + log.requests[len(paid) :], len(rescored), known):
            last = comparison
        self._results.forget_last_request(number)
        for row, prompt in last.rows.items():
            if prompt.folds:
                self._results.scores[row].folds_in[number] = prompt.folds
        self._count_stated_values(last, number)

    def _run(
        self, log: ParsedLog, number: int, requests: list[Request], paid: int, scored_from: int
    ) -> Iterator[_Comparison]:
        """The first `paid` requests are not billed again. Replies are scored from the item `scored_from` on."""
        written, mentions = self._note_writer.written_in(log), LastMentions(self._words)

        @cache
        def client_of(row: ReportRow | None) -> Client:
            return Client(log, {at: notes[row].items for at, notes in written.items() if row and row in notes})

        for at, request in enumerate(requests):
            comparison = self._compare(log, request, client_of)
            if at >= paid:
                self._bill(comparison, request, log, number)
                self._judge(comparison)
            if comparison.lowest_budget and request.end >= scored_from:
                distance = int(comparison.lowest_budget * FAR_SHARE / comparison.policy.profile.token_factor)
                names = mentions.reused(comparison.conversation, log.reply(request.end), distance)
                self._results.reused_names += len(names)
                for row, prompt in comparison.rows.items():
                    self._results.scores[row].reused_names_kept += self._held(prompt, names)
            yield comparison

    def _compare(
        self, log: ParsedLog, request: Request, client_of: Callable[[ReportRow | None], Client]
    ) -> _Comparison:
        head = replace(log.whole, model=request.model)
        if request.logged.mark is not None:
            head = replace(head, traits=replace(head.traits, final_mark=request.logged.mark))
        rows: dict[ReportRow, RowPrompt] = {}
        for swept, each in reversed(self._policies.items()):  # The user's own policy comes last.
            policy = each.resolve(self._parser.tenant, None, request.model, head.api, log.name)
            factor, limit = policy.profile.token_factor, policy.settings.budget.max_input_tokens
            row, alone = ReportRow(ReplayStrategy.PREFOLD, swept), client_of(ReportRow(ReplayStrategy.SUMMARISE, swept))
            for client in client_of(row), alone:
                client.advance(request.end, limit / factor if limit else None)
            shaped, rows[row] = self._through_prefold(log, request, head, row, client_of(row), policy)
            for strategy in (
                (ReplayStrategy.SUMMARISE,)
                if swept
                else (ReplayStrategy.WINDOW, ReplayStrategy.HALF, ReplayStrategy.SUMMARISE)
            ):
                rows[ReportRow(strategy, swept)] = baseline_prompt(strategy, head, alone, shaped.budget, factor)
        direct, uncompacted = client_of(DIRECT), client_of(None)
        direct.advance(request.end, None)
        uncompacted.advance(request.end, 0)
        # Past the model's window, even a client that goes direct has to drop something.
        window = None if self._is_comparable(request) else policy.profile.window
        rows[DIRECT] = replace(baseline_prompt(ReplayStrategy.HALF, head, direct, window, factor), budget=shaped.budget)
        return _Comparison(uncompacted.conversation(head), policy, shaped, rows)

    def _through_prefold(
        self,
        log: ParsedLog,
        request: Request,
        head: Conversation,
        row: ReportRow,
        client: Client,
        policy: EffectivePolicy,
    ) -> tuple[Shaped, RowPrompt]:
        """If the prompt ends in a reminder, the model writes a note, and the logged reply answers the next request."""

        def shape() -> tuple[Shaped, RowPrompt]:
            shaped = self._parser.shaper.shape(Inputs(client.conversation(head), policy))
            return shaped, prefold_prompt(head, client, shaped)

        shaped, reminded = shape()
        if not shaped.notes.reminders:
            return shaped, reminded
        self._warn(_FILLER_NOTES)
        note = self._note_writer.write(log, request.end, row, shaped.notes.asked_words, policy)
        client.add(note.items)
        shaped, prompt = shape()
        return shaped, replace(prompt, extra_calls=(*prompt.extra_calls, ExtraCall(reminded.items, note.tokens)))

    def _is_comparable(self, request: Request) -> bool:
        """True if the log has the provider's counts, and they are for the model that is played."""
        return request.logged.usage is not None and self._parser.model in (None, request.logged.model)

    def _bill(self, comparison: _Comparison, request: Request, log: ParsedLog, number: int) -> None:
        results, profile, model = self._results, comparison.policy.profile, request.model
        tariff = tariff_of(comparison.policy.priced_as or model, self._now, profile.price)
        is_comparable = self._is_comparable(request)
        conditions = _cache_conditions(comparison, request, log, is_real=is_comparable)
        results.models[model] += 1
        self._on_request()
        for row, prompt in comparison.rows.items():
            score, provider = results.scores[row], self._caches[row]
            for call in prompt.extra_calls:
                usage = provider.send(model, profile, prompt.tools, call.items, replace(conditions, needs_marks=False))
                score.add_call(number, replace(usage, output=call.output_tokens), tariff, is_extra=True)
            usage = provider.send(model, profile, prompt.tools, prompt.items, conditions)
            score.add_call(number, usage, tariff)
            score.over_budget += bool(prompt.budget and prompt.tokens > prompt.budget)
            if row == DIRECT and is_comparable and request.logged.usage:
                results.recorded.add(replace(request.logged.usage, output=0), tariff)
                results.simulated.add(usage, tariff)
        if tariff is None:
            self._warn(f"Costs leave out {model!a}, whose price is unknown. A policy's `models` can give it one.")
        allowed = comparison.policy.settings.allowed_models
        if allowed is not None and not self._parser.policy.is_one_of(model, allowed):
            self._warn(f"prefold would refuse {model!a}, which the policy does not allow. It is priced as if sent.")
        for note in _caveats(comparison):
            self._warn(note)

    def _judge(self, comparison: _Comparison) -> None:
        """Judges all rows in the same requests: once any is shortened, and again each time the history has grown."""
        if all(prompt.is_whole for prompt in comparison.rows.values()):
            return
        history = comparison.conversation.history
        step = int(comparison.lowest_budget * JUDGING_STEP) or UNBUDGETED_STEP
        milestone = bisect_left(history.ends, history.tokens() // step * step)
        if self._judged.get(key := (head_of(comparison.conversation), history.chain[milestone])):
            return
        self._judged.put(key, True)
        needs = needs_of(list(history.items), comparison.policy.settings.ledger.tools)
        for row, prompt in comparison.rows.items():
            if row.is_judged:
                self._results.scores[row].needs.add(needs, None if prompt.is_whole else prompt.items)

    def _count_stated_values(self, last: _Comparison, number: int) -> None:
        if stated := self._words.stated(last.conversation):
            self._results.stated_values_in[number] += len(stated)
            for row, prompt in last.rows.items():
                self._results.scores[row].stated_values_kept_in[number] += self._held(prompt, stated)

    def _held(self, prompt: RowPrompt, words: set[str]) -> int:
        return len(words) if prompt.is_whole else self._words.count_in(prompt.items, words)

    def _warn(self, note: str) -> None:
        self._results.notes[note] = None


def _cache_conditions(comparison: _Comparison, request: Request, log: ParsedLog, *, is_real: bool) -> CacheConditions:
    """Only a log with usage is trusted to show the client's cache marks. For any other, the cache needs none."""
    profile, conversation = comparison.policy.profile, comparison.conversation
    final_mark = request.logged.mark if is_real else None
    return CacheConditions(
        time=request.logged.time or 0,
        needs_marks=is_real and bool(profile.marks_on),
        final_mark=conversation.traits.final_mark if conversation.api in profile.marks_on else final_mark,
        warm=request.warm,
        drops_past_reasoning=is_real and conversation.api in profile.drops_past_reasoning_on,
        reasoning=log.reasoning,
    )


def _caveats(comparison: _Comparison) -> Iterator[str]:
    shaped, settings = comparison.shaped, comparison.policy.settings
    if shaped.overflows and settings.budget.on_overflow == "reject":
        yield "prefold would refuse the requests that it cannot fit in the budget. They are priced here as if sent."
    if comparison.conversation.server_held:
        yield "Some requests build on history that the provider holds, which is neither counted nor folded."
    if shaped.vendor_threshold:
        yield "The policy leaves compaction to the vendor, which a replay cannot simulate."
    if settings.extraction.model and any(prompt.folds for prompt in comparison.rows.values()):
        yield "Ledgers were written by the rules alone: a replay does not call the policy's extraction model."

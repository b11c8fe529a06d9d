"""The ways to shorten a conversation that are compared, each under the same budget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec

from prefold.engine.shaper import Inputs, Shaper
from prefold.extraction.asking import request_for, verdict_on
from prefold.extraction.endpoint import CallFailed
from prefold.offline.baselines import drop_half, sliding_window
from prefold.offline.evaluation.cases import Case
from prefold.offline.evaluation.models import Model
from prefold.offline.evaluation.strategy import Strategy
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.extraction import ExtractionSettings
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.conversation import Api, Conversation
from prefold_policies.prompt.item import Item, total_tokens
from prefold_policies.prompt.tokens import encoding
from prefold_policies.proposals.findings import Findings, merged
from prefold_policies.proposals.question import batches
from prefold_policies.shaping.budget import budget_for
from prefold_policies.shaping.plan import Plan
from prefold_policies.workspace import Workspace

SUMMARY_SHARE = 0.33  # A summary gets about as much of the budget as a ledger usually has.
SUMMARY_REQUEST = (
    "Summarize the conversation above in at most {words} words, in its own language. "
    "Keep every constraint, decision, conclusion and failed attempt."
)
SUMMARY_LEAD = "Summary of the earlier conversation: "

Prompt = tuple[Item, ...]


@dataclass
class Bench:
    """Holds the policy and the models that all cases share."""

    policy: EffectivePolicy
    shaper: Shaper
    summariser: Model | None
    extractor: Model | None
    # What became of the extractor's answers, entries and summaries: "accepted", or the fault.
    verdicts: dict[str, Counter[str]] = field(
        default_factory=lambda: {name: Counter() for name in ("answers", "entries", "summaries")}
    )


class Shortener:
    """Shortens one case. A model's work on its history is done once, and serves all of its questions."""

    def __init__(self, case: Case, bench: Bench) -> None:
        self._case, self._bench = case, bench
        self._reader = bench.shaper.adapters[Api.CHAT].reader(bench.policy.profile)
        self._findings: dict[range, Findings] = {}
        self._summary: str | None = None
        asks = [case.go_on, *(question.text for question in case.questions)]
        self._longest = self._conversation(max(asks, key=self._reader.tokenizer.count))
        self.budget = budget_for(self._longest, bench.policy, None).fold_at or self._longest.tokens

    async def prompt(self, strategy: Strategy, ask: str) -> Prompt:
        conversation = self._conversation(ask)
        system, items = conversation.system, conversation.history.items
        match strategy:
            case Strategy.FULL:
                return system + items
            case Strategy.NONE:
                return system + items[-1:]
            case Strategy.WINDOW:
                return system + sliding_window(conversation, self.budget)
            case Strategy.DROP_HALF:
                return system + drop_half(conversation, self.budget)
            case Strategy.SUMMARY:
                return await self._summarised(conversation)
            case Strategy.LEDGER | Strategy.LEDGER_MODEL:
                return await self._folded(
                    conversation, self._bench.extractor if strategy is Strategy.LEDGER_MODEL else None
                )

    def _conversation(self, ask: str) -> Conversation:
        body = msgspec.json.encode({"messages": [*self._case.messages, {"role": "user", "content": ask}]})
        return self._bench.shaper.read(Api.CHAT, body, "", self._bench.policy)

    async def _summarised(self, conversation: Conversation) -> Prompt:
        """Keeps the first task and a sliding window, with one summary of all that lies between them."""
        history, size = self._longest.history, int(self.budget * SUMMARY_SHARE)
        start, kept = history.user_turns[0] + 1, sliding_window(self._longest, self.budget - size)
        dropped = history.items[start : start + len(history.items) - len(kept)]
        items = conversation.history.items
        if self._longest.tokens <= self.budget or not dropped:
            return conversation.system + items
        if self._summary is None:
            self._summary = await self._summary_of(dropped, size)
        summary = self._reader.user_message(self._summary)
        return (*conversation.system, *items[:start], summary, *items[start + len(dropped) :])

    async def _summary_of(self, dropped: Sequence[Item], size: int) -> str:
        assert self._bench.summariser
        tokens = max(1, size - total_tokens([self._reader.user_message(SUMMARY_LEAD)]))
        transcript = "\n".join(f"{item.role}: {item.text}" for item in dropped)
        message = {"role": "user", "content": f"{transcript}\n\n{SUMMARY_REQUEST.format(words=tokens * 2 // 3)}"}
        limit = self._bench.policy.settings.extraction.max_output_tokens
        reply = await self._bench.summariser.complete({"messages": [message], "max_completion_tokens": limit})
        coder = encoding(self._reader.tokenizer.vocabulary)
        return SUMMARY_LEAD + coder.decode(coder.encode_ordinary(reply.text if reply else "")[:tokens], "ignore")

    async def _folded(self, conversation: Conversation, extractor: Model | None) -> Prompt:
        policy = self._bench.policy
        extraction = ExtractionSettings(model=extractor.name if extractor else None)
        policy = replace(policy, settings=policy.settings.overlaid(Settings(extraction=extraction)))
        shaper = self._bench.shaper
        plan, workspace = shaper.plan(Inputs(conversation, policy)), shaper.workspace(Api.CHAT, policy)
        found = []
        if extractor and plan.fold:  # Every result is taken to have arrived before the fold.
            folded = [batch for batch in batches(plan, plan.fold.trigger) if batch.start < plan.fold.cut]
            found = [await self._found(extractor, plan, batch, workspace) for batch in folded]
        shaped = shaper.shape(Inputs(conversation, policy, findings=merged(found)))
        return shaped.system + shaped.items

    async def _found(self, extractor: Model, plan: Plan, batch: range, workspace: Workspace) -> Findings:
        if batch in self._findings:
            return self._findings[batch]
        self._findings[batch], verdicts = Findings(), self._bench.verdicts
        if completion := await extractor.complete(request_for(plan.history, batch, workspace)[0]):
            try:
                verdict = verdict_on(completion, plan.history, batch, workspace)
            except CallFailed as failure:
                verdicts["answers"][str(failure)] += 1
            else:
                self._findings[batch] = verdict.findings
                verdicts["answers"]["accepted"] += 1
                verdicts["entries"] += verdict.entries
                verdicts["summaries"].update([verdict.summary] if verdict.summary else [])
        return self._findings[batch]

"""Runs every case under every strategy."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from prefold.apis.common.rawjson import TooDeep, Unreadable
from prefold.engine.shaper import Shaper
from prefold.errors import StartupError
from prefold.extraction.endpoint import Endpoint
from prefold.offline.evaluation.cases import Case
from prefold.offline.evaluation.models import Model
from prefold.offline.evaluation.scoring import Grades, Mark, Measure, is_retained, is_right, plain
from prefold.offline.evaluation.strategies import Bench, Prompt, Shortener
from prefold.offline.evaluation.strategy import Strategy
from prefold.upstream.sender import Sender
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.prompt.item import total_tokens

REPORT_VERSION = 1
MAX_REPLY_TOKENS = 2000  # A reader may reason before it answers.


@dataclass(frozen=True)
class Setup:
    policy: EffectivePolicy
    strategies: Sequence[Strategy]
    models: dict[str, tuple[str, Endpoint]]  # The model and endpoint for "reader" and "extractor", if they were given.
    timeout: float
    parallel: int


@dataclass(frozen=True)
class EvalReport:
    cases: int
    budget: int | None
    results: dict[Strategy, Grades]
    models: list[Model]
    verdicts: dict[str, dict[str, int]]

    def as_json(self) -> dict[str, Any]:
        return {
            "version": REPORT_VERSION,
            "cases": self.cases,
            "budget": self.budget,
            "strategies": {strategy: results.as_json() for strategy, results in self.results.items()},
            "models": {m.role: {"model": m.name, "calls": m.calls, "tokens": m.tokens} for m in self.models},
            "extraction": self.verdicts,
        }


async def run(cases: Sequence[Case], setup: Setup, advance: Callable[[], None]) -> EvalReport:
    upstream = Sender(setup.timeout)
    models = {role: Model(role, *model, setup.timeout, upstream) for role, model in setup.models.items()}
    reader, extractor = models.get("reader"), models.get("extractor")
    bench = Bench(setup.policy, Shaper(), extractor or reader, extractor)
    results, waiting = {strategy: Grades() for strategy in setup.strategies}, iter(cases)

    async def work() -> None:
        for case in waiting:
            await _CaseRun(case, bench, reader).run(results)
            advance()

    workers = []
    try:
        for case in cases:  # Every case is checked before any model is paid.
            await _CaseRun(case, bench, None).check()
        workers = [asyncio.create_task(work()) for _ in range(setup.parallel)]
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        await upstream.close()
    verdicts = {name: dict(counts) for name, counts in bench.verdicts.items() if counts}
    return EvalReport(
        len(cases), setup.policy.settings.budget.max_input_tokens, results, list(models.values()), verdicts
    )


class _CaseRun:
    def __init__(self, case: Case, bench: Bench, reader: Model | None) -> None:
        self._case, self._reader = case, reader
        try:
            self._shortener = Shortener(case, bench)
        except (Unreadable, TooDeep) as error:
            raise StartupError(f"case {case.id}: its messages cannot be read: {error}") from None

    async def check(self) -> None:
        whole = _text_of(await self._shortener.prompt(Strategy.FULL, self._case.go_on))
        for label in self._case.labels:
            if not is_retained(label, whole):
                raise StartupError(f"case {self._case.id}: its messages do not hold the label {label.terms}")

    async def run(self, results: dict[Strategy, Grades]) -> None:
        for strategy, tally in results.items():
            await self._measure_retention(strategy, tally)
            if self._reader:
                await self._ask(self._reader, strategy, tally)

    async def _measure_retention(self, strategy: Strategy, tally: Grades) -> None:
        case = self._case
        text = _text_of(await self._prompt(strategy, case.go_on, tally))
        for label in case.labels:
            subject, passed = label.note or ", ".join(label.terms), is_retained(label, text)
            tally.outcomes.append(Mark(Measure.RETENTION, label.type, case.id, case.language, passed, subject))

    async def _ask(self, reader: Model, strategy: Strategy, tally: Grades) -> None:
        case = self._case
        for question in case.questions:
            messages = [msgspec.Raw(item.raw) for item in await self._prompt(strategy, question.text, tally)]
            if reply := await reader.complete({"messages": messages, "max_completion_tokens": MAX_REPLY_TOKENS}):
                measure = Measure.RECOVERY if question.ruled_out else Measure.ACCURACY
                passed = is_right(question, reply.text)
                tally.outcomes.append(
                    Mark(measure, question.type, case.id, case.language, passed, question.text, reply.text)
                )

    async def _prompt(self, strategy: Strategy, ask: str, tally: Grades) -> Prompt:
        prompt = await self._shortener.prompt(strategy, ask)
        tally.prompts += 1
        tally.tokens_sent += total_tokens(prompt)
        tally.tokens_whole += total_tokens(await self._shortener.prompt(Strategy.FULL, ask))
        tally.over_budget += strategy is not Strategy.FULL and total_tokens(prompt) > self._shortener.budget
        return prompt


def _text_of(prompt: Prompt) -> str:
    return plain("\n".join(item.text for item in prompt))

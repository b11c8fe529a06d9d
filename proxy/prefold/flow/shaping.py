"""Runs the pure steps for a request: on the event loop when they are quick, and in a thread when they are not."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace as replace_in_dataclass
from functools import partial
from typing import TypeVar

import structlog
from msgspec.structs import replace

from prefold.apis.adapter import Adapter
from prefold.apis.registry import make_adapters
from prefold.apis.split import Split
from prefold.errors import Refusal
from prefold.logs import describe
from prefold.request.exchange import Exchange
from prefold_policies.compact.ledger import WrittenLedger
from prefold_policies.enforce.withhold import CannotWithhold, Standing
from prefold_policies.memo import Memo
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Conversation
from prefold_policies.proposals.findings import Findings, ledger_with
from prefold_policies.shaping.budget import budget_for
from prefold_policies.shaping.plan import Plan, plan_prompt
from prefold_policies.shaping.render import ledger_for, render_prompt
from prefold_policies.shaping.shaped import Shaped
from prefold_policies.shaping.untouched import untouched
from prefold_policies.workspace import Cold, Workspace

THREADS = 4
QUICK_BYTES = 65_536  # new bytes that can be read and counted without holding up other requests
QUICK_BODY_BYTES = 2**20
QUICK_ITEMS = 5000
MAX_UNKNOWN_MODELS = 100

T = TypeVar("T")
FindingsFor = Callable[[Plan, Workspace], Awaitable[Findings]]

log = structlog.get_logger()


class Shaper:
    def __init__(self, memo_bytes: int) -> None:
        # Apart, so that a flood of items, which are cheap to read again, cannot push out counts and folds.
        self.adapters = make_adapters(items=Memo(memo_bytes * 3 // 8), counts=Memo(memo_bytes // 8))
        self._extractions, self._folds = Memo(memo_bytes * 3 // 8), Memo(memo_bytes // 8)
        self._threads = ThreadPoolExecutor(THREADS, "shaping")
        self._unknown_models: set[str] = set()

    async def split(self, adapter: Adapter, body: bytes) -> Split:
        found = adapter.splitter.find_beginning(body)
        if len(body) - (len(found[0].raw) if found else 0) <= QUICK_BYTES:
            return adapter.splitter.split(body, found)
        return await self._in_thread(partial(adapter.splitter.split, body, found))

    async def read(self, adapter: Adapter, split: Split, exchange: Exchange, policy: EffectivePolicy) -> Conversation:
        vocabulary = policy.profile.vocabulary
        same_vocabulary = not split.beginning or split.beginning.vocabulary == vocabulary
        if split.unread_bytes <= QUICK_BYTES and adapter.has_reader(vocabulary) and same_vocabulary:
            return adapter.read(split, exchange.route, exchange.model, vocabulary)
        return await self._in_thread(partial(adapter.read, split, exchange.route, exchange.model, vocabulary))

    async def shape(self, exchange: Exchange, standing: Standing, findings_for: FindingsFor | None = None) -> Shaped:
        """Optimisation fails open: after a fault of ours, only what the policy requires is done."""
        conversation, policy = exchange.conversation, exchange.policy
        assert conversation and policy and exchange.caller
        if not (policy.profile.window or policy.settings.budget.max_input_tokens):
            self._report_unknown(exchange.model)
        try:
            return await self._shape(exchange, policy, standing, findings_for)
        except CannotWithhold as error:
            raise Refusal(403, "document_revoked", str(error)) from None
        except Exception as error:
            if policy.settings.mode is Mode.POLICY_ONLY:
                raise
            fail_open(exchange, "shape", error)
        bare = replace_in_dataclass(policy, settings=policy.settings.model_copy(update={"mode": Mode.POLICY_ONLY}))
        shaped = await self._shape(exchange, bare, standing)
        budget = budget_for(conversation, policy, exchange.caller.budget).explicit
        overflows = bool(budget and shaped.layout.total > budget)
        return replace(shaped, budget=budget, overflows=overflows, warnings=("over_budget",) * overflows)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _shape(
        self, exchange: Exchange, policy: EffectivePolicy, standing: Standing, findings_for: FindingsFor | None = None
    ) -> Shaped:
        conversation, caller = exchange.conversation, exchange.caller
        assert conversation and caller
        reader = self.adapters[conversation.api].reader(policy.profile.vocabulary)
        quick = _edits_are_quick(conversation, exchange.body_bytes, standing)
        workspace = Workspace(policy.settings, reader.tokenizer, reader, self._extractions, self._folds, quick)
        plain = exchange.body_bytes <= QUICK_BYTES and not standing
        if plain and (shaped := untouched(conversation, policy, caller.budget, workspace)):
            return shaped
        plan = await self._run(partial(plan_prompt, conversation, policy, standing, caller.budget), workspace)
        write_ledger: Callable[[Plan, Workspace], WrittenLedger | None] = ledger_for
        if findings_for:
            write_ledger = partial(ledger_with, await findings_for(plan, replace(workspace, warm_only=False)))
        return await self._run(
            lambda workspace: render_prompt(plan, write_ledger(plan, workspace), workspace), workspace
        )

    async def _run(self, step: Callable[[Workspace], T], workspace: Workspace) -> T:
        if workspace.warm_only:
            try:
                return step(workspace)
            except Cold:
                workspace = replace(workspace, warm_only=False)
        return await self._in_thread(partial(step, workspace))

    def _report_unknown(self, model: str) -> None:
        if model not in self._unknown_models and len(self._unknown_models) < MAX_UNKNOWN_MODELS:
            self._unknown_models.add(model)
            log.warning(
                "unknown_window", model=model, advice="never folded; set a budget, or its window under `models`"
            )

    def _in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)


def _edits_are_quick(conversation: Conversation, body_bytes: int, standing: Standing) -> bool:
    """An edited item is read and counted again. Nothing raises `Cold` for that, so it must be small."""
    if body_bytes <= QUICK_BYTES:
        return True
    if standing or body_bytes > QUICK_BODY_BYTES or len(conversation.history.items) > QUICK_ITEMS:
        return False
    return all(len(item.raw) <= QUICK_BYTES for item in conversation.system)


def fail_open(exchange: Exchange, step: str, error: Exception) -> None:
    exchange.failed_open = step
    exchange.warnings.append("failed_open")
    log.error("failed_open", request_id=exchange.id, step=step, error=describe(error))

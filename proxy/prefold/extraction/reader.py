"""Has the model read a conversation's batches in the background, and stores what passes the checks."""

import asyncio
import secrets

import structlog
from msgspec import Struct

from prefold.accounting import Accountant
from prefold.apis.replies.usage import Usage
from prefold.errors import describe
from prefold.extraction.asking import request_for, verdict_on
from prefold.extraction.endpoint import CallFailed, Completion, Endpoint
from prefold.extraction.keys import FindingKeys, encoded
from prefold.extraction.spend import Spend
from prefold.upstream.sender import Sender
from prefold_cache_keys.stores import Stores, StoreUnavailable
from prefold_policies.memo import Memo
from prefold_policies.policy.extraction import ExtractionSettings
from prefold_policies.workspace import Workspace

RETRY_SECONDS = 300  # a batch that failed is left alone for this long

log = structlog.get_logger()


class Job(Struct, frozen=True):
    request_id: str
    keys: FindingKeys
    batches: list[range]
    endpoint: Endpoint
    model: str
    priced_as: str
    workspace: Workspace

    @property
    def settings(self) -> ExtractionSettings:
        return self.workspace.settings.extraction

    @property
    def tenant(self) -> str:
        return self.keys.call.caller.tenant


class BackgroundReader:
    """Nothing is queued: a job that finds no free place is dropped, and the conversation's next request repeats it."""

    def __init__(self, stores: Stores, upstream: Sender, accountant: Accountant, memo: Memo) -> None:
        self._stores, self._upstream, self._accountant, self._memo = stores, upstream, accountant, memo
        self._spend = Spend()
        self.running: dict[str, asyncio.Task[None]] = {}  # by the key of each job's last batch

    def start(self, job: Job) -> None:
        [last] = job.keys.of_batches(job.batches[-1:])
        if len(self.running) < job.settings.concurrency and last not in self.running and not self._memo.get(last):
            self.running[last] = asyncio.create_task(self._run(job, last))

    async def close(self) -> None:
        tasks = list(self.running.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, job: Job, last: str) -> None:
        try:
            keys = await asyncio.to_thread(job.keys.of_batches, job.batches)
            found = await self._stores.values.get_many(keys)
            missing = [(batch, key) for batch, key, value in zip(job.batches, keys, found, strict=True) if not value]
            if all([await self._read(job, batch, key) for batch, key in missing]):
                self._memo.put(last, True)
        except CallFailed as failure:
            log.warning("extraction_failed", request_id=job.request_id, reason=str(failure))
        except StoreUnavailable:
            pass  # the store logs its own outage
        except Exception as error:  # our own bug; nobody awaits this task
            log.error("extraction_failed", request_id=job.request_id, reason="internal_error", error=describe(error))
        finally:
            del self.running[last]

    async def _read(self, job: Job, batch: range, key: str) -> bool:
        """Returns whether the batch now has a result."""
        if self._spend.is_spent(job.tenant, job.settings.max_tokens_per_hour) or not await self._claim(job, key):
            return False
        history, snapshot = job.keys.plan.quotable, job.keys.snapshot
        if await self._stores.versions.read(list(snapshot.states)) != snapshot:
            raise CallFailed("versions_changed")  # some of this text may have been revoked since the request came
        request, tokens = await asyncio.to_thread(request_for, history, batch, job.workspace)
        completion = await self._call(job, request, tokens)
        verdict = await asyncio.to_thread(verdict_on, completion, history, batch, job.workspace)
        log.info("extraction", request_id=job.request_id, entries=dict(verdict.entries), summary=verdict.summary)
        await self._stores.values.put(key, encoded(verdict.findings), job.settings.ttl_seconds, job.keys.tags)
        return True

    async def _claim(self, job: Job, key: str) -> bool:
        """Claims a batch in the store, so that only one worker in the fleet pays for it."""
        token, seconds = secrets.token_bytes(16), job.settings.timeout_seconds + RETRY_SECONDS
        return await self._stores.values.put_if_absent(f"claim:{key}", token, seconds, job.keys.tags) == token

    async def _call(self, job: Job, request: dict[str, object], tokens: int) -> Completion:
        settings, most = job.settings, tokens + job.settings.max_output_tokens
        if (hour := self._spend.reserve(job.tenant, most, settings.max_tokens_per_hour)) is None:
            raise CallFailed("spend_cap")
        usage: Usage | None = Usage(input=tokens)  # an estimate, unless the reply says better
        try:
            completion = await job.endpoint.complete(self._upstream, request, settings.timeout_seconds)
            if completion.usage:
                usage = completion.usage
                self._spend.correct(job.tenant, hour, usage.input + usage.output - most)
            return completion
        except CallFailed as failure:
            if not failure.billable:
                usage = None
                self._spend.correct(job.tenant, hour, -most)
            raise
        finally:
            if usage:
                self._accountant.add_extraction(job.keys.call, job.model, job.priced_as, usage)

"""Counts, logs and records finished requests, in batches and off the reply's path."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from prefold.accounting.output.metrics import OTHER, Metrics, ModelLabels
from prefold.accounting.output.record import record_of, tags_of
from prefold.accounting.output.request_log import RequestLog
from prefold.accounting.pace import Pace
from prefold.accounting.postings import Bookkeeper, Posting, extraction_figures
from prefold.accounting.prefixes.predecessors import PredecessorSearch
from prefold.accounting.prefixes.shared_fingerprints import SharedFingerprints
from prefold.accounting.totals.archive import Archive
from prefold.accounting.totals.last_seen import LastSeen, Seen, Sighting
from prefold.accounting.totals.tally import DAY, HOUR, LineQuota, Tally, group_of
from prefold.accounting.totals.trials import Trials
from prefold.apis.replies.usage import Usage
from prefold.audit import AuditLog, Filing
from prefold.config.options import MIB, Options
from prefold.config.policy_file import PolicyFile
from prefold.errors import describe
from prefold.logs import take_lost_lines
from prefold.request.call import Call
from prefold.request.exchange import Exchange
from prefold_cache_keys.protocols import TotalsKey
from prefold_cache_keys.stores import Stores, StoreUnavailable
from prefold_policies.prompt.conversation import Api
from prefold_policies.workspace import Memos

TICK_SECONDS = 0.2
BATCH = 500  # requests in one call to the store
MAX_HELD, MAX_HELD_BYTES = 20_000, 128 * MIB  # requests, and their bodies, whose records are not stored yet
WAKE_BYTES = 4 * MIB  # With this much waiting, accounting starts before its next tick.
MAX_UNSAVED_TOTALS = 5000
FIRST_ARCHIVE_SECONDS = 60  # A process that has just started has more urgent work.

log = structlog.get_logger()

Pending = tuple[Exchange, PredecessorSearch | None]


class Accountant:
    def __init__(self, stores: Stores, policy_file: PolicyFile, options: Options, memos: Memos) -> None:
        # Each is called with every finished request, on the event loop, so it must be quick.
        self.observers: list[Callable[[Posting], None]] = []
        self._memos = memos
        self._stores, self._policy_file = stores, policy_file
        self._audit = AuditLog(stores.records)
        self._bookkeeper, self._labels, self._metrics = Bookkeeper(), ModelLabels(), Metrics()
        self._shared = (
            SharedFingerprints(stores.values, self._bookkeeper.fingerprints)
            if options.redis or options.workers > 1
            else None
        )
        self._request_log, self._lines = RequestLog(), LineQuota()
        self._trials, self._last_seen = Trials(stores.records), LastSeen(stores.records)

        self._queue: deque[Exchange] = deque()
        self._deferred: list[Pending] = []
        self._unsaved_records: list[Filing] = []
        self._unsaved_totals: defaultdict[TotalsKey, Counter[str]] = defaultdict(Counter)
        self._held = self._held_bytes = 0
        self._resets_seen = self._failed_reloads_seen = 0
        self._wake = asyncio.Event()
        self._counting, self._saving = asyncio.Lock(), asyncio.Lock()

    def add(self, exchange: Exchange) -> None:
        if self._held >= MAX_HELD or self._held_bytes >= MAX_HELD_BYTES:
            self._metrics.dropped.labels("queue_full").inc()
            return
        self._queue.append(exchange)
        self._held += 1
        self._held_bytes += exchange.body_bytes
        if self._held_bytes >= WAKE_BYTES:
            self._wake.set()

    def add_extraction(self, call: Call, model: str, priced_as: str, usage: Usage) -> None:
        """Counts a model extractor's reply, which was made for the conversation of `call`."""
        tally, now, tenant = Tally(), time.time(), call.caller.tenant
        price = self._policy_file.current.resolve(tenant, None, model, Api.CHAT).profile.price
        labels = tenant, self._labels.label(tenant, model, served=True), "extraction"
        tally.add(group_of(now, labels), figures := extraction_figures(priced_as or model, usage, now, price))
        self._trials.add_extraction(call, now, figures.cost_usd)
        self._post(tally)

    def count_invalidation(self, kind: str, count: int) -> None:
        self._metrics.invalidations.labels(kind).inc(count)

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS):
                    await self._wake.wait()
            self._wake.clear()
            await asyncio.shield(self._count_and_save(may_defer=True))

    async def keep_archive(self) -> None:
        archive = Archive(self._stores.records)
        await asyncio.sleep(FIRST_ARCHIVE_SECONDS)
        while True:
            with _logging_errors(), suppress(StoreUnavailable):
                await archive.close_days()
            await asyncio.sleep(HOUR)

    async def flush(self) -> None:
        # Shielded, so that a caller who goes away does not cancel a batch halfway.
        await asyncio.shield(self._count_and_save(may_defer=False))

    async def metrics(self, request: web.Request) -> web.Response:
        await asyncio.shield(self._count(may_defer=False))
        body = await asyncio.to_thread(self._metrics.exposition)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _count_and_save(self, *, may_defer: bool) -> None:
        await self._count(may_defer=may_defer)
        async with self._saving:
            await self._save_records()
            await self._save_totals()
            with _logging_errors():
                await self._trials.save()
                await self._last_seen.save()

    async def _count(self, *, may_defer: bool) -> None:
        """With `may_defer`, a request whose predecessor is not known yet is put off until the next tick."""
        async with self._counting:
            self._note_health()
            pace, waiting = Pace(), len(self._queue)
            deferred, self._deferred = self._deferred, []
            for start in range(0, len(deferred), BATCH):
                await self._exchange_fingerprints(batch := deferred[start : start + BATCH], publish=False)
                await self._enter(batch, pace, may_defer=False)
            for start in range(0, waiting, BATCH):
                await self._exchange_fingerprints(
                    batch := await self._take(min(BATCH, waiting - start), pace), publish=True
                )
                await self._enter(batch, pace, may_defer=may_defer and self._shared is not None)

    async def _take(self, count: int, pace: Pace) -> list[Pending]:
        batch: list[Pending] = []
        for _ in range(count):
            exchange, search = self._queue.popleft(), None
            try:
                search = self._bookkeeper.search(exchange)
            except Exception as error:  # The request is still worth counting.
                _report(error)
            batch.append((exchange, search))
            if pace.is_due():
                await pace.pause()
        return batch

    async def _exchange_fingerprints(self, batch: list[Pending], *, publish: bool) -> None:
        if self._shared:
            searches = [search for _, search in batch if search]
            with _logging_errors():
                await self._shared.fetch(searches)
                if publish:
                    await self._shared.publish(searches)

    async def _enter(self, batch: list[Pending], pace: Pace, *, may_defer: bool) -> None:
        tally, fingerprints = Tally(), self._bookkeeper.fingerprints
        if self._stores.healthy and any(exchange.delivery.status >= 400 for exchange, _ in batch):
            with _logging_errors():
                await self._last_seen.refresh()  # Its key or model may be one that only another process has seen.
        for exchange, search in batch:
            try:
                if may_defer and search and search.earlier and not fingerprints.predecessor(search):
                    # The worker that served the turn before may not have published its fingerprint yet.
                    fingerprints.remember(search)
                    self._deferred.append((exchange, search))
                else:
                    self._enter_one(exchange, search, tally)
            except Exception as error:  # One bad request must not cost the others their records.
                _report(error)
                self._release([exchange], "error")
            if pace.is_due():
                await pace.pause()
        with _logging_errors():
            self._post(tally)
            await pace.pause()
            self._request_log.write()
        await pace.pause()

    def _enter_one(self, exchange: Exchange, search: PredecessorSearch | None, tally: Tally) -> None:
        posting = self._bookkeeper.enter(exchange, search)
        tenant = exchange.caller.tenant if exchange.caller else ""
        labels = tenant, self._model_label(tenant, exchange), exchange.api
        posting.key_id = self._note_key(exchange)
        tally.add_request(group := group_of(exchange.started, labels), posting, self._lines)
        if exchange.call and exchange.call.effective.trials:
            self._trials.add_request(tally, group, posting, search)
        self._metrics.note(labels, posting)
        record = record_of(posting)
        self._request_log.add(posting, record)
        self._unsaved_records.append(
            Filing(exchange, record, tags_of(posting, record, labels[1]), posting.varying_line)
        )
        for observe in self.observers:
            with _logging_errors():
                observe(posting)

    def _model_label(self, tenant: str, exchange: Exchange) -> str:
        model, call = exchange.model, exchange.call
        if 200 <= exchange.delivery.status < 300 and exchange.route.has_prompt:
            if (label := self._labels.label(tenant, model, served=True)) not in ("", OTHER):
                self._last_seen.note(Sighting(Seen.MODEL_SERVED, label, tenant), exchange.started // DAY * DAY)
            return label
        is_listed = bool(call and (call.effective.profile.window or call.policy.entry_of(model)))
        is_known = is_listed or Sighting(Seen.MODEL_SERVED, model, tenant) in self._last_seen
        return self._labels.label(tenant, model, served=False, known=is_known)

    def _note_key(self, exchange: Exchange) -> str | None:
        """Returns the id of the request's key, if a tenant has it or once had it. Any other key leaves no trace."""
        if (caller := exchange.caller) and caller.key_id:
            self._last_seen.note(Sighting(Seen.KEY_USED, caller.key_id, caller.tenant), int(exchange.started))
            return caller.key_id
        for key_id in exchange.refused_keys:
            if tenant := self._last_seen.tenant_of(key_id):
                self._last_seen.note(Sighting(Seen.KEY_REFUSED, key_id, tenant), int(exchange.started))
                return key_id
        return None

    def _post(self, tally: Tally) -> None:
        sums = tally.sums()
        self._metrics.post(sums)
        for (hour, (tenant, model, _)), figures in chain(sums.items(), tally.named.items()):
            self._unsaved_totals[hour, tenant, model].update({name: value for name, value in figures.items() if value})

    async def _save_records(self) -> None:
        while records := self._unsaved_records[:BATCH]:
            del self._unsaved_records[: len(records)]
            lost = "error"
            with _logging_errors():
                try:
                    await self._audit.write(records)
                    lost = ""
                except StoreUnavailable:
                    lost = "store_unavailable"
            self._release([filing.exchange for filing in records], lost)

    async def _save_totals(self) -> None:
        """What the store does not take is offered again, so that an outage leaves no hole in the dashboard."""
        totals, self._unsaved_totals = self._unsaved_totals, defaultdict(Counter)
        if not totals:
            return
        with _logging_errors():
            try:
                await self._stores.records.add_totals(totals)
            except StoreUnavailable:
                for key in sorted(totals)[-MAX_UNSAVED_TOTALS:]:
                    self._unsaved_totals[key].update(totals[key])

    def _release(self, exchanges: list[Exchange], lost: str) -> None:
        self._held -= len(exchanges)
        self._held_bytes -= sum([exchange.body_bytes for exchange in exchanges])
        if lost:
            self._metrics.dropped.labels(lost).inc(len(exchanges))

    def _note_health(self) -> None:
        metrics, resets, failed_reloads = self._metrics, self._stores.resets, self._policy_file.failed_reloads
        metrics.store_up.set(self._stores.healthy)
        if lost := take_lost_lines():
            metrics.dropped.labels("log_unwritable").inc(lost)
        metrics.note_memos(self._memos)
        metrics.store_resets.inc(resets - self._resets_seen)
        metrics.failed_reloads.inc(failed_reloads - self._failed_reloads_seen)
        self._resets_seen, self._failed_reloads_seen = resets, failed_reloads


@contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A bug of ours must not end the accounting.
        _report(error)


def _report(error: Exception) -> None:
    log.error("accounting_failed", error=describe(error))

"""The Prometheus metrics. Their names are public."""

import collections
import os
import re
from collections.abc import Mapping

from msgspec.structs import asdict
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess
from prometheus_client.metrics import disable_created_metrics

from prefold.accounting.postings import Posting
from prefold.accounting.prefixes.breaks import Cause
from prefold.accounting.totals.tally import Group, Labels
from prefold_policies.workspace import Memos

# Each of these figures has a counter named prefold_<figure>_total, by tenant, model and API.
FIGURES = {
    "input_tokens": "Input tokens that providers reported, cache reads and writes included.",
    "cache_read_tokens": "Input tokens read from the provider's cache.",
    "cache_write_tokens": "Input tokens written to the provider's cache.",
    "output_tokens": "Output tokens, reasoning included.",
    "unknown_usage": "Requests that reached a model and whose usage was not reported.",
    "received_tokens": "Estimated prompt tokens, as clients sent them.",
    "sent_tokens": "Estimated prompt tokens, as forwarded.",
    "drift_estimated_tokens": "Estimated prompt tokens, for requests whose usage is known.",
    "drift_reported_tokens": "Reported prompt tokens, for the same requests.",
    "direct_input_tokens": "Estimated input tokens, had clients gone direct.",
    "vendor_held_input_tokens": "Input tokens of requests whose history the vendor holds, which no budget reaches.",
    "cost_usd": "Cost at list prices, extraction included.",
    "direct_cost_usd": "Estimated cost, had clients gone direct.",
    "input_cost_usd": "Cost of input alone.",
    "direct_input_cost_usd": "Estimated cost of input, had clients gone direct.",
    "tidy_input_cost_usd": "Estimated cost of input, had clients gone direct and used the provider's cache well.",
    "unpriced_requests": "Requests left out of every cost because their model's price is unknown.",
    "unpriced_processed_tokens": "Input tokens of those requests that the server did not take from its cache.",
    "unpriced_direct_processed_tokens": "The same, estimated for clients that go direct and fit the window.",
    "marks_cost_usd": "What prefold's own cache marks added to the requests that they made dearer.",
    "marks_saved_usd": "What those marks took off the requests that they made cheaper.",
    "extraction_tokens": "Tokens used by a model extractor.",
    "extraction_cost_usd": "Cost of a model extractor.",
    "observed_input_tokens": "Input tokens of requests in observe mode.",
    "observed_enforced_input_tokens": "Estimated input tokens of those requests, had the policy been enforced.",
    "observed_cost_usd": "Cost of requests in observe mode.",
    "observed_enforced_cost_usd": "Estimated cost of those requests, had the policy been enforced.",
    "folds": "Folds made.",
    "reads": "Times that a model read earlier turns back.",
    "reminders": "Reminders that asked a model for a hand-over note.",
    "notes": "Hand-over notes that models wrote.",
    "constraints_dropped": "Constraints that a fold had no room for.",
    "guard_blocks": "Tool calls that a guard stopped, or would have in observe mode.",
}
_BY_GROUP = ("tenant", "model", "api")
_ADDED_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_REPLY_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._figures = {name: self._counter(name, text, *_BY_GROUP) for name, text in FIGURES.items()}
        self._series: dict[Labels, dict[str, Counter]] = {}
        self._events: collections.Counter[tuple[Counter, tuple[object, ...]]] = collections.Counter()
        self._requests = self._counter("requests", "Requests, refused ones too.", *_BY_GROUP, "status")
        self._errors = self._counter("errors", "Requests that prefold refused, or that were cut off.", "code")
        self._warnings = self._counter("warnings", "Warnings given in Prefold-Warnings.", "code")
        self._failed_open = self._counter("fail_open", "Requests forwarded although a step failed.", "step")
        self._cache = self._counter("response_cache", "Results of the response cache.", "result", "reason")
        self._breaks = self._counter("prefix_breaks", "Prompts that did not extend the one before.", "cause")
        self._break_tokens = self._counter("prefix_break_tokens", "Tokens billed afresh after a break.", "cause")
        self._break_cost = self._counter("prefix_break_cost_usd", "What those cost above a cache read.", "cause")
        self._added = self._histogram("added_latency", "From a body's last byte to the upstream call.", _ADDED_BUCKETS)
        self._first_byte = self._histogram("first_byte", "Time to a reply's first byte.", _REPLY_BUCKETS)
        self.invalidations = self._counter("invalidations", "Changed documents and permissions; revocations.", "kind")
        self.dropped = self._counter("accounting_dropped", "Requests left uncounted, unrecorded or unlogged.", "reason")
        self.store_resets = self._counter("store_resets", "Times that a worker found the store wiped or rolled back.")
        self.failed_reloads = self._counter("policy_reload_failures", "Times that a worker rejected a policy file.")
        self._lookups = self._counter("memo_lookups", "Lookups of earlier work: hit, new, evicted.", "memo", "result")
        self._lookups_seen: collections.Counter[tuple[str, str]] = collections.Counter()
        self._memo_bytes = Gauge(
            "prefold_memo_bytes",
            "What each memo holds.",
            ["memo"],
            registry=self._registry,
            multiprocess_mode="livesum",
        )
        self.store_up = Gauge(
            "prefold_store_up",
            "1 if every worker reaches the store.",
            registry=self._registry,
            multiprocess_mode="livemin",
        )
        self.store_up.set(1)  # Otherwise a worker that has just started would look like an outage.
        for cause in Cause:  # A series must exist at zero for its first break to show as a rise.
            self._breaks.labels(cause)

    def note(self, labels: Labels, posting: Posting) -> None:
        """Counts one request's events. Most show only after `post`, which looks up each series once."""
        exchange, events = posting.exchange, self._events
        events[self._requests, (*labels, exchange.delivery.status)] += 1
        if exchange.route.has_prompt:
            events[self._cache, (exchange.cache.outcome, exchange.cache.reason)] += 1
        for warning in exchange.report.warnings:
            events[self._warnings, (warning,)] += 1
        if exchange.delivery.error:
            events[self._errors, (exchange.delivery.error,)] += 1
        for fault in exchange.report.faults[-1:]:
            events[self._failed_open, (fault.step,)] += 1
        if miss := posting.miss:
            self._breaks.labels(miss.cause).inc()
            self._break_tokens.labels(miss.cause).inc(miss.tokens or 0)
            self._break_cost.labels(miss.cause).inc(miss.cost_usd or 0)
        if exchange.delivery.added_seconds is not None:
            self._added.observe(exchange.delivery.added_seconds)
        if exchange.delivery.first_byte_seconds is not None:
            self._first_byte.observe(exchange.delivery.first_byte_seconds)

    def note_memos(self, memos: Memos) -> None:
        for name, memo in asdict(memos).items():
            for result, total in ("hit", memo.hits), ("new", memo.first_sights), ("evicted", memo.dropped):
                if (series := (name, result)) not in self._lookups_seen or total > self._lookups_seen[series]:
                    self._lookups.labels(*series).inc(total - self._lookups_seen[series])
                    self._memo_bytes.labels(name).set(memo.held_bytes)
                    self._lookups_seen[series] = total

    def post(self, sums: Mapping[Group, Mapping[str, float]]) -> None:
        events, self._events = self._events, collections.Counter()
        for (counter, values), count in events.items():
            counter.labels(*values).inc(count)
        for (_, labels), figures in sums.items():
            for name, counter in self._series_of(labels).items():
                if value := figures[name]:
                    counter.inc(value)

    def exposition(self) -> bytes:
        """Returns the metrics page. With several workers, it is the sum over all of them."""
        if not _has_workers():
            return generate_latest(self._registry)
        everyone = CollectorRegistry()
        multiprocess.MultiProcessCollector(everyone)  # type: ignore[no-untyped-call]
        return generate_latest(everyone)

    def _series_of(self, labels: Labels) -> dict[str, Counter]:
        if labels not in self._series:
            self._series[labels] = {name: counter.labels(*labels) for name, counter in self._figures.items()}
        return self._series[labels]

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"prefold_{name}_total", text, labels, registry=self._registry)

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"prefold_{name}_seconds", text, buckets=buckets, registry=self._registry)


def worker_exited(pid: int) -> None:
    """Removes a dead worker's gauges. Its counters stay in the sums."""
    multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]


def _has_workers() -> bool:
    return "PROMETHEUS_MULTIPROC_DIR" in os.environ


MAX_MODELS = 50  # for each tenant, in each worker
OTHER = "other"

_FIT = re.compile(r"[\w.:/@+-]{1,100}", re.ASCII)


class ModelLabels:
    """Bounds the number of model labels. A client can send any name, so one must be served or known to get a label."""

    def __init__(self) -> None:
        # The key is a tenant, which comes from the policy, and whether an upstream has served these models.
        self._named: collections.defaultdict[tuple[str, bool], set[str]] = collections.defaultdict(set)

    def label(self, tenant: str, model: str, *, served: bool, known: bool = False) -> str:
        """Names that only failed have their own quota, so that they cannot crowd out the models that are in use."""
        if not model or model in self._named[tenant, True]:
            return model
        named = self._named[tenant, served]
        if (served or known) and len(named) < MAX_MODELS and _FIT.fullmatch(model):
            named.add(model)
        return model if model in named else OTHER

"""Turns a finished exchange into an entry: its figures, its estimate and its break. No I/O."""

from msgspec import Struct

from prefold.accounting.costs.bills import Bill, bill_for
from prefold.accounting.costs.prices import tariff_of
from prefold.accounting.costs.savings import CacheWitness, Estimate, estimate_by_size, estimate_repeat
from prefold.accounting.prefixes.breaks import ADVICE, Break, Cause, advice_for, break_between
from prefold.accounting.prefixes.fingerprint import fingerprint_of
from prefold.accounting.prefixes.predecessors import Fingerprints, Predecessor, Search, search_for
from prefold.accounting.prefixes.reuse import Reuse
from prefold.accounting.prefixes.varying_lines import Openings
from prefold.accounting.totals.figures import Figures
from prefold.apis.common.routes import Purpose
from prefold.apis.replies.usage import Usage
from prefold.request.exchange import CLIENT_LEFT, Delivery, Exchange
from prefold_policies.memo import Memo
from prefold_policies.prompt.models import Price

TRAILS_BYTES, HEADS_BYTES, OPENINGS_BYTES = 20 * 2**20, 4 * 2**20, 4 * 2**20


class Miss(Struct, frozen=True, gc=False):
    cause: Cause
    at: str
    advice: str
    previous_request: str
    tokens: int | None  # billed afresh because of it; None, as is the cost, where that is unknown
    cost_usd: float | None


class Posting(Struct, gc=False):
    exchange: Exchange
    figures: Figures
    estimate: Estimate | None = None  # None where usage is unknown
    priced: bool = False
    miss: Miss | None = None
    varying_line: str = ""  # prompt text, which goes with a miss of the cause OPENING_VARIES


class Bookkeeper:
    """Give it exchanges in the order in which they ended: `enter(exchange, search(exchange))`."""

    def __init__(self) -> None:
        self.fingerprints = Fingerprints(Memo(TRAILS_BYTES))
        self._heads = Memo(HEADS_BYTES)
        self._openings = Openings(Memo(OPENINGS_BYTES))

    def search(self, exchange: Exchange) -> Search | None:
        """None unless the provider read a prompt of ours, and so may have cached it."""
        caller, conversation, shaped, policy = exchange.caller, exchange.conversation, exchange.shaped, exchange.policy
        if not (caller and conversation and shaped and policy and conversation.history.items):
            return None
        if exchange.route.purpose is not Purpose.GENERATE or not _reached_model(exchange):
            return None
        return search_for(
            caller, conversation.history, fingerprint_of(exchange, conversation, shaped, policy, self._heads)
        )

    def enter(self, exchange: Exchange, search: Search | None) -> Posting:
        entry = Posting(exchange, Figures(requests=1, guard_blocks=len(exchange.delivery.blocked)))
        policy, usage, bill = exchange.policy, exchange.delivery.usage, None
        if exchange.call and policy and usage:
            bill = bill_for(exchange.call, usage, exchange.started)
            is_hit = exchange.from_cache
            entry.estimate = estimate_repeat(usage, policy.profile) if is_hit else Estimate(usage, usage)
        if search:
            # Most short requests open a conversation and go on untouched, which leaves nothing to compare.
            if search.earlier or search.fingerprint.changed or search.fingerprint.observed:
                self._compare(entry, search, bill)
            if not entry.figures.continuations:
                self._compare_opening(entry, bill)
            self.fingerprints.leave(search)
        entry.figures.failed_requests = _has_failed(exchange.delivery)
        _count_tokens(entry)
        if bill:
            _count_money(entry, bill)
        return entry

    def _compare(self, entry: Posting, search: Search, bill: Bill | None) -> None:
        exchange, fingerprint, usage = entry.exchange, search.fingerprint, entry.exchange.delivery.usage
        assert exchange.policy and exchange.conversation and exchange.shaped
        if exchange.conversation.server_held:  # it has only the newest turns, which identify nothing
            entry.estimate = estimate_by_size(usage, fingerprint) if usage else None
            return
        profile, predecessor = exchange.policy.profile, self.fingerprints.predecessor(search)
        found, lost = break_between(predecessor, fingerprint) if predecessor else None, None
        if usage:
            sibling = None if predecessor else self.fingerprints.sibling(search)
            reuse = Reuse(search, predecessor, sibling, profile.token_factor)
            evidence = CacheWitness(reuse, usage, profile, broke=found is not None)
            if predecessor and evidence.expired:
                found = Break(
                    Cause.EXPIRED, f"nowhere, after a pause of {fingerprint.time - predecessor.fingerprint.time:.0f} s"
                )
            entry.estimate, lost = evidence.estimate(), evidence.tokens_lost() if found else None
            if usage.compaction_input and not exchange.shaped.vendor_threshold:  # the client's own wish, so its cost
                entry.estimate = estimate_by_size(usage, fingerprint)
        entry.figures.continuations = predecessor is not None
        if predecessor and found:
            cost = bill.miss_cost(lost or 0) if bill else None
            advice = advice_for(found.cause, exchange.shaped.volatile_in_head)
            entry.miss = Miss(found.cause, found.at, advice, predecessor.fingerprint.request_id, lost, cost)
        if fingerprint.fold.trigger and not fingerprint.observed:
            _count_fold(entry.figures, search, predecessor)

    def _compare_opening(self, entry: Posting, bill: Bill | None) -> None:
        if entry.exchange.delivery.usage and (found := self._openings.variation_in(entry.exchange)):
            cause, cost = Cause.OPENING_VARIES, bill.miss_cost(found.fixed_tokens) if bill else None
            entry.miss = Miss(cause, found.at, ADVICE[cause], found.other_request, found.fixed_tokens, cost)
            entry.varying_line = found.line


def extraction_figures(priced_as: str, usage: Usage, time: float, price: Price | None) -> Figures:
    """A model extractor's call is a cost that the client would not have had."""
    tariff = tariff_of(priced_as, time, price)
    cost = tariff.cost(usage) if tariff else 0
    tokens = usage.input + usage.output
    return Figures(extraction_tokens=tokens, extraction_cost_usd=cost, cost_usd=cost, unpriced_requests=tariff is None)


def _has_failed(delivery: Delivery) -> bool:
    return delivery.error != CLIENT_LEFT and (delivery.status >= 400 or delivery.error is not None)


def _reached_model(exchange: Exchange) -> bool:
    return not exchange.from_cache and (exchange.delivery.usage is not None or 200 <= exchange.delivery.status < 300)


def _count_fold(figures: Figures, search: Search, predecessor: Predecessor | None) -> None:
    fingerprint = search.fingerprint
    if fingerprint.fold.trigger > (predecessor.fingerprint.fold.trigger if predecessor else search.earlier_length):
        figures.folds = 1
        earlier = predecessor.fingerprint.constraints_dropped if predecessor else 0
        figures.constraints_dropped = max(0, fingerprint.constraints_dropped - earlier)


def _count_tokens(entry: Posting) -> None:
    exchange, figures, estimate, usage = entry.exchange, entry.figures, entry.estimate, entry.exchange.delivery.usage
    if estimate:
        figures.direct_input_tokens, figures.unpriced_requests = estimate.direct.input, 1
    if exchange.from_cache:
        figures.response_cache_hits = 1
        return
    is_billed = exchange.route.purpose in (Purpose.GENERATE, Purpose.COMPACT)
    if is_billed and _reached_model(exchange):
        figures.received_tokens = exchange.tokens_received or 0
        figures.sent_tokens = figures.received_tokens if exchange.observed else exchange.tokens_sent or 0
        figures.reads = exchange.shaped.reads if exchange.shaped and not exchange.observed else 0
    if usage is None:
        figures.unknown_usage = is_billed and (_reached_model(exchange) or exchange.delivery.error == CLIENT_LEFT)
        return
    figures.input_tokens, figures.output_tokens = usage.input, usage.output
    figures.cache_read_tokens, figures.cache_write_tokens = usage.cache_read, usage.cache_write
    if exchange.policy and not usage.cache_read:
        figures.short_prompts = usage.input < exchange.policy.profile.cache_minimum
    if figures.sent_tokens and exchange.conversation and not exchange.conversation.server_held:
        figures.drift_estimated_tokens = figures.sent_tokens
        figures.drift_reported_tokens = usage.input - usage.compaction_input
    if estimate and estimate.enforced:
        figures.observed_input_tokens, figures.observed_enforced_input_tokens = usage.input, estimate.enforced.input
    for advice in usage.billing.advice if usage.billing else ():
        _count_advice(figures, advice.usage)


def _count_advice(figures: Figures, usage: Usage) -> None:
    """The client would have paid for an advisor without us too."""
    figures.input_tokens += usage.input
    figures.direct_input_tokens += usage.input
    figures.output_tokens += usage.output
    figures.cache_read_tokens += usage.cache_read
    figures.cache_write_tokens += usage.cache_write


def _count_money(entry: Posting, bill: Bill) -> None:
    figures, estimate, usage = entry.figures, entry.estimate, entry.exchange.delivery.usage
    assert estimate and usage
    entry.priced, figures.unpriced_requests = True, 0
    billed = bill.costs(usage)
    direct = billed if estimate.direct is usage else bill.costs(estimate.direct)
    tidy = direct if estimate.tidy is estimate.direct else bill.costs(estimate.tidy)
    if not entry.exchange.from_cache:
        figures.input_cost_usd, figures.cost_usd = billed
    figures.direct_input_cost_usd, figures.direct_cost_usd = direct
    figures.tidy_input_cost_usd = tidy[0]
    if estimate.enforced:
        figures.observed_cost_usd = figures.cost_usd
        figures.observed_enforced_cost_usd = bill.costs(estimate.enforced)[1]

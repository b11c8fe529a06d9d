"""Turns a finished request into a posting: its figures, its direct estimate and its prefix break. It does no I/O."""

from msgspec import Struct

from prefold.accounting.costs.bills import Bill, bill_for
from prefold.accounting.costs.prices import tariff_of
from prefold.accounting.costs.savings import DirectEstimator, Estimate, estimate_by_size, estimate_repeat, without_notes
from prefold.accounting.prefixes.breaks import ADVICE, Break, Cause, advice_for, break_between
from prefold.accounting.prefixes.fingerprint import fingerprint_of
from prefold.accounting.prefixes.predecessors import Fingerprints, Predecessor, PredecessorSearch, search_for
from prefold.accounting.prefixes.reuse import Reuse
from prefold.accounting.prefixes.varying_lines import RecentStarts
from prefold.accounting.totals.figures import Figures
from prefold.apis.common.routes import Purpose
from prefold.apis.registry import cloud_serving
from prefold.apis.replies.usage import Usage
from prefold.request.exchange import CLIENT_LEFT, Exchange
from prefold_policies.memo import Memo
from prefold_policies.policy.effective import Learned, MarkReach
from prefold_policies.prompt.models import Price
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.shaped import NoteCounts

FINGERPRINTS_BYTES, HEADS_BYTES, STARTS_BYTES = 20 * 2**20, 4 * 2**20, 6 * 2**20


class Miss(Struct, frozen=True, gc=False):
    """A prefix break and what it cost, as the audit record shows it."""

    cause: Cause
    at: str
    advice: str
    previous_request: str
    tokens: int | None  # billed afresh because of it; None, as is the cost, where that is unknown
    cost_usd: float | None
    line_id: str | None = None  # with OPENING_VARIES, the same for every request of one application


class Posting(Struct, gc=False):
    """All that accounting has worked out about one request."""

    exchange: Exchange
    figures: Figures
    estimate: Estimate | None = None  # None where usage is unknown
    priced: bool = False
    key_id: str | None = None  # of a tenant's key, or of a refused one that a tenant once used
    miss: Miss | None = None
    varying_line: str = ""  # prompt text, which goes with a miss of the cause OPENING_VARIES


class Bookkeeper:
    """Give it exchanges in the order in which they ended: `enter(exchange, search(exchange))`."""

    def __init__(self) -> None:
        self.fingerprints = Fingerprints(Memo(FINGERPRINTS_BYTES))
        self._heads = Memo(HEADS_BYTES)
        self._starts = RecentStarts(Memo(STARTS_BYTES))

    def search(self, exchange: Exchange) -> PredecessorSearch | None:
        """Returns the keys for finding the request before this one, or None if no model read this prompt."""
        caller, conversation, shaped, policy = exchange.caller, exchange.conversation, exchange.shaped, exchange.policy
        if not (caller and conversation and shaped and policy and conversation.history.items):
            return None
        if exchange.route.purpose is not Purpose.GENERATE or not _reached_model(exchange):
            return None
        return search_for(
            caller, conversation.history, fingerprint_of(exchange, conversation, shaped, policy, self._heads)
        )

    def enter(self, exchange: Exchange, search: PredecessorSearch | None) -> Posting:
        posting = Posting(exchange, Figures(requests=1, guard_blocks=len(exchange.delivery.blocked)))
        policy, usage, bill = exchange.policy, exchange.delivery.usage, None
        if exchange.call and policy and usage:
            bill = bill_for(
                exchange.call, usage, exchange.started, cloud_serving(exchange.route, exchange.upstream_url)
            )
            is_hit = exchange.from_cache
            posting.estimate = estimate_repeat(usage, policy.profile) if is_hit else Estimate(usage, usage)
        if search:
            # Most short requests open a conversation and go on untouched, which leaves nothing to compare.
            if search.earlier or search.fingerprint.changed or search.fingerprint.observed:
                self._compare(posting, search, bill)
            if not posting.figures.continuations:
                self._compare_opening(posting, bill)
            self.fingerprints.remember(search)
        posting.figures.failed_requests = is_failure(exchange.delivery.status, exchange.delivery.error)
        if exchange.shaped and not exchange.observed and _reached_model(exchange):
            _count_notes(posting, exchange.shaped.notes)
        _count_tokens(posting)
        if bill:
            _count_money(posting, bill)
            _count_marks(posting, bill)
        elif posting.estimate:
            _count_processed(posting, posting.estimate.direct)
        return posting

    def _compare(self, posting: Posting, search: PredecessorSearch, bill: Bill | None) -> None:
        exchange, fingerprint, usage = posting.exchange, search.fingerprint, posting.exchange.delivery.usage
        assert exchange.policy and exchange.conversation and exchange.shaped
        if exchange.conversation.server_held:  # It has only the newest turns, which identify nothing.
            posting.estimate = estimate_by_size(usage, fingerprint) if usage else None
            return
        profile, predecessor = exchange.policy.profile, self.fingerprints.predecessor(search)
        has_lesson = exchange.policy.learned != Learned()
        found, lost = break_between(predecessor, fingerprint, has_lesson) if predecessor else None, None
        if usage:
            sibling = None if predecessor else self.fingerprints.sibling(search)
            reuse = Reuse(search, predecessor, sibling, profile.token_factor)
            estimator = DirectEstimator(reuse, usage, exchange.policy, broke=found is not None)
            if predecessor and estimator.expired:
                found = Break(
                    Cause.EXPIRED, f"nowhere, after a pause of {fingerprint.time - predecessor.fingerprint.time:.0f} s"
                )
            posting.estimate, lost = estimator.estimate(), estimator.tokens_lost() if found else None
            if usage.compaction_input and not exchange.shaped.vendor_threshold:  # The client itself asked for it.
                posting.estimate = estimate_by_size(usage, fingerprint)
        posting.figures.continuations = predecessor is not None
        if predecessor and found:
            cost = bill.miss_cost(lost or 0) if bill else None
            advice = advice_for(found.cause, exchange.shaped.volatile_in_head)
            posting.miss = Miss(found.cause, found.at, advice, predecessor.fingerprint.request_id, lost, cost)
        elif predecessor:
            before = predecessor.fingerprint
            posting.figures.unread_prefixes = _went_unread(exchange, before.layout.total - before.layout.tail)
        if fingerprint.fold.trigger and not fingerprint.observed:
            _count_fold(posting.figures, search, predecessor)

    def _compare_opening(self, posting: Posting, bill: Bill | None) -> None:
        compared = self._starts.compare(posting.exchange)
        if found := compared.variation:
            cause, tokens = Cause.OPENING_VARIES, found.fixed_tokens
            cost = bill.miss_cost(tokens) if bill else None
            posting.miss = Miss(cause, found.at, ADVICE[cause], found.other_request, tokens, cost, found.line_id)
            posting.varying_line = found.line
        elif compared.shared_tokens:
            posting.figures.unread_prefixes = _went_unread(posting.exchange, compared.shared_tokens)


def extraction_figures(priced_as: str, usage: Usage, time: float, price: Price | None) -> Figures:
    """A model extractor's call is a cost that the client would not have had."""
    tariff = tariff_of(priced_as, time, price)
    cost = tariff.cost(usage) if tariff else 0
    tokens = usage.input + usage.output
    return Figures(extraction_tokens=tokens, extraction_cost_usd=cost, cost_usd=cost, unpriced_requests=tariff is None)


def _went_unread(exchange: Exchange, shared_tokens: float) -> bool:
    """True if the provider reported no cache read, although a recent request began with that many of these tokens."""
    usage, policy = exchange.delivery.usage, exchange.policy
    if not (usage and policy) or usage.cache_read or policy.mark_reach < MarkReach.END:  # We held our marks back.
        return False
    return min(shared_tokens, usage.input) >= policy.profile.cache_minimum


def is_failure(status: int, error: str | None) -> bool:
    """True if prefold or the upstream refused the request, or if anyone but the client cut it off."""
    return error != CLIENT_LEFT and (status >= 400 or error is not None)


def _reached_model(exchange: Exchange) -> bool:
    return not exchange.from_cache and (exchange.delivery.usage is not None or 200 <= exchange.delivery.status < 300)


def _count_fold(figures: Figures, search: PredecessorSearch, predecessor: Predecessor | None) -> None:
    fingerprint = search.fingerprint
    if fingerprint.fold.trigger > (predecessor.fingerprint.fold.trigger if predecessor else search.earlier_length):
        figures.folds = 1
        earlier = predecessor.fingerprint.constraints_dropped if predecessor else 0
        figures.constraints_dropped = max(0, fingerprint.constraints_dropped - earlier)


def _count_notes(posting: Posting, notes: NoteCounts) -> None:
    if posting.exchange.route.purpose is Purpose.GENERATE and (notes.reminders or notes.history_tokens):
        posting.figures.reminders, posting.figures.notes = notes.reminders, notes.written
        if estimate := posting.estimate:
            posting.estimate = Estimate(without_notes(estimate.direct, notes), without_notes(estimate.tidy, notes))


def _count_tokens(posting: Posting) -> None:
    exchange, figures, estimate, usage = (
        posting.exchange,
        posting.figures,
        posting.estimate,
        posting.exchange.delivery.usage,
    )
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
    if exchange.conversation and exchange.conversation.server_held:
        figures.vendor_held_input_tokens = usage.input
    elif figures.sent_tokens:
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


def _count_money(posting: Posting, bill: Bill) -> None:
    figures, estimate, usage = posting.figures, posting.estimate, posting.exchange.delivery.usage
    assert estimate and usage
    posting.priced, figures.unpriced_requests = True, 0
    billed = bill.costs(usage)
    direct = billed if estimate.direct is usage else bill.costs(estimate.direct)
    tidy = direct if estimate.tidy is estimate.direct else bill.costs(estimate.tidy)
    if not posting.exchange.from_cache:
        figures.input_cost_usd, figures.cost_usd = billed
    figures.direct_input_cost_usd, figures.direct_cost_usd = direct
    figures.tidy_input_cost_usd = tidy[0]
    if estimate.enforced:
        figures.observed_cost_usd = figures.cost_usd
        figures.observed_enforced_cost_usd = bill.costs(estimate.enforced)[1]


def _count_marks(posting: Posting, bill: Bill) -> None:
    """Compares the bill with that of the same prompt, cached only as far as the client's own marks would have it."""
    exchange, shaped, usage = posting.exchange, posting.exchange.shaped, bill.reported
    if not (shaped and posting.estimate and Action.MARK in shaped.actions) or exchange.observed:
        return
    direct = posting.estimate.direct
    cached = direct.cache_read + direct.cache_write
    if (cached and shaped.trigger) or not direct.input or (usage.billing and usage.billing.passes):
        return  # The two bills differ in too many ways to tell what marks alone did.
    unmarked = Usage(max(usage.input, cached), direct.cache_read, direct.cache_write, direct.long_cache_write)
    added = posting.figures.input_cost_usd - bill.costs(unmarked)[0]
    posting.figures.marks_cost_usd, posting.figures.marks_saved_usd = max(0, added), max(0, -added)


def _count_processed(posting: Posting, direct: Usage) -> None:
    """With no price, the saving is the work that the server was spared.

    A history that outgrows the window cannot be sent as it is. The baseline then drops its oldest turns on each
    request, as a server that truncates does, and so finds only its head in the cache.
    """
    exchange, figures, read = posting.exchange, posting.figures, direct.cache_read
    window = exchange.policy.profile.window if exchange.policy else None
    if window and exchange.shaped and direct.input >= window > figures.input_tokens:
        scale = figures.input_tokens / (exchange.shaped.layout.total or 1)
        figures.unpriced_past_window, read = 1, min(read, round(exchange.shaped.layout.head * scale))
    figures.unpriced_processed_tokens = max(0, figures.input_tokens - figures.cache_read_tokens)
    figures.unpriced_direct_processed_tokens = max(0, figures.direct_input_tokens - read)

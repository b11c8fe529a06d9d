"""What the audit record and the log line say of a request: ids and counts, never prompt text."""

import re

from prefold.accounting.books import Entry
from prefold_policies.conversation import DocumentRef

MAX_TEXT = 200
MAX_LISTED = 100

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", re.IGNORECASE)


def record_of(entry: Entry) -> dict[str, object]:
    """A value of None is unknown, or belongs to a phase that the request did not reach."""
    exchange, caller, policy = entry.exchange, entry.exchange.caller, entry.exchange.policy
    return {
        "time": exchange.started,
        "traceparent": _traceparent(exchange.traceparent) if exchange.traceparent else None,
        "tenant": caller.tenant if caller else None,
        "principal": caller.principal if caller else None,
        "api": exchange.api.value,
        "purpose": exchange.route.purpose.value,
        "model": _plain(exchange.model),
        "status": exchange.status,
        "error": exchange.error,
        "policy_version": policy.version if policy else None,
        "rules": policy.rules if policy else (),
        "observed": exchange.observed,
        "documents": _documents(exchange.documents) if exchange.documents else (),
        "tokens_received": exchange.tokens_received,
        "tokens_sent": exchange.tokens_sent,
        "prompt": _prompt(entry),
        "actions": exchange.actions,
        "warnings": exchange.warnings,
        "failed_open": exchange.failed_open,
        "blocked_tools": [_plain(tool) for tool in exchange.blocked[:MAX_LISTED]],
        "response_cache": exchange.cache,
        "response_cache_reason": exchange.cache_reason,
        "usage": exchange.usage,
        "direct_usage": entry.estimate.direct if entry.estimate else None,
        "enforced_usage": entry.estimate.enforced if entry.estimate else None,
        "cost": _cost(entry) if entry.priced else None,
        "prefix_break": entry.miss,
        "added_ms": _milliseconds(exchange.added_seconds),
        "first_byte_ms": _milliseconds(exchange.first_byte_seconds),
        "total_ms": _milliseconds(exchange.total_seconds),
    }


def log_line_of(entry: Entry, record: dict[str, object]) -> dict[str, object]:
    """It leaves out the principal and the documents, since a purge cannot reach a log."""
    exchange, figures = entry.exchange, entry.figures
    line = {name: value for name in _LOGGED if (value := record[name])}
    if usage := exchange.usage:
        line.update(input_tokens=usage.input, cache_read_tokens=usage.cache_read, output_tokens=usage.output)
    if entry.priced:
        line.update(cost_usd=round(figures.cost_usd, 6), saved_usd=round(figures.direct_cost_usd - figures.cost_usd, 6))
    if exchange.cache != "bypass":
        line["response_cache"] = exchange.cache
    if entry.miss:
        line["prefix_break"] = entry.miss.cause.value
    return line


_LOGGED = (
    *("traceparent", "tenant", "api", "model", "status", "error", "observed", "tokens_received", "tokens_sent"),
    *("actions", "warnings", "failed_open", "added_ms", "total_ms"),
)


def _prompt(entry: Entry) -> dict[str, object] | None:
    shaped, conversation = entry.exchange.shaped, entry.exchange.conversation
    if not (shaped and conversation):
        return None
    return {
        "layout": shaped.layout,
        "budget": shaped.budget,
        "turns": len(conversation.history.items),
        "cut": shaped.cut,
        "folds": shaped.folds,
        "constraints_dropped": shaped.ledger.constraints_dropped if shaped.ledger else 0,
    }


def _cost(entry: Entry) -> dict[str, float | None]:
    figures = entry.figures
    return {
        "usd": figures.cost_usd,
        "direct_usd": figures.direct_cost_usd,
        "input_usd": figures.input_cost_usd,
        "direct_input_usd": figures.direct_input_cost_usd,
        "enforced_usd": figures.observed_enforced_cost_usd if entry.estimate and entry.estimate.enforced else None,
    }


def _documents(documents: frozenset[DocumentRef]) -> list[str]:
    names = sorted(each.id if each.version is None else f"{each.id}@{each.version}" for each in documents)
    return [_plain(name) for name in names[:MAX_LISTED]]


def _traceparent(header: str) -> str | None:
    found = _TRACEPARENT.match(header.strip())
    return found[0] if found else None


def _plain(text: str) -> str:
    """The caller's text, short and on one line."""
    text = text[:MAX_TEXT]
    return text if text.isprintable() else ascii(text)[1:-1]


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else int(seconds * 1e5) / 100

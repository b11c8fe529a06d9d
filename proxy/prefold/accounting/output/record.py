"""Builds a request's audit record and its search tags. They hold ids and counts, never prompt text."""

from enum import StrEnum, auto

from prefold.accounting.postings import Posting
from prefold.accounting.totals.trials import side_of
from prefold_policies.prompt.item import DocumentRef

MAX_TEXT = 200
MAX_LISTED = 100


def record_of(posting: Posting) -> dict[str, object]:
    """A value of None is unknown, or belongs to a phase that the request did not reach."""
    exchange, caller, policy = posting.exchange, posting.exchange.caller, posting.exchange.policy
    return {
        "time": exchange.started,
        "traceparent": exchange.traceparent,
        "tenant": caller.tenant if caller else None,
        "principal": caller.principal if caller else None,
        "key": posting.key_id,
        "conversation": (exchange.call and exchange.call.conversation_name) or (caller and caller.conversation_id),
        "api": str(exchange.api),
        "purpose": exchange.route.purpose,
        "model": _plain(exchange.model),
        "status": exchange.delivery.status,
        "error": exchange.delivery.error,
        "policy_version": policy.version if policy else None,
        "rules": policy.rules if policy else (),
        "trials": policy.trials if policy else (),
        "observed": exchange.observed,
        "documents": _documents(exchange.documents) if exchange.documents else (),
        "tokens_received": exchange.tokens_received,
        "tokens_sent": exchange.tokens_sent,
        "prompt": _prompt(posting),
        "actions": exchange.report.actions,
        "warnings": exchange.report.warnings,
        "failed_open": exchange.report.faults[-1].step if exchange.report.faults else None,
        "blocked_tools": list(map(_plain, exchange.delivery.blocked[:MAX_LISTED])) if exchange.delivery.blocked else (),
        "response_cache": exchange.cache.outcome,
        "response_cache_reason": exchange.cache.reason,
        "usage": exchange.delivery.usage,
        "direct_usage": posting.estimate.direct if posting.estimate else None,
        "enforced_usage": posting.estimate.enforced if posting.estimate else None,
        "cost": _cost(posting) if posting.priced else None,
        "prefix_break": posting.miss,
        "added_ms": _milliseconds(exchange.delivery.added_seconds),
        "first_byte_ms": _milliseconds(exchange.delivery.first_byte_seconds),
        "total_ms": _milliseconds(exchange.delivery.total_seconds),
    }


def _prompt(posting: Posting) -> dict[str, object] | None:
    shaped, conversation = posting.exchange.shaped, posting.exchange.conversation
    if not (shaped and conversation):
        return None
    return {
        "layout": shaped.layout,
        "budget": shaped.budget,
        "turns": len(conversation.history.items),
        "cut": shaped.cut,
        "folds": shaped.folds,
        "new_fold": bool(posting.figures.folds),
        "reads": shaped.reads,
        "reminder": bool(posting.figures.reminders),
        "notes": posting.figures.notes,
        "constraints_dropped": shaped.ledger.constraints_dropped if shaped.ledger else 0,
    }


def _cost(posting: Posting) -> dict[str, float | None]:
    figures = posting.figures
    return {
        "usd": figures.cost_usd,
        "direct_usd": figures.direct_cost_usd,
        "input_usd": figures.input_cost_usd,
        "direct_input_usd": figures.direct_input_cost_usd,
        "enforced_usd": figures.observed_enforced_cost_usd if posting.estimate and posting.estimate.enforced else None,
    }


def _documents(documents: frozenset[DocumentRef]) -> list[str]:
    names = sorted(each.id if each.version is None else f"{each.id}@{each.version}" for each in documents)
    return [_plain(name) for name in names[:MAX_LISTED]]


def _plain(text: str) -> str:
    """Shortens text that the caller chose, and keeps it on one line."""
    text = text[:MAX_TEXT]
    return text if text.isprintable() else ascii(text)[1:-1]


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else int(seconds * 1e5) / 100


NO_MODEL = "-"


class RecordTag(StrEnum):
    CONVERSATION = auto()
    MODEL = auto()
    KEY = auto()
    CAUSE = auto()
    EVENT = auto()
    SIDE = auto()
    LINE = auto()

    def of(self, value: str) -> str:
        return self + "=" + value


class Incident(StrEnum):
    FAILED = auto()
    UNIDENTIFIED = auto()  # refused before it had a tenant
    CONSTRAINTS_DROPPED = auto()


def tags_of(posting: Posting, record: dict[str, object], model_label: str) -> tuple[str, ...]:
    """Returns the tags by which lists find the record. A model is tagged by its name and by its metrics label."""
    caller, call, shaped = posting.exchange.caller, posting.exchange.call, posting.exchange.shaped
    tags = [RecordTag.MODEL.of(model_label or NO_MODEL)]
    if (model := str(record["model"])) != model_label:
        tags.append(RecordTag.MODEL.of(model))
    if conversation := record["conversation"]:
        tags.append(RecordTag.CONVERSATION.of(str(conversation)))
    if caller is None:
        tags.append(RecordTag.EVENT.of(Incident.UNIDENTIFIED))
    if posting.key_id:
        tags.append(RecordTag.KEY.of(posting.key_id))
    if posting.miss:
        tags.append(RecordTag.CAUSE.of(posting.miss.cause))
        if posting.miss.line_id:
            tags.append(RecordTag.LINE.of(posting.miss.line_id))
    if posting.figures.failed_requests:
        tags.append(RecordTag.EVENT.of(Incident.FAILED))
    if shaped and shaped.ledger and shaped.ledger.constraints_dropped:
        tags.append(RecordTag.EVENT.of(Incident.CONSTRAINTS_DROPPED))
    if call and call.effective.trials and call.conversation_name:
        tags += [RecordTag.SIDE.of(f"{side_of(rule, call)}.{rule}") for rule in call.effective.trials]
    return tuple(tags)

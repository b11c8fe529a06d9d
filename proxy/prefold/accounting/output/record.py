"""What the audit record says of a request: ids and counts, never prompt text."""

from enum import StrEnum, auto

from prefold.accounting.postings import Posting
from prefold.accounting.totals.trials import side_of
from prefold_policies.prompt.item import DocumentRef

MAX_TEXT = 200
MAX_LISTED = 100


def record_of(entry: Posting) -> dict[str, object]:
    """A value of None is unknown, or belongs to a phase that the request did not reach."""
    exchange, caller, policy = entry.exchange, entry.exchange.caller, entry.exchange.policy
    return {
        "time": exchange.started,
        "traceparent": exchange.traceparent,
        "tenant": caller.tenant if caller else None,
        "principal": caller.principal if caller else None,
        "key": entry.key_id,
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
        "prompt": _prompt(entry),
        "actions": exchange.report.actions,
        "warnings": exchange.report.warnings,
        "failed_open": exchange.report.faults[-1].step if exchange.report.faults else None,
        "blocked_tools": list(map(_plain, exchange.delivery.blocked[:MAX_LISTED])) if exchange.delivery.blocked else (),
        "response_cache": exchange.cache.outcome,
        "response_cache_reason": exchange.cache.reason,
        "usage": exchange.delivery.usage,
        "direct_usage": entry.estimate.direct if entry.estimate else None,
        "enforced_usage": entry.estimate.enforced if entry.estimate else None,
        "cost": _cost(entry) if entry.priced else None,
        "prefix_break": entry.miss,
        "added_ms": _milliseconds(exchange.delivery.added_seconds),
        "first_byte_ms": _milliseconds(exchange.delivery.first_byte_seconds),
        "total_ms": _milliseconds(exchange.delivery.total_seconds),
    }


def _prompt(entry: Posting) -> dict[str, object] | None:
    shaped, conversation = entry.exchange.shaped, entry.exchange.conversation
    if not (shaped and conversation):
        return None
    return {
        "layout": shaped.layout,
        "budget": shaped.budget,
        "turns": len(conversation.history.items),
        "cut": shaped.cut,
        "folds": shaped.folds,
        "new_fold": bool(entry.figures.folds),
        "reads": shaped.reads,
        "reminder": bool(entry.figures.reminders),
        "notes": entry.figures.notes,
        "constraints_dropped": shaped.ledger.constraints_dropped if shaped.ledger else 0,
    }


def _cost(entry: Posting) -> dict[str, float | None]:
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


def _plain(text: str) -> str:
    """The caller's text, short and on one line."""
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


def tags_of(entry: Posting, record: dict[str, object], model_label: str) -> tuple[str, ...]:
    """A model goes by its name, and by the label that its totals have."""
    caller, call, shaped = entry.exchange.caller, entry.exchange.call, entry.exchange.shaped
    tags = [RecordTag.MODEL.of(model_label or NO_MODEL)]
    if (model := str(record["model"])) != model_label:
        tags.append(RecordTag.MODEL.of(model))
    if conversation := record["conversation"]:
        tags.append(RecordTag.CONVERSATION.of(str(conversation)))
    if caller is None:
        tags.append(RecordTag.EVENT.of(Incident.UNIDENTIFIED))
    if entry.key_id:
        tags.append(RecordTag.KEY.of(entry.key_id))
    if entry.miss:
        tags.append(RecordTag.CAUSE.of(entry.miss.cause))
        if entry.miss.line_id:
            tags.append(RecordTag.LINE.of(entry.miss.line_id))
    if entry.figures.failed_requests:
        tags.append(RecordTag.EVENT.of(Incident.FAILED))
    if shaped and shaped.ledger and shaped.ledger.constraints_dropped:
        tags.append(RecordTag.EVENT.of(Incident.CONSTRAINTS_DROPPED))
    if call and call.effective.trials and call.conversation_name:
        tags += [RecordTag.SIDE.of(f"{side_of(rule, call)}.{rule}") for rule in call.effective.trials]
    return tuple(tags)

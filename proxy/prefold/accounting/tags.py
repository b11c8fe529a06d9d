"""What a request's record can be listed by, beside its tenant, principal and documents."""

from enum import StrEnum, auto

from prefold.accounting.books import Posting
from prefold.accounting.trials import side_of

NO_MODEL = "-"


class RecordTag(StrEnum):
    CONVERSATION = auto()
    MODEL = auto()
    KEY = auto()
    CAUSE = auto()
    EVENT = auto()
    SIDE = auto()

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
    elif caller.key_id:
        tags.append(RecordTag.KEY.of(caller.key_id))
    if entry.miss:
        tags.append(RecordTag.CAUSE.of(entry.miss.cause))
    if entry.figures.failed_requests:
        tags.append(RecordTag.EVENT.of(Incident.FAILED))
    if shaped and shaped.ledger and shaped.ledger.constraints_dropped:
        tags.append(RecordTag.EVENT.of(Incident.CONSTRAINTS_DROPPED))
    if call and call.effective.trials and call.conversation_name:
        tags += [RecordTag.SIDE.of(side_of(rule, call)) for rule in call.effective.trials]
    return tuple(tags)

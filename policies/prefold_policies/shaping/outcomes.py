"""What a request's headers, record and metrics can say was done to it. The values are public."""

from enum import StrEnum, auto


class Action(StrEnum):
    WITHHOLD = auto()
    FLAG_OUTDATED = auto()
    ORDER_TOOLS = auto()
    MOVE_VOLATILE = auto()
    INSTRUCTIONS = auto()
    CAP_RESULTS = auto()
    READ_BACK = auto()
    FOLD = auto()
    REMIND = auto()
    NOTE = auto()
    TRIM = auto()
    RECALL = auto()
    MARK = auto()
    NO_STORE = auto()
    DROP_STALE_REASONING = auto()
    VENDOR_COMPACTION = auto()


class Caution(StrEnum):
    """A warning about a request. The name `Warning` belongs to Python."""

    VOLATILE_HEAD = auto()
    CONSTRAINTS_DROPPED = auto()
    BUDGET_NOT_ENFORCED = auto()
    OVER_BUDGET = auto()
    OVER_BUDGET_FOR_COMPACTION = auto()
    OVER_BUDGET_FROZEN = auto()
    DOCUMENT_WITHHELD = auto()
    DOCUMENT_OUTDATED = auto()
    DOCUMENTS_UNCHECKED = auto()
    DOUBTFUL_MARKER = auto()
    STORE_UNAVAILABLE = auto()
    UNREADABLE_BODY = auto()
    FAILED_OPEN = auto()
    RETRIED_WITHOUT_MARKS = auto()
    RETRIED_WITHOUT_USAGE = auto()
    RETRIED_WITHOUT_BINDING = auto()
    RETRIED_WITHOUT_COMPACTION = auto()
    RETRIED_WITHOUT_REMINDER = auto()
    RETRIED_WITHOUT_REASONING = auto()
    RETRIED_WITHOUT_SALT = auto()
    RETRIED_TIGHTER = auto()
    SHAPED_BY_LESSON = auto()
    PROMPT_TRUNCATED = auto()
    UNDERCOUNTED = auto()

"""How OpenAI refuses a Responses request."""

from prefold.apis.common.parts import as_dict
from prefold.apis.common.refusals import Extra, Wording
from prefold.apis.replies.events import Event, write_json


def _error_in(event: Event) -> bytes | None:
    body = event.read()
    match body.get("type"):
        case "response.created" | "response.queued" | "response.in_progress":
            return None
        case "response.failed":  # the rest of it repeats the request's instructions, which may hold any words
            return write_json(as_dict(body.get("response")).get("error"))
        case "error":
            return event.data
    return b""


REFUSALS = Wording(
    overflow=r"exceeds the context window",
    extras={Extra.MARKS: r"prompt_cache_breakpoint", Extra.COMPACTION: r"context_management|compact_threshold"},
    error_in=_error_in,
)

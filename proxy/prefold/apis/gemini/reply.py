"""Reads Gemini replies. A stream is a series of whole replies, as events or as one JSON array."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from prefold.apis.gemini.screen import GeminiScreen
from prefold.apis.replies import Replies
from prefold.apis.replies.counts import Count, decoded
from prefold.apis.replies.events import Json, write_event, write_json
from prefold.apis.replies.fitness import Fitness, Unfit
from prefold.apis.replies.screening import CallChecker
from prefold.apis.replies.usage import Usage, billing_for
from prefold.errors import Refusal


class _Counts(Struct, rename="camel"):
    prompt_token_count: Count = None
    tool_use_prompt_token_count: Count = None
    cached_content_token_count: Count = None
    candidates_token_count: Count = None
    thoughts_token_count: Count = None
    service_tier: object = None
    traffic_type: object = None  # Vertex's: ON_DEMAND, ON_DEMAND_FLEX and so on

    @property
    def service(self) -> str:
        return str(self.service_tier or self.traffic_type or "").lower().removeprefix("on_demand_")


class _Reply(Struct, rename="camel"):
    usage_metadata: _Counts | None = None


_REPLY: msgspec.json.Decoder[_Reply | list[_Reply]] = msgspec.json.Decoder(_Reply | list[_Reply], strict=False)
_SERVER_TOOL_FIELDS = ("groundingMetadata", "urlContextMetadata")
_SERVER_TOOL_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class GeminiReplies(Replies):
    usage_bytes = b'"promptTokenCount"'
    end_bytes = b'"finishReason"'

    def usage(self, documents: Iterable[bytes]) -> Usage | None:
        for document in decoded(documents, _REPLY):
            for reply in reversed(document) if isinstance(document, list) else [document]:
                counts = reply.usage_metadata
                if counts and counts.prompt_token_count is not None:
                    return Usage(
                        input=counts.prompt_token_count + (counts.tool_use_prompt_token_count or 0),
                        cache_read=counts.cached_content_token_count or 0,
                        output=(counts.candidates_token_count or 0) + (counts.thoughts_token_count or 0),
                        billing=billing_for(counts.service),
                    )
        return None

    def judge(self, body: Json, fitness: Fitness) -> None:
        if body.get("error"):
            fitness.reject(Unfit.ERROR)
        for candidate in body.get("candidates") or ():
            _judge_candidate(candidate, fitness)

    def screen(self, checker: CallChecker) -> GeminiScreen:
        return GeminiScreen(checker)

    def error_body(self, refusal: Refusal) -> bytes:
        return write_json(_error(refusal))

    def error_event(self, refusal: Refusal) -> bytes:
        return write_event(_error(refusal), line_end=b"\r\n")


def _judge_candidate(candidate: Json, fitness: Fitness) -> None:
    index = candidate.get("index") or 0
    fitness.begin(index)
    if reason := candidate.get("finishReason"):
        fitness.end(index, well=reason == "STOP")
    parts = (candidate.get("content") or {}).get("parts") or ()
    for part in parts:
        if not part.get("thought"):
            fitness.note_content(part.get("text"), "functionCall" in part, "inlineData" in part)
    if any(map(candidate.get, _SERVER_TOOL_FIELDS)) or any(
        kind in part for part in parts for kind in _SERVER_TOOL_PARTS
    ):
        fitness.reject(Unfit.SERVER_TOOL)
    if any("fileData" in part for part in parts):
        fitness.reject(Unfit.SERVER_STATE)


def _error(refusal: Refusal) -> Json:
    status = _STATUSES.get(refusal.status, "INTERNAL" if refusal.status >= 500 else "INVALID_ARGUMENT")
    cause = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": refusal.code, "domain": "prefold"}
    return {"error": {"code": refusal.status, "message": refusal.message, "status": status, "details": [cause]}}


REPLIES = GeminiReplies()

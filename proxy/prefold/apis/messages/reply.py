"""Reads Anthropic Messages replies."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from prefold.apis.messages.screen import MessagesScreen
from prefold.apis.replies import Replies
from prefold.apis.replies.counts import Count, decoded
from prefold.apis.replies.events import Json, write_event, write_json
from prefold.apis.replies.fitness import Fitness, Unfit
from prefold.apis.replies.screening import CallChecker
from prefold.apis.replies.usage import AdvisorPass, Usage, billing_for, total_of
from prefold.errors import Refusal


class _Lifetimes(Struct):
    ephemeral_1h_input_tokens: Count = None


class _Counts(Struct):
    input_tokens: Count = None  # excludes the next two
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: _Lifetimes | None = None
    output_tokens: Count = None
    iterations: "list[_Counts] | None" = None
    speed: str | None = None
    type: str | None = None  # of an iteration, as is the next
    model: str | None = None

    def as_usage(self) -> Usage:
        read, write = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        long_write = (self.cache_creation or _Lifetimes()).ephemeral_1h_input_tokens or 0
        total = (self.input_tokens or 0) + read + write
        return Usage(total, read, write, long_write, self.output_tokens or 0, total if self.type == "compaction" else 0)


class _Reply(Struct):
    usage: _Counts | None = None
    message: "_Reply | None" = None  # in `message_start`


_REPLY = msgspec.json.Decoder(_Reply, strict=False)
_GOOD_ENDS = ("end_turn", "stop_sequence", "tool_use", "compaction")
_SELF_CONTAINED = ("text", "thinking", "redacted_thinking", "tool_use", "compaction")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class MessagesReplies(Replies):
    usage_bytes = b'put_tokens"'
    end_bytes = b'"message_stop"'

    def usage(self, documents: Iterable[bytes]) -> Usage | None:
        reports = filter(None, ((reply.message or reply).usage for reply in decoded(documents, _REPLY)))
        # A stream's counts are cumulative: each field's newest value stands.
        counts = _Counts(*map(_first_given, zip(*map(astuple, reports), strict=True)))  # type: ignore[arg-type]
        if counts.input_tokens is None:
            return None
        return _itemised(counts)

    def judge(self, body: Json, fitness: Fitness) -> None:
        kind = body.get("type")
        if kind == "error":
            fitness.reject(Unfit.ERROR)
        elif kind == "message_start":
            fitness.begin("stream")
            _judge_message(body["message"], fitness)
        elif kind == "content_block_start":
            _judge_message({"content": [body["content_block"]]}, fitness)
        elif kind == "content_block_delta":
            fitness.note_content(body["delta"].get("text"))
        elif kind == "message_stop":
            fitness.end("stream")
        else:
            _judge_message(body["delta"] if kind == "message_delta" else body, fitness)

    def screen(self, checker: CallChecker) -> MessagesScreen:
        return MessagesScreen(checker)

    def error_body(self, refusal: Refusal) -> bytes:
        return write_json(_error(refusal))

    def error_event(self, refusal: Refusal) -> bytes:
        return write_event(_error(refusal), "error")


def _itemised(counts: _Counts) -> Usage:
    """The reply's own counts are the sum of the model's passes. Compaction and an advisor are billed on top."""
    own: list[Usage] = []
    compactions: list[Usage] = []
    advice = []
    for each in counts.iterations or ():
        if each.type == "advisor_message":
            advice.append(AdvisorPass(each.model or "", each.as_usage()))
        else:
            (compactions if each.type == "compaction" else own).append(each.as_usage())
    reported = counts.as_usage()
    passes = (*(own if len(own) > 1 and _add_up(own, reported) else [reported]), *compactions)
    if len(passes) == 1:
        return replace(reported, billing=billing_for(counts.speed, (), advice))
    return replace(total_of(passes), billing=billing_for(counts.speed, passes, advice))


def _add_up(passes: list[Usage], reported: Usage) -> bool:
    """True if the passes sum to the totals. They do not if another model took over, or a gateway rewrote them."""
    total = total_of(passes)
    return (total.input, total.output) == (reported.input, reported.output)


def _first_given(values: Iterable[object]) -> object:
    return next((value for value in values if value is not None), None)


def _judge_message(message: Json, fitness: Fitness) -> None:
    if reason := message.get("stop_reason"):
        fitness.end(well=reason in _GOOD_ENDS)
    if message.get("container"):
        fitness.reject(Unfit.SERVER_STATE)
    for block in message.get("content") or ():
        fitness.note_content(block.get("text"), block.get("type") in ("tool_use", "compaction"))
        if block.get("type") not in _SELF_CONTAINED:
            fitness.reject(Unfit.SERVER_TOOL)  # an unknown block is taken for one


def _error(refusal: Refusal) -> Json:
    kind = _ERROR_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
    details = {"error_code": refusal.code}
    return {"type": "error", "error": {"type": kind, "message": refusal.message, "details": details}}


REPLIES = MessagesReplies()

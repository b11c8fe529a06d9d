"""Reads replies of the Responses API, and those of its compact route."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from prefold.apis.chat.reply import openai_error
from prefold.apis.replies import Replies
from prefold.apis.replies.counts import Count, decoded
from prefold.apis.replies.events import Json, write_event, write_json
from prefold.apis.replies.fitness import Fitness, Unfit
from prefold.apis.replies.screening import CallChecker
from prefold.apis.replies.usage import Usage, billing_for
from prefold.apis.responses.screen import ResponsesScreen, call_in
from prefold.errors import Refusal


class _Lifetimes(Struct):
    ttl_12h_tokens: Count = None


class _Details(Struct):
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    cache_write_tokens_details: _Lifetimes | None = None


class _Counts(Struct):
    input_tokens: Count = None
    input_tokens_details: _Details | None = None
    output_tokens: Count = None


class _Reply(Struct):
    usage: _Counts | None = None
    service_tier: object = None
    response: "_Reply | None" = None  # in an event


_REPLY = msgspec.json.Decoder(_Reply, strict=False)
_UNFINISHED = ("queued", "in_progress")
_SELF_CONTAINED = ("message", "reasoning", "compaction", "configuration_update")
# `store` is not among these: it defaults to true, and a replayed id still resolves for the same credential.
_SERVER_STATE = ("background", "conversation", "previous_response_id")


class ResponsesReplies(Replies):
    usage_bytes = b'"input_tokens"'
    end_bytes = b'"response.completed"'

    def usage(self, documents: Iterable[bytes]) -> Usage | None:
        for reply in decoded(documents, _REPLY):
            counts = (reply.response or reply).usage
            if counts and counts.input_tokens is not None:
                details = counts.input_tokens_details or _Details()
                return Usage(
                    input=counts.input_tokens,
                    cache_read=details.cached_tokens or 0,
                    cache_write=details.cache_write_tokens or 0,
                    long_cache_write=(details.cache_write_tokens_details or _Lifetimes()).ttl_12h_tokens or 0,
                    output=counts.output_tokens or 0,
                    billing=billing_for((reply.response or reply).service_tier),
                )
        return None

    def judge(self, body: Json, fitness: Fitness) -> None:
        kind = body.get("type")
        if kind == "response.output_item.done":
            _judge_item(body["item"], fitness)
        elif kind == "error":
            fitness.reject(Unfit.ERROR)
        elif kind is None or "response" in body:
            _judge_response(body.get("response") or body, fitness)

    def screen(self, checker: CallChecker) -> ResponsesScreen:
        return ResponsesScreen(checker)

    def error_body(self, refusal: Refusal) -> bytes:
        return write_json(openai_error(refusal))

    def error_event(self, refusal: Refusal) -> bytes:
        # The flat form is the documented one, but the SDK raises only on the nested one.
        flat = {"type": "error", "code": refusal.code, "message": refusal.message, "param": None, "sequence_number": 0}
        return write_event({**flat, **openai_error(refusal)}, "error")


def _judge_response(response: Json, fitness: Fitness) -> None:
    status = "completed" if response.get("object") == "response.compaction" else response.get("status")
    if status == "failed" or response.get("error"):
        fitness.reject(Unfit.ERROR)
    if any(map(response.get, _SERVER_STATE)):
        fitness.reject(Unfit.SERVER_STATE)
    if status and status not in _UNFINISHED:
        fitness.end(well=status == "completed")
        for item in response.get("output") or ():
            _judge_item(item, fitness)


def _judge_item(item: Json, fitness: Fitness) -> None:
    kind = item.get("type")
    if kind == "message":
        fitness.note_content(*(part.get("text") or part.get("refusal") for part in item.get("content") or ()))
    else:
        fitness.note_content(kind != "reasoning")
    if kind not in _SELF_CONTAINED and call_in(item) is None:  # an unknown item is taken for a server's tool
        fitness.reject(Unfit.SERVER_TOOL)
    elif kind == "mcp_approval_request":
        fitness.reject(Unfit.SERVER_STATE)
    elif kind == "reasoning" and not (item.get("encrypted_content") or item.get("content")):
        fitness.reject(Unfit.SERVER_STATE)  # it is only an id


REPLIES = ResponsesReplies()

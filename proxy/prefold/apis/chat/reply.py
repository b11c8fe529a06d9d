"""Reads Chat Completions replies, from OpenAI and the servers that imitate it."""

import re
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from prefold.apis.chat.screen import ChatScreen
from prefold.apis.replies import Replies
from prefold.apis.replies.counts import Count, decoded
from prefold.apis.replies.events import Event, Json, events_in, spans_containing, write_event, write_json
from prefold.apis.replies.fitness import DONE, Fitness, Unfit
from prefold.apis.replies.screening import CallChecker
from prefold.apis.replies.usage import Usage, billing_for
from prefold.errors import Refusal


class _Details(Struct, frozen=True):
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    cache_creation_input_tokens: Count = None  # Qwen


class _Counts(Struct, frozen=True):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    prompt_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: Count = None  # DeepSeek
    cached_tokens: Count = None  # Kimi


class _Timings(Struct, frozen=True):  # llama.cpp
    prompt_n: Count = None  # excludes `cache_n`
    cache_n: Count = None
    predicted_n: Count = None


class _Reply(Struct):
    usage: _Counts | None = None
    timings: _Timings | None = None
    service_tier: object = None


class _Chunk(Struct):
    choices: list[object] | None = None
    usage: object = None
    error: object = None
    timings: object = None


_REPLY = msgspec.json.Decoder(_Reply, strict=False)
_CHUNK = msgspec.json.Decoder(_Chunk)
_NULL_USAGE = re.compile(rb', *"usage" *: *null|"usage" *: *null *, *')
_NO_NEWS = [{"index": 0, "delta": {}, "finish_reason": None}]
_GOOD_ENDS = ("stop", "tool_calls", "function_call")
_ANSWER_FIELDS = ("content", "refusal", "tool_calls", "function_call", "images")
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ChatReplies(Replies):
    usage_bytes = b'"prompt_'
    end_bytes = b"[DONE]"

    def usage(self, documents: Iterable[bytes]) -> Usage | None:
        return next(filter(None, map(_usage_of, decoded(documents, _REPLY))), None)

    def hide_usage(self, run: bytes) -> bytes:
        # A quote inside a JSON string is escaped, so these bytes cannot be part of the model's text.
        run = run.replace(b',"usage":null', b"")
        if run.find(b'"usage"') < 0:
            return run
        run = run.replace(b', "usage": null', b"")
        pieces, end = [], len(run)
        for span in spans_containing(run, b'"usage"'):
            events = events_in(_NULL_USAGE.sub(b"", run[span]))
            pieces += [run[span.stop : end], b"".join(map(_without_usage, events))]
            end = span.start
        return b"".join([run[:end], *reversed(pieces)])

    def judge(self, body: Json, fitness: Fitness) -> None:
        if body.get("error"):
            fitness.reject(Unfit.ERROR)
        if body.get("citations") or body.get("search_results"):
            fitness.reject(Unfit.SERVER_TOOL)
        for choice in body.get("choices") or ():
            _judge_choice(choice, fitness)

    def screen(self, checker: CallChecker) -> ChatScreen:
        return ChatScreen(checker)

    def error_body(self, refusal: Refusal) -> bytes:
        return write_json(openai_error(refusal))

    def error_event(self, refusal: Refusal) -> bytes:
        return write_event(openai_error(refusal))


def openai_error(refusal: Refusal) -> Json:
    kind = "server_error" if refusal.status >= 500 else _ERROR_TYPES.get(refusal.status, "invalid_request_error")
    return {"error": {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}}


def _usage_of(reply: _Reply) -> Usage | None:
    counts, timings = reply.usage or _Counts(), reply.timings or _Timings()
    reused = timings.cache_n or 0
    if not counts.prompt_tokens:  # no prompt is empty: a zero is a placeholder
        if timings.prompt_n is None:
            return None
        return Usage(input=timings.prompt_n + reused, cache_read=reused, output=timings.predicted_n or 0)
    details = counts.prompt_tokens_details or _Details()
    return Usage(
        input=counts.prompt_tokens,
        cache_read=details.cached_tokens or counts.prompt_cache_hit_tokens or counts.cached_tokens or reused,
        cache_write=details.cache_write_tokens or details.cache_creation_input_tokens or 0,
        # Some servers count reasoning in the total alone.
        output=max(counts.completion_tokens or 0, (counts.total_tokens or 0) - counts.prompt_tokens),
        billing=billing_for(reply.service_tier),
    )


def _without_usage(event: Event) -> bytes:
    """A chunk that holds only usage goes, since a client that did not ask may not expect one without choices.

    llama.cpp puts its `timings` in the last chunk, whichever that is. They go on in a chunk with an empty delta.
    """
    for chunk in decoded([event.data], _CHUNK) if b'"usage"' in event.data else ():
        if chunk.usage is not None and not chunk.choices and not chunk.error:
            rest = {name: value for name, value in event.read().items() if name != "usage"}
            return write_event(rest | {"choices": _NO_NEWS}) if chunk.timings else b""
    return event.raw


def _judge_choice(choice: Json, fitness: Fitness) -> None:
    index, reason = choice.get("index") or 0, choice.get("finish_reason")
    fitness.begin(index)
    if "delta" in choice:
        fitness.begin(DONE)
    if reason:
        fitness.end(index, well=reason in _GOOD_ENDS)
    if reason == "error" or choice.get("error"):
        fitness.reject(Unfit.ERROR)
    message = choice.get("message") or choice.get("delta") or {}
    fitness.note_content(*map(message.get, _ANSWER_FIELDS))
    if message.get("annotations") or message.get("executed_tools"):
        fitness.reject(Unfit.SERVER_TOOL)
    if message.get("audio"):  # a later turn refers to it by an id that expires
        fitness.reject(Unfit.SERVER_STATE)


REPLIES = ChatReplies()

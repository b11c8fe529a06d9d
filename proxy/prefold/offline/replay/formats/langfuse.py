"""Langfuse's observations, from its API, its tables or its export to blob storage. A generation is one request."""

from collections.abc import Iterator
from typing import Any

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.common.rawjson import Unreadable, dumps
from prefold.apis.replies.usage import Usage
from prefold.offline.replay.formats.gateways import FAILED, NOT_A_REPLY, body_from, logged_request, start_time
from prefold.offline.replay.recording import Entry, Json, LoggedRequest, NotALog, Reader, count, unquoted

SOURCE = "Langfuse"

_START = ("startTime", "start_time")
_LIFETIMES = ("_5m", "_1h")


class Langfuse(Reader):
    def knows(self, fields: Fields) -> bool:
        is_observation = "type" in fields and fields.keys() & {"traceId", "trace_id"} and fields.keys() & _START
        is_trace = "timestamp" in fields and fields.keys() & {"bookmarked", "observations"}
        return bool(is_observation or is_trace) and "messages" not in fields

    def read(self, line: int, value: Json) -> Iterator[Entry]:
        observations = [value] if "type" in value else list(filter(as_dict, as_list(value.get("observations"))))
        if not observations:  # A trace's own input is the application's, and not the prompt.
            raise NotALog("this is a Langfuse trace without its generations; export the observations")
        for observation in observations:
            model = as_text(_first(observation, "model", "providedModelName", "provided_model_name"))
            if as_text(observation.get("type")).strip().upper() != "GENERATION" or "embedding" in model:
                yield NOT_A_REPLY
            elif observation.get("level") == "ERROR":
                yield FAILED
            else:
                yield from _generation(line, observation, model)


def _first(value: Json, *names: str) -> Any:
    return next((unquoted(value[name]) for name in names if value.get(name)), None)


def _generation(line: int, value: Json, model: str) -> Iterator[Entry]:
    if not (prompt := _first(value, "input")):
        raise Unreadable("this Langfuse generation has no `input`; export it with its input and output")
    body = body_from(prompt, as_dict(_first(value, "modelParameters", "model_parameters")))
    usage = _usage(as_dict(_first(value, "usageDetails", "usage_details")))  # The older `usage` has no cache counts.
    time = start_time(next((value[name] for name in _START if name in value), None), "startTime")
    logged = LoggedRequest(None, model, as_text(value.get("id")), time, usage)
    return logged_request(line, SOURCE, _from_langchain(body), logged)


def _usage(details: Json) -> Usage:
    """Each integration names the kinds of token its own way, and not all of them count each token once."""

    def tokens(*words: str) -> int:
        return sum(count(amount) for name, amount in details.items() if any(word in name for word in words))

    # Cache writes come as one count, as a count for each lifetime, or as both.
    by_lifetime = tokens(*_LIFETIMES)
    undivided = tokens("cache_creation", "cache_write", *_LIFETIMES) - by_lifetime
    total, output = count(details.get("total")), tokens("output")
    return Usage(
        input=total - output if total > output else tokens("input") - min(by_lifetime, undivided),
        cache_read=tokens("cache_read", "cached"),
        cache_write=max(by_lifetime, undivided),
        long_cache_write=tokens("_1h"),
    )


def _from_langchain(body: Json) -> Json:
    """Rewrites what LangChain's callback logs. It lists each tool as a message, and has its own form for a call."""
    messages, tools = [], []
    for message in map(as_dict, as_list(body.get("messages"))):
        if message.get("role") == "tool" and "tool_call_id" not in message and as_dict(message.get("content")):
            tools.append(message["content"])
        elif calls := as_list(message.get("tool_calls")):
            blocks = [block for block in as_list(message.get("content")) if as_dict(block).get("type") != "tool_use"]
            content = blocks or as_text(message.get("content"))
            messages.append(message | {"content": content, "tool_calls": [_call(as_dict(call)) for call in calls]})
        else:
            messages.append(message)
    return body | ({"messages": messages} if messages else {}) | ({"tools": tools} if tools else {})


def _call(call: Json) -> Json:
    if "args" not in call:
        return call
    function = {"name": call.get("name"), "arguments": dumps(call["args"]).decode()}
    return {"id": call.get("id"), "type": "function", "function": function}

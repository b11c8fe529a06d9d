"""Replies as each provider sends them, whole or as a stream of events."""

import json
import struct
from zlib import crc32

from prefold.apis.replies.usage import Usage
from prefold_policies.prompt.conversation import Api

USAGE = Usage(input=100, output=5)
EVENT_STREAM = "application/vnd.amazon.eventstream"


def reply_body(api, *, text="ok", calls=(), usage=USAGE, signature=None):
    """`calls` holds (id, name, arguments as JSON text). `signature` adds the API's signed reasoning."""
    return _BODIES[Api(api)](text, calls, usage, signature)


def reply_events(api, *, text="ok", calls=(), usage=USAGE, include_usage=True, signature=None):
    """One event in each element. Text comes a word at a time; `include_usage` matters to Chat alone."""
    if api == Api.CHAT:
        return list(_chat_events(text, calls, usage if include_usage else None, signature))
    return list(_STREAMS[Api(api)](text, calls, usage, signature))


SSE_APIS = [api for api in Api if api is not Api.CONVERSE]


def stream_type(api):
    return EVENT_STREAM if api == Api.CONVERSE else "text/event-stream"


def sse(data, name=None, end="\n"):
    head = f"event: {name}{end}" if name else ""
    return f"{head}data: {json.dumps(data, ensure_ascii=False, separators=(',', ':'))}{end}{end}".encode()


def _words(text):
    first, *rest = text.split(" ")
    return [word for word in (first, *(" " + word for word in rest)) if word]


def _pieces(arguments):
    return [arguments[start : start + 8] for start in range(0, len(arguments), 8)]


# Chat Completions

_CHAT = {"id": "chatcmpl-1", "created": 1_790_000_000, "model": "test-model"}


def _chat_usage(usage):
    return usage and {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
    }


def _chat_calls(calls, signature):
    made = [{"id": id, "type": "function", "function": {"name": name, "arguments": text}} for id, name, text in calls]
    if made and signature:
        made[0]["extra_content"] = {"google": {"thought_signature": signature}}
    return made


def _chat_body(text, calls, usage, signature):
    message = {"role": "assistant", "content": text or None, "refusal": None, "annotations": []}
    if calls:
        message["tool_calls"] = _chat_calls(calls, signature)
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "tool_calls" if calls else "stop"}
    return {**_CHAT, "object": "chat.completion", "choices": [choice], "usage": _chat_usage(usage)}


def chat_chunk(delta, finish_reason=None, index=0, **more):
    choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    return sse({**_CHAT, "object": "chat.completion.chunk", "choices": [choice], **more})


def _chat_events(text, calls, usage, signature):
    more = {"usage": None} if usage else {}
    yield chat_chunk({"role": "assistant", "content": "" if text else None, "refusal": None}, **more)
    for word in _words(text):
        yield chat_chunk({"content": word}, **more)
    for index, call in enumerate(_chat_calls(calls, signature)):
        opening = {"index": index, **call, "function": {**call["function"], "arguments": ""}}
        yield chat_chunk({"tool_calls": [opening]}, **more)
        for piece in _pieces(call["function"]["arguments"]):
            yield chat_chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}, **more)
    yield chat_chunk({}, "tool_calls" if calls else "stop", **more)
    if usage:
        yield sse({**_CHAT, "object": "chat.completion.chunk", "choices": [], "usage": _chat_usage(usage)})
    yield b"data: [DONE]\n\n"


# Responses


def _responses_usage(usage):
    if not usage:
        return None
    lifetimes = {"ttl_12h_tokens": usage.long_cache_write, "ttl_30m_tokens": usage.cache_write - usage.long_cache_write}
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
            "cache_write_tokens_details": lifetimes,
        },
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input + usage.output,
    }


def _responses_body(text, calls, usage, signature):
    output = []
    if signature:
        output.append({"id": "rs_1", "type": "reasoning", "summary": [], "encrypted_content": signature})
    if text:
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        output.append({"id": "msg_1", "type": "message", "status": "completed", "role": "assistant", "content": [part]})
    for id, name, arguments in calls:
        call = {"call_id": id, "name": name, "arguments": arguments}
        output.append({"id": f"fc_{id}", "type": "function_call", "status": "completed", **call})
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1_790_000_000,
        "status": "completed",
        "background": False,
        "error": None,
        "incomplete_details": None,
        "model": "test-model",
        "output": output,
        "parallel_tool_calls": True,
        "previous_response_id": None,
        "store": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _responses_usage(usage),
    }


def _item_steps(item):
    own = {"item_id": item["id"]}
    if item["type"] == "message":
        [part] = item["content"]
        own["content_index"] = 0
        yield "output_item.added", {"item": {**item, "status": "in_progress", "content": []}}
        yield "content_part.added", {**own, "part": {**part, "text": ""}}
        for word in _words(part["text"]):
            yield "output_text.delta", {**own, "delta": word, "logprobs": []}
        yield "output_text.done", {**own, "text": part["text"], "logprobs": []}
        yield "content_part.done", {**own, "part": part}
    elif item["type"] in ("function_call", "custom_tool_call"):
        field = "arguments" if item["type"] == "function_call" else "input"
        yield "output_item.added", {"item": {**item, "status": "in_progress", field: ""}}
        for piece in _pieces(item[field]):
            yield f"{item['type']}_{field}.delta", {**own, "delta": piece}
        yield f"{item['type']}_{field}.done", {**own, field: item[field]}
    else:
        yield "output_item.added", {"item": item}
    yield "output_item.done", {"item": item}


def responses_events(body):
    """The stream that ends in this response."""
    begun = {"response": {**body, "status": "in_progress", "output": [], "usage": None}}
    steps = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(body["output"]):
        steps += [(kind, {"output_index": index, **fields}) for kind, fields in _item_steps(item)]
    steps.append((body["status"], {"response": body}))
    return [
        sse({"type": f"response.{kind}", "sequence_number": number, **fields}, f"response.{kind}")
        for number, (kind, fields) in enumerate(steps)
    ]


# Anthropic Messages


def _messages_usage(usage):
    if not usage:
        return None
    counts = {
        "input_tokens": usage.input - usage.cache_read - usage.cache_write - usage.compaction_input,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write - usage.long_cache_write,
            "ephemeral_1h_input_tokens": usage.long_cache_write,
        },
        "output_tokens": usage.output,
    }
    if usage.compaction_input:
        compaction = {"type": "compaction", "input_tokens": usage.compaction_input, "output_tokens": 0}
        counts["iterations"] = [compaction, {"type": "message", **counts}]
    return counts


def _messages_body(text, calls, usage, signature):
    content = [{"type": "thinking", "thinking": "Let me see.", "signature": signature}] if signature else []
    content += [{"type": "text", "text": text}] if text else []
    content += [{"type": "tool_use", "id": id, "name": name, "input": json.loads(text)} for id, name, text in calls]
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "test-model",
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": _messages_usage(usage),
    }


def messages_event(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def _messages_blocks(text, calls, signature):
    if signature:
        thought = {"type": "thinking_delta", "thinking": "Let me see."}
        signed = {"type": "signature_delta", "signature": signature}
        yield {"type": "thinking", "thinking": "", "signature": ""}, [thought, signed]
    if text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": word} for word in _words(text)]
    for id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *_pieces(arguments)]]
        yield {"type": "tool_use", "id": id, "name": name, "input": {}}, deltas


def _messages_events(text, calls, usage, signature):
    counts = _messages_usage(usage)
    opening = counts and {**counts, "output_tokens": 1, "iterations": None}
    message = {**_messages_body("", (), None, None), "stop_reason": None, "usage": opening}
    yield messages_event("message_start", message=message)
    yield messages_event("ping")
    for index, (block, deltas) in enumerate(_messages_blocks(text, calls, signature)):
        yield messages_event("content_block_start", index=index, content_block=block)
        for delta in deltas:
            yield messages_event("content_block_delta", index=index, delta=delta)
        yield messages_event("content_block_stop", index=index)
    closing = counts and {name: count for name, count in counts.items() if name != "cache_creation"}
    delta = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    yield messages_event("message_delta", delta=delta, usage=closing)
    yield messages_event("message_stop")


# Gemini


def _gemini_parts(texts, calls, signature):
    parts = [{"text": text} for text in texts if text]
    parts += [{"functionCall": {"id": id, "name": name, "args": json.loads(text)}} for id, name, text in calls]
    parts = parts or [{"text": ""}]
    if signature:
        parts[-len(calls) if calls else -1]["thoughtSignature"] = signature
    return parts


def gemini_chunk(parts, finish_reason=None, usage=None):
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
    if finish_reason:
        candidate["finishReason"] = finish_reason
    chunk = {"candidates": [candidate], "modelVersion": "test-model", "responseId": "reply-1"}
    if usage:
        chunk["usageMetadata"] = {
            "promptTokenCount": usage.input,
            **({"cachedContentTokenCount": usage.cache_read} if usage.cache_read else {}),
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.input + usage.output,
        }
    return chunk


def _gemini_body(text, calls, usage, signature):
    return gemini_chunk(_gemini_parts([text], calls, signature), "STOP", usage)


def _gemini_events(text, calls, usage, signature):
    *earlier, last = _gemini_parts(_words(text), calls, signature)
    for part in earlier:
        yield sse(gemini_chunk([part], usage=usage and Usage(input=usage.input)), end="\r\n")
    yield sse(gemini_chunk([last], "STOP", usage), end="\r\n")


# Bedrock Converse


def frame(payload, **headers):
    head = b""
    for name, value in headers.items():
        name = b":" + name.replace("_", "-").encode()
        head += bytes([len(name)]) + name + b"\x07" + len(value).to_bytes(2) + value.encode()
    prelude = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = prelude + crc32(prelude).to_bytes(4) + head + payload
    return message + crc32(message).to_bytes(4)


def converse_event(kind, **fields):
    """Bedrock pads each event with `p`."""
    payload = json.dumps(fields | {"p": "abcdef"}, ensure_ascii=False, separators=(",", ":")).encode()
    return frame(payload, event_type=kind, content_type="application/json", message_type="event")


def _converse_usage(usage):
    if not usage:
        return None
    lifetimes = {"1h": usage.long_cache_write, "5m": usage.cache_write - usage.long_cache_write}
    return {
        "inputTokens": usage.input - usage.cache_read - usage.cache_write,
        "outputTokens": usage.output,
        "totalTokens": usage.input + usage.output,
        "cacheReadInputTokens": usage.cache_read,
        "cacheWriteInputTokens": usage.cache_write,
        "cacheDetails": [{"ttl": ttl, "inputTokens": tokens} for ttl, tokens in lifetimes.items() if tokens],
    }


def _converse_body(text, calls, usage, signature):
    thought = {"reasoningContent": {"reasoningText": {"text": "Let me see.", "signature": signature}}}
    content = [thought] if signature else []
    content += [{"text": text}] if text else []
    content += [{"toolUse": {"toolUseId": id, "name": name, "input": json.loads(text)}} for id, name, text in calls]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if calls else "end_turn",
        "usage": _converse_usage(usage),
        "metrics": {"latencyMs": 1},
    }


def _converse_blocks(text, calls, signature):
    """Only a call has an event that starts it."""
    if signature:
        yield None, [{"reasoningContent": {"text": "Let me see."}}, {"reasoningContent": {"signature": signature}}]
    if text:
        yield None, [{"text": word} for word in _words(text)]
    for id, name, arguments in calls:
        yield (
            {"toolUse": {"toolUseId": id, "name": name}},
            [{"toolUse": {"input": each}} for each in _pieces(arguments)],
        )


def _converse_events(text, calls, usage, signature):
    yield converse_event("messageStart", role="assistant")
    for index, (start, deltas) in enumerate(_converse_blocks(text, calls, signature)):
        if start:
            yield converse_event("contentBlockStart", contentBlockIndex=index, start=start)
        for delta in deltas:
            yield converse_event("contentBlockDelta", contentBlockIndex=index, delta=delta)
        yield converse_event("contentBlockStop", contentBlockIndex=index)
    yield converse_event("messageStop", stopReason="tool_use" if calls else "end_turn")
    yield converse_event("metadata", usage=_converse_usage(usage), metrics={"latencyMs": 1})


def event_of(api, body):
    """Writes one of the bodies that `bodies_in` gives as an event again."""
    if api != Api.CONVERSE:
        return sse(body)
    [(kind, fields)] = body.items()
    return frame(json.dumps(fields).encode(), event_type=kind, message_type="event")


_BODIES = {
    Api.CHAT: _chat_body,
    Api.RESPONSES: _responses_body,
    Api.MESSAGES: _messages_body,
    Api.GEMINI: _gemini_body,
    Api.CONVERSE: _converse_body,
}
_STREAMS = {
    Api.RESPONSES: lambda *reply: responses_events(_responses_body(*reply)),
    Api.MESSAGES: _messages_events,
    Api.GEMINI: _gemini_events,
    Api.CONVERSE: _converse_events,
}

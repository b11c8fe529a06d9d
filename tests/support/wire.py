"""Writes one transcript in each API, and checks a request against the rules that its provider enforces."""

import json
import random

from prefold_policies.prompt.conversation import Api

PATHS = {
    Api.CHAT: "/v1/chat/completions",
    Api.RESPONSES: "/v1/responses",
    Api.MESSAGES: "/v1/messages",
    Api.GEMINI: "/v1beta/models/gemini-3.1-pro:generateContent",
    Api.CONVERSE: "/model/claude-sonnet-4-6/converse",
}
# Models that neither bind reasoning nor need marks, but for Claude, which always needs them.
MODELS = {Api.CHAT: "gpt-5.4", Api.RESPONSES: "gpt-5.4", Api.MESSAGES: "claude-sonnet-4-6"}
URL_MODELS = {Api.GEMINI: "gemini-3.1-pro", Api.CONVERSE: "claude-sonnet-4-6"}  # as PATHS has them
HISTORY = {
    Api.CHAT: "messages",
    Api.RESPONSES: "input",
    Api.MESSAGES: "messages",
    Api.GEMINI: "contents",
    Api.CONVERSE: "messages",
}

_WORDS = ("river", "module", "parcel", "signal", "orbit", "canvas", "thread", "harbor", "lantern", "matrix", "pebble")


def streamed(path):
    """The path that asks for a stream, where the API has one of its own."""
    return path.replace(":generateContent", ":streamGenerateContent?alt=sse").replace("/converse", "/converse-stream")


def user(text):
    return {"role": "user", "text": text}


def assistant(text="", calls=(), signature=None):
    """`calls` holds (id, name, arguments as a dict)."""
    return {"role": "assistant", "text": text, "calls": list(calls), "signature": signature}


def results(*answers):
    """Each answer is (id, name, text)."""
    return {"role": "tool", "answers": list(answers)}


def prose(words, seed=0):
    chooser = random.Random(seed)
    return " ".join(chooser.choice(_WORDS) + ("." if at % 12 == 11 else "") for at in range(words))


def tool_round(number, words=120, parallel=1, signature=None):
    ids = [f"call_{number}_{each}" for each in range(parallel)]
    calls = [(id, "read", {"path": f"src/file_{number}.py"}) for id in ids]
    return [assistant(f"Step {number}.", calls, signature), results(*((id, "read", prose(words, id)) for id in ids))]


def tool_loading(name):
    """A round in which Claude's search brings a deferred tool into the prompt."""
    result = {"type": "tool_result", "tool_use_id": name, "content": [{"type": "tool_reference", "tool_name": name}]}
    return [assistant(calls=[(name, "search", {})]), {"role": "user", "content": [result]}]


def agent_run(rounds, **shape):
    return [user("Fix the failing build."), *(turn for number in range(rounds) for turn in tool_round(number, **shape))]


def request(api, turns, *, system=None, tools=(), **fields):
    """`tools` holds names. A turn that is not ours (it has no `text` or `answers`) goes into the history as it is."""
    api = Api(api)
    history = [item for turn in turns for item in (_WRITERS[api](turn) if {"text", "answers"} & set(turn) else [turn])]
    body = {"model": MODELS[api]} if api in MODELS else {}
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    match api:
        case Api.CHAT:
            history[:0] = [{"role": "system", "content": system}] if system else []
            listed = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in tools]
        case Api.RESPONSES:
            history[:0] = [{"role": "developer", "content": system}] if system else []
            listed = [{"type": "function", "name": name, "parameters": schema} for name in tools]
        case Api.MESSAGES:
            body |= {"max_tokens": 1024} | ({"system": system} if system else {})
            listed = [{"name": name, "input_schema": schema} for name in tools]
        case Api.GEMINI:
            body |= {"systemInstruction": {"parts": [{"text": system}]}} if system else {}
            listed = [{"functionDeclarations": [{"name": name, "parameters": schema} for name in tools]}]
        case Api.CONVERSE:
            body |= {"system": [{"text": system}]} if system else {}
            listed = [{"toolSpec": {"name": name, "inputSchema": {"json": schema}}} for name in tools]
            return body | ({"toolConfig": {"tools": listed}} if tools else {}) | {"messages": history} | fields
    return body | ({"tools": listed} if tools else {}) | {HISTORY[api]: history} | fields


def _chat(turn):
    if turn["role"] == "tool":
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, _, text in turn["answers"]]
    message = {"role": turn["role"], "content": turn["text"] or None}
    if calls := turn.get("calls"):
        functions = [(id, {"name": name, "arguments": json.dumps(arguments)}) for id, name, arguments in calls]
        message["tool_calls"] = [{"id": id, "type": "function", "function": function} for id, function in functions]
        if turn["signature"]:
            message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": turn["signature"]}}
    return [message]


def _responses(turn):
    if turn["role"] == "tool":
        return [{"type": "function_call_output", "call_id": id, "output": text} for id, _, text in turn["answers"]]
    signature = turn.get("signature")
    items = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": signature}] if signature else []
    items += [{"role": turn["role"], "content": turn["text"]}] if turn["text"] else []
    return items + [
        {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments in turn.get("calls", ())
    ]


def _messages(turn):
    if turn["role"] == "tool":
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, _, text in turn["answers"]]
        return [{"role": "user", "content": blocks}]
    signature = turn.get("signature")
    blocks = [{"type": "thinking", "thinking": "", "signature": signature}] if signature else []
    blocks += [{"type": "text", "text": turn["text"]}] if turn["text"] else []
    blocks += [
        {"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in turn.get("calls", ())
    ]
    return [{"role": turn["role"], "content": blocks}]


def _gemini(turn):
    if turn["role"] == "tool":
        answers = [{"id": id, "name": name, "response": {"output": text}} for id, name, text in turn["answers"]]
        return [{"role": "user", "parts": [{"functionResponse": answer} for answer in answers]}]
    calls = [{"functionCall": {"id": id, "name": name, "args": given}} for id, name, given in turn.get("calls", ())]
    if calls and turn["signature"]:
        calls[0]["thoughtSignature"] = turn["signature"]
    text = [{"text": turn["text"]}] if turn["text"] else []
    return [{"role": "model" if turn["role"] == "assistant" else "user", "parts": text + calls}]


def _converse(turn):
    if turn["role"] == "tool":
        answers = [{"toolUseId": id, "content": [{"text": text}]} for id, _, text in turn["answers"]]
        return [{"role": "user", "content": [{"toolResult": answer} for answer in answers]}]
    signature = turn.get("signature")
    blocks = [{"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": signature}}}] if signature else []
    blocks += [{"text": turn["text"]}] if turn["text"] else []
    blocks += [
        {"toolUse": {"toolUseId": id, "name": name, "input": given}} for id, name, given in turn.get("calls", ())
    ]
    return [{"role": turn["role"], "content": blocks}]


_WRITERS = {
    Api.CHAT: _chat,
    Api.RESPONSES: _responses,
    Api.MESSAGES: _messages,
    Api.GEMINI: _gemini,
    Api.CONVERSE: _converse,
}


def without_marks(value):
    """Less cache marks, and with a lone text block read as the string that it stands for."""
    if isinstance(value, list):
        blocks = [without_marks(element) for element in value if not _is_cache_point(element)]
        lone = blocks[0] if len(blocks) == 1 and isinstance(blocks[0], dict) else {}
        return lone["text"] if set(lone) == {"type", "text"} else blocks
    if isinstance(value, dict):
        return {k: without_marks(v) for k, v in value.items() if k not in ("cache_control", "prompt_cache_breakpoint")}
    return value


def _is_cache_point(element):
    return isinstance(element, dict) and "cachePoint" in element


def check_structure(api, body):
    """Calls and results pair up, reasoning keeps its follower, and speakers alternate where a server may insist."""
    history = body[HISTORY[Api(api)]]
    waiting, previous = [], None
    for item, follower in zip(history, [*history[1:], {}], strict=True):
        speaker, calls, answers = _summary(Api(api), item)
        for answer in answers:
            assert answer in waiting, f"{answer} answers no call"
            waiting.remove(answer)
        assert not waiting or answers or (api == Api.RESPONSES and calls), f"{waiting} got no answer"
        waiting += calls
        assert api == Api.RESPONSES or speaker != previous or speaker in ("tool", "system"), f"{speaker} spoke twice"
        if item.get("type") == "reasoning":
            assert follower.get("role") == "assistant" or follower.get("type") == "function_call"
        previous = speaker
    assert not waiting, f"{waiting} got no answer"


def _summary(api, item):
    match api:
        case Api.CHAT:
            answers = [item["tool_call_id"]] if item["role"] == "tool" else []
            return item["role"], [call["id"] for call in item.get("tool_calls") or []], answers
        case Api.RESPONSES:
            ids = {item.get("type"): [item.get("call_id")]}
            return item.get("role"), ids.get("function_call", []), ids.get("function_call_output", [])
        case Api.MESSAGES:
            blocks = item["content"] if isinstance(item["content"], list) else []
            answers = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            assert all(block["type"] == "tool_result" for block in blocks[: len(answers)]), "results must come first"
            return item["role"], [block["id"] for block in blocks if block["type"] == "tool_use"], answers
        case Api.CONVERSE:
            blocks = item["content"]
            assert all(len(block) == 1 for block in blocks), "a block has one key"
            assert all(block["text"].strip() for block in blocks if "text" in block), "text may not be blank"
            calls, answers = ([b[key]["toolUseId"] for b in blocks if key in b] for key in ("toolUse", "toolResult"))
            assert all("toolResult" in block for block in blocks[: len(answers)]), "results must come first"
            return item["role"], calls, answers
        case Api.GEMINI:
            calls, answers = (
                [p[key].get("id") for p in item["parts"] if key in p] for key in ("functionCall", "functionResponse")
            )
            return item["role"], calls, answers

"""One assistant turn as each real SDK reads it, with its stream helper or without."""

import io
import json
from dataclasses import dataclass
from functools import cache

import anthropic
import boto3
import botocore.awsrequest
import botocore.config
import botocore.exceptions
import httpx2
import openai
import urllib3
from google import genai

from prefold_policies.prompt.conversation import Api

SDK_ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError, botocore.exceptions.ClientError)


@dataclass
class Turn:
    text: str
    calls: list  # of (id, name, arguments)
    stop: str
    items: list  # what a client appends to its history


def ask(api, url, *, stream, history=(), http=None):
    """Asks for a refund and reads the answer. `history` follows the opening message."""
    with http or httpx2.Client(verify=False, trust_env=False) as client:  # plain HTTP: no need to load certificates
        return _ASKERS[api](url, client, stream, list(history))


def read(api, wire, *, stream, status=200):
    """What the SDK makes of these bytes."""
    if api == Api.CONVERSE:
        raw = urllib3.HTTPResponse(io.BytesIO(wire), preload_content=False)
        return _converse("http://127.0.0.1", None, stream, [], botocore.awsrequest.AWSResponse("", status, {}, raw))
    headers = {"content-type": "text/event-stream" if stream and status == 200 else "application/json"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(status, headers=headers, content=wire))
    return ask(api, "http://127.0.0.1", stream=stream, http=httpx2.Client(transport=transport))


def _chat(url, http, stream, history):
    completions = openai.OpenAI(base_url=f"{url}/v1", api_key="key", http_client=http, max_retries=0).chat.completions
    request = {"model": "gpt-5.4", "messages": [{"role": "user", "content": "Refund me."}, *history]}
    if stream:
        with completions.stream(**request) as events:
            choice = events.until_done().current_completion_snapshot.choices[0]
    else:
        choice = completions.create(**request).choices[0]
    message = choice.message
    calls = [(call.id, call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
    return Turn(message.content or "", calls, choice.finish_reason, [message.to_dict()])


def _responses(url, http, stream, history):
    responses = openai.OpenAI(base_url=f"{url}/v1", api_key="key", http_client=http, max_retries=0).responses
    request = {"model": "gpt-5.4", "input": [{"role": "user", "content": "Refund me."}, *history]}
    if stream:
        with responses.stream(**request) as events:
            seen = list(events)
        response = seen[-1].response
        assert [event.sequence_number for event in seen] == list(range(len(seen)))
        closed = [(event.output_index, event.item.id) for event in seen if event.type == "response.output_item.done"]
        assert closed == [(index, item.id) for index, item in enumerate(response.output)]
    else:
        response = responses.create(**request)
    calls = [(it.call_id, it.name, json.loads(it.arguments)) for it in response.output if it.type == "function_call"]
    return Turn(response.output_text, calls, response.status, [it.to_dict(warnings=False) for it in response.output])


def _messages(url, http, stream, history):
    messages = anthropic.Anthropic(base_url=url, api_key="key", http_client=http, max_retries=0).messages
    opening = {"role": "user", "content": "Refund me."}
    request = {"model": "claude-sonnet-5", "max_tokens": 100, "messages": [opening, *history]}
    if stream:
        with messages.stream(**request) as events:
            message = events.get_final_message()
    else:
        message = messages.create(**request)
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
    content = [block.to_dict() for block in message.content]
    return Turn(text, calls, message.stop_reason, [{"role": "assistant", "content": content}])


def _gemini(url, http, stream, history):
    client = genai.Client(api_key="key", http_options={"base_url": url, "httpx_client": http})
    request = {"model": "gemini-3.5-flash", "contents": [{"role": "user", "parts": [{"text": "Refund me."}]}, *history]}
    models = client.models
    chunks = list(models.generate_content_stream(**request)) if stream else [models.generate_content(**request)]
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    calls = [(call.id, call.name, call.args) for part in parts if (call := part.function_call)]
    content = {"role": "model", "parts": [part.to_json_dict() for part in parts]}
    return Turn("".join(part.text or "" for part in parts), calls, chunks[-1].candidates[0].finish_reason, [content])


@cache
def _aws_session():
    return boto3.Session()


def bedrock_client(url, access_key=None):
    """It looks for no credentials: it signs with `access_key`, or not at all."""
    signing = {} if access_key else {"signature_version": botocore.UNSIGNED}
    config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}, **signing)
    keys = {"aws_access_key_id": access_key, "aws_secret_access_key": "unused"} if access_key else {}
    return _aws_session().client("bedrock-runtime", "eu-west-3", endpoint_url=url, config=config, **keys)


def _converse(url, http, stream, history, canned=None):
    client = bedrock_client(url)
    client.meta.events.register("before-send", lambda **_: canned)
    request = {
        "modelId": "us.anthropic.claude-sonnet-5",
        "messages": [{"role": "user", "content": [{"text": "Refund me."}]}, *history],
    }
    if stream:
        content, stop = _assembled(client.converse_stream(**request)["stream"])
    else:
        reply = client.converse(**request)
        content, stop = reply["output"]["message"]["content"], reply["stopReason"]
    calls = [(call["toolUseId"], call["name"], call["input"]) for block in content if (call := block.get("toolUse"))]
    return Turn(
        "".join(block.get("text", "") for block in content), calls, stop, [{"role": "assistant", "content": content}]
    )


def _assembled(events):
    """boto3 has no stream helper. This one goes by the order of events, as Strands does."""
    content, stop, call, pieces = [], None, None, {}
    for event in events:
        match event:
            case {"contentBlockStart": {"start": {"toolUse": call}}}:
                pass
            case {"contentBlockDelta": {"delta": delta}}:
                [(kind, piece)] = delta.items()
                for key, text in piece.items() if isinstance(piece, dict) else [("text", piece)]:
                    pieces[key] = pieces.get(key, "") + text
            case {"contentBlockStop": _}:
                if call:
                    content.append({"toolUse": call | {"input": json.loads(pieces.get("input") or "{}")}})
                else:
                    content.append(pieces if kind == "text" else {"reasoningContent": {"reasoningText": pieces}})
                call, pieces = None, {}
            case {"messageStop": {"stopReason": stop}}:
                pass
    return content, stop


_ASKERS = {
    Api.CHAT: _chat,
    Api.RESPONSES: _responses,
    Api.MESSAGES: _messages,
    Api.GEMINI: _gemini,
    Api.CONVERSE: _converse,
}

"""Each vendor's own SDK, with only its base URL changed, holds a tool loop across folds."""

import json

import anthropic
import openai
import pytest
from google import genai
from google.genai import types

from tests.support import wire

BUDGET, ROUNDS = 2500, 18
TASK = "Fix the failing build."
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
CHAT = {"model": "gpt-5.4", "tools": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]}


@pytest.fixture
def url(start_proxy, upstream):
    def next_step(_):
        number = len(upstream.requests)
        calls = [(f"call_{number}", "read", json.dumps({"path": f"f{number}.py"}))] if number <= ROUNDS else []
        return {"text": f"Step {number}.", "calls": calls, "signature": "c2lnbmVk"}

    upstream.reply = next_step
    return start_proxy(budget=BUDGET).url


def result(call):
    return wire.prose(200, str(call))


def check_run(api, upstream, kept_by_client):
    assert len(upstream.requests) == ROUNDS + 1
    assert len(upstream.last.json[wire.HISTORY[api]]) < len(kept_by_client) - 4
    assert "f1.py" in upstream.last.text
    for request in upstream.requests:
        assert TASK in request.text
        wire.check_structure(api, request.json)


def answers(message):
    return [{"role": "tool", "tool_call_id": call.id, "content": result(call.id)} for call in message.tool_calls or []]


@pytest.mark.parametrize("streamed", [False, True])
def test_openai_chat(url, upstream, streamed):
    completions, messages = (
        openai.OpenAI(base_url=f"{url}/v1", api_key="k").chat.completions,
        [{"role": "user", "content": TASK}],
    )
    for _ in range(ROUNDS + 1):
        if streamed:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in completions.create(messages=messages, stream=True, **CHAT):
                assert chunk.choices  # the usage that the proxy asked for stays hidden
                state.handle_chunk(chunk)
            message = state.current_completion_snapshot.choices[0].message
        else:
            message = completions.create(messages=messages, **CHAT).choices[0].message
        messages += [message, *answers(message)]
    check_run("chat", upstream, messages)


@pytest.mark.parametrize("streamed", [False, True])
async def test_openai_chat_async(url, upstream, streamed):
    messages = [{"role": "user", "content": TASK}]
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k") as client:
        for _ in range(ROUNDS + 1):
            if streamed:
                async with client.chat.completions.stream(messages=messages, **CHAT) as stream:
                    completion = await stream.get_final_completion()
            else:
                completion = await client.chat.completions.create(messages=messages, **CHAT)
            messages += [completion.choices[0].message, *answers(completion.choices[0].message)]
    check_run("chat", upstream, messages)


def test_openai_responses(url, upstream):
    client, items = openai.OpenAI(base_url=f"{url}/v1", api_key="k"), [{"role": "user", "content": TASK}]
    tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
    for _ in range(ROUNDS + 1):
        with client.responses.stream(model="gpt-6.1-sol", input=items, tools=tools, store=False) as stream:
            output = stream.get_final_response().output
        calls = [item.call_id for item in output if item.type == "function_call"]
        items += [*output, *({"type": "function_call_output", "call_id": id, "output": result(id)} for id in calls)]
    check_run("responses", upstream, items)
    assert "c2lnbmVk" in upstream.last.text


def test_anthropic(url, upstream):
    client, messages = anthropic.Anthropic(base_url=url, api_key="k"), [{"role": "user", "content": TASK}]
    settings = {"model": "claude-opus-5-6", "max_tokens": 99, "tools": [{"name": "read", "input_schema": SCHEMA}]}
    for _ in range(ROUNDS + 1):
        with client.messages.stream(messages=messages, thinking={"type": "adaptive"}, **settings) as stream:
            content = stream.get_final_message().content
        calls = [block.id for block in content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": id, "content": result(id)} for id in calls]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    check_run("messages", upstream, messages)
    assert upstream.last.json["messages"][-2]["content"][0]["signature"] == "c2lnbmVk"


def test_google_genai(url, upstream):
    client = genai.Client(api_key="k", http_options=types.HttpOptions(base_url=url))
    tools = [types.Tool(function_declarations=[types.FunctionDeclaration(name="read", parameters_json_schema=SCHEMA)])]
    config = types.GenerateContentConfig(tools=tools, system_instruction="You fix builds.")
    contents = [types.Content(role="user", parts=[types.Part(text=TASK)])]
    for _ in range(ROUNDS + 1):
        chunks = client.models.generate_content_stream(model="gemini-3.1-pro", contents=contents, config=config)
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        calls = [part.function_call for part in parts if part.function_call]
        responses = [
            types.FunctionResponse(id=call.id, name=call.name, response={"output": result(call.id)}) for call in calls
        ]
        results = [types.Part(function_response=response) for response in responses]
        contents += [types.Content(role="model", parts=parts), types.Content(role="user", parts=results)]
    check_run("gemini", upstream, contents)
    assert "c2lnbmVk" in upstream.last.text

"""OpenRouter caches Claude's prompts only at Anthropic's kind of mark."""

import pytest
from aiohttp import web
from openai import OpenAI

from tests.support import wire

CLAUDE = "anthropic/claude-sonnet-4.6"
MARK = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture
def sent(start_proxy, upstream):
    async def refusing(request, received):
        if received.text.count("cache_control") > 4 or "prompt_cache_breakpoint" in received.text:
            return web.json_response({"error": {"message": "Provider returned error", "code": 400}}, status=400)
        return await upstream.answer(request, received)

    def send(turns, model=CLAUDE, policy=None, **fields):
        client = OpenAI(base_url=f"{start_proxy(policy).url}/v1", api_key="sk-test", max_retries=0)
        client.chat.completions.create(**wire.request("chat", turns, system=wire.prose(1500), model=model, **fields))
        assert len(upstream.requests) == 1
        return upstream.last

    upstream.handler = refusing
    return send


def marked(received):
    return [message["role"] for message in received.json["messages"] if "cache_control" in str(message)]


@pytest.mark.parametrize("model", [CLAUDE, "~anthropic/claude-opus-latest", "writer"])
def test_the_system_text_and_the_ends_of_the_last_two_requests_are_marked(sent, model):
    received = sent(wire.agent_run(4), model, {"models": {"writer": {"like": CLAUDE}}})
    assert marked(received) == ["system", "tool", "tool"]
    assert received.json["messages"][-1]["content"][0].items() >= MARK.items()


def test_the_clients_own_marks_count(sent):
    theirs = {"role": "user", "content": "Go on.", **MARK}
    turns = [*wire.agent_run(4), *[theirs, wire.assistant("Yes.")] * 3, wire.user("And?")]
    assert marked(sent(turns, extra_body=MARK)) == ["user"] * 3


def test_an_empty_result_is_not_marked(sent):
    turns = [wire.user("Look."), wire.assistant("", [("1", "read", {})]), wire.results(("1", "read", " "))]
    assert marked(sent(turns)) == ["system", "user"]


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "deepseek/deepseek-v4-pro"])
def test_other_endpoints_and_models_get_no_mark(sent, model):
    assert marked(sent(wire.agent_run(4), model)) == []

"""Conversations that outgrow the window of a real llama-server, with no setting but the upstream.

The model is cut to one layer. Its tokenizer, its template, the cache and the window are the real ones.
"""

import json
import re
from itertools import groupby

import pytest

from prefold.apis.registry import APIS
from prefold.offline.evaluation.suite import generate
from prefold.offline.samples import agent_run
from prefold_policies.prompt.conversation import Api
from tests.integration.local_model import chat_server
from tests.support import wire

WINDOW, MAX_TOKENS, BUDGET = 2048, 500, 1200
REQUESTS_FOR_EACH_PROCESS = 7
PATIENCE = 600  # seconds: the model has one thread
SHORT_REPLIES = ["--grammar", 'root ::= "Noted."']
# As Mistral's and Gemma's do, it refuses a second system message, and speakers that do not alternate.
STRICT = """
{%- set turns = messages[1:] if messages[0].role == 'system' else messages -%}
{%- for turn in turns -%}
  {%- if turn.role != ['user', 'assistant'][loop.index0 % 2] -%}{{ raise_exception('Must alternate') }}{%- endif -%}
{%- endfor -%}
{%- for turn in messages -%}{{ '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' }}{%- endfor -%}
{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"""

apis = pytest.mark.parametrize("api", [Api.CHAT, Api.RESPONSES, Api.MESSAGES])
languages = pytest.mark.parametrize("language", ["en", "code", "zh"])


@pytest.fixture(scope="module", params=["its own template", "a strict template"])
def server(request, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "strict.jinja"
    template.write_text(STRICT)
    flags = ["--chat-template-file", template] if "strict" in request.param else []
    with chat_server(window=WINDOW, layers=1, flags=[*SHORT_REPLIES, *flags]) as url:
        yield url


def histories(language):
    """Each request's turns, until well past the window. For code, the user pastes what an agent's tools gave."""
    messages = agent_run(1, 10).messages if language == "code" else generate(language, 1, WINDOW, seed=1)[0].messages
    texts = [(each["role"] == "assistant", (each["content"] or "Next.")[:600]) for each in messages[1:]]
    turns = [
        (wire.assistant if is_reply else wire.user)("\n".join(text for _, text in run))
        for is_reply, run in groupby(texts, lambda pair: pair[0])
    ]
    step = 2 * max(1, len(turns) // 36)
    return [turns[:length] for length in range(1, len(turns) + 1, step)]


def ask(proxy, api, turns, **fields):
    """Returns the reply, and the usage that the server put in it."""
    limit = {"max_output_tokens" if api is Api.RESPONSES else "max_tokens": MAX_TOKENS}
    body = wire.request(api, turns, system="Be brief.", model="smol", **limit, **fields)
    if api is Api.RESPONSES:  # llama.cpp wants the long form of an assistant's message
        for item in body["input"]:
            if item["role"] == "assistant":
                item |= {"type": "message", "content": [{"type": "output_text", "text": item["content"]}]}
    proxy.http.timeout = PATIENCE
    reply = proxy.post(wire.PATHS[api], body)
    assert reply.status_code == 200, reply.text
    documents = re.findall(rb"^data: (\{.*)$", reply.content, re.MULTILINE) if fields.get("stream") else [reply.content]
    return reply, APIS[api].replies.usage(reversed(documents))


def processes(start, api, language):
    """Plays a conversation through one proxy after another, and yields what each was answered."""
    requests = histories(language)
    for first in range(0, len(requests), REQUESTS_FOR_EACH_PROCESS):
        proxy, batch = start(first), requests[first : first + REQUESTS_FOR_EACH_PROCESS]
        replies, usages = zip(
            *(ask(proxy, api, turns, stream=at % 2 == 1) for at, turns in enumerate(batch)), strict=True
        )
        proxy.flush()
        metrics = proxy.http.get("/metrics").text
        for name, field in (("input", "input"), ("cache_read", "cache_read"), ("output", "output")):
            counted = sum(map(float, re.findall(rf"^prefold_{name}_tokens_total\S* (\S+)$", metrics, re.MULTILINE)))
            assert counted == sum(getattr(usage, field) for usage in usages), name
        proxy.background.run(proxy.services.memory.saved.close())  # as a shutdown does
        yield replies, usages


@apis
@languages
def test_no_request_fails_and_every_reply_has_its_room(server, start_proxy, api, language):
    played = list(processes(lambda _: start_proxy(upstream=f"{server}/v1"), api, language))
    sizes = [usage.input for _, usages in played for usage in usages]
    print(sizes)
    assert WINDOW / 2 < max(sizes) <= WINDOW - MAX_TOKENS
    assert "fold" in played[-1][0][-1].headers["Prefold-Actions"]


@apis
@languages
def test_a_budget_holds_in_the_server_s_tokens(server, start_proxy, tmp_path, api, language):
    """Each process starts with an empty store."""
    for _, usages in processes(
        lambda number: start_proxy(upstream=server, budget=BUDGET, data_dir=tmp_path / str(number)), api, language
    ):
        print([usage.input for usage in usages])
        assert sum(usage.input > BUDGET for usage in usages) <= 1


def test_the_server_s_own_fields_and_routes_come_through(server, start_proxy):
    proxy = start_proxy(upstream=f"{server}/v1")
    reply, _ = ask(proxy, Api.CHAT, [wire.user("Hello.")], stream=True)
    chunks = [json.loads(data) for data in re.findall(r"^data: (\{.*)$", reply.text, re.MULTILINE)]
    assert all(chunk["choices"] for chunk in chunks) and chunks[-1]["timings"]["predicted_n"]
    assert proxy.post("/tokenize", {"content": "Hello."}).json()["tokens"]


def test_a_reply_to_the_largest_prompt_runs_to_its_limit(start_proxy):
    with chat_server(window=WINDOW, layers=1) as url:
        proxy, requests = start_proxy(upstream=url), histories("code")
        sizes = [ask(proxy, Api.CHAT, turns, n_predict=1)[1].input for turns in requests]
        _, usage = ask(proxy, Api.CHAT, requests[sizes.index(max(sizes))], ignore_eos=True)
    assert usage.output == MAX_TOKENS

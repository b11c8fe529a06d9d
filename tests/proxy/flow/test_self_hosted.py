"""In front of vLLM, SGLang, llama.cpp, Ollama and LM Studio, as their pages and replies are documented."""

import asyncio
import hashlib
import json

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from prefold.apis.replies.usage import Usage
from prefold.upstream import servers
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.provider import Provider, talk
from tests.support.replies import chat_chunk, sse

CHAT = wire.PATHS[Api.CHAT]
MODEL = "qwen3-32b"  # the table has a far larger window for it
VLLM = {"/v1/models": {"data": [{"id": "other", "max_model_len": 999}, {"id": MODEL, "max_model_len": 4096}]}}
OLLAMA = {"/api/ps": {"models": [{"name": f"{MODEL}:latest", "context_length": 4096}]}}
LOADED = {"key": MODEL, "max_context_length": 99_000, "loaded_instances": [{"config": {"context_length": 4096}}]}
SERVERS = {
    "vllm": VLLM,
    "lora": {"/v1/models": {"data": [{"id": "a", "max_model_len": 4096}, {"id": MODEL, "parent": "a"}]}},
    "llama.cpp": {
        "/v1/models": {"data": [{"id": MODEL, "meta": {"n_ctx_train": 99_000}}]},
        "/props": {"default_generation_settings": {"n_ctx": 4096}},
    },
    "ollama": OLLAMA,
    "lm studio": {"/api/v1/models": {"models": [LOADED]}},
}
TENANTS = {"tenants": {name: {"key_sha256": hashlib.sha256(name.encode()).hexdigest()} for name in ("red", "blue")}}


def send(proxy, length=15, headers=None, **fields):
    return proxy.post(CHAT, wire.request("chat", talk(length), **{"model": MODEL} | fields), headers)


def tokens_sent(reply):
    return int(reply.raise_for_status().headers["Prefold-Tokens-Sent"])


@pytest.mark.parametrize("server", SERVERS)
def test_the_server_is_asked_once_for_its_window(start_proxy, upstream, server):
    upstream.pages, proxy = SERVERS[server], start_proxy(upstream=f"{upstream.url}/v1")
    assert tokens_sent(send(proxy, max_tokens=1500)) <= 4096 - 1500
    asked = len(upstream.probes)
    assert tokens_sent(send(proxy, 16)) <= 4096 * 0.8
    assert len(upstream.probes) == asked <= 4
    assert upstream.probes[0].headers["Authorization"] == "Bearer sk-test"


def test_the_reply_keeps_its_room_on_a_replica_that_is_new_to_the_conversation(start_proxy, upstream):
    upstream.pages, provider, first = VLLM, Provider(upstream, density=1.5), start_proxy()
    for length in range(1, 8):
        send(first, length, max_tokens=500)
    first.background.run(first.services.memory.saved.close())
    send(start_proxy(), 8, max_tokens=500)
    assert max(usage.input for usage in provider.answered) <= 4096 - 500


def test_an_output_limit_near_the_window_does_not_fold_a_short_chat(proxy, upstream):
    upstream.pages = VLLM
    assert send(proxy, 3, max_tokens=4000).headers["Prefold-Actions"] == "none"


def test_ollama_is_asked_again_once_it_has_loaded_the_model(proxy, upstream):
    async def handler(request, received):
        upstream.pages = OLLAMA
        return await upstream.answer(request, received)

    upstream.pages, upstream.handler = {"/api/ps": {"models": []}}, handler
    send(proxy, 3)
    assert tokens_sent(send(proxy)) < 4096


@pytest.mark.parametrize("name", ["qwen*", "*-32B", MODEL])
def test_the_policy_s_window_wins(start_proxy, upstream, name):
    upstream.pages, proxy = VLLM, start_proxy({"models": {"*": {"window": 1000}, name: {"window": 64_000}}})
    assert send(proxy).headers["Prefold-Actions"] == "none" and not upstream.probes


async def silent(request):
    await asyncio.sleep(60)


async def endless(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" " * 65_536)


@pytest.mark.parametrize("page", [silent, endless, [1], {"data": [{"id": MODEL, "max_model_len": True}, 7]}])
def test_a_server_that_will_not_tell_does_no_harm(proxy, upstream, monkeypatch, page):
    monkeypatch.setattr(servers, "WAIT_SECONDS", 0.1)
    upstream.pages = {"/v1/models": page}
    assert [send(proxy).headers["Prefold-Actions"] for _ in range(2)] == ["none", "none"]


def test_made_up_model_names_cause_few_questions(proxy, upstream, monkeypatch):
    monkeypatch.setattr(servers, "MAX_MODELS_A_MINUTE", 2)
    for number in range(12):
        send(proxy, 2, model=f"model-{number}")
    assert len(upstream.probes) <= 2 * 2 * 4  # the minute may turn


def test_vendors_are_known_by_their_address():
    vendors = ("api.openai.com", "x.openai.azure.com", "openrouter.ai", "bedrock-runtime.us-east-1.amazonaws.com")
    assert all(servers.is_vendor(f"https://{host}/v1") for host in vendors)
    assert not any(servers.is_vendor(f"http://{host}/v1") for host in ("gpu-1:8000", "max.ai", "llm.example.com"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kept", [2050, 4000])
def test_a_silent_cut_is_reported(proxy, upstream, stream, kept):
    def usage(received):
        size = len(received.body) // 6
        return {"usage": Usage(input=size if size <= 4096 else kept + size % 7)}

    upstream.reply, warned, was_cut = usage, [], []
    with capture_logs() as logs:
        for length in range(8, 18):
            warned.append(send(proxy, length, stream=stream).headers.get("Prefold-Warnings") == "prompt_truncated")
            was_cut.append(len(upstream.last.body) // 6 > 4096)
    first = was_cut.index(True)
    assert not any(warned[:first]) and all(warned[first + 1 + stream :])
    assert sum(line["event"] == "prompt_truncated" for line in logs) == 1


def test_reasoning_that_a_template_drops_is_no_cut(proxy, upstream):
    provider, turns = Provider(upstream), talk(5)
    for length in range(4):
        turns += [{"role": "assistant", "content": "Yes.", "reasoning_content": wire.prose(2000)}, wire.user("And?")]
        provider.density = 1 / (2 + length)
        assert "Prefold-Warnings" not in proxy.post(CHAT, wire.request("chat", turns, model=MODEL)).headers


def test_llama_cpp_s_timings_outlive_the_usage_that_we_hide(proxy, upstream):
    async def handler(request, received):
        last = sse({"id": "1", "choices": [], "usage": {"prompt_tokens": 9}, "timings": {"prompt_n": 9}})
        return web.Response(body=chat_chunk({"content": "Hi"}) + last, content_type="text/event-stream")

    upstream.handler = handler
    chunks = [json.loads(event[5:]) for event in send(proxy, 1, stream=True).text.split("\n\n") if event]
    assert all(chunk["choices"] and "usage" not in chunk for chunk in chunks)
    assert chunks[-1]["timings"] == {"prompt_n": 9}


def test_a_connection_to_llama_cpp_is_used_once(proxy, upstream):
    async def handler(request, received):
        ports.append(request.transport.get_extra_info("peername")[1])
        return web.json_response({}, headers={"Server": "llama.cpp"})

    upstream.handler, ports = handler, []
    for _ in range(5):
        send(proxy, 1)
    assert len(set(ports[1:])) == 4


@pytest.mark.parametrize(("path", "arrives"), [("/tokenize", "/tokenize"), ("/embeddings", "/v1/embeddings")])
def test_the_server_s_own_routes_lie_beside_v1(start_proxy, upstream, path, arrives):
    start_proxy(upstream=f"{upstream.url}/v1").post(path, {"content": "Hi."})
    assert upstream.last.path == arrives


def test_the_refusal_of_ollama_s_own_route_names_the_one_to_use(start_proxy):
    reply = start_proxy(budget=2000).post("/api/chat", {"model": MODEL, "messages": []})
    assert reply.status_code == 403 and "/v1/chat/completions" in reply.text


@pytest.fixture
def salt(upstream):
    def salt(proxy, tenant="red", principal="ann", api=Api.CHAT, **fields):
        headers = {"Authorization": f"Bearer {tenant}", "Prefold-Principal": principal}
        proxy.post(wire.PATHS[api], wire.request(api, talk(1, words=3), **fields), headers).raise_for_status()
        return upstream.last.json.get("cache_salt")

    return salt


@pytest.mark.parametrize("api", [Api.CHAT, Api.RESPONSES, Api.MESSAGES])
def test_each_tenant_has_its_own_salt_on_every_replica(start_proxy, upstream, salt, api):
    upstream.pages = VLLM
    proxy, replica, stranger = start_proxy(TENANTS), start_proxy(TENANTS), start_proxy(TENANTS, admin_token="x" * 30)
    red = salt(proxy, api=api)
    assert red == salt(replica, principal="bob", api=api)
    others = [salt(proxy, "blue", api=api), salt(proxy, "blue", api=api, cache_salt=red), salt(stranger, api=api)]
    assert len({red, *others} - {None}) == 4


@pytest.mark.parametrize(
    ("policy", "pages", "salts", "is_logged"),
    [
        ({}, VLLM, 0, False),
        (TENANTS, OLLAMA, 0, True),
        (TENANTS | {"defaults": {"cache_salt": {"send": "never"}}}, VLLM, 0, False),
        (TENANTS | {"defaults": {"mode": "observe"}}, VLLM, 0, False),
        (TENANTS | {"defaults": {"mode": "policy_only"}}, VLLM, 1, False),
        (TENANTS | {"defaults": {"cache_salt": {"scope": "principal"}}}, VLLM, 2, False),
        ({"defaults": {"cache_salt": {"send": "always"}}}, {}, 1, False),
    ],
)
def test_the_policy_says_when_and_how_narrowly(start_proxy, upstream, salt, policy, pages, salts, is_logged):
    upstream.pages, proxy = pages, start_proxy(policy)
    with capture_logs() as logs:
        assert len({salt(proxy, principal=name) for name in ("ann", "bob")} - {None}) == salts
    assert sum(line["event"] == "cache_salt_not_sent" for line in logs) == is_logged


@pytest.mark.parametrize(("send", "status"), [("auto", 200), ("always", 400)])
def test_a_refused_salt_is_left_out_unless_the_policy_insists(start_proxy, upstream, send, status):
    async def handler(request, received):
        refusal = web.Response(status=400, text="Extra inputs are not permitted: cache_salt")
        return refusal if "cache_salt" in received.json else await upstream.answer(request, received)

    upstream.pages, upstream.handler = VLLM, handler
    proxy = start_proxy(TENANTS | {"defaults": {"cache_salt": {"send": send}}})
    with capture_logs() as logs:
        reply = proxy.post(CHAT, wire.request("chat", talk(1)), {"Authorization": "Bearer red"})
    assert reply.status_code == status
    assert any(line["event"] == "cache_salt_not_sent" for line in logs) == (status == 200)

import gzip
import json

import anthropic
import openai
import pytest
from aiohttp import web
from google import genai

from prefold_policies.prompt.conversation import Api
from tests.support.background import wait_for
from tests.support.replies import reply_body, reply_events
from tests.support.wire import PATHS, request, user

CHAT = PATHS[Api.CHAT]
QUESTION = request(Api.CHAT, [user("How long do refunds take?")])


@pytest.fixture
def proxy(start_proxy):
    return start_proxy(defaults={"response_cache": {"enabled": True, "max_bytes": 20_000}})


def outcome(proxy, reply):
    record = proxy.admin("GET", f"/prefold/requests/{reply.headers['Prefold-Request-Id']}").json()
    assert record["response_cache"] == reply.headers["Prefold-Cache"]
    return record["response_cache"], record["response_cache_reason"]


def test_is_off_unless_enabled(start_proxy, upstream):
    proxy = start_proxy()
    assert [outcome(proxy, proxy.post(CHAT, QUESTION)) for _ in range(2)] == [("bypass", "disabled")] * 2
    assert len(upstream.requests) == 2


@pytest.mark.parametrize("api", Api)
def test_a_repeat_gets_the_same_bytes_whole_or_streamed(proxy, upstream, api):
    whole = request(api, [user("退款要多久?")], **({"store": False} if api is Api.RESPONSES else {}))
    streamed = (PATHS[api], whole | {"stream": True})
    if api is Api.GEMINI:
        streamed = (PATHS[api].replace(":generate", ":streamGenerate") + "?alt=sse", whole)
    for path, body in ((PATHS[api], whole), streamed):
        first, second = proxy.post(path, body), proxy.post(path, body)
        assert [outcome(proxy, first), outcome(proxy, second)] == [("miss", "not_found"), ("hit", "found")]
        assert (second.content, second.headers["Content-Type"]) == (first.content, first.headers["Content-Type"])
    assert len(upstream.requests) == 2


def test_each_sdk_reads_a_cached_stream(proxy, upstream):
    upstream.reply = {"text": "Within 14 days."}
    messages = [{"role": "user", "content": "Refunds?"}]
    gpt = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="k", http_client=proxy.http)
    claude = anthropic.Anthropic(base_url=proxy.url, api_key="k", http_client=proxy.http)
    gemini = genai.Client(api_key="k", http_options={"base_url": proxy.url})

    def chat():
        chunks = gpt.chat.completions.create(model="gpt-5.4", messages=messages, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    def responses():
        with gpt.responses.stream(model="gpt-5.4", input="Refunds?", store=False) as stream:
            return stream.get_final_response().output_text

    def message():
        with claude.messages.stream(model="claude-sonnet-4-6", max_tokens=99, messages=messages) as stream:
            return stream.get_final_text()

    def content():
        return "".join(
            c.text or "" for c in gemini.models.generate_content_stream(model="gemini-3.1-pro", contents="?")
        )

    for number, ask in enumerate((chat, responses, message, content)):
        assert ask() == "Within 14 days."
        wait_for(lambda number=number: len(proxy.admin("GET", "/prefold/requests").json()["requests"]) > 2 * number)
        assert ask() == "Within 14 days."
    assert len(upstream.requests) == 4


def test_what_only_describes_the_transport_does_not_cost_a_hit(proxy):
    proxy.post(CHAT, QUESTION, {"Prefold-Documents": "a, b@1"})
    headers = {"User-Agent": "other", "X-Request-Id": "2", "X-Stainless-Retry-Count": "1", "Content-Encoding": "gzip"}
    reply = proxy.post(CHAT, gzip.compress(json.dumps(QUESTION).encode()), headers | {"X-Prefold-Documents": "b@1,a"})
    assert reply.headers["Prefold-Cache"] == "hit"


def test_a_compressed_reply_is_stored_decoded(proxy, upstream):
    async def compressed(*_):
        body = gzip.compress(json.dumps(reply_body(Api.CHAT)).encode())
        return web.Response(body=body, content_type="application/json", headers={"Content-Encoding": "gzip"})

    upstream.handler = compressed
    proxy.post(CHAT, QUESTION)
    repeat = proxy.post(CHAT, QUESTION)
    assert (repeat.headers["Prefold-Cache"], repeat.json()) == ("hit", reply_body(Api.CHAT))


def test_another_upstream_or_policy_misses(start_proxy, upstream):
    enabled = {"response_cache": {"enabled": True}}
    proxies = [
        start_proxy(defaults=enabled),
        start_proxy(defaults=enabled, upstream=f"{upstream.url}/eu"),
        start_proxy(defaults=enabled | {"instructions": "Be brief."}),
        start_proxy(defaults=enabled),
    ]
    assert [each.post(CHAT, QUESTION).headers["Prefold-Cache"] for each in proxies] == ["miss", "miss", "miss", "hit"]


def test_honours_cache_control(proxy, upstream):
    upstream.reply = lambda _: {"text": str(len(upstream.requests))}
    for control, expected, answer in [
        ("No-Store", ("bypass", "no_store"), "1"),
        ("", ("miss", "not_found"), "2"),
        ("no-cache, no-store", ("bypass", "no_store"), "3"),
        ("max-age=3600", ("hit", "found"), "2"),
        ("no-cache", ("bypass", "no_cache"), "4"),
        ("", ("hit", "found"), "4"),
        ("max-age=0", ("miss", "too_old"), "5"),
    ]:
        reply = proxy.post(CHAT, QUESTION, {"Cache-Control": control})
        assert (outcome(proxy, reply), reply.json()["choices"][0]["message"]["content"]) == (expected, answer)


def test_says_why_a_reply_was_not_stored(proxy, upstream):
    responses = request(Api.RESPONSES, [user("Refunds?")], store=False)
    searched = reply_body(Api.RESPONSES)
    searched["output"].insert(0, {"type": "web_search_call", "id": "ws_1", "status": "completed"})
    cut_short = b"".join(reply_events(Api.CHAT, text="one two three")[:2])
    for path, body, reply, expected in [
        (CHAT, QUESTION, {"text": json.dumps(reply_body(Api.CHAT, text="x" * 20_000))}, ("miss", "too_large")),
        (CHAT, QUESTION, {"text": "{}", "status": 429}, ("miss", "status")),
        (
            CHAT,
            QUESTION | {"stream": True},
            {"body": cut_short, "content_type": "text/event-stream"},
            ("miss", "incomplete"),
        ),
        ("/v1/responses", responses, {"text": json.dumps(searched)}, ("miss", "server_tool")),
        ("/v1/responses", responses | {"previous_response_id": "resp_1"}, {"text": "{}"}, ("bypass", "server_history")),
    ]:

        async def answer(*_, reply=reply):
            return web.Response(**{"content_type": "application/json"} | reply)

        upstream.handler = answer
        assert [outcome(proxy, proxy.post(path, body)) for _ in range(2)] == [expected] * 2

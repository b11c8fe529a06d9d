"""An upstream that counts more than we do, or has limits that we did not know."""

import base64
import random

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from prefold.apis.common.refusals import overflow_in, too_many_images_in
from prefold.apis.replies.usage import Usage
from prefold.flow.learning import lessons
from prefold.flow.learning.shrinking import WORDINGS
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.provider import LINKED_FILE, OVERFLOW, Provider, talk

AT_LEAST = (
    "This model's maximum context length is {limit} tokens. However, your prompt contains at least {over} input tokens"
)
NO_FIGURES = "Input is too long for requested model."
OTHER_KEY = {"Authorization": "Bearer sk-other"}


def send(proxy, turns, api=Api.CHAT, headers=None, **fields):
    model = {} if api in wire.URL_MODELS else {"model": "house-model"}
    return proxy.post(wire.PATHS[api], wire.request(api, turns, **model | fields), headers)


def warnings_of(reply):
    """A ledger cannot tell what matters in made-up prose, and says so."""
    return reply.headers.get("Prefold-Warnings", "").removeprefix("constraints_dropped").strip(", ")


@pytest.mark.parametrize(
    ("error", "figures"),
    [
        (OVERFLOW.format(limit=8000, size=9000), (8000, 9000, 0)),
        ("maximum context length is 8000. You requested 9900 tokens (900 in the completion)", (8000, 9000, 900)),
        ("The decoder prompt (length 9000) is longer than the maximum model length of 8000.", (8000, 9000, 0)),
        ("Input length (9000 tokens) exceeds the maximum allowed length (8000 tokens).", (8000, 9000, 0)),
        ("request (9000 tokens) exceeds the available context size (8000 tokens)", (8000, 9000, 0)),
        ('{"type":"exceed_context_size_error","n_prompt_tokens":9000,"n_ctx":8000}', (8000, 9000, 0)),
        ("the prompt is longer than the context length currently available to the model", (0, 0, 0)),
        ("input length (9000 tokens) exceeds the model's maximum context length (8000 tokens)", (8000, 9000, 0)),
        ("The number of tokens to keep from the initial prompt is greater than the context length", (0, 0, 0)),
        ("Trying to keep the first 9000 tokens. It is loaded with context length of only 8000 tokens", (8000, 9000, 0)),
        ("Cannot truncate prompt with n_keep (9000) >= n_ctx (8000)", (8000, 9000, 0)),
        ("This model's maximum prompt length is 8000 but the request contains 9000 tokens.", (8000, 9000, 0)),
        ("Your request exceeded model token limit: 8,000 (requested: 9000)", (8000, 0, 0)),
        ("InvalidParameter: Range of input length should be [1, 8000]", (8000, 0, 0)),
        ("invalid params, context window exceeds limit (2013)", (0, 0, 0)),
        ("Prompt contains 9000 tokens, too large for model with 8000 maximum context length", (8000, 9000, 0)),
        ("Your input exceeds the context window of this model.", (0, 0, 0)),
        (r"prompt is too long: 9000 tokens \u003e 8000 maximum", (8000, 9000, 0)),
        ("The input token count (9000) exceeds the maximum number of tokens allowed (8000).", (8000, 9000, 0)),
    ],
)  # fmt: skip
def test_each_server_s_overflow_is_understood(error, figures):
    overflow = overflow_in(error, WORDINGS)
    assert (overflow.limit, overflow.prompt, overflow.output) == figures


@pytest.mark.parametrize(
    ("error", "limit"),
    [
        ("At most 4 image(s) may be provided in one prompt.", 4),
        ("Too many images in request. Max is 10.", 10),
        ("Too many images in request: 11 images provided, but the model supports a maximum of 10 images.", 10),
        (r"Too much media: 0 document pages + 107 images \u003e 100", 100),
        ("too many images and documents: 120 + 0 > 100", 100),
        ("Too many images.", 0),
    ],
)
def test_each_server_s_limit_on_images_is_understood(error, limit):
    assert too_many_images_in(error, WORDINGS).limit == limit


@pytest.mark.parametrize(
    ("api", "complaint", "status"),
    [
        (Api.CHAT, OVERFLOW, 400),
        (Api.RESPONSES, NO_FIGURES, 400),
        (Api.MESSAGES, AT_LEAST, 500),
        (Api.GEMINI, OVERFLOW, 400),
        (Api.CONVERSE, NO_FIGURES, 413),
    ],
)
def test_no_turn_fails_on_a_denser_server_with_an_unknown_window(proxy, upstream, api, complaint, status):
    provider = Provider(upstream, window=4000, density=1.35, complaint=complaint, status=status)
    replies = [send(proxy, talk(length), api) for length in range(5, 15)]
    assert {reply.status_code for reply in replies} == {200}
    assert 1 <= provider.refused <= 2
    assert warnings_of(replies[-1]) == "shaped_by_lesson"


@pytest.mark.parametrize("mode", ["enforce", "policy_only"])
@pytest.mark.parametrize("complaint", [OVERFLOW, AT_LEAST, NO_FIGURES], ids=["exact", "at least", "no figures"])
def test_a_long_conversation_recovers_within_its_first_request(start_proxy, upstream, complaint, mode):
    provider, proxy = Provider(upstream, window=4096, density=2.9, complaint=complaint), start_proxy(mode=mode)
    assert send(proxy, talk(36)).status_code == 200
    refused = provider.refused
    assert refused <= 7 and provider.answered[-1].input > 1000
    assert send(proxy, talk(36)).status_code == 200 and provider.refused == refused


def test_replicas_that_were_refused_at_different_sizes_agree(start_proxy, upstream):
    Provider(upstream, window=8000, density=1.35)
    sent = []
    for first_seen in (20, 28):
        proxy = start_proxy()
        assert [send(proxy, talk(length)).status_code for length in (first_seen, 30)] == [200, 200]
        sent.append(upstream.last.body)
    assert sent[0] == sent[1]


@pytest.mark.parametrize(
    ("mode", "turns", "complaint"),
    [
        ("observe", talk(24), OVERFLOW),
        ("enforce", [wire.user(wire.prose(9000))], OVERFLOW),
        ("enforce", talk(24), "maximum context length is 8000. You requested 19900 tokens (7900 in the completion)"),
    ],
    ids=["observe", "one message", "max_tokens"],
)  # fmt: skip
def test_an_overflow_that_no_fold_can_cure_goes_to_the_client(start_proxy, upstream, mode, turns, complaint):
    provider = Provider(upstream, window=8000, complaint=complaint)
    reply = send(start_proxy(mode=mode), turns)
    assert (provider.refused, reply.status_code) == (1, 400) and "maximum context length is 8000" in reply.text
    assert "fold" not in reply.headers["Prefold-Actions"]


def test_a_server_that_refuses_every_size_gets_few_tries_and_teaches_nothing(proxy, upstream):
    provider = Provider(upstream, window=1, complaint=NO_FIGURES)
    assert send(proxy, talk(24)).status_code == 400 and provider.refused <= 8
    provider.window = None
    assert send(proxy, talk(25)).headers["Prefold-Actions"] == "none"


@pytest.mark.parametrize("complaint", [OVERFLOW, NO_FIGURES], ids=["exact", "no figures"])
def test_one_conversation_s_overflow_shrinks_no_other(proxy, upstream, complaint):
    Provider(upstream, window=128_000, complaint=complaint)
    with_file = talk(20)
    with_file[2] = {"role": "user", "content": [{"type": "file", "file": {"file_data": LINKED_FILE}}]}
    assert "retried_tighter" in warnings_of(send(proxy, with_file))
    other = send(proxy, talk(20))  # it differs in that one message
    assert (other.headers["Prefold-Actions"], warnings_of(other)) == ("none", "")


@pytest.mark.parametrize(("seconds", "refused"), [(900, 1), (0, 2)])
def test_a_stated_window_holds_for_everyone_until_it_expires(start_proxy, upstream, monkeypatch, seconds, refused):
    monkeypatch.setattr(lessons, "LIMIT_SECONDS", seconds)
    provider, proxy = Provider(upstream, window=4000), start_proxy()
    with capture_logs() as logs:
        send(proxy, talk(20))
    assert "shaped_by_lesson" in warnings_of(send(proxy, talk(20, seed=1), headers=OTHER_KEY))
    assert provider.refused == refused
    assert any("set `window: 4000`" in line.get("advice", "") for line in logs)


@pytest.mark.parametrize("spelling", [b"maximum", rb"\u004daximum"])
def test_an_error_that_repeats_a_client_s_words_teaches_nobody_else(proxy, upstream, spelling):
    async def handler(request, received):
        odd = received.json.get("tool_choice")
        return web.Response(status=400, text=f"Bad value: {odd}") if odd else await upstream.answer(request, received)

    upstream.handler = handler
    body = b'{"model":"house-model","messages":[],"tool_choice":"%b context length is 1000 tokens"}' % spelling
    assert proxy.post(wire.PATHS[Api.CHAT], body).status_code == 400
    assert send(proxy, talk(10), headers=OTHER_KEY).headers["Prefold-Actions"] == "none"


@pytest.mark.parametrize(("density", "stream"), [(1.02, False), (1.2, True), (2.9, False)])
def test_the_budget_holds_in_the_server_s_tokens(start_proxy, upstream, density, stream):
    provider = Provider(upstream, density=density)
    for lengths in (range(2, 16, 2), range(16, 26)):  # with a restart between them
        proxy, provider.answered = start_proxy(budget=3000), []
        assert {send(proxy, talk(length, words=80), stream=stream).status_code for length in lengths} == {200}
        assert sum(usage.input > 3000 for usage in provider.answered) <= 1
    assert max(usage.input for usage in provider.answered) > 2000


def test_conversations_that_open_alike_are_counted_apart(start_proxy, upstream):
    dense = talk(2, seed=1)[1]["text"]
    Provider(upstream, density=lambda received: 2.5 if dense in received.text else 1)
    proxy = start_proxy(budget=4000)
    for length in (1, 4, 9):
        first, second = (send(proxy, talk(length, seed, opening="Hello.")) for seed in (1, 2))
    assert (warnings_of(first), warnings_of(second)) == ("shaped_by_lesson", "")
    assert second.headers["Prefold-Actions"] == "none"


def test_a_lesson_never_loosens_and_never_causes_a_refusal(start_proxy, upstream):
    provider, proxy, system = Provider(upstream, density=3), start_proxy(budget=3000), wire.prose(1200)
    assert warnings_of(send(proxy, talk(2), system=system)) == "undercounted"
    provider.density = 1
    assert {send(proxy, talk(length), system=system).status_code for length in range(3, 12)} == {200}
    assert int(send(proxy, talk(12)).headers["Prefold-Tokens-Sent"]) < 1000


@pytest.mark.parametrize(
    ("count", "fields"),
    [
        (lambda size: 5000, {}),
        (lambda size: 7321, {}),
        (lambda size: size * 10, {}),
        (lambda size: size * 3, {"tools": [{"type": "web_search"}]}),
    ],
    ids=["round constant", "constant", "too large", "server tool"],
)
def test_a_count_that_cannot_be_true_teaches_nothing(start_proxy, upstream, count, fields):
    upstream.reply = lambda received: {"usage": Usage(input=count(len(received.body) // 6))}
    proxy = start_proxy(budget=5000)
    for length in range(4, 12):
        reply = proxy.post(wire.PATHS[Api.RESPONSES], wire.request("responses", talk(length)) | fields)
        assert reply.headers["Prefold-Actions"] == "none"


def screenshots(count, size):
    def screenshot(number):
        data = base64.b64encode(random.Random(number).randbytes(size)).decode()
        return {
            "role": "user",
            "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}],
        }

    return [wire.user("Watch."), *(turn for at in range(count) for turn in (wire.assistant("Next."), screenshot(at)))]


@pytest.mark.parametrize(
    ("status", "complaint", "is_too_large"),
    [
        (400, "At most 4 image(s) may be provided in one prompt.", lambda body: body.count(b"data:image") > 4),
        (400, "Too many images.", lambda body: body.count(b"data:image") > 4),
        (413, "<h1>413 Request Entity Too Large</h1>", lambda body: len(body) > 200_000),
    ],
    ids=["stated", "unstated", "bytes"],
)
def test_older_screenshots_fold_at_a_limit_that_is_not_in_tokens(proxy, upstream, status, complaint, is_too_large):
    async def handler(request, received):
        refusal = web.Response(status=status, text=complaint)
        return refusal if is_too_large(received.body) else await upstream.answer(request, received)

    upstream.handler = handler
    for count in range(1, 16):
        turns = screenshots(count, 20_000)
        assert send(proxy, turns).status_code == 200
        assert turns[-1]["content"][0]["image_url"]["url"] in upstream.last.text
    assert len(upstream.requests) <= 15 + 2

"""What a reply says of its speed, its service tier and its passes, through to the cost that is reported."""

import msgspec
import pytest
from aiohttp import web

from prefold.apis.replies.usage import Usage
from tests.support import wire
from tests.support.accounts import ask, metric
from tests.support.replies import messages_event, reply_body

MILLION = 10**6


@pytest.fixture
def costed(start_proxy, upstream):
    """Sends one request, whose reply has these fields, and returns the proxy."""

    def send(api, model, fields, turns=None, **options):
        async def answer(request, received):
            return web.json_response(reply_body(api) | fields)

        upstream.handler, proxy = answer, start_proxy(**options)
        path = f"/v1/models/{model}:generateContent" if api == "gemini" else wire.PATHS[api]
        proxy.post(path, wire.request(api, turns or [wire.user("Hello.")], model=model)).raise_for_status()
        return proxy

    return send


def counts(input_tokens, output_tokens=0, **more):
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, **more}


def advised(model):
    own = [counts(500, 50, type="message")] * 2
    return counts(1000, 100, iterations=[own[0], counts(80_000, 2000, type="advisor_message", model=model), own[1]])


def test_an_advisor_costs_its_own_models_price_with_or_without_prefold(costed):
    proxy = costed("messages", "claude-sonnet-4-6", {"usage": advised("claude-opus-4-8")})
    assert metric(proxy, "cost_usd_total") == pytest.approx((1000 * 3 + 100 * 15 + 80_000 * 5 + 2000 * 25) / MILLION)
    assert metric(proxy, "direct_cost_usd_total") == metric(proxy, "cost_usd_total")
    assert metric(proxy, "input_tokens_total") == metric(proxy, "direct_input_tokens_total") == 81_000


def test_an_advisor_of_unknown_price_leaves_the_request_unpriced(costed):
    proxy = costed("messages", "claude-sonnet-4-6", {"usage": advised("made-up")})
    assert (metric(proxy, "cost_usd_total"), metric(proxy, "unpriced_requests_total")) == (0, 1)


GEMINI_COUNTS = {"promptTokenCount": 1000}


@pytest.mark.parametrize(
    ("api", "model", "standard", "other", "factor"),
    [
        ("messages", "claude-opus-5-5", {"usage": counts(1000)}, {"usage": counts(1000, speed="fast")}, 2),
        ("chat", "gpt-5.6", {"service_tier": "default"}, {"service_tier": "priority"}, 2),
        ("responses", "gpt-5.6", {"service_tier": None}, {"service_tier": "flex"}, 0.5),
        ("responses", "gpt-5.6", {}, {"service_tier": "made-up"}, 1),
        (
            "gemini",
            "gemini-4-neon",
            {"usageMetadata": GEMINI_COUNTS | {"trafficType": "ON_DEMAND"}},
            {"usageMetadata": GEMINI_COUNTS | {"trafficType": "ON_DEMAND_FLEX"}},
            0.5,
        ),
    ],
)
def test_the_service_that_a_reply_reports_sets_its_price(costed, api, model, standard, other, factor):
    usual, cost = (metric(costed(api, model, fields), "cost_usd_total") for fields in (standard, other))
    assert cost == pytest.approx(factor * usual) and usual


def test_fast_mode_is_read_from_the_start_of_a_stream(start_proxy, upstream):
    events = [
        messages_event("message_start", message={"usage": counts(1000, speed="fast")}),
        messages_event("message_delta", usage={"output_tokens": 100}),
    ]

    async def answer(request, received):
        return web.Response(body=b"".join(events), content_type="text/event-stream")

    upstream.handler, proxy = answer, start_proxy()
    assert (
        ask(proxy, [wire.user("Hello.")], "messages", model="claude-opus-5-5")["usage"]["billing"]["service"] == "fast"
    )
    assert metric(proxy, "cost_usd_total") == pytest.approx((1000 * 8 + 100 * 40) / MILLION)


def test_each_pass_has_its_own_price_tier(costed):
    """Haiku 5.5 costs five times as much above 100,000 tokens."""

    def costs(*sizes, **options):
        usage = counts(sum(sizes), iterations=[counts(size, type="message") for size in sizes])
        proxy = costed("messages", "claude-haiku-5-5", {"usage": usage}, **options)
        return metric(proxy, "cost_usd_total"), metric(proxy, "direct_cost_usd_total")

    one, _ = costs(60_000)
    assert costs(60_000, 60_000, 60_000)[0] == pytest.approx(3 * one)
    billed, direct = costs(60_000, 120_000, turns=wire.agent_run(30), budget=4000)
    assert billed == pytest.approx(one + 5 * 2 * one)
    assert billed < direct < billed + one  # the few thousand tokens that were folded away, and no other tier


def test_plain_usage_is_stored_as_the_first_release_stored_it():
    stored = {"input": 9, "cache_read": 4, "cache_write": 2, "long_cache_write": 1, "output": 3, "compaction_input": 0}
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(stored), type=Usage) == Usage(9, 4, 2, 1, 3)
    assert msgspec.to_builtins(Usage(9, 4, 2, 1, 3)) == stored

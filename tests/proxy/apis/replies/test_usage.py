import json

import pytest

from prefold.apis.replies.usage import Billing, Usage, total_of
from prefold_policies.prompt.conversation import Api
from tests.support.replies import USAGE, messages_event, reply_body, reply_events, sse
from tests.support.watching import relay, relay_reply, watcher

streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def usage_of(api, body, stream=False):
    watching, wire = watcher(api), json.dumps(body).encode()
    relay(watching, [b"data: " + wire + b"\n\n"]) if stream else watching.whole(wire)
    return watching.usage


@streamed_or_not
@pytest.mark.parametrize(
    ("api", "usage"),
    [
        *((api, Usage(input=1000, cache_read=950, output=12)) for api in Api),
        *((api, None) for api in Api),
        (Api.CHAT, Usage(input=1000, cache_read=600, cache_write=300)),
        (Api.RESPONSES, Usage(input=1000, cache_read=600, cache_write=300, long_cache_write=100)),
        (Api.MESSAGES, Usage(input=1000, cache_read=600, cache_write=300, long_cache_write=100)),
        (Api.MESSAGES, Usage(input=96_000, compaction_input=90_000, output=9)),
    ],
)
def test_every_api_reports_in_one_convention(api, usage, stream):
    watching = watcher(api)
    relay_reply(watching, api, stream, usage=usage)
    assert (watching.usage and total_of([watching.usage])) == usage


@streamed_or_not
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"usage": {"prompt_tokens": 10, "prompt_cache_hit_tokens": 8}}, Usage(10, 8)),
        ({"usage": {"prompt_tokens": 10, "cached_tokens": 8}}, Usage(10, 8)),
        ({"usage": {"prompt_tokens": 10, "prompt_tokens_details": None}}, Usage(10)),
        (
            {"usage": {"prompt_tokens": 10, "prompt_tokens_details": {"cache_creation_input_tokens": 4}}},
            Usage(10, 0, 4),
        ),
        ({"usage": {"prompt_tokens": 10}, "timings": {"cache_n": 8, "prompt_n": 2}}, Usage(10, 8)),
        ({"timings": {"cache_n": 8, "prompt_n": 2, "predicted_n": 3}}, Usage(10, 8, output=3)),
        ({"usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 50}}, Usage(10, output=40)),
        ({"usage": {"prompt_tokens": 10.0, "completion_tokens": "2"}}, Usage(10, output=2)),
        ({"usage": {"prompt_tokens": -1}}, None),
        ({"usage": {"prompt_tokens": 0, "completion_tokens": 0}}, None),
        ({"usage": {}}, None),
    ],
)
def test_compatible_servers(fields, expected, stream):
    assert usage_of(Api.CHAT, {"choices": [], **fields}, stream) == expected


def test_a_compaction_pass_brings_its_cache_and_output_counts():
    compaction = {"type": "compaction", "input_tokens": 10, "cache_read_input_tokens": 80, "output_tokens": 7}
    counts = {"input_tokens": 6, "output_tokens": 1}
    body = {"usage": {**counts, "iterations": [compaction, {"type": "message", **counts}]}}
    passes = Usage(input=6, output=1), Usage(input=90, cache_read=80, output=7, compaction_input=90)
    assert usage_of(Api.MESSAGES, body) == Usage(96, 80, output=8, compaction_input=90, billing=Billing(passes=passes))


def test_later_deltas_overwrite_only_the_counts_that_they_give():
    start = reply_events(Api.MESSAGES, usage=Usage(input=850, cache_read=800))[0]
    deltas = [messages_event("message_delta", usage={"input_tokens": None, "output_tokens": n}) for n in range(20)]
    watching = watcher(Api.MESSAGES)
    watching.feed(start)
    assert watching.usage == Usage(input=850, cache_read=800, output=1)  # all that an aborted stream has shown
    relay(watching, deltas)
    assert watching.usage == Usage(input=850, cache_read=800, output=19)


def test_gemini_thoughts_are_output_and_the_last_report_counts():
    counts = {"promptTokenCount": 10, "toolUsePromptTokenCount": 5, "candidatesTokenCount": 2, "thoughtsTokenCount": 30}
    chunks = [{"usageMetadata": {"promptTokenCount": 9}}, {"usageMetadata": counts}, {"usageMetadata": {}}]
    watching = watcher(Api.GEMINI)
    relay(watching, map(sse, chunks))
    assert watching.usage == usage_of(Api.GEMINI, chunks) == Usage(input=15, output=32)


@pytest.mark.parametrize("api", Api)
def test_text_that_looks_like_usage_is_not_usage(api):
    watching = watcher(api)
    relay_reply(
        watching, api, True, text='input_tokens prompt_tokens promptTokenCount {"usage":{"input_tokens":1}} ' * 3
    )
    assert watching.usage == USAGE


@pytest.mark.parametrize("api", Api)
def test_a_lone_surrogate_hides_no_usage(api):
    assert usage_of(api, reply_body(api, text="\ud83d")) == USAGE

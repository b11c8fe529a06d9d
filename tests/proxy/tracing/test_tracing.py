"""Spans, as a collector on loopback receives them over OTLP."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from structlog.testing import capture_logs

from prefold import tracing
from prefold.apis.replies.usage import Usage
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.background import wait_for
from tests.support.upstream import RecordingUpstream

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CHAT, HELLO = wire.PATHS[Api.CHAT], wire.request("chat", [wire.user("Hello.")])
CLIENT, ERROR = 3, 2  # as OTLP numbers a span's kind and its status


@pytest.fixture(autouse=True)
def no_settings_of_the_machine(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector(monkeypatch):
    async def accept(request, received):
        return web.Response(content_type="application/x-protobuf")

    server = RecordingUpstream()
    server.handler = accept
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
    yield server
    server.close()


def exported(proxy, collector):
    """Stops the proxy, which sends what it still holds."""
    proxy.flush()
    proxy.stop()
    proxy.stop = lambda: None
    return spans_in(otlp.ExportTraceServiceRequest.FromString(each.body) for each in collector.requests)


def spans_in(batches):
    scopes = [scope for batch in batches for resource in batch.resource_spans for scope in resource.scope_spans]
    return [span for scope in scopes for span in scope.spans]


def attributes(holder):
    def plain(value):
        found = getattr(value, kind := value.WhichOneof("value"))
        return list(map(plain, found.values)) if kind == "array_value" else found

    return {each.key: plain(each.value) for each in holder.attributes}


def test_a_request_is_a_span_under_its_caller(start_proxy, upstream, collector):
    proxy = start_proxy(budget=3000)
    upstream.reply = {"usage": Usage(2000, cache_read=1200, cache_write=300, output=7)}
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "acme=1", "X-Session-Id": "session-7"}
    for system in ("You fix ZEBRA builds.", "You fix other builds."):
        body = wire.request("messages", wire.agent_run(30), system=system)
        reply = proxy.post("/v1/messages?key=SECRET", body, headers)

    first, second = exported(proxy, collector)

    assert (second.name, second.kind, second.trace_state) == ("chat claude-sonnet-4-6", CLIENT, "acme=1")
    assert (second.trace_id.hex(), second.parent_span_id.hex()) == (TRACE, PARENT)
    assert first.start_time_unix_nano < first.end_time_unix_nano < second.end_time_unix_nano
    assert attributes(second) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-sonnet-4-6",
        "gen_ai.conversation.id": "session-7",
        "gen_ai.conversation.compacted": True,
        "gen_ai.usage.input_tokens": 2000,
        "gen_ai.usage.cache_read.input_tokens": 1200,
        "gen_ai.usage.cache_write.input_tokens": 300,
        "gen_ai.usage.output_tokens": 7,
        "server.address": "127.0.0.1",
        "server.port": int(upstream.url.rpartition(":")[2]),
        "http.response.status_code": 200,
        "prefold.request_id": reply.headers["Prefold-Request-Id"],
        "prefold.tenant": "default",
        "prefold.actions": reply.headers["Prefold-Actions"].split(", "),
        "prefold.tokens_received": int(reply.headers["Prefold-Tokens-Received"]),
        "prefold.tokens_sent": int(reply.headers["Prefold-Tokens-Sent"]),
        "prefold.response_cache": "bypass",
        "prefold.break_cause": "system_changed",
        "prefold.cost_usd": pytest.approx((500 * 3 + 1200 * 0.3 + 300 * 3.75 + 7 * 15) / 1e6),
    }
    sent = b"".join(each.body for each in collector.requests)
    assert not [text for text in (b"ZEBRA", b"failing build", b"SECRET", b"sk-test") if text in sent]


def test_each_kind_of_request_says_only_what_is_true_of_it(start_proxy, collector):
    proxy = start_proxy(defaults={"response_cache": {"enabled": True}, "allowed_models": ["g*", "claude-*"]})
    for _ in range(2):
        proxy.post(CHAT, HELLO)
    proxy.post(CHAT, HELLO | {"model": "o3"})
    proxy.http.get("/v1/models")
    proxy.post(CHAT, HELLO, {"traceparent": f"00-{TRACE}-{PARENT}-00"})  # the caller is not sampling this trace
    gemini = wire.PATHS[Api.GEMINI]
    for api, path in (("gemini", gemini), ("gemini", gemini.replace("beta", "/publishers/google")), ("converse", None)):
        proxy.post(path or wire.PATHS[api], wire.request(api, [wire.user("Hello.")]))

    plain, cached, refused, listing, *hosted = exported(proxy, collector)

    assert not {"gen_ai.conversation.id", "gen_ai.conversation.compacted", "error.type"} & set(attributes(plain))
    assert ["gen_ai.usage.input_tokens" in attributes(span) for span in (plain, cached)] == [True, False]
    assert (refused.status.code, attributes(refused)["error.type"]) == (ERROR, "model_not_allowed")
    assert (listing.name, "gen_ai.operation.name" in attributes(listing)) == ("GET", False)
    assert [(span.name.split()[0], attributes(span)["gen_ai.provider.name"]) for span in hosted] == [
        ("generate_content", "gcp.gemini"),
        ("generate_content", "gcp.vertex_ai"),
        ("chat", "aws.bedrock"),
    ]


def test_forked_workers_export_over_grpc_with_the_standard_variables(start_process):
    class Collector(otlp_grpc.TraceServiceServicer):
        def Export(self, request, context):  # noqa: N802
            received.append((dict(context.invocation_metadata()), request))
            return otlp.ExportTraceServiceResponse()

    received, server = [], grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    settings = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=platform",
        "OTEL_SERVICE_NAME": "llm-proxy",
        "OTEL_BSP_SCHEDULE_DELAY": "20",
    }
    proxy = start_process("--workers", 2, env=settings)
    server.start()
    try:
        proxy.post(CHAT, HELLO)
        [(metadata, batch)] = wait_for(lambda: received, 30)
    finally:
        server.stop(0)
    assert metadata["x-team"] == "platform"
    assert attributes(batch.resource_spans[0].resource)["service.name"] == "llm-proxy"
    assert [span.name for span in spans_in([batch])] == ["chat gpt-5.4"]


def test_a_collector_that_never_answers_holds_up_no_request_and_no_shutdown(start_proxy, collector, monkeypatch):
    async def hang(request, received):
        await asyncio.sleep(3600)

    collector.handler = hang
    for name, value in {"BSP_SCHEDULE_DELAY": "1", "EXPORTER_OTLP_TIMEOUT": "3600"}.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    monkeypatch.setattr(tracing, "LAST_EXPORT_SECONDS", 0.01)
    proxy = start_proxy()
    proxy.post(CHAT, HELLO)
    proxy.flush()
    wait_for(lambda: collector.requests)
    assert [proxy.post(CHAT, HELLO).status_code for _ in range(5)] == [200] * 5
    assert len(exported(proxy, collector)) == 1


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("OTEL_TRACES_EXPORTER", "zipkin", "otlp, console or none"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "http/protobuf or grpc"),
        (None, None, "`otel` extra"),
    ],
)
def test_a_setting_that_turns_tracing_off_stops_nothing_else(start_proxy, collector, monkeypatch, name, value, reason):
    if name:
        monkeypatch.setenv(name, value)
    else:
        monkeypatch.setitem(sys.modules, "prefold.tracing.spans", None)
    with capture_logs() as lines:
        proxy = start_proxy()
    assert proxy.post(CHAT, HELLO).status_code == 200
    assert exported(proxy, collector) == []
    assert [reason in line["reason"] for line in lines if line["event"] == "tracing_off"] == [True] * bool(reason)


def test_with_tracing_off_the_sdk_is_not_imported(start_process):
    proxy = start_process(env={"PYTHONPROFILEIMPORTTIME": "1", "OTEL_SERVICE_NAME": "llm-proxy"})
    proxy.post(CHAT, HELLO)
    assert "prefold.tracing" in proxy.log
    assert "opentelemetry" not in proxy.log

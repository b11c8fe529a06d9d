"""Makes spans with OpenTelemetry's SDK, which reads its own variables and exports from a thread of its own."""

import os
from collections.abc import Iterable
from importlib.metadata import version

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from prefold.accounting.postings import Posting
from prefold.tracing.attributes import attributes_of, name_of

_NANOSECONDS = 10**9


class Spans:
    def __init__(self, exporter_names: Iterable[str]) -> None:
        """Raises ValueError for a setting that prefold does not support."""
        exporters = [_exporter(name) for name in exporter_names]
        resource = Resource.create({SERVICE_NAME: "prefold"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("prefold", version("prefold"))
        self._propagator = TraceContextTextMapPropagator()

    def add(self, posting: Posting) -> None:
        """The request has ended already, so its span is given its start and its end."""
        exchange, attributes = posting.exchange, attributes_of(posting)
        headers = {"traceparent": exchange.traceparent or "", "tracestate": exchange.tracestate}
        parent, start = self._propagator.extract(headers, Context()), int(exchange.started * _NANOSECONDS)
        span = self._tracer.start_span(name_of(exchange), parent, SpanKind.CLIENT, attributes, start_time=start)
        if "error.type" in attributes:
            span.set_status(StatusCode.ERROR)
        span.end(start + int(exchange.delivery.total_seconds * _NANOSECONDS))

    def close(self) -> None:
        self._provider.shutdown()


def _exporter(name: str) -> SpanExporter:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    match name, (protocol or "http/protobuf").strip():
        case "console", _:
            return ConsoleSpanExporter()
        case "otlp", "http/protobuf":
            from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

            return over_http.OTLPSpanExporter()
        case "otlp", "grpc":
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

            return over_grpc.OTLPSpanExporter()
        case "otlp", _:
            raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {protocol!r}")
    raise ValueError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {name!r}")

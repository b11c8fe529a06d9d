"""Sends a span for each request to OpenTelemetry, if the standard variables ask for that.

The SDK is an optional extra, and is imported only then.
"""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import structlog

from prefold.accounting import Accountant

LAST_EXPORT_SECONDS = 2  # how long a stopping worker waits for the collector

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

log = structlog.get_logger()


@asynccontextmanager
async def tracing(accountant: Accountant) -> AsyncIterator[None]:
    """A wrong setting is logged and stops nothing, since clusters often set these variables for every program."""
    spans = None
    if exporters := _exporters_in(os.environ):
        try:
            from prefold.tracing.spans import Spans

            spans = Spans(exporters)
        except ImportError:
            log.warning("tracing_off", reason="install prefold with its `otel` extra")
        except (ValueError, OSError) as error:
            log.warning("tracing_off", reason=str(error))
    if spans is None:
        yield
        return
    accountant.observers.append(spans.add)
    try:
        yield
    finally:
        await accountant.flush()
        # The SDK would wait for a dead collector for 30 seconds, and Python waits for any thread that is no daemon.
        (closing := threading.Thread(target=spans.close, daemon=True)).start()
        await asyncio.to_thread(closing.join, LAST_EXPORT_SECONDS)


def _exporters_in(environment: Mapping[str, str]) -> set[str]:
    """The standard's default is to export to localhost. We contact nothing that the operator has not named."""
    if environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return set()
    names = environment.get("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(environment.get, _ENDPOINTS)) else "")
    return {name.strip().lower() for name in names.split(",")} - {"", "none"}

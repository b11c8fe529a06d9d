"""Logs one line for each request. It leaves out the principal and the documents, since no purge reaches a log."""

from typing import Any

import structlog

from prefold.accounting.postings import Posting
from prefold.request.exchange import CacheOutcome

_FROM_RECORD = (
    *("traceparent", "tenant", "api", "model", "status", "error", "observed", "tokens_received", "tokens_sent"),
    *("actions", "warnings", "blocked_tools", "failed_open", "added_ms", "total_ms"),
)


class RequestLog:
    """Runs structlog's processors itself and writes lines in groups, which is cheaper than a logger's call for each."""

    def __init__(self) -> None:
        config = structlog.get_config()
        self._processors, self._stream = config["processors"], config["logger_factory"]()
        self._lines: list[str] = []

    def add(self, posting: Posting, record: dict[str, object]) -> None:
        exchange, figures = posting.exchange, posting.figures
        line: Any = {"event": "request", "id": exchange.id}
        for name in _FROM_RECORD:
            if value := record[name]:
                line[name] = value
        if (usage := exchange.delivery.usage) and not exchange.from_cache:
            line["input_tokens"], line["output_tokens"] = usage.input, usage.output
            line["cache_read_tokens"] = usage.cache_read
        if posting.priced:
            line["cost_usd"] = _to_microdollars(figures.cost_usd)
            line["saved_usd"] = _to_microdollars(figures.direct_cost_usd - figures.cost_usd)
        if exchange.cache.outcome is not CacheOutcome.BYPASS:
            line["response_cache"] = exchange.cache.outcome
        if posting.miss:
            line["prefix_break"] = str(posting.miss.cause)
        try:
            for process in self._processors:
                line = process(self._stream, "info", line)
        except structlog.DropEvent:
            return
        self._lines.append(line)

    def write(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            self._stream.info("\n".join(lines))


def _to_microdollars(dollars: float) -> float:
    return round(dollars * 1e6) / 1e6

"""One log line for each request. It leaves out the principal and the documents, since no purge reaches a log."""

import structlog

from prefold.accounting.books import Entry

ATOMIC_WRITE = 4096  # bytes; a pipe may mix a longer write with another worker's

_FROM_RECORD = (
    *("traceparent", "tenant", "api", "model", "status", "error", "observed", "tokens_received", "tokens_sent"),
    *("actions", "warnings", "failed_open", "added_ms", "total_ms"),
)


class _Lines(list[str]):
    """Stands in for the stream, where a write for each line would cost more than making the line."""

    info = list.append


class RequestLog:
    def __init__(self) -> None:
        self._lines = _Lines()
        self._log = structlog.wrap_logger(self._lines).bind()
        self._stream = structlog.get_config()["logger_factory"]()

    def add(self, entry: Entry, record: dict[str, object]) -> None:
        exchange, figures = entry.exchange, entry.figures
        line = {name: value for name in _FROM_RECORD if (value := record[name])}
        if (usage := exchange.usage) and exchange.cache != "hit":
            line["input_tokens"], line["output_tokens"] = usage.input, usage.output
            line["cache_read_tokens"] = usage.cache_read
        if entry.priced:
            line["cost_usd"] = _to_microdollars(figures.cost_usd)
            line["saved_usd"] = _to_microdollars(figures.direct_cost_usd - figures.cost_usd)
        if exchange.cache != "bypass":
            line["response_cache"] = exchange.cache
        if entry.miss:
            line["prefix_break"] = str(entry.miss.cause)
        self._log.info("request", id=exchange.id, **line)

    def write(self) -> None:
        lines, self._lines[:] = self._lines[:], []
        step = max(1, ATOMIC_WRITE // (1 + max(map(len, lines), default=0)))
        for start in range(0, len(lines), step):
            self._stream.info("\n".join(lines[start : start + step]))


def _to_microdollars(dollars: float) -> float:
    return round(dollars * 1e6) / 1e6

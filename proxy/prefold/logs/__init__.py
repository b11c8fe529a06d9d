"""Log lines: JSON, or readable on a terminal. None holds prompt text or a key."""

import atexit
import logging
import sys
from typing import TextIO, cast

import msgspec
import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from prefold.errors import describe
from prefold.logs.stream import LogStream

log = structlog.get_logger()

_streams: list[LogStream] = []


def log_to_standard_error() -> None:
    """Both standard streams are replaced, so that no warning or traceback of a library's can block either."""
    sys.stdout, sys.stderr = _never_blocking(sys.stdout), log_to(sys.stderr)
    atexit.register(drain_logs)


def drain_logs() -> None:
    for stream in _streams:
        stream.drain()


def take_lost_lines() -> int:
    return sum([stream.take_lost() for stream in _streams])


def log_to(file: TextIO | None) -> TextIO:
    stream = _never_blocking(file)
    readable = stream.isatty()
    renderer: Processor = structlog.dev.ConsoleRenderer(sort_keys=False, pad_event_to=0) if readable else _as_json
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=structlog.WriteLoggerFactory(stream),
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)
    return stream


def _never_blocking(file: TextIO | None) -> TextIO:
    _streams.append(stream := LogStream(file))
    return cast(TextIO, stream)


def _as_json(_: WrappedLogger, __: str, event: EventDict) -> str:
    try:
        return msgspec.json.encode(event, enc_hook=str).decode()
    except UnicodeEncodeError:  # a header that was not UTF-8
        return msgspec.json.encode({key: ascii(value) for key, value in event.items()}).decode()


class _LibraryHandler(logging.Handler):
    """aiohttp and asyncio put request lines and objects in their messages' arguments, so only the wording is kept."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        message = str(record.msg).partition("\n")[0][:200]
        log.warning("library", logger=record.name, message=message, error=error and describe(error))

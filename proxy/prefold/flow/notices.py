"""Warnings for the operator that every request would repeat, and that the log needs only now and then."""

import structlog

from prefold.upstream.recent import Recent

REPEAT_SECONDS = 86_400
MAX_NOTICES = 1000

log = structlog.get_logger()


class Notices:
    def __init__(self) -> None:
        self._given = Recent[bool](MAX_NOTICES, REPEAT_SECONDS)

    def warn(self, event: str, **fields: str | None) -> None:
        if not self._given.get(key := (event, *fields.values())):
            self._given.put(key, True)
            log.warning(event, **fields)

"""The stretch of time that a query asks about: a `span` that ends now, or the UTC days `from` and `to`."""

import time
from collections.abc import Mapping
from datetime import UTC, date, datetime

from prefold.accounting.totals.tally import DAY, HOUR
from prefold.errors import Refusal
from prefold_cache_keys.protocols import DAYS_SECONDS

PERIOD_NAMES = ("span", "from", "to")
MAX_STEPS = 62

_SPANS = {"24h": (HOUR, 24), "7d": (6 * HOUR, 28), "30d": (DAY, 30)}


def period_in(query: Mapping[str, str]) -> range:
    """From its start to its end, in steps that suit a chart. Days that are to come, or kept no longer, are left out."""
    now = int(time.time())
    if "from" in query or "to" in query:
        if "span" in query:
            raise bad_query("Give either `span`, or `from` and `to`.")
        return _between(query, now // DAY * DAY)
    if (span := query.get("span", "24h")) not in _SPANS:
        raise bad_query(f"`span` must be one of {', '.join(_SPANS)}.")
    step, count = _SPANS[span]
    end = (now // step + 1) * step
    return range(end - count * step, end, step)


def bad_query(message: str) -> Refusal:
    return Refusal(400, "invalid_query", message)


def _between(query: Mapping[str, str], today: int) -> range:
    first = _day_in(query, "from") if "from" in query else 0
    last = _day_in(query, "to") if "to" in query else max(first, today)
    if last < first:
        raise bad_query("`to` is before `from`.")
    start, end = max(first, today - DAYS_SECONDS + DAY), min(last, today) + DAY
    return range(start, end, next(step for step in (DAY, 7 * DAY, 28 * DAY) if end - start <= MAX_STEPS * step))


def _day_in(query: Mapping[str, str], name: str) -> int:
    try:
        day = date.fromisoformat(query[name].strip())
    except ValueError:
        raise bad_query(f"`{name}` must be a date such as 2026-03-31.") from None
    return int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())

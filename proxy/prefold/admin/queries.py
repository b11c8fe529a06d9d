"""Reads and checks what the queries of the admin routes have in common: a period, a limit and ids."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, date, datetime

from prefold.accounting.totals.tally import DAY, HOUR
from prefold.errors import Refusal
from prefold_cache_keys.protocols import DAYS_SECONDS
from prefold_cache_keys.scopes import BadId, Facet, Label, check_id

PERIOD_NAMES = ("span", "from", "to")
MAX_STEPS = 62
DEFAULT_LIMIT, MAX_LIMIT = 100, 1000

_LIMIT = re.compile(r"[1-9]\d{0,3}", re.ASCII)
_LATEST = 2**33  # Later times would not fit a cursor.
_SPANS = {"24h": (HOUR, 24), "7d": (6 * HOUR, 28), "30d": (DAY, 30)}


def period_in(query: Mapping[str, str]) -> range:
    """A `span` that ends now, or the UTC days `from` and `to`, in steps that suit a chart.

    Days that are still to come, or are kept no longer, are left out.
    """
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


def times_in(query: Mapping[str, str]) -> tuple[float, float | None]:
    """The start and end of a list's period, which is unbounded by default. `from` and `to` may have a time of day."""
    if "span" in query:
        return (period := period_in(query)).start, period.stop
    since = _time_in(query, "from", 0) if "from" in query else 0
    until = _time_in(query, "to", DAY) if "to" in query else None
    if until is not None and until <= since:
        raise bad_query("`to` is before `from`.")
    return since, until


def limit_in(query: Mapping[str, str]) -> int:
    limit = query.get("limit", str(DEFAULT_LIMIT))
    if not _LIMIT.fullmatch(limit) or int(limit) > MAX_LIMIT:
        raise bad_query(f"`limit` must be a whole number from 1 to {MAX_LIMIT}.")
    return int(limit)


def label_in(query: Mapping[str, str], facet: Facet) -> Label | None:
    if facet not in query:
        return None
    try:
        check_id(query[facet])
    except BadId as error:
        raise bad_query(f"The {facet} {error}.") from None
    return Label(facet, query[facet])


def check_names(query: Mapping[str, str], *allowed: str) -> None:
    """Refuses a misspelt or repeated name. Ignoring it would list, sum or purge more than was meant."""
    names = [name for name, _ in query.items()]  # A query's keys alone would not show a repeat.
    for name in names:
        if name not in allowed:
            raise bad_query(f"{name[:80]!r} is not one of {', '.join(allowed)}.")
    if len(names) > len(set(names)):
        raise bad_query("Give each filter once.")


def bad_query(message: str) -> Refusal:
    return Refusal(400, "invalid_query", message)


def _between(query: Mapping[str, str], today: int) -> range:
    first = _day_in(query, "from") if "from" in query else 0
    last = _day_in(query, "to") if "to" in query else max(first, today)
    if last < first:
        raise bad_query("`to` is before `from`.")
    start, end = max(first, today - DAYS_SECONDS + DAY), min(last, today) + DAY
    return range(start, end, next(step for step in (DAY, 7 * DAY, 28 * DAY) if end - start <= MAX_STEPS * step))


def _time_in(query: Mapping[str, str], name: str, into_day: int) -> float:
    """A bare date stands for the moment that is `into_day` seconds after it began. The default zone is UTC."""
    text = query[name].strip().replace(" ", "+") if "T" in query[name] else query[name].strip()  # A URL's + is a space.
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise bad_query(f"`{name}` must be a date such as 2026-03-31, or a time such as 2026-03-31T14:00Z.") from None
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() + into_day * (len(text) <= len("2026-03-31"))
    return min(max(seconds, 1), _LATEST)


def _day_in(query: Mapping[str, str], name: str) -> int:
    try:
        day = date.fromisoformat(query[name].strip())
    except ValueError:
        raise bad_query(f"`{name}` must be a date such as 2026-03-31.") from None
    return int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())

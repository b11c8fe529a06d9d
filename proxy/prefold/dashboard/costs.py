"""Costs by day, tenant and model, as a CSV file for a spreadsheet."""

import csv
import io
import re
from collections import Counter, defaultdict
from datetime import UTC, datetime
from decimal import Decimal

from prefold.accounting.totals.tally import DAY
from prefold_cache_keys.protocols import Totals

_COUNTS = (
    *("requests", "failed_requests", "unpriced_requests", "unknown_usage"),
    *("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"),
)
HEADER = ",".join(("day", "tenant", "model", *_COUNTS, "cost_usd", "direct_cost_usd", "saved_usd")) + "\r\n"

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
# What a spreadsheet would take for a formula, a number, a date or a truth value, and the mark that says it is not.
_NOT_TEXT = re.compile(
    rf"""
      \s* [=+\-@'＝＋－＠]
    | [\s(.$]* \d [\d\s.,:/%()e+-]* $
    | (?=.*\d) [\d\s/-]* {_MONTH} [\d\s.,/-]* $
    | \s* (true|false) \s* $
    """,
    re.VERBOSE | re.IGNORECASE,
)


def rows_of(totals: Totals, only_tenant: str | None) -> str:
    groups: defaultdict[tuple[int, str, str], Counter[str]] = defaultdict(Counter)
    for key, figures in totals.items():
        tenant, model = key[1:]
        if only_tenant in (None, tenant):
            groups[key[0] // DAY * DAY, tenant, model].update(figures)
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [date_of(day), _as_text(tenant), _as_text(model), *(round(sums[name]) for name in _COUNTS), *_money(sums)]
        for (day, tenant, model), sums in sorted(groups.items())
    )
    return text.getvalue()


def date_of(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()


def _as_text(name: str) -> str:
    return f"'{name}" if _NOT_TEXT.match(name) else name


def _money(sums: Counter[str]) -> list[Decimal | None]:
    """Empty, and not zero, where no request had both a price and usage."""
    paid, direct = (Decimal(f"{sums[name]:.6f}") for name in ("cost_usd", "direct_cost_usd"))
    is_unknown = (sums["unpriced_requests"] or sums["unknown_usage"]) and not (paid or direct)
    return [None] * 3 if is_unknown else [paid, direct, direct - paid]

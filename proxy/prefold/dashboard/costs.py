"""Costs by day, tenant and model, as a CSV file for a spreadsheet."""

import csv
import io
import re
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from decimal import Decimal

from prefold.accounting.totals.tally import DAY
from prefold_cache_keys.protocols import Totals

_COUNTS = (
    *("requests", "failed_requests", "unpriced_requests", "unknown_usage"),
    *("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"),
)
HEADER = (
    ",".join(("day", "tenant", "model", *_COUNTS, "cost_usd", "direct_cost_usd", "saved_usd", "whole_day")) + "\r\n"
)

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
# Matches what a spreadsheet would take for a formula, a number, a date or a truth value, and our own leading quote.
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
    for (hour, tenant, model), figures in totals.items():
        if only_tenant in (None, tenant):
            groups[hour // DAY * DAY, tenant, model].update(figures)
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    for (day, tenant, model), sums in sorted(groups.items()):
        counts, is_whole = [round(sums[name]) for name in _COUNTS], "yes" if day + DAY <= time.time() else "no"
        writer.writerow([date_of(day), _as_text(tenant), _as_text(model), *counts, *_money(sums), is_whole])
    return text.getvalue()


def file_name(days: range, tenant: str | None) -> str:
    who = re.sub(r"[^\w-]+", "_", tenant)[:60] if tenant else "all-tenants"
    return f"prefold-costs-{who}{f'-{date_of(days[0])}-to-{date_of(days[-1])}' if days else ''}.csv"


def date_of(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


def _as_text(name: str) -> str:
    return f"'{name}" if _NOT_TEXT.match(name) else name


def _money(sums: Counter[str]) -> list[Decimal | None]:
    """The cells are empty, and not zero, where no request had both a price and usage."""
    paid, direct = (Decimal(f"{sums[name]:.6f}") for name in ("cost_usd", "direct_cost_usd"))
    is_unknown = (sums["unpriced_requests"] or sums["unknown_usage"]) and not (paid or direct)
    return [None] * 3 if is_unknown else [paid, direct, direct - paid]

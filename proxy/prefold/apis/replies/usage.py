"""Defines token usage in one convention for every API."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from msgspec import UNSET, Struct, UnsetType

_counts_of = attrgetter("input", "cache_read", "cache_write", "long_cache_write", "output", "compaction_input")
_STANDARD = ("default", "standard", "auto", "unspecified", "on_demand")
_MAX_SERVICE_CHARS = 32


class Usage(Struct, frozen=True, gc=False):
    input: int = 0  # includes cache reads and writes
    cache_read: int = 0
    cache_write: int = 0
    long_cache_write: int = 0  # the part of `cache_write` at the dearer, longer lifetime
    output: int = 0  # includes reasoning
    compaction_input: int = 0  # the part of `input` spent on the vendor's own compaction passes
    billing: "Billing | UnsetType" = UNSET  # most replies have none, and it is then left out of what is stored


class AdvisorPass(Struct, frozen=True, gc=False):
    """One run of another model, which the requested model called as a tool."""

    model: str
    usage: Usage


class Billing(Struct, frozen=True, gc=False):
    """Details that change a reply's price, beside its token totals."""

    service: str = ""  # a speed or service tier other than the standard one, such as `fast` or `flex`
    passes: tuple[Usage, ...] = ()  # they add up to the totals, where the model ran more than once
    advice: tuple[AdvisorPass, ...] = ()  # on top of the totals


def billing_for(
    service: object, passes: Sequence[Usage] = (), advice: Sequence[AdvisorPass] = ()
) -> Billing | UnsetType:
    name = service[:_MAX_SERVICE_CHARS] if isinstance(service, str) and service not in _STANDARD else ""
    return Billing(name, tuple(passes), tuple(advice)) if name or passes or advice else UNSET


def total_of(usages: Sequence[Usage]) -> Usage:
    totals: list[Any] = [sum(counts) for counts in zip(*map(_counts_of, usages), strict=True)]
    return Usage(*totals)

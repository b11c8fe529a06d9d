"""What tokens cost: the policy's own price, or else the bundled extract of genai-prices."""

import re
from functools import cache, lru_cache
from importlib.resources import files

import msgspec
from msgspec import Struct

from prefold.apis.usage import Usage
from prefold_policies.prompt.models import Price

DAY = 86_400
PERIOD_STEP = 1800  # listed prices change on the hour or the half hour
LONG_WRITE_FACTOR = 2  # of the input price, where a policy sets a price for cache writes

# "openai/gpt-5.6", "us.anthropic.claude-opus-5-5-v1:0" and "claude-opus-5-5@20261001" cost what the bare name does.
_ROUTING = re.compile(r"^.*/|^(?:[a-z]+\.)+(?=[a-z])|-v\d+:\d+$|@\d+$")


class Rates(Struct, frozen=True, array_like=True, gc=False):
    """US dollars for a million tokens, in a prompt of more than `above` tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_cache_write: float
    above: int = 0


class Tariff(Struct, frozen=True, gc=False):
    tiers: tuple[Rates, ...]
    since: int = 0  # Unix time
    daily: tuple[int, int] = (0, DAY)  # seconds after midnight, UTC

    def rates(self, usage: Usage) -> Rates:
        for rates in reversed(self.tiers):
            if usage.input - usage.compaction_input > rates.above:
                break
        return rates

    def costs(self, usage: Usage) -> tuple[float, float]:
        """Of the input alone, and in all."""
        rates = self.rates(usage)
        of_input = (
            max(0, usage.input - usage.cache_read - usage.cache_write) * rates.input
            + usage.cache_read * rates.cache_read
            + (usage.cache_write - usage.long_cache_write) * rates.cache_write
            + usage.long_cache_write * rates.long_cache_write
        ) / 1e6
        return of_input, of_input + usage.output * rates.output / 1e6

    def cost(self, usage: Usage) -> float:
        return self.costs(usage)[1]

    def miss_cost(self, usage: Usage, tokens: int) -> float:
        """What it cost that so many of this request's tokens were not read from the cache."""
        rates = self.rates(usage)
        return tokens * max(0, (rates.cache_write if usage.cache_write else rates.input) - rates.cache_read) / 1e6

    def applies(self, time: int) -> bool:
        start, end = self.daily
        return time >= self.since and (time - start) % DAY < ((end - start) % DAY or DAY)


class _Listing(Struct, frozen=True):
    names: str
    family: str  # tried first, so that only one vendor's patterns are ever compiled
    periods: tuple[Tariff, ...]  # the last that applies wins


def tariff_of(model: str, time: float, override: Price | None = None) -> Tariff | None:
    """None if the price is unknown."""
    if override is None:
        return _listed(model, int(time) // PERIOD_STEP)
    read = override.input if override.cache_read is None else override.cache_read
    write = long_write = override.input
    if override.cache_write is not None:
        write, long_write = override.cache_write, max(override.cache_write, override.input * LONG_WRITE_FACTOR)
    return Tariff((Rates(override.input, override.output, read, write, long_write),))


@lru_cache(maxsize=1024)
def _listed(model: str, step: int) -> Tariff | None:
    for name in dict.fromkeys([model.lower(), _ROUTING.sub("", model.lower())]):
        for family, listings in _families().items():
            for listing in listings if re.search(family, name) else ():
                if re.search(listing.names, name):
                    in_force = [period for period in listing.periods if period.applies(step * PERIOD_STEP)]
                    return (in_force or listing.periods[:1])[-1]
    return None


@cache
def _families() -> dict[str, list[_Listing]]:
    families: dict[str, list[_Listing]] = {}
    for listing in msgspec.json.Decoder(_Listing).decode_lines((files(__package__) / "prices.jsonl").read_bytes()):
        families.setdefault(listing.family, []).append(listing)
    return families

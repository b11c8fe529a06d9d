"""Gives the price of tokens: the policy's own, or else the one in the bundled extract of genai-prices."""

import re
from functools import cache, lru_cache
from importlib.resources import files
from time import gmtime

import msgspec
from msgspec import Struct

from prefold.apis.replies.usage import Usage
from prefold_policies.prompt.model_names import bare_name
from prefold_policies.prompt.models import Price

DAY = 86_400
PERIOD_STEP = 1800  # listed prices change on the hour or the half hour
LONG_WRITE_FACTOR = 2  # of the input price, where a policy sets a price for cache writes

_SATURDAY = 5
_FINE_TUNED = re.compile(r"^ft:|\.ft-")  # dearer than the model that it was made from
_ON_VERTEX = ("vertex_ai/", "google-vertex/")  # how gateways and agents name a model there
# Models that the list lacks, and that their vendor prices as it does another.
_SAME_PRICE = {
    re.compile(r"claude-opus-5[-.]6"): "claude-opus-5-5",
    re.compile(r"claude-mythos-5"): "claude-fable-5",
}


class Rates(Struct, frozen=True, array_like=True, gc=False):
    """The prices, in US dollars for a million tokens, that apply to a prompt of more than `above` tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_cache_write: float
    above: int = 0

    def costs(self, usage: Usage) -> tuple[float, float]:
        of_input = (
            max(0, usage.input - usage.cache_read - usage.cache_write) * self.input
            + usage.cache_read * self.cache_read
            + (usage.cache_write - usage.long_cache_write) * self.cache_write
            + usage.long_cache_write * self.long_cache_write
        ) / 1e6
        return of_input, of_input + usage.output * self.output / 1e6


class Tariff(Struct, frozen=True, gc=False):
    tiers: tuple[Rates, ...]
    since: int = 0  # Unix time
    daily: tuple[int, int] = (0, DAY)  # seconds after midnight, UTC
    weekdays_only: bool = False

    def rates(self, usage: Usage, real: Usage | None = None) -> Rates:
        """Picks the tier by the prompt's size, which is less than the input if the model ran more than once."""
        passes = billing.passes if (billing := (real or usage).billing) else ()
        later = sum(each.input - each.compaction_input for each in passes[1:])
        size = usage.input - usage.compaction_input - later or usage.input
        return next((rates for rates in reversed(self.tiers) if size > rates.above), self.tiers[0])

    def costs(self, usage: Usage, real: Usage | None = None) -> tuple[float, float]:
        """Returns the cost of the input, and the whole cost. If `usage` is an estimate, it was made from `real`."""
        if usage.billing and usage.billing.passes:
            each = [self.costs(one_pass) for one_pass in usage.billing.passes]
            return sum(cost[0] for cost in each), sum(cost[1] for cost in each)
        rates = self.rates(usage, real)
        of_input, in_all = rates.costs(usage)
        if real and real.billing and usage.compaction_input == real.compaction_input and rates is self.rates(real):
            # Those of its passes that fell in another tier would have done so either way.
            billed, flat = self.costs(real), rates.costs(real)
            return of_input + billed[0] - flat[0], in_all + billed[1] - flat[1]
        return of_input, in_all

    def cost(self, usage: Usage) -> float:
        return self.costs(usage)[1]

    def miss_cost(self, usage: Usage, tokens: int) -> float:
        """Returns the extra cost of this many tokens not having been read from the cache."""
        rates = self.rates(usage)
        return tokens * max(0, (rates.cache_write if usage.cache_write else rates.input) - rates.cache_read) / 1e6

    def applies(self, time: int) -> bool:
        if self.weekdays_only and gmtime(time).tm_wday >= _SATURDAY:
            return False
        start, end = self.daily
        return time >= self.since and (time - start) % DAY < ((end - start) % DAY or DAY)


class _Listing(Struct, frozen=True):
    names: str
    family: str  # tried first, so that only one vendor's patterns are ever compiled
    periods: tuple[Tariff, ...]  # the last that applies wins
    services: dict[str, tuple[Tariff, ...]] = {}  # in their place, at another speed or service tier
    cloud: str = ""  # the only host at which these prices hold


def tariff_of(
    model: str, time: float, override: Price | None = None, service: str = "", cloud: str = ""
) -> Tariff | None:
    """Returns None if the price is unknown. `cloud` names the host, which may charge its own price for a name."""
    step, cloud = int(time) // PERIOD_STEP, "google" if model.startswith(_ON_VERTEX) else cloud
    if override is None:
        return _listed(model, step, service, cloud)
    read = override.input if override.cache_read is None else override.cache_read
    write = long_write = override.input
    if override.cache_write is not None:
        write, long_write = override.cache_write, max(override.cache_write, override.input * LONG_WRITE_FACTOR)
    factor = _service_factor(model, step, service, cloud) if service else 1
    fresh, output = override.input * factor, override.output * factor
    return Tariff((Rates(fresh, output, read * factor, write * factor, long_write * factor),))


def _service_factor(model: str, step: int, service: str, cloud: str) -> float:
    """A policy's price is for the standard service. Another one changes it as it does the listed price."""
    standard, other = _listed(model, step, "", cloud), _listed(model, step, service, cloud)
    return other.tiers[0].input / standard.tiers[0].input if standard and other and standard.tiers[0].input else 1


@lru_cache(maxsize=1024)
def _listed(model: str, step: int, service: str, cloud: str) -> Tariff | None:
    if not (listing := _listing_for(model.lower(), cloud)):
        return None
    periods = listing.services.get(service, listing.periods)
    in_force = [period for period in periods if period.applies(step * PERIOD_STEP)]
    return (in_force or periods[:1])[-1]


def _listing_for(model: str, cloud: str) -> _Listing | None:
    """A host's own price for its name of the model comes first, and then the vendor's."""
    names = [model]
    if not _FINE_TUNED.search(model):
        names += [twin.sub(listed, model) for twin, listed in _SAME_PRICE.items()]
        names += [*map(bare_name, names)]
    for name in dict.fromkeys(names):
        for family, listings in _families().items():
            for listing in listings if re.search(family, name) else ():
                if listing.cloud in ("", cloud) and re.search(listing.names, name):
                    return listing
    return None


@cache
def _families() -> dict[str, list[_Listing]]:
    families: dict[str, list[_Listing]] = {}
    for listing in msgspec.json.Decoder(_Listing).decode_lines((files(__package__) / "prices.jsonl").read_bytes()):
        families.setdefault(listing.family, []).append(listing)
    return families

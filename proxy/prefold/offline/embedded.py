"""Runs a proxy inside another command's process, and says what it saved."""

import asyncio
import os
import signal
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from prefold.admin.tokens import load_tokens
from prefold.config.options import Options
from prefold.config.policy_file import PolicyFile
from prefold.errors import StartupError
from prefold.logs import drain_logs, log_to
from prefold.offline.wording import counted, dollars
from prefold.server.app import serving
from prefold.server.workers import listen

LOOPBACK = "127.0.0.1"

_CAVEATS = {
    "unpriced_requests": "Requests left out of the cost, since their model's price is unknown",
    "unknown_usage": "Requests left out, since the provider reported no usage",
    "errors": "Requests that were refused or cut off",
    "guard_blocks": "Tool calls that failed a guard",
}


@dataclass(frozen=True, slots=True)
class Embedded:
    url: str
    http: aiohttp.ClientSession

    async def totals(self) -> Counter[str]:
        """Sums each metric over its labels. The store's totals would include other proxies that share it."""
        async with self.http.get("/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        totals: Counter[str] = Counter()
        for family in families:
            totals.update({family.name.removeprefix("prefold_"): sum(sample.value for sample in family.samples)})
        return totals


@asynccontextmanager
async def embedded(options: Options) -> AsyncIterator[Embedded]:
    policy_file, tokens = PolicyFile(options), load_tokens(options)
    with listen(LOOPBACK, options.port) as listener:
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        async with serving(options, policy_file, tokens, listener), aiohttp.ClientSession(url) as http:
            yield Embedded(url, http)


@contextmanager
def logging_to(path: Path | None) -> Iterator[None]:
    """Keeps the proxy's log lines off the terminal."""
    try:
        file = (path or Path(os.devnull)).open("a", encoding="utf-8")
    except OSError as error:
        raise StartupError(f"cannot write to {path}: {error.strerror}") from None
    with file:
        log_to(file)
        try:
            yield
        finally:
            drain_logs()


@contextmanager
def on_signals(names: Collection[str], handle: Callable[[signal.Signals], object]) -> Iterator[None]:
    """Calls `handle` from the event loop. A signal that is being ignored, as under nohup, stays ignored."""
    loop = asyncio.get_running_loop()

    def defer(number: int, _: object) -> None:
        loop.call_soon_threadsafe(handle, signal.Signals(number))

    numbers = [each for each in signal.Signals if each.name in names and signal.getsignal(each) != signal.SIG_IGN]
    previous = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def savings_in(totals: Counter[str]) -> Iterator[str]:
    """Describes the totals in a few sentences, including any loss and what could not be priced."""
    sent, direct = totals["input_tokens"], totals["direct_input_tokens"]
    yield f"{counted(totals['requests'], 'request')}, {counted(totals['folds'], 'fold')}."
    if direct:
        cached = f", {totals['cache_read_tokens'] / sent:.0%} read from the provider's cache" if sent else ""
        yield f"Input: {sent:,.0f} tokens{cached}; direct, about {direct:,.0f}."
    if direct_cost := totals["direct_cost_usd"]:
        cost = totals["cost_usd"]
        outcome = f"{'Saved' if cost <= direct_cost else 'Lost'} an estimated {dollars(abs(direct_cost - cost))}"
        share = abs(1 - cost / direct_cost)
        yield f"Cost: {dollars(cost)}; direct, about {dollars(direct_cost)}. {outcome} ({share:.0%})."
    if observed := totals["observed_cost_usd"]:
        enforced = dollars(totals["observed_enforced_cost_usd"])
        yield f"What was only observed cost {dollars(observed)}; enforced, about {enforced}."
    for name, what in _CAVEATS.items():
        if totals[name]:
            yield f"{what}: {totals[name]:,.0f}."

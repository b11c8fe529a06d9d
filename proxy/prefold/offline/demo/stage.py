"""Sets the demo up, runs its tour, and keeps the dashboard open."""

import asyncio
import os
import secrets
import tempfile
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path

import yaml

from prefold.config.options import Options
from prefold.offline.demo import tour
from prefold.offline.demo.client import MODEL, TourClient
from prefold.offline.demo.narrator import Narrator
from prefold.offline.demo.provider import LIKE, SimulatedProvider
from prefold.offline.embedded import LOOPBACK, embedded, logging_to, on_signals, savings_in
from prefold.offline.environment import bypassing_proxies
from prefold.request.identity import KEY_PREFIX, hash_of


def run_demo(port: int, data_dir: Path | None, *, stay: bool) -> None:
    os.environ.update(bypassing_proxies(os.environ, LOOPBACK))
    with tempfile.TemporaryDirectory(prefix="prefold-demo-") as folder, logging_to(None):
        asyncio.run(_until_stopped(_demo(port, data_dir or Path(folder), Path(folder) / "policy.yaml", stay)))


async def _until_stopped(demo: Coroutine[None, None, None]) -> None:
    task = asyncio.create_task(demo)
    with on_signals(("SIGINT", "SIGTERM", "SIGHUP"), lambda _: task.cancel()), suppress(asyncio.CancelledError):
        await task


async def _demo(port: int, data_dir: Path, policy: Path, stay: bool) -> None:
    provider, narrator, token = SimulatedProvider(), Narrator(), secrets.token_hex(8)
    keys = {tenant: KEY_PREFIX + secrets.token_hex(24) for tenant in tour.TENANT_SETTINGS}
    policy.write_text(_policy(keys), "utf-8")
    options = partial(Options, data_dir, port=port, policy=policy, grace=0, admin_token=token, prints_admin_token=True)
    async with provider.serving() as upstream, embedded(options(upstream=upstream)) as proxy:
        narrator.heading("prefold demo: the real proxy, in front of a SIMULATED provider")
        narrator.say(f"Replies are scripted and prices are those of {LIKE}. Nothing leaves this machine.")
        for number, (title, scene) in enumerate(tour.SCENES, 1):
            narrator.heading(f"{number}. {title}")
            await scene(TourClient(proxy, provider, keys, token), narrator)
        narrator.heading("In all (simulated)")
        narrator.say(*savings_in(await proxy.totals()))
        narrator.heading("Next")
        if stay:
            narrator.fields({"Dashboard": f"{proxy.url}/prefold/", "Sign in with": token})
        narrator.fields({"Your own logs": "prefold replay PATH --sweep"})
        narrator.fields({"Your own program": "prefold run --budget 16000 -- COMMAND"})
        if stay:
            narrator.heading("Press Ctrl-C to stop.")
            await asyncio.Event().wait()


def _policy(keys: dict[str, str]) -> str:
    return yaml.safe_dump(
        {
            "version": 1,
            "tenants": {tenant: {"key_sha256": [hash_of(key)]} for tenant, key in keys.items()},
            "models": {MODEL: {"like": LIKE}},
            "defaults": {"audit": {"store_text": True}},
            "rules": [
                {"name": tenant, "match": {"tenant": tenant}, "set": settings}
                for tenant, settings in tour.TENANT_SETTINGS.items()
            ],
        }
    )

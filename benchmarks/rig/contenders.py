"""How each proxy is started: its defaults, but for the upstream and, where it has one, the budget."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks.rig.loads import MODEL
from tests.support.packages import LITELLM, Npm, Package, Pip

BUDGET = 64_000
KEY = "sk-benchmark-0123456789"

# With the newest @hono/node-server that it allows, Portkey answers every stream with a 500.
PORTKEY = Npm(("@portkey-ai/gateway@1.15.2", "@hono/node-server@1.13.8", "@hono/node-ws@1.2.0"))
CLIFF = Pip(("cliffcompaction==0.1.0",))


@dataclass(frozen=True)
class Place:
    port: int
    upstream: str
    folder: Path
    workers: int


@dataclass(frozen=True)
class Contender:
    name: str
    command: Callable[[Place], list[object]]
    package: Package | None = None
    has_workers: bool = True
    headers: dict[str, str] = field(default_factory=dict)  # `{upstream}` is filled in


def _provider(place: Place) -> list[object]:
    return [sys.executable, "-m", "benchmarks.rig.provider", place.port]


def _relay(place: Place) -> list[object]:
    return [sys.executable, "-m", "benchmarks.rig.relay", place.port, place.upstream, place.workers]


def _prefold(place: Place, program: Sequence[object] = (sys.executable, "-m", "prefold")) -> list[object]:
    where = ["--port", place.port, "--upstream", place.upstream, "--data-dir", place.folder / "data"]
    return [*program, "serve", *where, "--budget", BUDGET, "--workers", place.workers]


def other_prefold(program: str) -> Contender:
    """Another release, to measure in the same run. `program` is the path of its `prefold` command."""
    return Contender("other prefold", partial(_prefold, program=[Path(program).absolute()]))


def _portkey(place: Place) -> list[object]:
    on_loopback = ["--require", Path(__file__).with_name("loopback.cjs")]
    return ["node", *on_loopback, PORTKEY.program("gateway"), f"--port={place.port}", "--headless"]


def _litellm(place: Place) -> list[object]:
    target = {"model": f"openai/{MODEL}", "api_base": f"{place.upstream}/v1", "api_key": KEY}
    settings = {
        "model_list": [{"model_name": MODEL, "litellm_params": target}],
        "general_settings": {"master_key": KEY},
    }
    (path := place.folder / "litellm.yaml").write_text(json.dumps(settings))
    where = ["--host", "127.0.0.1", "--port", place.port]
    # By default a worker that takes five seconds to start is killed.
    workers = ["--num_workers", place.workers, "--timeout_worker_healthcheck", 120]
    return [LITELLM.program("litellm"), "--config", path, *where, *workers]


def _cliff(place: Place) -> list[object]:
    upstreams = ["--openai-upstream", place.upstream, "--anthropic-upstream", place.upstream]
    where = ["--host", "127.0.0.1", "--port", place.port]
    return [CLIFF.program("cliff"), "serve", *where, *upstreams, "--threshold", BUDGET]


PROVIDER = Contender("no proxy", _provider, has_workers=False)
RELAY = Contender("bare relay", _relay)
PREFOLD = Contender("prefold", _prefold)
CLIFF_COMPACTION = Contender("CliffCompaction 0.1.0", _cliff, CLIFF, has_workers=False)
PEERS = [
    CLIFF_COMPACTION,
    Contender(
        "Portkey 1.15.2",
        _portkey,
        PORTKEY,
        has_workers=False,
        headers={"x-portkey-provider": "openai", "x-portkey-custom-host": "{upstream}/v1"},
    ),
    Contender("LiteLLM 1.108.22", _litellm, LITELLM),
]

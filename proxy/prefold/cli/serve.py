"""`prefold serve`."""

import gc
import os
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from prefold.config.options import Options, checked_upstream, default_data_dir
from prefold.errors import StartupError
from prefold.logs import log_to_standard_error
from prefold_policies.policy.settings import Mode

_DEFAULTS = Options(Path())


def flag(name: str, help: str, **limits: Any) -> Any:
    return typer.Option(f"--{name}", envvar=f"PREFOLD_{name.upper().replace('-', '_')}", help=help, **limits)


def serve(
    host: Annotated[str, flag("host", "The address to listen on.")] = _DEFAULTS.host,
    port: Annotated[str, flag("port", "The port to listen on; 0 takes a free one.", metavar="PORT")] = str(
        _DEFAULTS.port
    ),
    upstream: Annotated[
        str | None, flag("upstream", "Takes every API. Without it, each goes to its vendor.", metavar="URL")
    ] = None,
    budget: Annotated[int | None, flag("budget", "A hard cap on each prompt.", min=1, metavar="TOKENS")] = None,
    mode: Annotated[Mode | None, flag("mode", "Overrides the policy's default mode.", case_sensitive=False)] = None,
    policy: Annotated[
        Path | None, flag("policy", "A policy in YAML, reloaded when it changes.", metavar="FILE")
    ] = None,
    redis: Annotated[
        str | None, flag("redis", "Share state through Redis or Valkey instead of SQLite.", metavar="URL")
    ] = None,
    redis_prefix: Annotated[str, flag("redis-prefix", "Starts every Redis key.")] = _DEFAULTS.redis_prefix,
    data_dir: Annotated[
        Path | None, flag("data-dir", "Where SQLite files and the admin token live.", metavar="DIR")
    ] = None,
    workers: Annotated[int, flag("workers", "Processes; one for each core.", min=1, max=256)] = _DEFAULTS.workers,
    idle_timeout: Annotated[
        float, flag("idle-timeout", "Seconds that an upstream may stay silent.", min=0.1)
    ] = _DEFAULTS.idle_timeout,
    grace: Annotated[float, flag("grace", "Seconds for open requests to finish at shutdown.", min=0)] = _DEFAULTS.grace,
    memo_mib: Annotated[
        int, flag("memo-mib", "Memory for work already done, in each worker.", min=1)
    ] = _DEFAULTS.memo_mib,
    max_body_mib: Annotated[
        int, flag("max-body-mib", "The largest prompt body, decoded.", min=1)
    ] = _DEFAULTS.max_body_mib,
    max_in_flight_mib: Annotated[
        int, flag("max-in-flight-mib", "All bodies held at once, in each worker.", min=1)
    ] = _DEFAULTS.max_in_flight_mib,
    max_records: Annotated[
        int, flag("max-records", "Audit records to keep; the oldest go first.", min=1)
    ] = _DEFAULTS.max_records,
) -> None:
    """Run the proxy."""
    options = Options(
        host=host,
        port=_port(port),
        upstream=upstream and checked_upstream(upstream),
        budget=budget,
        mode=mode,
        policy=policy,
        redis=redis,
        redis_prefix=redis_prefix,
        data_dir=data_dir or default_data_dir(),
        workers=workers,
        idle_timeout=idle_timeout,
        grace=grace,
        memo_mib=memo_mib,
        max_body_mib=max_body_mib,
        max_in_flight_mib=max_in_flight_mib,
        max_records=max_records,
        admin_token=os.environ.get("PREFOLD_ADMIN_TOKEN"),
        invalidate_token=os.environ.get("PREFOLD_INVALIDATE_TOKEN"),
    )
    if workers > 1 and sys.platform == "win32":
        raise StartupError("--workers needs a system that can fork; on Windows, run several proxies instead")
    gc.disable()  # until all is loaded, there is nothing to collect
    log_to_standard_error()
    with ExitStack() as stack:
        if workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="prefold-"))
        from prefold.server.workers import run  # only now: prometheus_client reads that variable as it is imported

        run(options, _announce)


def _port(value: str) -> int:
    if value.startswith("tcp://"):  # Kubernetes sets PREFOLD_PORT to this for a Service named prefold
        return _DEFAULTS.port
    if not (value.strip().isdecimal() and int(value) < 2**16):
        raise StartupError(f"--port must be a number from 0 to 65535, not {value!r}")
    return int(value)


def _announce(listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(
        f"prefold is listening on {url}\n"
        f"  OpenAI SDKs        base_url={url}/v1\n"
        f"  Anthropic, Gemini  base_url={url}\n"
        f"  Dashboard          {url}/prefold/",
        flush=True,
    )

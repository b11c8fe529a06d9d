"""Runs a command with a proxy in front of it."""

import asyncio
import os
import signal
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from yarl import URL

from prefold.apis.registry import APIS, VENDORS
from prefold.apis.routing.paths import route_of
from prefold.config.options import Options
from prefold.config.policy_file import load_policy
from prefold.offline.embedded import LOOPBACK, embedded, logging_to, on_signals, savings_in
from prefold.offline.environment import base_url_in, bypassing_proxies, leading_to
from prefold.request.access import destination_of
from prefold.request.call import resolve
from prefold.request.caller import Caller

# The exit statuses that a shell uses.
CANNOT_RUN, NOT_FOUND, KILLED_BY = 126, 127, 128

_CODEX_SERVER_SETTINGS = ("openai_base_url", "model_provider")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def run_behind_proxy(command: Sequence[str], options: Options, log: Path | None) -> int:
    """Returns the command's exit status."""
    with logging_to(log):
        return asyncio.run(_run(command, options))


async def _run(command: Sequence[str], options: Options) -> int:
    base_urls = {vendor: None if options.upstream else base_url_in(os.environ, vendor) for vendor in VENDORS}
    options = replace(options, api_upstreams={api: url for api in APIS if (url := base_urls.get(APIS[api].vendor))})
    async with embedded(options) as proxy:
        environment = {**os.environ, **bypassing_proxies(os.environ, LOOPBACK)}
        for vendor, base_url in base_urls.items():
            environment |= leading_to(proxy.url, vendor, base_url)
        environment |= claude_code_variables(os.environ, options.upstream)
        _say(*_plan(options, proxy.url))
        try:
            status = await _outcome_of(with_base_url(command, environment), environment)
        except OSError as error:
            _say(f"cannot run {command[0]!r}: {error.strerror}")
            return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
        totals = await proxy.totals()
    if totals["requests"]:
        _say(*savings_in(totals))
    else:
        _say("No request came. If the command called a model, it takes its base URL from somewhere else.")
    return status


def claude_code_variables(environment: Mapping[str, str], upstream: str | None) -> dict[str, str]:
    """Claude Code turns some features off behind any base URL. These turn on again what our URL would cost it."""
    if environment.get("ANTHROPIC_BASE_URL"):
        return {}
    wanted = {"ENABLE_TOOL_SEARCH": "true"}
    if not upstream:  # this adds a field to each tool, which other servers may refuse
        wanted["CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING"] = "1"
    return {name: value for name, value in wanted.items() if name not in environment}


def with_base_url(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Codex ignores OPENAI_BASE_URL, so it is given that URL as a flag."""
    program, *arguments = command
    if Path(program).stem != "codex" or _codex_has_a_server(arguments, environment):
        return list(command)
    return [program, "--config", f'openai_base_url="{environment["OPENAI_BASE_URL"]}"', *arguments]


def _codex_has_a_server(arguments: Sequence[str], environment: Mapping[str, str]) -> bool:
    """If it has, its key is for that server, and must not be sent on to OpenAI."""
    home = Path(environment.get("CODEX_HOME") or Path.home() / ".codex")
    settings = list(arguments)
    for path in (*home.glob("*config.toml"), Path("/etc/codex/config.toml")):
        with suppress(OSError, ValueError):  # Codex itself reports a file that it cannot read
            settings += [name for name, value in tomllib.loads(path.read_text("utf-8")).items() if value != "openai"]
    return any(name in setting for setting in settings for name in _CODEX_SERVER_SETTINGS)


def _plan(options: Options, proxy_url: str) -> Iterator[str]:
    policy, anyone, route = load_policy(options.policy), Caller("default", ""), route_of("GET", "/v1/models")
    for vendor in VENDORS:
        api = next(api for api in APIS if APIS[api].vendor is vendor)
        upstream = URL(destination_of(resolve(policy, anyone, route, api), options.upstream_for(api)).base_url)
        yield f"{vendor.name} requests go to {upstream.with_query(None)}"  # a query may hold a key
    if any(tenant.upstream for tenant in policy.document.tenants.values()):
        yield "A request with a tenant's key goes to that tenant's upstream instead."
    yield f"Dashboard: {proxy_url}/prefold/"


async def _outcome_of(command: Sequence[str], environment: Mapping[str, str]) -> int:
    def pass_on(number: signal.Signals) -> None:
        # The terminal has sent Ctrl-C to the command already, and many agents quit on a second one.
        if not (number.name in _FROM_KEYBOARD and _in_foreground()):
            child.send_signal(number)

    # Descriptors that were opened for the command stay open for it; Python's own never pass to a child.
    with on_signals(_PASSED_ON, pass_on), subprocess.Popen(command, env=environment, close_fds=False) as child:
        status = await asyncio.to_thread(child.wait)
    return status if status >= 0 else KILLED_BY - status


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), Path(os.ctermid()).open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _say(*lines: str) -> None:
    with suppress(OSError):  # a terminal that has hung up must not cost the command its exit status
        print(*(f"prefold: {line}" for line in lines), sep="\n", file=sys.stderr, flush=True)

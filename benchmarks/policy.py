"""What a large policy costs: `python -m benchmarks.policy`.

Times the four policy steps of a request (identify, resolve, admit, destination_of) in process, as CPU time.
"""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import yaml
from multidict import CIMultiDict, CIMultiDictProxy, MultiDict

from prefold.apis.routing.paths import route_of
from prefold.config.policy_loader import PolicyLoader
from prefold.request.access import admit, destination_of
from prefold.request.call import resolve
from prefold.request.identity import KEY_PREFIX, hash_of, identify
from prefold.request.report import Report
from prefold_policies.policy.policy import Policy
from prefold_policies.prompt.conversation import Api

REQUESTS = 20_000
ROUNDS = 5
MODEL = "gpt-5.6"
SDK_HEADERS = {
    "Host": "127.0.0.1:8787",
    "Accept": "application/json",
    "Accept-Encoding": "gzip, deflate",
    "Connection": "keep-alive",
    "Content-Type": "application/json",
    "Content-Length": "4096",
    "User-Agent": "OpenAI/Python",
    **{f"X-Stainless-{name}": "x" for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Retry-Count")},
}

Headers = CIMultiDictProxy[str]


def policy_text(size: int) -> str:
    """`size` tenants and as many rules: one in ten has a wildcard on the principal, and one in ten a guard."""
    rules = []
    for number in range(size):
        match = {"tenant": f"team-{number}", "model": "gpt-*"}
        settings: dict[str, object] = {"budget": {"max_input_tokens": 8000 + number}}
        if number % 10 == 5:
            match["principal"] = f"group-{number}-*"
        if number % 10 == 7:
            settings["guards"] = [{"tool": "refund", "arguments": {"properties": {"amount": {"maximum": number}}}}]
        rules.append({"name": f"team-{number}", "match": match, "set": settings})
    return yaml.safe_dump(
        {
            "upstreams": {"main": {"url": "http://127.0.0.1:1", "api_key_env": "BENCHMARK_KEY"}},
            "tenants": {
                f"team-{number}": {"key_sha256": [hash_of(f"{KEY_PREFIX}{number}")], "upstream": "main"}
                for number in range(size)
            },
            "defaults": {"allowed_models": ["gpt-*", "claude-*"], "instructions": "Never quote internal prices."},
            "rules": rules,
        }
    )


def headers_of(tenant: int, principal: str | None = None) -> Headers:
    headers = CIMultiDict(SDK_HEADERS, Authorization=f"Bearer {KEY_PREFIX}{tenant}")
    if principal:
        headers["Prefold-Principal"] = principal
    return CIMultiDictProxy(headers)


def microseconds_each(policy: Policy, requests: Sequence[Headers]) -> float:
    route = route_of("POST", "/v1/chat/completions")
    query: MultiDict[str] = MultiDict()
    started = time.process_time()
    for headers in requests:
        caller = identify(policy, headers, query)
        call = resolve(policy, caller, route, Api.CHAT, MODEL)
        admit(call, Report())
        destination_of(call, None)
    return (time.process_time() - started) / len(requests) * 1e6


def row(size: int, folder: Path) -> str:
    path = folder / "policy.yaml"
    path.write_text(policy_text(size))
    PolicyLoader(path).load()  # pays for imports
    started = time.process_time()
    policy = PolicyLoader(path).load()
    load_ms = (time.process_time() - started) * 1e3

    tenants = [number % size for number in range(REQUESTS)]
    warm = [headers_of(tenant) for tenant in tenants]
    known = [headers_of(tenant, f"user-{tenant}") for tenant in tenants]
    # More principals than the policy remembers, so that each one is new in every round.
    new = [headers_of(tenant, f"visitor-{number}") for number, tenant in enumerate(tenants)]
    best = [min(microseconds_each(policy, requests) for _ in range(ROUNDS)) for requests in (warm, known, new)]
    return f"| {size:,} | {load_ms:.0f} ms | " + " | ".join(f"{each:.1f} µs" for each in best) + " |"


def main() -> None:
    os.environ["BENCHMARK_KEY"] = "unused"
    print("| Tenants, and rules | Load | Warm request | With a principal | With a principal not seen before |")
    print("| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for size in (1, 1000):
            print(row(size, Path(folder)))


if __name__ == "__main__":
    main()

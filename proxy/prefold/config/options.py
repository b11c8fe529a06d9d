"""How one proxy is run, as opposed to the policy that it enforces."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from prefold.errors import StartupError
from prefold_cache_keys.protocols import MAX_RECORDS
from prefold_policies.policy.settings import Mode
from prefold_policies.prompt.conversation import Api

MIB = 2**20


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "prefold"


def checked_upstream(url: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise StartupError("--upstream must be a URL such as https://api.openai.com or http://localhost:8000/v1")
    if parts.username is not None:
        raise StartupError("--upstream must not hold a login; a policy's `upstreams` can hold a key")
    return url


@dataclass(frozen=True, slots=True)
class Options:
    data_dir: Path
    host: str = "127.0.0.1"
    port: int = 8787
    upstream: str | None = None
    api_upstreams: Mapping[Api, str] = field(default_factory=dict)  # for APIs that `upstream` does not take
    budget: int | None = None
    mode: Mode | None = None
    policy: Path | None = None
    redis: str | None = field(default=None, repr=False)
    redis_prefix: str = "prefold"
    workers: int = 1
    idle_timeout: float = 900  # seconds of silence from the upstream
    grace: float = 30  # seconds for open streams to finish at shutdown
    memo_mib: int = 160
    max_body_mib: int = 64
    max_in_flight_mib: int = 1024
    max_records: int = MAX_RECORDS
    admin_token: str | None = field(default=None, repr=False)
    prints_admin_token: bool = False  # the command shows the token, so the sign-in page points there
    invalidate_token: str | None = field(default=None, repr=False)

    def upstream_for(self, api: Api) -> str | None:
        return self.api_upstreams.get(api, self.upstream)

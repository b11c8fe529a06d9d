"""The policy in force, kept in step with its file."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from prefold.config.options import Options
from prefold.config.policy_loader import PolicyLoader, Stamp
from prefold.errors import PolicyError
from prefold_policies.policy.document import PolicyDocument
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.settings import Mode

POLL_SECONDS = 0.5

log = structlog.get_logger()


def load_policy(path: Path | None, *, budget: int | None = None, mode: Mode | None = None) -> Policy:
    """Loads a policy for an offline tool, which calls none of its upstreams and so needs none of their keys."""
    return PolicyLoader(path, budget=budget, mode=mode, with_keys=False).load()


@dataclass(frozen=True, slots=True)
class Reloaded:
    """A good policy, as one process hands it to another. Its files may have changed since."""

    began: float  # on the monotonic clock, which the processes share
    document: PolicyDocument
    references: Mapping[str, str]
    stamps: dict[Path, Stamp]
    provider_keys: Mapping[str, str] = field(repr=False)


class PolicyFile:
    def __init__(self, options: Options) -> None:
        self._loader = PolicyLoader(options.policy, budget=options.budget, mode=options.mode)
        self._reloading = threading.Lock()  # a signal may come while the watcher's thread is at work
        self.current = self._loader.load()
        self.failed_reloads = 0
        self.on_reload: Callable[[Reloaded], None] = lambda _: None
        self._adopted = 0.0
        self._log_warnings()

    def reload(self) -> None:
        """Reloads the policy. It never raises, and after any failure the last good policy stays."""
        with self._reloading:
            began = time.monotonic()
            try:
                policy = self._loader.load()
                self.on_reload(
                    Reloaded(began, policy.document, policy.references, self._loader.stamps, policy.provider_keys)
                )
                self.current = policy
            except Exception as error:  # our own bug must not end the watcher either
                self.failed_reloads += 1
                problems = error.lines if isinstance(error, PolicyError) else [type(error).__name__]
                log.error("policy_rejected", problems=problems, version_in_force=self.current.version)
            else:
                log.info("policy_reloaded", version=self.current.version)
                self._log_warnings()

    def adopt(self, reloaded: Reloaded) -> None:
        if reloaded.began > self._adopted:  # workers' news may overtake each other
            self.current = Policy(reloaded.document, reloaded.references, reloaded.provider_keys)
            self._adopted, self._loader.stamps = reloaded.began, reloaded.stamps

    async def watch(self, poll_seconds: float = POLL_SECONDS) -> None:
        """Reloads once a change has stood still for one poll: half a file can be a valid, and laxer, policy."""
        previous = None
        while True:
            await asyncio.sleep(poll_seconds)
            stamps = self._loader.current_stamps()
            if stamps == previous != self._loader.stamps:
                await asyncio.to_thread(self.reload)
            previous = stamps

    def _log_warnings(self) -> None:
        for warning in self._loader.warnings:
            log.warning("policy_warning", problem=warning)

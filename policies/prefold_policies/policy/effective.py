"""The policy as it applies to one request."""

from dataclasses import dataclass, field

from prefold_policies.policy.guards import Guards
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.models import ModelProfile


@dataclass(frozen=True, slots=True)
class EffectivePolicy:
    settings: Settings
    profile: ModelProfile
    preamble: str = ""  # the instructions, then the reference files
    guards: Guards = field(default_factory=Guards)
    priced_as: str = ""  # the name that a price list knows, where the request names a deployment
    version: str = ""  # of the whole policy
    rules: tuple[str, ...] = ()  # those that matched
    trials: tuple[str, ...] = ()  # the rules with a share whose other conditions hold; those it is in are in `rules`

    @property
    def restricts(self) -> bool:
        return self.settings.restricts

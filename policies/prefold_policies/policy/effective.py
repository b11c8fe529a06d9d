"""The policy as it applies to one request, and what the upstream has taught us that bears on it."""

from dataclasses import dataclass, field
from enum import IntEnum

from msgspec import Struct

from prefold_policies.policy.guards import Guards
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.models import ModelProfile


class MarkReach(IntEnum):
    """How far into a prompt our cache marks go. The provider bills a cache write for all up to the last one."""

    NONE = 0
    SYSTEM = 1  # the tools and the system text
    PREVIOUS = 2  # up to where the request before this one ended
    END = 3


class Learned(Struct, frozen=True, gc=False):
    """What the upstream has said about one conversation. Shaping takes it as an input, and so stays pure."""

    density: float = 1.0  # the upstream's tokens for each one that we estimate
    ceiling: int | None = None  # by our estimate, the largest prompt to try after an overflow with no usable figures
    stale_until: int = 0  # signed reasoning in this many history items was written under another prefix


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
    sets_window: bool = False  # the window comes from the policy's `models`, and not from our table
    learned: Learned = field(default_factory=Learned)
    mark_reach: MarkReach = MarkReach.END
    after_failure: bool = False  # shaping has just failed, so this try neither folds nor answers reads

    @property
    def restricts(self) -> bool:
        return self.settings.restricts

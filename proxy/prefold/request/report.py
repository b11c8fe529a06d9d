"""What the phases have to say of a request as they go. Codes only, never its text."""

from enum import StrEnum, auto

from msgspec import Struct, field

from prefold.errors import Refusal, describe
from prefold.request.call import Call
from prefold_policies.shaping.outcomes import Action, Caution


class Stage(StrEnum):
    READ = auto()
    SHAPE = auto()
    WRITE = auto()
    EXTRACTION = auto()


class Fault(Struct, frozen=True):
    """A failure of ours, after which the request went on."""

    step: Stage
    error: str


class Report(Struct):
    """What was done to a request.

    It is only for display, and saying a thing twice changes nothing, since a phase may run twice.
    """

    actions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def did(self, call: Call, *actions: Action) -> None:
        self.actions = [f"would_{action}" for action in actions] if call.observed else list(actions)

    def warn(self, *cautions: Caution) -> None:
        for caution in cautions:
            self._note(caution)

    def fail_open(self, step: Stage, error: Exception) -> None:
        self.warn(Caution.FAILED_OPEN)
        if (fault := Fault(step, describe(error))) not in self.faults:
            self.faults.append(fault)

    def excuses(self, call: Call, refusal: Refusal) -> bool:
        """Observe mode only reports what it would have refused."""
        if call.observed:
            self._note(f"would_refuse_{refusal.code}")
        return call.observed

    def refuse(self, call: Call, refusal: Refusal) -> None:
        if not self.excuses(call, refusal):
            raise refusal

    def _note(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

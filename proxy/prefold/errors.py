"""The exceptions that a caller or an operator sees, and how to speak of the others."""

import traceback
from pathlib import Path


class Refusal(Exception):
    """A request that prefold answers itself, in the calling API's error shape. The message never holds a key."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class StartupError(Exception):
    """Something that the operator must put right. The command prints it as one line."""


class PolicyError(StartupError):
    """Reads as the first problem, on one line; `lines` has them all."""

    def __init__(self, lines: list[str]) -> None:
        more = f" (and {len(lines) - 1} more: run `prefold policy check`)" if len(lines) > 1 else ""
        super().__init__(lines[0] + more)
        self.lines = lines


def not_enforced() -> Refusal:
    return Refusal(500, "policy_not_enforced", "prefold failed to apply the policy, so it did not forward the request.")


def describe(error: BaseException) -> str:
    """An exception's type and place. Its message is left out, since it may quote a prompt or a URL with a key."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return " < ".join([type(error).__name__, *(f"{Path(f.filename).name}:{f.lineno}" for f in reversed(frames))])

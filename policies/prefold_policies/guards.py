"""Checks on a tool call's arguments, made by program before the client sees the call."""

from collections.abc import Iterable

from prefold_policies.policy.settings import Guard


class Guards:
    def __init__(self, guards: Iterable[Guard] = ()) -> None:
        self._guards = tuple(guards)

    def __bool__(self) -> bool:
        return bool(self._guards)

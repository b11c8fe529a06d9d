"""Checks on a tool call's arguments, made by program before the client sees the call.

jsonschema is slow to import, so it is imported where it is used: a policy with no guards never pays for it.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, cast

from msgspec import Struct

from prefold_policies.policy.matching import matches_tool

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

    from prefold_policies.policy.settings import Guard

MAX_DEPTH = 64

# Open models leak their chat template into a name, and clients strip that off again:
# `functions.issue_refund:0`, `default_api:issue_refund`, `issue_refund<|channel|>commentary`.
_QUALIFIER_END = re.compile(r"[.:/=]")
_NAME_END = re.compile(r"<|\(|:\d+\s*$")
_MAX_QUALIFIERS = 4

_UNPARSED = "its arguments are not one complete, unambiguous JSON object"


class GuardedCall(Struct, frozen=True):
    tool: str
    arguments: object  # JSON text, or a value from `read_json`; None if they were cut off
    namespace: str = ""
    free_text: bool = False  # the tool takes any text, which need not be JSON


class Guards:
    def __init__(self, guards: Iterable[Guard] = ()) -> None:
        self._rules = tuple(_Rule(guard) for guard in guards)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def covers(self, tool: str, namespace: str = "") -> bool:
        return any(rule.covers(tool, namespace) for rule in self._rules)

    def may_cover(self, start: str) -> bool:
        """True if a tool name that has only partly arrived could still turn out to be guarded."""
        starts = _readings(start.strip().lower())
        return any(rule.stem.startswith(each) or each.startswith(rule.stem) for rule in self._rules for each in starts)

    def objection(self, call: GuardedCall) -> str | None:
        """Returns why the call is blocked, if it is. The words come from the policy, never from the arguments."""
        for rule in self._rules:
            if rule.covers(call.tool, call.namespace) and (objection := rule.objection(call)):
                return objection
        return None


class _Rule:
    def __init__(self, guard: Guard) -> None:
        self.stem = guard.tool.strip().lower().partition("*")[0]
        self._patterns = (guard.tool,)
        self._validator = validator_for(guard.arguments)
        self._takes_text = isinstance(guard.arguments, dict) and guard.arguments.get("type") == "string"

    def covers(self, tool: str, namespace: str) -> bool:
        names = _readings(tool)
        if namespace:
            names += [f"{namespace}.{name.strip()}" for name in names]
        return any(matches_tool(self._patterns, name) for name in names)

    def objection(self, call: GuardedCall) -> str | None:
        arguments = call.arguments if call.free_text and self._takes_text else as_object(call.arguments)
        if arguments is None:
            return _UNPARSED
        try:
            error = next(iter(self._validator.iter_errors(arguments)), None)  # type: ignore[arg-type]
        except Exception:  # a check that cannot finish, whatever the cause, must not let the call through
            return "its arguments could not be checked"
        if error is None:
            return None
        if not error.schema_path:
            return "the call is not allowed"
        bound = f" ({error.validator_value})" if type(error.validator_value) in (int, float) else ""
        return f"its arguments break the rule {'.'.join(map(str, error.schema_path))}{bound}"


def _readings(tool: str) -> list[str]:
    """Gives each name that a client may take this tool name for."""
    name = _NAME_END.split(tool, maxsplit=1)[0] or tool
    ends = [separator.end() for separator in _QUALIFIER_END.finditer(name)]
    return [tool, *(name[start:] for start in (0, *ends[-_MAX_QUALIFIERS:]))]


class _Ambiguous(dict[str, Any]):
    """An object that repeats a key. Parsers disagree on which value counts, so none may be looked up."""

    def get(self, *_: object) -> NoReturn:
        raise ValueError("a key is repeated")


def _object_from(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    return members if len(members) == len(pairs) else _Ambiguous(members)


read_json = json.JSONDecoder(object_pairs_hook=_object_from).decode


def as_object(arguments: object) -> dict[str, Any] | None:
    """Returns the arguments if every JSON parser would read them as the same object."""
    try:
        value = read_json(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and _is_plain(value, MAX_DEPTH) else None


def _is_plain(value: object, depth: int) -> bool:
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return depth > 0 and not isinstance(value, _Ambiguous) and all(_is_plain(each, depth - 1) for each in members)
    return not isinstance(value, float) or math.isfinite(value)


def validator_for(schema: dict[str, Any] | bool) -> Validator:
    from jsonschema import validators
    from referencing import Registry

    dialect = _with_exact_multiples(validators.validator_for(schema, default=validators.Draft202012Validator))
    return dialect(schema, registry=Registry())  # the default registry would fetch remote references


@cache
def _with_exact_multiples(dialect: type[Validator]) -> type[Validator]:
    """jsonschema divides in binary, where 19.99 is no multiple of 0.01."""
    from jsonschema import ValidationError, validators

    def multiple_of(validator: Validator, step: float, value: Any, _: object) -> Iterator[ValidationError]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError("is not a multiple")

    return cast("type[Validator]", validators.extend(dialect, {"multipleOf": multiple_of}))  # type: ignore[no-untyped-call]

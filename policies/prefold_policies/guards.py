"""Checks on a tool call's arguments, made by program before the client sees the call.

jsonschema is slow to import, so it is imported where it is used: a policy with no guards never pays for it.
"""

from __future__ import annotations

import fnmatch
import json
import math
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

    from prefold_policies.policy.settings import Guard

MAX_DEPTH = 64

_UNPARSED = "its arguments are not one complete, unambiguous JSON object"
# Keywords that have no check of their own in jsonschema. Any other unknown word is taken for a typo.
_PASSIVE_KEYWORDS = {
    *("$schema", "$id", "$anchor", "$dynamicAnchor", "$comment", "$defs", "definitions"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("then", "else", "minContains", "maxContains", "contentEncoding", "contentMediaType", "contentSchema"),
}


class Call(Struct, frozen=True):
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
        """Whether a name that has arrived this far could still turn out to be guarded."""
        start = start.strip().lower()
        return any(rule.stem.startswith(start) or start.startswith(rule.stem) for rule in self._rules)

    def objection(self, call: Call) -> str | None:
        """Why the call is blocked, if it is. The words come from the policy, never from the arguments."""
        for rule in self._rules:
            if rule.covers(call.tool, call.namespace) and (objection := rule.objection(call)):
                return objection
        return None


class _Rule:
    def __init__(self, guard: Guard) -> None:
        pattern = guard.tool.strip().lower()  # some clients run a tool whatever the case of its name
        self.stem = pattern.partition("*")[0]
        self._matches = re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern))).match
        self._validator = _validator_for(guard.arguments)
        self._takes_text = isinstance(guard.arguments, dict) and guard.arguments.get("type") == "string"

    def covers(self, tool: str, namespace: str) -> bool:
        name = tool.strip().lower()
        return bool(self._matches(name) or (namespace and self._matches(f"{namespace.lower()}.{name}")))

    def objection(self, call: Call) -> str | None:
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


class _Ambiguous(dict[str, Any]):
    """An object that repeats a key. Parsers disagree on which value counts, so none may be looked up."""

    def get(self, *_: object) -> NoReturn:
        raise ValueError("a key is repeated")


def _object_from(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    return members if len(members) == len(pairs) else _Ambiguous(members)


read_json = json.JSONDecoder(object_pairs_hook=_object_from).decode


def as_object(arguments: object) -> dict[str, Any] | None:
    """The arguments, if every JSON parser would read them as the same object."""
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


def check_schema(schema: dict[str, Any] | bool) -> None:
    """Raises ValueError for a schema that is invalid, has a misspelt keyword or refers outside itself."""
    from jsonschema import SchemaError

    try:
        if json.loads(json.dumps(schema, allow_nan=False)) != schema:
            raise ValueError("a key is not a string")
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the schema is not plain JSON: {error}") from None
    try:
        dialect = _dialect_of(schema)
        dialect.check_schema(schema)  # type: ignore[arg-type]
        subschemas = list(_subschemas(schema))
        for subschema in subschemas:
            _check_keywords(subschema, {*dialect.VALIDATORS, *_PASSIVE_KEYWORDS})
            _check_references(subschema, subschemas)
        _validator_for(schema).is_valid({})
    except SchemaError as error:
        raise ValueError(f"the schema is invalid at {error.json_path}: {error.message}") from None
    except RecursionError:
        raise ValueError("the schema is nested too deeply, or refers to itself without end") from None


def _check_keywords(subschema: dict[str, Any], known: set[str]) -> None:
    for keyword in subschema:
        if keyword not in known and not keyword.startswith("x-"):
            hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(keyword, known, n=1))
            raise ValueError(f"{keyword!r} is not a JSON Schema keyword, so it would check nothing{hint}")


def _check_references(subschema: dict[str, Any], subschemas: list[dict[str, Any]]) -> None:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    for reference in filter(None, map(subschema.get, ("$ref", "$dynamicRef", "$recursiveRef"))):
        if not str(reference).startswith("#"):
            raise ValueError(f"the reference {reference!r} is remote; only those that start with '#' are allowed")
        try:
            resolver = Registry().resolver_with_root(DRAFT202012.create_resource(subschemas[0]))
            target = resolver.lookup(reference).contents
        except (Unresolvable, TypeError, ValueError):  # the last two for a pointer that runs into a plain value
            target = None
        if not isinstance(target, bool) and target not in subschemas:
            raise ValueError(f"the reference {reference!r} points to nothing that is a part of the schema")


def _subschemas(schema: dict[str, Any] | bool) -> Iterator[dict[str, Any]]:
    from referencing import Resource
    from referencing.jsonschema import DRAFT202012

    resources = [Resource.from_contents(schema, default_specification=DRAFT202012)]
    for resource in resources:
        if isinstance(resource.contents, dict):
            yield resource.contents
            resources.extend(resource.subresources())


def _dialect_of(schema: dict[str, Any] | bool) -> type[Validator]:
    from jsonschema.validators import Draft202012Validator, validator_for

    if isinstance(schema, dict) and not isinstance(schema.get("$schema", ""), str):
        raise ValueError("'$schema' must be a string")
    return validator_for(schema, default=Draft202012Validator)


def _validator_for(schema: dict[str, Any] | bool) -> Validator:
    from referencing import Registry

    return _dialect_of(schema)(schema, registry=Registry())  # the default registry would fetch remote references

"""What is wrong with a guard's JSON Schema. Like `guards`, this imports jsonschema only where it is used."""

import json
from collections.abc import Iterator
from typing import Any

from prefold_policies.policy.guards import validator_for
from prefold_policies.policy.problems import Problem, suggestion
from prefold_policies.prompt.item import JsonPath

Schema = dict[str, Any]

# Keywords that have no check of their own in jsonschema. Any other unknown word is taken for a typo.
_PASSIVE_KEYWORDS = {
    *("$schema", "$id", "$anchor", "$dynamicAnchor", "$comment", "$defs", "definitions"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("then", "else", "minContains", "maxContains", "contentEncoding", "contentMediaType", "contentSchema"),
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}


def schema_problems(schema: Schema | bool, path: JsonPath) -> list[Problem]:
    """Reports a schema at `path` that is invalid, has a misspelt keyword or refers outside itself."""
    if isinstance(schema, bool):
        return []
    try:
        if problem := _invalid(schema, path):
            return [problem]
        problems = list(_misspelt_or_unresolved(schema, path))
        if not problems:
            validator_for(schema).is_valid({})
    except RecursionError:
        return [Problem(path, "is nested too deeply, or refers to itself without end")]
    except (ValueError, OverflowError) as error:  # from `urllib` or `re`, past jsonschema
        return [Problem(path, f"is not valid JSON Schema: {error}")]
    return problems


def schema_warnings(schema: Schema | bool, path: JsonPath) -> Iterator[Problem]:
    """Reports weak spots in a valid schema.

    A bound applies only to numbers, so alone it lets the same amount through as a string.
    """
    for name, argument in schema.get("properties", {}).items() if isinstance(schema, dict) else ():
        checks = argument.keys() - _PASSIVE_KEYWORDS if isinstance(argument, dict) else set()
        if checks and checks <= _BOUNDS:
            yield Problem((*path, "properties", name), 'lets a string such as "9000" through; add `type: number`')


def _invalid(schema: Schema, path: JsonPath) -> Problem | None:
    from jsonschema import SchemaError

    try:
        if json.loads(json.dumps(schema, allow_nan=False)) != schema:
            raise ValueError("a key is not a string")
    except (TypeError, ValueError) as error:
        return Problem(path, f"is not plain JSON: {error}")
    if not isinstance(schema.get("$schema", ""), str):
        return Problem((*path, "$schema"), "must be a string")
    try:
        _dialect_of(schema).check_schema(schema)
    except SchemaError as error:
        # Of a value that fits none of several forms, the error itself says no more than that.
        cause = max(error.context or (), key=lambda each: len(each.absolute_path), default=error)
        return Problem((*path, *cause.absolute_path), f"is not valid JSON Schema: {cause.message}")
    return None


def _misspelt_or_unresolved(schema: Schema, path: JsonPath) -> Iterator[Problem]:
    known = {*_dialect_of(schema).VALIDATORS, *_PASSIVE_KEYWORDS}
    subschemas, places = list(_subschemas(schema)), dict(_places(schema, path))
    for subschema in subschemas:
        for keyword, value in subschema.items():
            field = (*places[id(subschema)], keyword)
            if keyword not in known and not keyword.startswith("x-"):
                advice = suggestion(keyword, known) or "; the name of an argument goes under `properties`"
                yield Problem(field, "is not a JSON Schema keyword, so it would check nothing" + advice)
            elif keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
                if not str(value).startswith("#"):
                    yield Problem(field, "is remote; only a reference that starts with `#` is allowed")
                elif not _resolves(value, subschemas):
                    yield Problem(field, "points to nothing that is a part of the schema")


def _resolves(reference: str, subschemas: list[Schema]) -> bool:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        target = Registry().resolver_with_root(DRAFT202012.create_resource(subschemas[0])).lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):  # the last two for a pointer that runs into a plain value
        return False
    return isinstance(target, bool) or target in subschemas


def _places(value: object, path: JsonPath) -> Iterator[tuple[int, JsonPath]]:
    """The path of each mapping and list, by its identity: `referencing` finds subschemas but does not say where."""
    if isinstance(value, dict | list):
        yield id(value), path
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(member, (*path, step))


def _subschemas(schema: Schema) -> Iterator[Schema]:
    from referencing import Resource
    from referencing.jsonschema import DRAFT202012

    resources = [Resource.from_contents(schema, default_specification=DRAFT202012)]
    for resource in resources:
        if isinstance(resource.contents, dict):
            yield resource.contents
            resources.extend(resource.subresources())


def _dialect_of(schema: Schema) -> Any:
    from jsonschema import validators

    return validators.validator_for(schema, default=validators.Draft202012Validator)

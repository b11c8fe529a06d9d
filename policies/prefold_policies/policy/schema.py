"""The policy's JSON Schema, and the validation whose messages draw on it."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from prefold_policies.policy.document import PolicyDocument
from prefold_policies.policy.problems import BadPolicy, Problem, dotted, suggestion
from prefold_policies.prompt.item import JsonPath

Schema = dict[str, Any]

MAX_PROBLEMS = 50

_MESSAGES = {
    "missing": "is required",
    "tuple_type": "must be a list, such as `[a, b]`",
    "model_type": "must be a mapping of `name: value`",
    "dict_type": "must be a mapping of `name: value`",
    "string_type": "must be text; quote it if it holds `: ` or starts with a bracket",
    "int_parsing": "must be a whole number, such as 64000",
    "float_parsing": "must be a number, such as 0.5",
    "string_pattern_mismatch": "must start with `/` and hold no space",
    "bool_parsing": "must be true or false",
}


@cache
def json_schema() -> Schema:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **PolicyDocument.model_json_schema()}


def alternatives(schema: Schema) -> Iterator[Schema]:
    """Lists the forms that a value may take, following references."""
    if "$ref" in schema:
        yield from alternatives(json_schema()["$defs"][schema["$ref"].rpartition("/")[2]])
    elif "anyOf" in schema:
        for option in schema["anyOf"]:
            yield from alternatives(option)
    else:
        yield schema


def validated(value: object) -> PolicyDocument:
    try:
        return PolicyDocument.model_validate(value)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
        # A file in a newer format is full of unknown fields; only its version is worth a word.
        errors = [error for error in errors if error["loc"] == ("version",)] or errors
        raise BadPolicy(*map(_problem, errors[:MAX_PROBLEMS])) from None
    except (OverflowError, RecursionError) as error:  # from `re`, past pydantic
        raise BadPolicy(Problem((), f"holds a regular expression that cannot be compiled: {error}")) from None


def _problem(error: ErrorDetails) -> Problem:
    path, kind = tuple(step for step in error["loc"] if step != "[key]"), error["type"]
    if path[-2:-1] == ("arguments",):  # the last step is the name of a union's member
        return Problem(path[:-1], "must be a JSON Schema: a mapping, or `false` to block every call")
    if kind == "extra_forbidden":
        return Problem(path, "unknown field" + _advice(str(path[-1]), path[:-1]))
    if kind in ("enum", "literal_error"):
        choices = [choice for form in _forms_at(path) for choice in form.get("enum", ())]
        return Problem(path, f"must be one of {', '.join(choices)}" + suggestion(str(error["input"]), choices))
    if kind == "pattern_regex":
        return Problem(path, f"is not a regular expression: {_regex_fault(error['input'])}")
    message = _MESSAGES.get(kind) or re.sub(r"^Value error, ", "", error["msg"])
    return Problem(path, re.sub(r"^(?:Input|String) should", "must", message))


def _advice(name: str, parent: JsonPath) -> str:
    """A field of the right name at the wrong indentation is as common as a typo."""
    fields = _fields_at(parent)
    if (singular := name.removesuffix("s")) in fields:  # `match.tenants` is not the top level's `tenants`
        return suggestion(singular, fields)
    homes = [(*parent, field) for field in fields] + [parent[:end] for end in reversed(range(len(parent)))]
    for home in homes:
        if name in _fields_at(home):
            return f"; it belongs under `{dotted(home)}`" if home else "; it belongs at the top level"
    return suggestion(name, fields) or f"; the fields here are {', '.join(fields)}"


def _fields_at(path: JsonPath) -> list[str]:
    return [name for form in _forms_at(path) for name in form.get("properties", ())]


def _forms_at(path: JsonPath) -> list[Schema]:
    forms = [json_schema()]
    for step in path:
        children = (
            form.get("properties", {}).get(step) or form.get("additionalProperties") or form.get("items")
            for form in forms
        )
        forms = [form for child in children if isinstance(child, dict) for form in alternatives(child)]
    return forms


def _regex_fault(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        return str(error)
    return "it cannot be compiled"

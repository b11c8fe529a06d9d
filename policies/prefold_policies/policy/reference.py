"""The reference page, written from the schema so that the two cannot differ."""

import json
from collections.abc import Iterator

from prefold_policies.policy.schema import Schema, alternatives, json_schema

_HEAD = """\
# Policy reference

Every field of the policy file. The [guide](policy.md) explains how they work together.
This page is generated: `prefold policy schema --markdown > docs/policy-reference.md`.
"""
_TYPES = {"string": "text", "integer": "integer", "number": "number", "boolean": "true or false", "object": "mapping"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def reference_page() -> str:
    return _HEAD + "".join(_sections(json_schema(), "", set()))


def _sections(schema: Schema, path: str, described: set[str]) -> Iterator[str]:
    described.add(schema["title"])
    yield f"\n## {f'`{path}`' if path else 'Top level'}\n\n"
    if path and "description" in schema:
        yield schema["description"].partition("\n")[0] + "\n\n"
    yield "| Field | Type | Default | Meaning |\n| --- | --- | --- | --- |\n"
    for name, field in schema["properties"].items():
        if "description" not in field:  # it has a section of its own
            continue
        default = "required" if name in schema.get("required", ()) else _default(field)
        cells = (f"`{name}`", _type(field), default, field["description"])
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"
    for name, field in schema["properties"].items():
        for inner, inner_path in _mappings_in(field, f"{path}.{name}".lstrip(".")):
            if inner["title"] not in described:
                yield from _sections(inner, inner_path, described)


def _mappings_in(field: Schema, path: str) -> Iterator[tuple[Schema, str]]:
    for form in alternatives(field):
        if "properties" in form:
            yield form, path
        elif "items" in form:
            yield from _mappings_in(form["items"], f"{path}[]")
        elif isinstance(form.get("additionalProperties"), dict):
            yield from _mappings_in(form["additionalProperties"], f"{path}.NAME")


def _type(field: Schema) -> str:
    forms = [_form(form) for form in alternatives(field) if form.get("type") != "null"]
    return f"{forms[0]}, or a list" if forms[1:] == [f"list of {forms[0]}"] else ", or ".join(forms)


def _form(form: Schema) -> str:
    if "enum" in form:
        return ", ".join(f"`{choice}`" for choice in form["enum"])
    if "items" in form:
        return f"list of {_type(form['items'])}"
    bounds = ", ".join(f"{sign} {form[bound]:g}" for bound, sign in _BOUNDS.items() if bound in form)
    return f"{_TYPES.get(form.get('type', ''), 'any')} {bounds}".strip()


def _default(field: Schema) -> str:
    default = field.get("default")
    if default is None or isinstance(default, dict) or default in ("", []):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"

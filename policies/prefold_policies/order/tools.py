"""Gives a tool list one spelling, whatever order the client built it in."""

from typing import Any

# The order in which SDKs and people already write these, so that most tools need no change. Other keys follow, sorted.
_USUAL_KEYS = ("type", "name", "description", "enum", "items", "properties", "required", "parameters", "input_schema")
_RANK = {key: rank for rank, key in enumerate(_USUAL_KEYS)}

_TOOL_LISTS = {"functionDeclarations", "function_declarations", "tools"}
_DEFINITIONS = {
    *("function", "custom", "parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema"),
    *("toolSpec", "inputSchema", "json"),
    *("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not"),
}
_NAMED_SCHEMAS = {"properties", "$defs", "definitions"}


def canonical_tools(tools: list[Any]) -> list[Any]:
    """Sorts tools by name, and their keys. A schema's `properties` keep their order, since models follow it."""
    return sorted(map(canonical_tool, tools), key=tool_sort_key)


def canonical_tool(value: Any) -> Any:
    if isinstance(value, list):
        return [canonical_tool(element) for element in value]
    if not isinstance(value, dict):
        return value
    keys = sorted(value, key=lambda key: (_RANK.get(key, len(_RANK)), key))
    return {key: _canonical_member(key, value[key]) for key in keys}


def tool_sort_key(tool: Any) -> tuple[bool, str]:
    """Deferred tools go last: they are outside the cached prefix and cannot carry a mark. So does a cache point."""
    if not isinstance(tool, dict):
        return False, ""
    definition = tool.get("function") or tool.get("custom") or tool.get("toolSpec") or tool
    name = definition.get("name") if isinstance(definition, dict) else None
    return is_deferred(tool) or "cachePoint" in tool, str(name or tool.get("type") or min(tool, default=""))


def is_deferred(tool: Any) -> bool:
    """True if the model sees it only once a search has loaded it. A toolset is deferred if any of its tools is."""
    if not isinstance(tool, dict):
        return False
    overrides = configs.values() if isinstance(configs := tool.get("configs"), dict) else ()
    return bool(tool.get("defer_loading")) or any(map(is_deferred, (tool.get("default_config"), *overrides)))


def _canonical_member(key: str, value: Any) -> Any:
    if key in _TOOL_LISTS and isinstance(value, list):
        return canonical_tools(value)
    if key in _NAMED_SCHEMAS and isinstance(value, dict):
        return {name: canonical_tool(schema) for name, schema in value.items()}
    return canonical_tool(value) if key in _DEFINITIONS else value

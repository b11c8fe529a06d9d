"""Tells which items the policy protects from being trimmed or folded."""

from collections.abc import Mapping

from prefold_policies.policy.compaction import ProtectSettings
from prefold_policies.policy.matching import matches_tool
from prefold_policies.prompt.item import Item, Kind, Role, Survival


def is_protected(item: Item, tool_names: Mapping[str, str], protect: ProtectSettings) -> bool:
    if item.role in protect.roles:
        return True
    if protect.tools:
        tools = {part.tool or tool_names.get(part.ref, "") for part in item.parts if part.kind is Kind.RESULT}
        if any(matches_tool(protect.tools, tool) for tool in tools):
            return True
    return any(pattern.search(part.text) for pattern in protect.patterns for part in item.parts)


def survival_of(item: Item, tool_names: Mapping[str, str], protect: ProtectSettings) -> Survival:
    if item.survival is not Survival.LEAVES or not is_protected(item, tool_names, protect):
        return item.survival
    return Survival.STAYS if item.role is Role.USER and not item.closes else Survival.STAYS_WITH_ROUND

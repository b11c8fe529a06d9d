"""The effective policy for one request, with the origin of each value."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.problems import dotted
from prefold_policies.policy.review import spelled_out
from prefold_policies.prompt.item import JsonPath
from prefold_policies.section import Section

BUILT_IN = "built-in"


class Explained(NamedTuple):
    field: str
    value: Any  # as JSON would hold it
    set_by: str


def explained(policy: Policy, effective: EffectivePolicy, model: str) -> Iterator[Explained]:
    document, rules = policy.document, policy.rules_by_name
    layers = [("defaults", document.defaults), *((f"rule {name}", rules[name].set) for name in effective.rules)]
    origins = {path: origin for origin, settings in layers for path in spelled_out(settings)}
    for path, value in _leaves(effective.settings):
        if path != ("guards",) or not value:
            yield Explained(dotted(path), value, origins.get(path, BUILT_IN))
    guards = ((origin, guard) for origin, settings in layers for guard in settings.guards)
    for index, (origin, guard) in enumerate(guards):
        yield Explained(f"guards[{index}]", guard.model_dump(mode="json"), origin)

    entry = policy.entry_of(model)
    for name, value in effective.profile.model_dump(mode="json").items():
        origin = "models" if entry and name in entry.model_fields_set else BUILT_IN
        yield Explained(f"model.{name}", value, origin)


def sides(effective: EffectivePolicy, conversation: str | None) -> dict[str, str | None]:
    """Says `in` or `out` for each rule with a share that could apply, or None if only a conversation would tell."""
    return {rule: "in" if rule in effective.rules else conversation and "out" for rule in effective.trials}


def _leaves(section: Section, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    for name, value in section.model_dump(mode="json").items():
        inner = getattr(section, name)
        yield from _leaves(inner, (*path, name)) if isinstance(inner, Section) else [((*path, name), value)]

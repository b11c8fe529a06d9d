"""Checks that span several fields: errors that stop a policy from loading, and warnings that do not."""

from collections.abc import Iterable, Iterator, Sequence

from prefold_policies.policy.document import DEFAULT_TENANT, Match, PolicyDocument, Rule
from prefold_policies.policy.guard_schema import Schema, schema_problems, schema_warnings
from prefold_policies.policy.matching import matches
from prefold_policies.policy.problems import Problem, dotted, suggestion
from prefold_policies.policy.settings import Mode, Settings
from prefold_policies.prompt.item import JsonPath
from prefold_policies.prompt.models import profile_of
from prefold_policies.section import Section

_BINDING = ("guards", "allowed_models", "require_principal", "open_routes", "provider_storage")


def all_settings(document: PolicyDocument) -> Iterator[tuple[JsonPath, Settings]]:
    yield ("defaults",), document.defaults
    for index, rule in enumerate(document.rules):
        yield ("rules", index, "set"), rule.set


def spelled_out(section: Section, path: JsonPath = ()) -> Iterator[JsonPath]:
    """The path of each value that the file gives, as opposed to those left at their defaults."""
    for name in section.model_fields_set:
        value = getattr(section, name)
        yield from spelled_out(value, (*path, name)) if isinstance(value, Section) else [(*path, name)]


def errors_in(document: PolicyDocument) -> Iterator[Problem]:
    tenants = document.tenants
    yield from _repeats(
        (("tenants", name, "key_sha256", index), key)
        for name, tenant in tenants.items()
        for index, key in enumerate(tenant.key_sha256)
    )
    yield from _repeats((("rules", index, "name"), name) for index, name in enumerate(document.rule_names))
    yield from _repeats((("models", name), name.lower()) for name in document.models)
    for path, upstream in _upstreams_named(document):
        if upstream not in document.upstreams:
            yield Problem(path, f"no upstream is named `{upstream}`" + suggestion(upstream, document.upstreams))
    if DEFAULT_TENANT in tenants and document.admits_unknown_keys:
        yield Problem(("tenants", DEFAULT_TENANT), "this name is taken by the unknown keys that the policy forwards")
    for path, schema in _guard_schemas(document):
        yield from schema_problems(schema, path)
    yield from _binding_in_shares(document)


def warnings_in(document: PolicyDocument) -> Iterator[Problem]:
    used = {name for _, name in _upstreams_named(document)}
    for name in document.upstreams:
        if name not in used:
            yield Problem(("upstreams", name), "no tenant uses this upstream, so it gets no requests")
    if not document.tenants and not document.admits_unknown_keys:
        yield Problem(("tenants",), "names no tenant, so every request is refused")
    described = {name.lower() for name in document.models}
    for name, entry in document.models.items():
        if entry.like and not (entry.window or entry.like.lower() in described or profile_of(entry.like).window):
            message = f"prefold does not know `{entry.like}`; correct the name, or give a `window` too"
            yield Problem(("models", name, "like"), message)
    tenants = set(document.tenant_names)
    for index, rule in enumerate(document.rules):
        yield from _unmatchable(document, rule.match, tenants, ("rules", index, "match"))
        if rule.match.share is not None and not rule.name:
            yield Problem(("rules", index), "needs a `name`, or moving it in the file changes who is in its share")
    yield from _ineffective(document.rules, document.rule_names)
    for path, schema in _guard_schemas(document):
        yield from schema_warnings(schema, path)


def _binding_in_shares(document: PolicyDocument) -> Iterator[Problem]:
    """A caller chooses its conversation's id, and so its side. Nothing that must bind may depend on that."""
    is_limited = any(each.guards or each.allowed_models is not None for _, each in all_settings(document))
    for index, rule in enumerate(document.rules):
        if rule.match.share is None:
            continue
        for field in _BINDING:
            if field in rule.set.model_fields_set:
                message = "a rule with a `share` cannot set this, since a caller could choose its side"
                yield Problem(("rules", index, "set", field), message)
        if is_limited and rule.set.mode is Mode.OBSERVE:
            message = "`observe` would lift guards and model limits for this `share`; `policy_only` keeps them"
            yield Problem(("rules", index, "set", "mode"), message)


def _guard_schemas(document: PolicyDocument) -> Iterator[tuple[JsonPath, Schema | bool]]:
    for path, settings in all_settings(document):
        for index, guard in enumerate(settings.guards):
            yield (*path, "guards", index, "arguments"), guard.arguments


def _upstreams_named(document: PolicyDocument) -> Iterator[tuple[JsonPath, str]]:
    for name, tenant in document.tenants.items():
        for index, upstream in enumerate(tenant.upstream):
            yield ("tenants", name, "upstream", index), upstream
    for path, settings in all_settings(document):
        if settings.extraction.upstream:
            yield (*path, "extraction", "upstream"), settings.extraction.upstream


def _repeats(values: Iterable[tuple[JsonPath, str]]) -> Iterator[Problem]:
    first: dict[str, JsonPath] = {}
    for path, value in values:
        if first.setdefault(value, path) != path:
            yield Problem(path, f"is the same as `{dotted(first[value])}`")


def _unmatchable(document: PolicyDocument, match: Match, tenants: set[str], path: JsonPath) -> Iterator[Problem]:
    for field, patterns in match:
        if patterns == ():
            yield Problem((*path, field), "can never match: the list is empty")
        elif field == "model" and any({",", "，"} & set(pattern) for pattern in patterns or ()):
            yield Problem((*path, field), "can never match: no model has a comma in its name; write a list as `[a, b]`")
    reached: list[str] = []
    for index, pattern in enumerate(match.tenant or ()):
        found = {name for name in tenants if matches((pattern,), name)} if "*" in pattern else {pattern} & tenants
        if not found:
            message = f"can never match: no tenant is named `{pattern}`" + suggestion(pattern, tenants)
            yield Problem((*path, "tenant", index), message)
        reached += found
    if match.api and reached and not any(_is_served(document, tenant, match) for tenant in reached):
        yield Problem((*path, "api"), "can never match: no upstream of these tenants serves that API")


def _is_served(document: PolicyDocument, tenant: str, match: Match) -> bool:
    names = document.tenants[tenant].upstream if tenant in document.tenants else ()
    served = [document.upstreams[name].apis for name in names]
    return not served or any(apis is None or set(apis).intersection(match.api or ()) for apis in served)


def _ineffective(rules: Sequence[Rule], names: Sequence[str]) -> list[Problem]:
    """Rules that set nothing, or nothing that later rules with the same conditions, or none, leave standing."""
    problems = []
    set_later: dict[Match, dict[JsonPath, str]] = {Match(): {}}
    for index, rule in reversed(list(enumerate(rules))):
        fields = sorted(spelled_out(rule.set))
        overriding = set_later[Match()] | set_later.setdefault(rule.match, {})
        if not fields:
            problems.append(Problem(("rules", index, "set"), "sets nothing"))
        elif not rule.set.guards and all(field in overriding for field in fields):
            problems.append(Problem(("rules", index), f"has no effect: `{overriding[fields[0]]}` always overrides it"))
        set_later[rule.match] |= dict.fromkeys(fields, names[index])
    return problems[::-1]

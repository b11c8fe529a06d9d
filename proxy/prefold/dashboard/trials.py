"""The data of a trial's card: the sums of each side, and what they show."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict

from prefold.accounting.totals.trials import Member, trial_name
from prefold.dashboard.verdicts import judge
from prefold_cache_keys.protocols import ConversationSums
from prefold_policies.policy.policy import Policy

MAX_VALUE_CHARS = 60


def trial_card(
    name: str, conversations: Sequence[ConversationSums], policy: Policy, only_tenant: str | None
) -> dict[str, Any] | None:
    """`share` and `settings` are None if the rule has changed or gone since. Returns None if no conversation began."""
    sides: dict[str, list[dict[str, float]]] = {"in": [], "out": []}
    times = []
    for each in conversations:
        if only_tenant in (None, (member := Member.from_key(each.key)).tenant):
            sides[member.side].append(each.sums)
            times.append(each.began)
    if not times:
        return None
    rule_name = name.partition(".")[2]
    is_running = rule_name in policy.rules_by_name and trial_name(policy, rule_name) == name
    rule = policy.rules_by_name[rule_name] if is_running else None
    share = rule.match.share if rule else None
    alike = [sums["openings"] for side in sides.values() for sums in side if sums.get("openings", 0) > 1]
    return {
        "rule": rule_name,
        "share": share,
        "settings": list(_spelled(rule.set.model_dump(mode="json", exclude_unset=True))) if rule else None,
        "first": min(times),
        "last": max(times),
        **{side: _total(rows) for side, rows in sides.items()},
        "opened_alike": {"conversations": sum(alike), "groups": len(alike)},
        **asdict(judge(sides["in"], sides["out"], share)),
    }


def older_trial_cards(sums: Mapping[str, float], policy: Policy) -> list[dict[str, Any]]:
    """Release d8a2a73 kept only the sums of each side, named `figure.side.rule`. They support no verdict."""
    sides: defaultdict[str, dict[str, dict[str, float]]] = defaultdict(lambda: {"in": {}, "out": {}})
    for name, value in sums.items():
        figure, side, rule = name.split(".", 2)
        sides[rule][side][figure] = value
    shares = {name: rule.match.share for name, rule in policy.rules_by_name.items()}
    return [{"rule": rule, "share": shares.get(rule), **sides[rule]} for rule in sorted(sides)]


def _total(rows: list[dict[str, float]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for sums in rows:
        total.update({**sums, "conversations": sums.get("openings", 1)})
    del total["openings"]
    return total


def _spelled(settings: Mapping[str, Any], path: str = "") -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _spelled(value, f"{path}{name}.")
        else:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield f"{path}{name}: {text[:MAX_VALUE_CHARS]}{'…' * (len(text) > MAX_VALUE_CHARS)}"

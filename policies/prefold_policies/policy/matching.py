"""Name patterns, and which of many rules a name satisfies. A set of rules is an integer: bit n is rule n."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

RuleSet = int
ALL_RULES: RuleSet = -1


@lru_cache(maxsize=16_384)
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # Only `*` is special: "claude-opus-5[1m]" is a real name.
    literal = (re.sub(r"[\[?]", r"[\g<0>]", pattern) for pattern in patterns)
    return re.compile("|".join(map(fnmatch.translate, literal)) or "(?!)")


def matches(patterns: tuple[str, ...], name: str) -> bool:
    return _expression(patterns).match(name) is not None


def matches_tool(patterns: tuple[str, ...], name: str) -> bool:
    """Matches a tool's name in any letter case, because some clients run a tool whatever its case."""
    return _tool_expression(patterns).match(name.strip().lower()) is not None


@lru_cache(maxsize=16_384)
def _tool_expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return _expression(tuple(pattern.strip().lower() for pattern in patterns))


def rule_set(members: Iterable[object]) -> RuleSet:
    """The rules for which `members` has a true value."""
    return sum(1 << position for position, member in enumerate(members) if member)


def positions(rules: RuleSet) -> Iterator[int]:
    while rules:
        lowest = rules & -rules
        yield lowest.bit_length() - 1
        rules ^= lowest


class Condition:
    """One `match` field of every rule. Whole names cost one look-up, however many rules there are."""

    def __init__(self, patterns_by_rule: Sequence[Sequence[str] | None]) -> None:
        self.unconditional = rule_set(patterns is None for patterns in patterns_by_rule)
        rules_by_pattern: dict[str, RuleSet] = defaultdict(int)
        for position, patterns in enumerate(patterns_by_rule):
            for pattern in patterns or ():
                rules_by_pattern[pattern] |= 1 << position
        self._names = {name: rules for name, rules in rules_by_pattern.items() if "*" not in name}
        self._wildcards = [
            (_expression((pattern,)).match, rules) for pattern, rules in rules_by_pattern.items() if "*" in pattern
        ]

    def met_by(self, name: str | None, among: RuleSet = ALL_RULES) -> RuleSet:
        if name is None:
            return self.unconditional & among
        met = self.unconditional | self._names.get(name, 0)
        for match, rules in self._wildcards:
            if rules & among and match(name):
                met |= rules
        return met & among

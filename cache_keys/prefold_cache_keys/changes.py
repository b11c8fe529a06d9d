"""What a list of changes comes to, whichever the back end."""

from collections.abc import Iterable, Mapping

from prefold_cache_keys.protocols import Change, TooManyDenials
from prefold_cache_keys.scopes import Label


def merged(changes: Iterable[Change], max_denied: float) -> list[Change]:
    """Returns one change for each label, with the effect of all of that label's changes in order.

    Each has either `denied`, or `deny` and `allow`.
    """
    found: dict[Label, Change] = {}
    for change in changes:
        if change.label in found or change.denied is not None:
            change = _followed_by(found.get(change.label, Change(change.label)), change)
        if change.denied and len(change.denied) > max_denied:
            raise TooManyDenials(change.label.id)
        found[change.label] = change
    return list(found.values())


def lifted_by(changes: Iterable[Change], before: Mapping[Label, frozenset[str]]) -> dict[Label, frozenset[str]]:
    """`changes` are merged, and `before` has the lists that they found."""
    held = ((change, before[change.label]) for change in changes if change.label in before)
    return {change.label: lifted for change, denied in held if (lifted := denied - change.applied_to(denied))}


def _followed_by(first: Change, then: Change) -> Change:
    version = first.version if then.version is None else then.version
    revoked = first.revoked if then.revoked is None else then.revoked
    if first.denied is None and then.denied is None:
        deny, allow = then.applied_to(first.deny), (first.allow - then.deny) | then.allow
        return Change(then.label, version, revoked, deny=deny, allow=allow)
    return Change(then.label, version, revoked, then.applied_to(first.denied or frozenset()))

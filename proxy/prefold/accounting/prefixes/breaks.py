"""Tells why a forwarded prompt does not extend the one before it, and what to do about that."""

from enum import StrEnum

from msgspec import Struct

from prefold.accounting.prefixes.fingerprint import NO_FOLD, Fingerprint, FoldPlace
from prefold.accounting.prefixes.predecessors import Predecessor
from prefold_policies.prompt.item import source_id


class Cause(StrEnum):
    SYSTEM_CHANGED = "system_changed"
    TOOLS_CHANGED = "tools_changed"
    HISTORY_EDITED = "history_edited"
    MODEL_CHANGED = "model_changed"
    POLICY_CHANGED = "policy_changed"
    DOCUMENT_WITHHELD = "document_withheld"
    FOLD = "fold"
    EXPIRED = "expired"
    OPENING_VARIES = "opening_varies"  # This one is between separate requests, not within a conversation.


ADVICE = {
    Cause.SYSTEM_CHANGED: (
        "Keep the system text the same from turn to turn. Put what changes in the newest user message, "
        "or between <prefold-volatile> and </prefold-volatile>."
    ),
    Cause.TOOLS_CHANGED: "Send the same tools on every turn, and narrow the choice with tool_choice.",
    Cause.HISTORY_EDITED: "An earlier turn was changed or dropped. Only append, and let prefold keep the budget.",
    Cause.MODEL_CHANGED: "Each model has a cache of its own. Keep a conversation on one model.",
    Cause.POLICY_CHANGED: (
        "The policy or the budget changed mid-conversation. Make policy changes together, at a quiet hour, "
        "and keep Prefold-Budget the same."
    ),
    Cause.DOCUMENT_WITHHELD: "A document was revoked, denied or replaced. This is expected, and happens once.",
    Cause.FOLD: "Earlier turns were folded to keep the budget. If that happens every few turns, raise the budget.",
    Cause.EXPIRED: (
        "The provider no longer held the prefix. If long pauses are usual, ask it for a longer cache lifetime."
    ),
    Cause.OPENING_VARIES: (
        "Separate requests share a long text, but something ahead of it varies, so none can reuse the cache. "
        "Move what varies behind the fixed text, to the end of the user's message. "
        "In system text, <prefold-volatile> and </prefold-volatile> around it let prefold do that, on most models."
    ),
}
_VOLATILE_ADVICE = (
    "The system text holds something that changes with each request, such as a clock or an id, and prefold could not "
    "move it: the model binds its reasoning to the prefix, or the policy forbids it. "
    "Send it in the newest user message instead."
)


class Break(Struct, frozen=True, gc=False):
    cause: Cause
    at: str  # where the two prompts first differ


def break_between(predecessor: Predecessor, fingerprint: Fingerprint, has_lesson: bool) -> Break | None:
    """Finds the first difference, in the order in which a provider reads a prompt. It cannot see an expiry."""
    before = predecessor.fingerprint
    if before.model != fingerprint.model:
        return Break(Cause.MODEL_CHANGED, "the model")
    if before.forwarded.tools != fingerprint.forwarded.tools:
        is_ours = before.client.tools == fingerprint.client.tools
        return Break(Cause.POLICY_CHANGED if is_ours else Cause.TOOLS_CHANGED, "the tool list")
    withheld = None if fingerprint.observed else first_withheld(predecessor, fingerprint)
    if before.forwarded.system != fingerprint.forwarded.system:
        at = f"line {fingerprint.forwarded.lines_shared(before.forwarded) + 1} of the system text"
        if withheld == -1:
            return Break(Cause.DOCUMENT_WITHHELD, at)
        return Break(
            Cause.POLICY_CHANGED if before.client.system == fingerprint.client.system else Cause.SYSTEM_CHANGED, at
        )
    if withheld is not None and withheld >= 0:
        return Break(Cause.DOCUMENT_WITHHELD, f"turn {source_id(withheld)}")
    is_refolded = _forwarded_fold(before) != _forwarded_fold(fingerprint)
    # An edit to a recent turn comes after the ledger, and cannot have undone a fold that was made before that turn.
    if predecessor.edited and not (is_refolded and predecessor.kept >= max(before.fold.trigger, fingerprint.fold.cut)):
        return Break(Cause.HISTORY_EDITED, f"turn {source_id(predecessor.kept)}")
    if is_refolded:
        is_new = fingerprint.fold.trigger > before.fold.trigger and before.observed == fingerprint.observed
        is_due = before.policy == fingerprint.policy or fingerprint.fold.trigger > before.length
        # What the upstream taught us about this conversation can move its cut, with no change of policy.
        is_learned = has_lesson and before.policy[0] == fingerprint.policy[0]
        return Break(Cause.FOLD if (is_new and is_due) or is_learned else Cause.POLICY_CHANGED, "the ledger")
    return None


def advice_for(cause: Cause, volatile_in_head: bool) -> str:
    return _VOLATILE_ADVICE if volatile_in_head and cause is Cause.SYSTEM_CHANGED else ADVICE[cause]


def first_withheld(predecessor: Predecessor, fingerprint: Fingerprint) -> int | None:
    """Returns the position of the first shared item whose documents' status changed, or -1 for the system text."""
    if predecessor.fingerprint.withheld == fingerprint.withheld:
        return None
    changed = set(predecessor.fingerprint.withheld).symmetric_difference(fingerprint.withheld)
    return min((position for position, _ in changed if position < predecessor.kept), default=None)


def _forwarded_fold(fingerprint: Fingerprint) -> FoldPlace:
    return NO_FOLD if fingerprint.observed else fingerprint.fold

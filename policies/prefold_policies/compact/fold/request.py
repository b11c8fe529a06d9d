"""Keeps the user's current request in the prompt as it was sent, if it is too rich for the ledger to quote."""

from bisect import bisect_left

from prefold_policies.compact.ledger import extracts_of
from prefold_policies.prompt.history import History
from prefold_policies.workspace import Workspace

QUOTED_UP_TO_TOKENS = 300
MAX_SHARE = 0.5  # of the room; a larger request is left to the ledger


def request_to_keep(history: History, since: range, kept: int | None, room: int, workspace: Workspace) -> int | None:
    """Returns the request's position if it is long or has attachments. `kept` is the answer before `since`."""
    turns = history.user_turns
    for position in reversed(turns[bisect_left(turns, since.start) : bisect_left(turns, since.stop)]):
        [reading] = extracts_of(history, position, position + 1, workspace)
        if reading.asks:
            tokens = history.tokens(position, position + 1)
            needs_its_form = reading.has_attachment or reading.typed_tokens > QUOTED_UP_TO_TOKENS
            return position if needs_its_form and tokens <= room * MAX_SHARE else None
    return kept
